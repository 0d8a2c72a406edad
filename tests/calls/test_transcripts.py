"""Conversations read the same whichever API carried them, and odd JSON does no harm."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_convergence.calls import prices
from pytest_convergence.calls.request import model_request
from pytest_convergence.calls.sharing import Sharing
from pytest_convergence.model.messages import as_messages, conversation
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Message

USE = {"name": "find", "input": {"id": 7}}
FUNCTION = {"name": "find", "arguments": '{"id": 7}'}
REQUESTS = {
    "/chat/completions": {
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Where?"}]},
            {"role": "assistant", "content": None, "tool_calls": [{"function": FUNCTION}]},
            {"role": "tool", "content": '{"in":"Oslo"}'},
        ]
    },
    "/responses": {
        "input": [
            {"role": "user", "content": "Where?"},
            {"type": "reasoning", "encrypted_content": "x"},
            {"type": "function_call", **FUNCTION},
            {"type": "function_call_output", "output": '{"in":"Oslo"}'},
        ]
    },
    "/messages": {
        "messages": [
            {"role": "user", "content": "Where?"},
            {"role": "assistant", "content": [{"type": "thinking"}, {"type": "tool_use", **USE}]},
            {"role": "user", "content": [{"type": "tool_result", "content": '{"in":"Oslo"}'}]},
        ]
    },
    "/models/m:generateContent": {
        "contents": [
            {"parts": [{"text": "Where?"}]},
            {"role": "model", "parts": [{"functionCall": {"name": "find", "args": {"id": 7}}}]},
            {"role": "user", "parts": [{"functionResponse": {"response": {"in": "Oslo"}}}]},
        ]
    },
    "/model/m/converse": {
        "messages": [
            {"role": "user", "content": [{"text": "Where?"}]},
            {"role": "assistant", "content": [{"toolUse": USE}]},
            {"role": "user", "content": [{"toolResult": {"content": [{"json": {"in": "Oslo"}}]}}]},
        ]
    },
}


@pytest.mark.parametrize("path", REQUESTS)
def test_a_round_of_tool_use(path):
    assert conversation(REQUESTS[path]) == [
        Message(role="user", content="Where?"),
        Message(role="assistant", tool_calls=({"name": "find", "arguments": {"id": 7}},)),
        Message(role="tool", content='{"in":"Oslo"}'),
    ]


@pytest.mark.parametrize("path", REQUESTS)
def test_recorded_turns_read_as_the_same_turns_in_a_request(path):
    (turns,) = REQUESTS[path].values()
    recorded = as_messages(turns)
    assert [Message(**fields) for fields in recorded] == conversation(REQUESTS[path])
    assert as_messages(recorded) == recorded


def test_recorded_content_of_ones_own_is_kept_and_a_repeated_call_shown_once():
    step, call = {"thought": "look", "image": "a.png"}, {"name": "find", "args": {"id": 7}}
    both = {"type": "ai", "content": [{"type": "tool_use", **USE}], "tool_calls": [call]}
    own, empty, called = as_messages([("ai", step), ("ai", ""), both])
    assert (json.loads(own["content"]), empty["content"]) == (step, "")
    assert called["tool_calls"] == ({"name": "find", "arguments": {"id": 7}},)


def test_an_images_data_is_left_out():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    (message,) = conversation({"messages": [{"parts": [image]}]})
    assert message.content == "[image_url]"


def test_a_conversation_holds_each_turn_once(new_run, ask):
    def converse():
        turns = []
        for number in range(30):
            turns.append({"role": "user", "content": f"question {number}"})
            turns.append({"role": "assistant", "content": ask(messages=turns)})

    transcript = new_run().trial(converse).transcript
    assert [(call.repeats, len(call.messages)) for call in transcript] == [
        (2 * number, 2) for number in range(30)
    ]


def test_without_an_output_the_answers_tell_behaviours_apart(new_run, ask):
    run, behaviours = new_run(), []
    for arm, text in [("control", "old"), ("same", "old"), ("changed", "new")]:
        seen = run.start(arm)
        with seen.attempt():
            ask(text)
        behaviours.append(run.finish(seen, tool_calls=("search",)).behaviour)
    assert behaviours[0] == behaviours[1] != behaviours[2]


def test_cached_tokens_are_priced_as_such_and_embeddings_count():
    def priced(path, model, usage):
        request = model_request(f"https://api.openai.com/v1{path}", (), f'{{"model": "{model}"}}')
        reply = request.api.read(json.dumps({"usage": usage}).encode(), to_the_end=True)
        return prices.tokens_and_cost(request, reply, {})

    cached = {"prompt_tokens_details": {"cached_tokens": 10**6}, "completion_tokens": 0}
    usage = {"prompt_tokens": 10**6}
    assert priced("/chat/completions", "gpt-4o-mini", usage | cached) == (10**6, 0.075)
    assert priced("/embeddings", "text-embedding-3-small", usage) == (10**6, 0.02)


NAMES = """
    messages input contents role content parts text type tool_calls function name arguments
    choices message delta usage usageMetadata prompt_tokens completion_tokens input_tokens
    output model candidates response tools toolConfig index content_block
"""
WORDS = st.sampled_from(NAMES.split())
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 10**30) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)
OBJECTS = st.dictionaries(WORDS, JSON, max_size=4)


@given(OBJECTS, OBJECTS)
def test_json_of_any_shape_raises_nothing(asked, answered):
    for path in [*REQUESTS, "/api/chat", "/embeddings"]:
        body = json.dumps(asked | {"model": "gpt-4o"})
        request = model_request(f"https://api.openai.com{path}", (), body)
        Sharing(Settings(), run="r", against=False).shares(request)
        reply = request.api.read(json.dumps(answered).encode(), to_the_end=True)
        prices.tokens_and_cost(request, reply, {})
        for message in [*request.conversation(reply), reply.message]:
            assert isinstance(message.content, str)
