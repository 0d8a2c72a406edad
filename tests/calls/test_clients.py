"""The real packages against a server on loopback: each call is seen, and can serve another arm."""

import asyncio
import gc
import json
import threading

import pytest

from tests.calls.provider import KEY, READ, TOOL_CALL, WRITTEN

SYSTEM, QUESTION = "Be brief.", "Where is order 7?"
CHAT = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": QUESTION}]
SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}}
FUNCTION = {"name": "find_order", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
GPT, CLAUDE, GEMINI = "gpt-4o-mini", "claude-haiku-4-5", "gemini-2.5-flash"
NOVA = "amazon.nova-lite-v1:0"
# Dollars for a million tokens in and out, from the providers' price pages.
PRICES = {GPT: (0.15, 0.6), CLAUDE: (1, 5), GEMINI: (0.3, 2.5), NOVA: (0.06, 0.24)}

CASES = {}
pytestmark = [
    pytest.mark.filterwarnings("ignore:::pydantic", "ignore:::litellm", "ignore:::google"),
    pytest.mark.xdist_group("clients"),  # so that only one worker imports the packages
]


def case(model, *, tools=True):
    """A function of the server's URL and of `stream`, which yields the answer's text."""

    def register(function):
        CASES[function.__name__] = function, model, tools
        return function

    return register


def _openai(url, kind):
    return getattr(pytest.importorskip("openai"), kind)(base_url=f"{url}/v1", api_key=KEY)


def _chat(model, stream):
    usage = {"stream_options": {"include_usage": True}} if stream else {}
    return {"model": model, "messages": CHAT, "tools": TOOLS, "stream": stream, **usage}


def _chat_text(answer):
    choice = answer.choices and answer.choices[0]
    return choice and (getattr(choice, "delta", None) or choice.message).content


async def _each(answer, stream):
    if not stream:
        yield answer
        return
    async for piece in answer:
        yield piece


@case(GPT)
def openai_chat(url, stream):
    answer = _openai(url, "OpenAI").chat.completions.create(**_chat(GPT, stream))
    yield from map(_chat_text, answer if stream else [answer])


@case(GPT)
async def openai_chat_async(url, stream):
    async with _openai(url, "AsyncOpenAI") as client:
        async for piece in _each(
            await client.chat.completions.create(**_chat(GPT, stream)), stream
        ):
            yield _chat_text(piece)


RESPONSES = {
    "model": GPT,
    "instructions": SYSTEM,
    "input": QUESTION,
    "tools": [{"type": "function", **FUNCTION}],
}


@case(GPT)
def openai_responses(url, stream):
    answer = _openai(url, "OpenAI").responses.create(**RESPONSES, stream=stream)
    yield from (getattr(e, "delta", "") for e in answer) if stream else [answer.output_text]


@case(GPT)
async def openai_responses_async(url, stream):
    async with _openai(url, "AsyncOpenAI") as client:
        async for piece in _each(await client.responses.create(**RESPONSES, stream=stream), stream):
            yield getattr(piece, "delta", "") if stream else piece.output_text


MESSAGES = {
    "system": SYSTEM,
    "messages": CHAT[1:],
    "max_tokens": 100,
    "tools": [{"name": "find_order", "input_schema": SCHEMA}],
}


@case(CLAUDE)
def anthropic(url, stream):
    client = pytest.importorskip("anthropic").Anthropic(base_url=url, api_key=KEY)
    if stream:
        with client.messages.stream(model=CLAUDE, **MESSAGES) as answer:
            yield from answer.text_stream
    else:
        yield client.messages.create(model=CLAUDE, **MESSAGES).content[0].text


@case(CLAUDE)
async def anthropic_async(url, stream):
    async with pytest.importorskip("anthropic").AsyncAnthropic(base_url=url, api_key=KEY) as client:
        if stream:
            async with client.messages.stream(model=CLAUDE, **MESSAGES) as answer:
                async for text in answer.text_stream:
                    yield text
        else:
            yield (await client.messages.create(model=CLAUDE, **MESSAGES)).content[0].text


GENERATE = {
    "model": GEMINI,
    "contents": QUESTION,
    "config": {"system_instruction": SYSTEM, "tools": [{"function_declarations": [FUNCTION]}]},
}


def _google(url):
    genai = pytest.importorskip("google.genai")
    return genai.Client(api_key=KEY, vertexai=False, http_options={"base_url": url})


@case(GEMINI)
def google(url, stream):
    with _google(url) as client:
        models = client.models
        call = models.generate_content_stream if stream else models.generate_content
        for piece in call(**GENERATE) if stream else [call(**GENERATE)]:
            yield piece.parts[0].text


@case(GEMINI)
async def google_async(url, stream):
    client = _google(url)
    async with client.aio as aio:
        call = aio.models.generate_content_stream if stream else aio.models.generate_content
        async for piece in _each(await call(**GENERATE), stream):
            yield piece.parts[0].text


def _litellm():
    litellm = pytest.importorskip("litellm")
    litellm.telemetry = False
    return litellm


@case(CLAUDE)
def litellm(url, stream):
    request = _chat(f"anthropic/{CLAUDE}", stream)
    answer = _litellm().completion(**request, api_base=url, api_key=KEY)
    yield from map(_chat_text, answer if stream else [answer])


@case(GPT)
async def litellm_async(url, stream):
    answer = await _litellm().acompletion(**_chat(GPT, stream), api_base=f"{url}/v1", api_key=KEY)
    async for piece in _each(answer, stream):
        yield _chat_text(piece)


@case(GPT)
def langchain(url, stream):
    chat = pytest.importorskip("langchain_openai").ChatOpenAI
    model = chat(model=GPT, base_url=f"{url}/v1", api_key=KEY, stream_usage=True).bind_tools(TOOLS)
    yield from (piece.content for piece in (model.stream(CHAT) if stream else [model.invoke(CHAT)]))


@case(GPT, tools=False)
async def pydantic_ai(url, stream):
    agents = pytest.importorskip("pydantic_ai")
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel(GPT, provider=OpenAIProvider(base_url=f"{url}/v1", api_key=KEY))
    agent = agents.Agent(model, system_prompt=SYSTEM)
    if stream:
        async with agent.run_stream(QUESTION) as answer:
            async for text in answer.stream_text(delta=True, debounce_by=None):
                yield text
    else:
        yield (await agent.run(QUESTION)).output


@case(GPT)
def requests(url, stream):
    post = pytest.importorskip("requests").post
    with post(f"{url}/v1/chat/completions", json=_chat(GPT, stream), stream=stream) as answer:
        if not stream:
            yield answer.json()["choices"][0]["message"]["content"]
        for line in answer.iter_lines() if stream else ():
            if b'"content"' in line:
                yield json.loads(line[6:])["choices"][0]["delta"]["content"]


@case(GPT, tools=False)
def httpx_to_ollama(url, stream):
    body = {"model": GPT, "messages": CHAT, "stream": stream}
    with pytest.importorskip("httpx").stream("POST", f"{url}/api/chat", json=body) as answer:
        yield from (json.loads(line)["message"]["content"] for line in answer.iter_lines())


def _bedrock(url):
    keys = {"aws_access_key_id": "made-up", "aws_secret_access_key": KEY}
    boto3 = pytest.importorskip("boto3")
    return boto3.client("bedrock-runtime", "us-east-1", endpoint_url=url, **keys)


@case(NOVA)
def bedrock_converse(url, stream):
    request = {
        "modelId": NOVA,
        "system": [{"text": SYSTEM}],
        "messages": [{"role": "user", "content": [{"text": QUESTION}]}],
        "toolConfig": {"tools": [{"toolSpec": {"name": "f", "inputSchema": {"json": SCHEMA}}}]},
    }
    if stream:
        for event in _bedrock(url).converse_stream(**request)["stream"]:
            yield event.get("contentBlockDelta", {}).get("delta", {}).get("text")
    else:
        yield _bedrock(url).converse(**request)["output"]["message"]["content"][0]["text"]


@case(CLAUDE)
def bedrock_invoke(url, stream):
    request = {"modelId": f"global.anthropic.{CLAUDE}-20251001-v1:0", "body": json.dumps(MESSAGES)}
    if stream:
        for event in _bedrock(url).invoke_model_with_response_stream(**request)["body"]:
            yield json.loads(event["chunk"]["bytes"]).get("delta", {}).get("text")
    else:
        yield json.load(_bedrock(url).invoke_model(**request)["body"])["content"][0]["text"]


@pytest.fixture(autouse=True)
def quick_imports(monkeypatch):
    """Collecting garbage among the packages' many classes took twice as long as importing them."""
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


@pytest.fixture(scope="module")
def loop():
    loop = asyncio.new_event_loop()
    yield loop
    for task in asyncio.all_tasks(loop):  # litellm's loggers
        task.cancel()
    loop.run_until_complete(asyncio.sleep(0.01))
    loop.close()


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("name", CASES)
def test_a_call_is_priced_kept_and_shared(name, stream, provider, new_run, loop):
    function, model, tools = CASES[name]
    first_piece, in_time = threading.Event(), []
    provider.between_pieces = lambda: in_time.append(first_piece.wait(5))
    provider.compresses = not name.startswith("bedrock")

    def take(text):
        if text:
            first_piece.set()
        return text or ""

    async def read(pieces):
        return [take(text) async for text in pieces]

    def ask():
        pieces = function(provider.url, stream)
        is_async = hasattr(pieces, "__aiter__")
        return "".join(loop.run_until_complete(read(pieces)) if is_async else map(take, pieces))

    run = new_run()
    control, candidate = run.trial(ask), run.trial(ask, "candidate")

    assert len(provider.requests) == 1
    assert all(in_time), "the stream was held back until its end"
    cost = (READ * PRICES[model][0] + WRITTEN * PRICES[model][1]) / 1e6
    for trial, source in [(control, "sent"), (candidate, "shared")]:
        assert (trial.output, trial.model, trial.tokens) == ("answer 1", model, READ + WRITTEN)
        assert trial.cost_usd == pytest.approx(cost)
        (call,) = trial.transcript
        turns = [(message.role, message.content) for message in call.messages]
        assert turns == [("system", SYSTEM), ("user", QUESTION), ("assistant", "answer 1")]
        assert call.messages[-1].tool_calls == ((TOOL_CALL,) if tools else ())
        assert call.source == source
    assert (control.call_counts.paid_usd, control.call_counts.saved_usd) == (control.cost_usd, 0)
    assert (candidate.call_counts.paid_usd, candidate.call_counts.shared) == (0, 1)
