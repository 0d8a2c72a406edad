"""Passing faults are retried, within bounds. Wrong answers never are."""

import http.server
import threading
import time

import pytest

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
        f"httpx2.get({server.url!r}, trust_env=False).raise_for_status()"
    )


def test_throttling_is_waited_out_and_stays_out_of_latency_but_not_of_cost(project, server):
    server.replies = [(429, {"Retry-After": "0.3"})]
    project.eval(ask(server), tasks=1, head="import httpx2")
    started = time.monotonic()
    (trial,) = project.run("--arms a --seeds 1").trials
    assert (trial["passed"], trial["retries"], trial["cost_usd"], trial["tokens"]) == (1, 1, 2, 20)
    assert time.monotonic() - started - trial["latency_ms"] / 1000 > 0.3


def test_retries_back_off_and_end_in_a_void_trial_that_keeps_its_cost(project, server, waits):
    server.replies = [(503, {})] * 9
    project.eval(ask(server), tasks=1, head="import httpx2")
    run = project.run("--arms a --seeds 1")
    assert [(t["outcome"], t["retries"], t["cost_usd"]) for t in run.trials] == [("void", 3, 4)]
    assert run.report["arms"]["a"]["cost_usd"] == 4
    assert waits == pytest.approx([0.5, 1, 2], rel=0.25)


@pytest.mark.parametrize(
    ("reply", "outcome"), [((401, {}), "errored"), ((429, {"Retry-After": "3600"}), "void")]
)
def test_a_refusal_that_will_last_is_not_retried(project, server, waits, reply, outcome):
    server.replies = [reply]
    project.eval(ask(server), tasks=1, head="import httpx2")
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


@pytest.mark.parametrize(("status", "latency"), [(408, 300), (503, 100)])
def test_time_lost_to_the_arm_s_own_timeouts_counts_in_its_latency(project, waits, status, latency):
    head = f"""
        clock, tries = [0.0], []
        class Fault(Exception): status_code = {status}
        @pytest.fixture(autouse=True)
        def still(monkeypatch): monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
        """
    body = "clock[0] += 0.1\ntries.append(1)\nif len(tries) < 3: raise Fault"
    project.eval(body, tasks=1, head=head)
    (trial,) = project.run("--arms a --seeds 1").trials
    assert (trial["retries"], trial["latency_ms"]) == (2, pytest.approx(latency))


@pytest.mark.parametrize("way", ["", "--jobs 2", "--overlap 2"])
def test_an_empty_account_stops_the_run_and_resume_goes_on(project, way, monkeypatch):
    head = "class Refused(Exception): status_code, code = 429, 'insufficient_quota'"
    project.eval("if 'FUNDED' not in os.environ: raise Refused", head=head)
    run = project.run(f"--arms a,b --gate no-regression {way}", process=bool(way))
    assert run.code != 0 and run.verdict == "not-verified" and "out of quota" in run.output
    assert 0 < len(run.trials) <= 4 and not any("retries" in trial for trial in run.trials)
    monkeypatch.setenv("FUNDED", "1")
    run = project.run("--arms a,b --gate no-regression --resume", process=bool(way))
    assert (run.code, run.endings()) == (0, {("passed", None)})


@pytest.mark.parametrize(("failures", "errored", "setups"), [(1, 1, 2), (99, 12, 3)])
def test_a_wider_fixture_that_failed_is_tried_again_a_few_times(project, failures, errored, setups):
    head = LOG + (
        "@pytest.fixture(scope='session')\n"
        "def database():\n"
        "    log('setup')\n"
        f"    if len(open('calls.log').readlines()) <= {failures}: raise RuntimeError('locked')"
    )
    project.eval("pass", tasks=2, head=head, fixtures="database")
    assert (project.run().counts["errored"], len(project.log())) == (errored, setups)
