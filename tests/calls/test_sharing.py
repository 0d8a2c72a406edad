"""Which calls one answer serves, and which are sent again."""

import json
import time
from contextlib import suppress

import httpx2
import pytest

from pytest_convergence.calls import changed_requests, remember_requests, store_folder
from pytest_convergence.calls.request import model_request
from pytest_convergence.calls.sharing import Sharing, identity
from pytest_convergence.model.settings import MetricRule, Price, Settings
from tests.calls.provider import chat

PRICE = 0.00021  # of each call to the server


def both_arms(run, control, candidate=None):
    return run.trial(control), run.trial(candidate or control, "candidate")


def test_tasks_seeds_and_repeated_samples_stay_independent(new_run, ask):
    run = new_run()

    def twice():
        return f"{ask()}, {ask()}"

    first = run.trial(twice).output
    assert first == "answer 1, answer 2" == run.trial(twice, "candidate").output
    assert run.trial(twice, seed=2).output == "answer 3, answer 4"
    assert run.trial(twice, task="other").output == "answer 5, answer 6"


def test_only_the_changed_call_and_those_that_depend_on_it_are_sent(new_run, ask, provider):
    def pipeline(middle):
        return lambda: ask(ask(middle + ask("first"))) + ask("aside")

    _, candidate = both_arms(new_run(), pipeline("old"), pipeline("new"))
    assert [call.source for call in candidate.transcript] == ["shared", "sent", "sent", "shared"]
    assert candidate.cost_usd == pytest.approx(4 * PRICE)
    assert candidate.call_counts.paid_usd == pytest.approx(2 * PRICE)


@pytest.mark.parametrize(
    "difference",
    [
        {"temperature": 0},
        {"headers": {"anthropic-beta": "long-context"}},
        {"headers": {"authorization": "Bearer another-made-up-key"}},
        {"headers": {"cookie": "variant=b"}},
        {"timeout": 4},
    ],
    ids=str,
)
def test_any_difference_makes_another_request(new_run, ask, difference):
    _, candidate = both_arms(new_run(), ask, lambda: ask(**difference))
    assert candidate.output == "answer 2"


def test_volatile_headers_do_not(new_run, ask):
    volatile = {"traceparent": "00-1", "idempotency-key": "2", "cookie": "__cf_bm=3; _cfuvid=4"}
    _, candidate = both_arms(new_run(), ask, lambda: ask(headers=volatile))
    assert candidate.output == "answer 1"


@pytest.mark.parametrize("settings", [{"model_hosts": ()}, {"fresh": True, "reuse": True}], ids=str)
def test_unlisted_hosts_and_fresh_runs_are_priced_but_not_shared(new_run, ask, settings, tmp_path):
    control, candidate = both_arms(new_run(**settings), ask)
    assert (control.output, candidate.output) == ("answer 1", "answer 2")
    assert candidate.call_counts.paid_usd == pytest.approx(PRICE)
    assert not store_folder(tmp_path).exists()


def request_to(url, headers=(), **fields):
    return model_request(url, headers, json.dumps({"model": "m", **fields}))


def is_shared(request, **settings):
    return Sharing(Settings(**settings), run="r", against=False).shares(request)


@pytest.mark.parametrize(
    ("base", "hosts", "shared"),
    [
        ("https://api.openai.com", (), True),
        ("https://shop.openai.azure.com/openai/deployments/d", (), True),
        ("https://api.openai.com.example", (), False),
        ("http://api.openai.com", (), False),
        ("https://our-agent.modal.run", (), False),
        ("http://127.0.0.1:8000", ("127.0.0.1:800",), False),
        ("http://localhost:8000", ("http://LocalHost:8000/v1",), True),
        ("http://[::1]:8000", ("[::1]:8000",), True),
        ("https://gateway.example", ("gateway.example",), True),
    ],
)
def test_whose_answers_are_shared(base, hosts, shared):
    assert is_shared(request_to(f"{base}/chat/completions"), model_hosts=hosts) == shared


@pytest.mark.parametrize(
    "state",
    [
        {"prompt": {"id": "pmpt_1"}},
        {"previous_response_id": "resp_1"},
        {"conversation": "conv_1"},
        {"background": True},
        {"container": "c"},
        {"mcp_servers": [{"url": "u"}]},
        {"cachedContent": "cachedContents/1"},
        {"web_search_options": {}},
        {"data_sources": [{"type": "azure_search"}]},
        {"guardrailConfig": {"guardrailVersion": "DRAFT"}},
        {"model": "@preset/support"},
        {"tools": [{"type": "function"}, {"type": "file_search"}]},
        {"tools": [{"type": "code_execution_20250825", "name": "code_execution"}]},
        {"tools": [{"googleSearch": {}}]},
        {"toolConfig": {"tools": [{"systemTool": {"name": "nova_grounding"}}]}},
        {"input": [{"type": "item_reference", "id": "i"}]},
        {"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "f"}]}]},
        {"contents": [{"parts": [{"fileData": {"fileUri": "gs://b/f"}}]}]},
    ],
    ids=str,
)
def test_state_on_the_server_is_never_shared(state):
    assert not is_shared(request_to("https://api.openai.com/v1/responses", **state))


def test_words_about_state_in_a_prompt_or_a_schema_are_not_state():
    tool = {"type": "function", "parameters": {"properties": {"file_id": {"type": "string"}}}}
    fields = {"input": '{"file_id": "f", "url": "https://x"}', "previous_response_id": None}
    assert is_shared(request_to("https://api.openai.com/v1/responses", tools=[tool], **fields))


def test_short_lived_signatures_are_volatile():
    def signed(value):
        return identity(request_to("https://h/model/m/converse", [("Authorization", value)]))

    assert signed("AWS4-HMAC-SHA256 Signature=1") == signed("AWS4-HMAC-SHA256 Signature=2")
    assert signed("Bearer ya29.one") == signed("Bearer ya29.two") != signed("Bearer key")


@pytest.mark.parametrize("fault", [500, 400, "cut", "error event", "closed early"])
def test_errors_and_cut_streams_are_not_kept(new_run, client, provider, fault):
    def read(lines=None):
        with client.stream(**chat(provider, stream=True)) as response:
            return next(response.iter_lines()) if lines else response.read().decode()

    if fault == "closed early":
        provider.between_pieces = lambda: time.sleep(0.05)
    else:
        provider.faults = [fault]
    control, candidate = both_arms(new_run(), lambda: read(fault == "closed early"), read)
    assert control.call_counts.sent == candidate.call_counts.sent == 1
    assert "[DONE]" in candidate.output


def test_a_clients_own_retry_serves_the_other_arms_first_try(new_run, ask, provider):
    def retrying():
        with suppress(httpx2.HTTPStatusError):
            return ask()
        return ask()

    provider.faults = [429]
    control, candidate = both_arms(new_run(), retrying)
    assert (control.call_counts.sent, candidate.call_counts.sent) == (2, 0)
    assert control.cost_usd == candidate.cost_usd == pytest.approx(PRICE)


def test_a_retried_trial_pays_once_for_what_succeeded(new_run, ask, provider):
    run = new_run()
    seen = run.start()
    with pytest.raises(httpx2.HTTPStatusError), seen.attempt():
        ask("first")
        provider.faults = [503]
        ask("second")
    with seen.attempt():
        assert (ask("first"), ask("second")) == ("answer 1", "answer 3")
    trial = run.finish(seen)
    assert (trial.call_counts.sent, trial.call_counts.shared) == (3, 0)
    assert trial.cost_usd == trial.call_counts.paid_usd == pytest.approx(2 * PRICE)
    assert [call.source for call in trial.transcript] == ["sent", "sent"]


@pytest.mark.parametrize(
    ("settings", "against", "reused"),
    [
        ({}, False, False),
        ({}, True, False),  # a listed host's weights may have changed
        ({"reuse": True}, False, True),
        ({"reuse": True, "seed_offset": 100}, False, False),
        ({"reuse": True, "reuse_days": 1e-9}, False, False),
        ({"reuse": True, "metrics": {"latency_ms": MetricRule(max_increase=0.5)}}, False, False),
        ({"reuse": True, "metrics": {"ttft": MetricRule(better="lower")}}, False, False),
    ],
)
def test_when_an_earlier_runs_answers_are_used(
    new_run, ask, monkeypatch, settings, against, reused
):
    new_run().trial(ask)
    monkeypatch.setenv("CONVERGENCE_AGAINST", "1" if against else "")
    control, candidate = both_arms(new_run(**settings), ask)
    assert control.output == candidate.output == ("answer 1" if reused else "answer 2")
    assert control.replayed == candidate.replayed == reused


def test_known_providers_are_reused_against_a_commit():
    request = request_to("https://api.anthropic.com/v1/messages")
    assert Sharing(Settings(), run="r", against=True).reuses(request)
    assert not Sharing(Settings(reuse=False), run="r", against=True).reuses(request)


def test_fresh_seeds_are_shared_but_drawn_anew_in_each_run(new_run, ask):
    new_run(reuse=True).trial(ask)
    for expected in ("answer 2", "answer 3"):
        run = new_run(reuse=True)
        trials = [run.trial(ask, arm, fresh_seed=True) for arm in ("control", "candidate")]
        assert [(t.output, t.replayed) for t in trials] == [(expected, False)] * 2


@pytest.mark.parametrize(
    ("error", "kept"), [(AssertionError, True), (ValueError, False), ("outage", True)]
)
def test_a_judges_reply_that_led_to_an_exception_is_dropped(new_run, ask, provider, error, kept):
    run = new_run()
    seen = run.start()
    with seen.attempt():
        ask()
        with suppress(Exception), seen.judging():
            ask("grade it")
            if error == "outage":
                provider.faults = [503]
                ask("and again")
            raise error
    trial = run.finish(seen)
    assert (trial.cost_usd, trial.call_counts.paid_usd) == pytest.approx((PRICE, 2 * PRICE))
    assert [call.judging for call in trial.transcript] == [False, True]
    assert (run.trial(lambda: ask("grade it"), "candidate").output == "answer 2") == kept


def test_a_wider_fixtures_calls_are_paid_for_but_are_no_arms(new_run, ask):
    run = new_run()
    seen = run.start()
    with seen.attempt(), seen.setting_up():
        ask()
    trial = run.finish(seen)
    assert (trial.cost_usd, trial.transcript, trial.call_counts.sent) == (None, None, 1)
    assert run.trial(ask, "candidate").output == "answer 2"


def test_an_unknown_price_is_not_zero_and_can_be_set(new_run, ask):
    def mixed():
        return ask() + ask(model="our-own")

    trial = new_run().trial(mixed)
    assert (trial.cost_usd, trial.tokens, trial.call_counts.unpriced) == (None, 2200, 1)
    trial = new_run(prices={"our-own": Price(input=1, output=10)}).trial(mixed)
    assert trial.cost_usd == pytest.approx(PRICE + 0.002)


def test_a_stream_without_usage_has_unknown_tokens(new_run, client, provider):
    trial = new_run().trial(lambda: client.request(**chat(provider, stream=True)).text)
    assert (trial.tokens, trial.cost_usd, trial.call_counts.paid_usd) == (None, None, None)
    assert trial.transcript[0].messages[-1].content == "answer 1"


def test_what_the_eval_records_wins_and_is_paid_once(new_run, ask):
    run = new_run()
    for arm, paid in [("control", 0.5), ("candidate", 0)]:
        seen = run.start(arm)
        with seen.attempt():
            ask()
        trial = run.finish(seen, cost_usd=0.5, tokens=7, model="ours")
        assert (trial.cost_usd, trial.tokens, trial.model) == (0.5, 7, "ours")
        assert (trial.call_counts.paid_usd, trial.call_counts.saved_usd) == (paid, 0.5 - paid)


def test_other_requests_and_calls_outside_trials_are_left_alone(new_run, client, provider, ask):
    run = new_run()
    provider.faults = [404]
    message = {"url": f"{provider.url}/rooms/1/messages", "json": {"text": "hi"}}
    assert run.trial(lambda: client.post(**message).text).call_counts is None
    assert ask() != ask()


def test_stored_requests_show_which_tasks_an_edit_changed(new_run, ask, tmp_path):
    def trials(opening, closing):
        run = new_run(reuse=True)
        return [
            run.trial(lambda: ask(ask("kept")), task="same"),
            run.trial(lambda: ask(opening), task="opening"),
            run.trial(lambda: ask(closing + ask("kept")), task="closing"),
        ]

    remember_requests(tmp_path, "before", trials("old", "old"))
    edited = trials("new", "new")
    remember_requests(tmp_path, "after", edited)
    assert changed_requests(tmp_path, "before", edited) == ["closing", "opening"]
    assert changed_requests(tmp_path, "never run", edited) == []
