"""Passing faults are retried, within bounds. Wrong answers never are."""

import http.server
import threading
import time
import urllib.error
from email.utils import formatdate

import httpx
import pytest

from pytest_convergence.plugin.execute.faults import is_transient, retry_after
from tests.plugin.project import LOG


@pytest.fixture
def server():
    """A model on loopback that gives the statuses in `replies`, and then 200."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers = served.replies.pop(0) if served.replies else (200, {})
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

    served = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    served.url = f"http://127.0.0.1:{served.server_port}"
    threading.Thread(target=served.serve_forever, args=[0.01]).start()
    yield served
    served.shutdown()
    served.server_close()


def ask(server):
    return (
        "trial.record(cost_usd=1, tokens=10)\n"
        f"httpx.get({server.url!r}, trust_env=False).raise_for_status()"
    )


def test_throttling_is_waited_out_and_stays_out_of_latency_but_not_of_cost(project, server):
    server.replies = [(429, {"Retry-After": "1"})]
    project.eval(ask(server), tasks=1, head="import httpx")
    started = time.monotonic()
    (trial,) = project.run("--arms a --seeds 1").trials
    assert (trial["passed"], trial["retries"], trial["cost_usd"], trial["tokens"]) == (1, 1, 2, 20)
    assert time.monotonic() - started - trial["latency_ms"] / 1000 > 1


def test_retries_back_off_and_end_in_a_void_trial_that_keeps_its_cost(project, server, waits):
    server.replies = [(503, {})] * 9
    project.eval(ask(server), tasks=1, head="import httpx")
    run = project.run("--arms a --seeds 1")
    assert [(t["outcome"], t["retries"], t["cost_usd"]) for t in run.trials] == [("void", 3, 4)]
    assert run.report["arms"]["a"]["cost_usd"] == 4
    assert waits == pytest.approx([0.5, 1, 2], rel=0.25)


@pytest.mark.parametrize(
    ("reply", "outcome"), [((401, {}), "errored"), ((429, {"Retry-After": "3600"}), "void")]
)
def test_a_refusal_that_will_last_is_not_retried(project, server, waits, reply, outcome):
    server.replies = [reply]
    project.eval(ask(server), tasks=1, head="import httpx")
    assert project.run("--arms a --seeds 1").trials[0]["outcome"] == outcome
    assert waits == []


def test_a_server_that_never_answers_is_not_waited_for_in_every_trial(project, waits):
    project.eval("raise ConnectionRefusedError")
    assert project.run().verdict == "not-verified"
    assert sum(waits) < 10


def test_a_wrong_answer_is_never_retried(project, waits):
    project.write("conftest.py", "def pytest_convergence_retry(): return True")
    head = f"{LOG}\n@pytest.fixture\ndef flaky(): yield; raise ConnectionError"
    project.eval("log(n)\nassert False", tasks=1, head=head, fixtures="flaky")
    assert project.run("--arms a --seeds 1").endings() == {("missed", "assert False")}
    assert project.log() == ["0"]


@pytest.mark.parametrize("scope", ["function", "session"])
def test_a_fault_in_a_fixture_is_retried_and_the_hook_adds_faults(project, waits, scope):
    project.write("conftest.py", "def pytest_convergence_retry(error): return 'warm' in str(error)")
    head = f"""
        tries = []
        @pytest.fixture(scope="{scope}")
        def model():
            tries.append(1)
            if len(tries) < 3: raise RuntimeError("warming up")
        """
    project.eval("pass", tasks=1, head=head, fixtures="model")
    (trial,) = project.run("--arms a --seeds 1").trials
    assert (trial["passed"], trial["retries"]) == (True, 2)


def test_a_retry_starts_afresh(project, waits):
    body = """
        log(trial.rng.random(), len(list(tmp_path.iterdir())))
        (tmp_path / "state").touch()
        if len(open("calls.log").readlines()) == 1:
            trial.record(score=9)
            raise ConnectionResetError
        """
    project.eval(body, tasks=1, head=LOG, fixtures="tmp_path")
    (trial,) = project.run("--arms a --seeds 1").trials
    first, second = project.log()
    assert first == second
    assert "score" not in trial


def error_named(name, **attributes):
    return type(name, (Exception,), attributes)()


def raised_from(cause):
    error = RuntimeError("wrapped")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "transient"),
    [
        (httpx.ConnectError("refused"), True),
        (httpx.ReadTimeout("slow"), True),
        (httpx.UnsupportedProtocol("typo"), False),
        (urllib.error.URLError(ConnectionRefusedError()), True),
        (urllib.error.HTTPError("", 502, "", None, None), True),
        (urllib.error.HTTPError("", 404, "", None, None), False),
        (error_named("APIConnectionError"), True),
        (error_named("APIStatusError", status_code=529), True),
        (error_named("BadRequestError", status_code=400), False),
        (error_named("ClientResponseError", status=429), True),
        (error_named("ResourceExhausted", code=429), True),
        (error_named("ClientError", response={"ResponseMetadata": {"HTTPStatusCode": 503}}), True),
        (raised_from(ConnectionResetError()), True),
        (TimeoutError(), False),
        (ValueError("429"), False),
    ],
    ids=repr,
)
def test_the_usual_clients_faults_are_recognised(error, transient):
    assert is_transient(error) is transient


def test_every_form_of_retry_after_is_read():
    def asked(headers):
        return retry_after(error_named("Busy", response=httpx.Response(429, headers=headers)))

    assert asked({"retry-after-ms": "250", "Retry-After": "1"}) == 0.25
    assert asked({"Retry-After": formatdate(time.time() + 30)}) == pytest.approx(30, abs=5)
    assert [asked({"Retry-After": text}) for text in ("7", "-1", "soon")] == [7, 0, None]
