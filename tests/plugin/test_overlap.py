"""--overlap: trials share a process, and nothing else."""

import signal

import pytest

from pytest_convergence.plugin.execute.obstacles import obstacles_by_task
from tests.calls.provider import READ, WRITTEN, Provider
from tests.plugin.project import IMPATIENT, LOG, is_alive, read_trials, statistics, wait_until

PLUGINS = {
    "own loop": ("", ""),
    "pytest-asyncio": ("-p pytest_asyncio.plugin --asyncio-mode auto", ""),
    "anyio": ("-p anyio.pytest_plugin", "pytestmark = pytest.mark.anyio"),
}


def test_threads_overlap_and_each_has_its_own_fixtures(project):
    head = LOG + (
        "import contextvars, sqlite3, threading\n"
        "wide, narrow = contextvars.ContextVar('wide'), contextvars.ContextVar('narrow')\n"
        "@pytest.fixture(scope='session')\n"
        "def everyone(arm):\n"
        "    log('setup', arm); token = wide.set(arm)\n"
        "    yield threading.Barrier(4, timeout=30)\n"
        "    wide.reset(token); log('teardown', arm)\n"
        "@pytest.fixture\n"
        "def late(n): return n\n"
        "@pytest.fixture\n"
        "def table(n, everyone, tmp_path):\n"
        "    narrow.set(n); everyone.wait()\n"
        "    yield sqlite3.connect(tmp_path / 'data')\n"
        "    everyone.wait(); log('closed', n)\n"
        "def fetch(request): return request.getfixturevalue('late')"
    )
    body = """
        table.execute("create table once (n)")
        late = fetch(request)
        everyone.wait()
        assert (late, narrow.get(), wide.get()) == (n, n, arm)
        trial.record(output=f"{n} {arm}")
        """
    project.eval(body, tasks=4, head=head, fixtures="table, everyone, request")
    run = project.run("--arms a,b --seeds 1 --gate none --overlap 8", process=True)
    assert (run.code, run.endings()) == (0, {("passed", None)})
    assert all(t["output"] == f"{t['task'][-2]} {t['arm']}" for t in run.trials)
    closed = [f"closed {n}" for n in (0, 0, 1, 1, 2, 2, 3, 3)]
    assert sorted(project.log()) == [*closed, "setup a", "setup b", "teardown a", "teardown b"]


@pytest.mark.parametrize(("option", "mark"), PLUGINS.values(), ids=PLUGINS)
def test_async_evals_are_tasks_on_one_loop(project, option, mark):
    head = f"""
        import asyncio, contextvars, anyio
        {mark}
        narrow = contextvars.ContextVar("narrow")
        @pytest.fixture(scope="session")
        def anyio_backend(): return "asyncio"
        @pytest.fixture(scope="session")
        async def shared(): return asyncio.get_running_loop(), asyncio.Event(), []
        @pytest.fixture
        async def group(n):
            narrow.set(n)
            async with anyio.create_task_group(): yield
        """
    body = """
        loop, full, arrived = shared
        arrived.append(n)
        if len(arrived) == 4: full.set()
        await asyncio.wait_for(full.wait(), 30)
        assert (asyncio.get_running_loop(), narrow.get()) == (loop, n)
        """
    project.eval(body, tasks=4, head=head, fixtures="shared, group", kind="async def")
    run = project.run(f"--arms a --seeds 1 --overlap 4 {option}", process=True)
    assert run.endings() == {("passed", None)}


def test_the_statistics_are_those_of_a_serial_run(project):
    body = """
        time.sleep(trial.rng.random() / 100)
        trial.record(output=f"{n} {arm}", score=trial.rng.random(), cost_usd=1, latency_ms=n)
        if n == 1: raise KeyError
        if n == 2 and seed == 1: trial.void("no judge")
        assert trial.rng.random() < 0.8 or n < 5
        assert (n, arm) != (3, "b")
        """
    project.eval(body, tasks=20)
    serial = project.run("--arms a,b --gate no-regression")
    overlapped = project.run("--arms a,b --gate no-regression --overlap 16", process=True)
    assert any(trial.get("confirmation") for trial in serial.trials)
    assert statistics(overlapped.report) == statistics(serial.report)


def test_trials_that_need_another_value_of_a_wider_fixture_wait_their_turn(project):
    project.write(
        "conftest.py",
        """
        import pytest
        alive = []
        @pytest.fixture(scope="module", params=[1, 2])
        def place(request):
            alive.append((request.module.__name__, request.param))
            yield alive
            alive.pop()
        """,
    )
    body = """
        time.sleep(0.005)
        assert place == [(__name__, request.node.callspec.params["place"])]
        """
    for name in ("test_one.py", "test_two.py"):
        project.eval(body, tasks=3, fixtures="place, request", name=name)
    run = project.run("--arms a --overlap 16", process=True)
    assert (len(run.trials), run.endings()) == (36, {("passed", None)})


def test_each_trial_has_its_own_timeout_and_retries(project):
    head = (
        LOG
        + IMPATIENT
        + (
            "import asyncio\n"
            "tries = []\n"
            "class Busy(ConnectionError): headers = {'retry-after': 0}\n"
            "@pytest.fixture(autouse=True)\n"
            "def sandbox(request): yield; log(request.node.name)\n"
            "@pytest.mark.convergence\n"
            "async def test_waits(): await asyncio.sleep(600)"
        )
    )
    body = """
        trial.record(cost_usd=1)
        while n == 0: time.sleep(0.01)
        if n == 1: time.sleep(600)
        if n == 2 and not tries: tries.append(1); raise Busy
        """
    project.eval(body, tasks=4, head=head)
    run = project.run("--arms a --seeds 1 --overlap 5 --convergence-timeout 0.4", process=True)
    trials = sorted(run.trials, key=lambda trial: trial["task"])
    late = "Timed out after 0.4 s"
    assert [trial.get("message") for trial in trials] == [late, late, None, None, late]
    assert [trial.get("cost_usd") for trial in trials] == [1, 1, 2, 1, None]
    assert len(project.log()) == 6


def test_an_eval_that_blocks_the_loop_costs_only_its_own_trial(project):
    body = "await asyncio.sleep(0.05 if n else 0)\nif n == 0: time.sleep(600)"
    project.eval(body, tasks=3, head=f"import asyncio{IMPATIENT}", kind="async def")
    run = project.run("--arms a --seeds 1 --overlap 3 --convergence-timeout 0.4", process=True)
    assert sorted(trial["outcome"] for trial in run.trials) == ["errored", "passed", "passed"]


def test_nothing_held_out_and_no_secret_is_shown(project, monkeypatch):
    monkeypatch.setenv("VENDOR_API_KEY", "made-up-0123456789")
    project.write(
        "test_eval.py",
        """
        import logging, os, time, warnings, pytest
        hidden = pytest.param(1, marks=pytest.mark.convergence(heldout=True))
        @pytest.mark.convergence
        @pytest.mark.parametrize("n", [0, hidden])
        def test_it(n):
            text = ["Oslo ", "Paris "][n] + os.environ["VENDOR_API_KEY"]
            time.sleep(0.01); print(text); logging.error(text); warnings.warn(text)
            warnings.warn("old", FutureWarning)
        """,
    )
    run = project.run("--arms a,b --overlap 12 -rA -W error::FutureWarning", process=True)
    assert "UserWarning: Oslo [masked" in run.output
    assert "Paris" not in run.output and "0123456789" not in run.output
    assert run.endings() == {("errored", "FutureWarning: old")}


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_no_worker_and_is_resumed(project, how):
    head = LOG + "@pytest.fixture\ndef sandbox(): yield; log('cleaned')"
    body = "if n > 3 and 'HANG' in os.environ: log(os.getpid()); time.sleep(600)"
    project.eval(body, head=head, fixtures="sandbox")
    process = project.start("--arms a,b --seeds 1 --gate none --overlap 4", HANG="1")
    wait_until(lambda: len(project.log()) == 12 and len(read_trials(project.out)) == 8)
    process.send_signal(how)
    assert process.wait(60) != 0
    wait_until(lambda: not any(map(is_alive, filter(str.isdigit, project.log()))))
    assert how == signal.SIGKILL or project.log().count("cleaned") == 12
    run = project.run("--arms a,b --seeds 1 --gate none --overlap 4 --resume", process=True)
    assert (run.code, len(run.trials), run.endings()) == (0, 16, {("passed", None)})


def test_a_budget_is_passed_by_no_more_than_what_is_in_flight(project):
    project.eval("trial.record(cost_usd=1)")
    run = project.run("--arms a,b --overlap 4 --budget 10", process=True)
    assert 10 <= len(run.trials) <= 14 and run.verdict == "not-verified"


@pytest.mark.parametrize(
    "decision", ["--early-stop --gate no-regression", "--margin 20%"], ids=["early stop", "margin"]
)
def test_runs_that_decide_as_they_go_reach_the_same_verdict(project, decision):
    project.eval("assert arm == 'a' or n % 2", tasks=40)
    run = project.run(f"--arms a,b --overlap 8 {decision}", process=True)
    assert (run.code, run.verdict) == (1, project.run(f"--arms a,b {decision}").verdict)
    assert "--margin" in decision or len(run.trials) < 240


def test_an_eval_that_cannot_overlap_gets_processes_and_the_run_says_so_once(project):
    body = """
        monkeypatch.setenv("TASK", str(n)); time.sleep(0.01)
        assert os.environ["TASK"] == str(n)
        """
    head = "@pytest.mark.convergence\ndef test_other(): pass"
    project.eval(body, tasks=4, fixtures="monkeypatch", head=head)
    run = project.run("--arms a,b --gate none --overlap 4", process=True)
    assert (len(run.trials), run.endings()) == (30, {("passed", None)})
    assert run.output.count("`monkeypatch`") == 1


@pytest.mark.parametrize(
    ("head", "fixtures", "body", "named"),
    [
        ("", "tmp_path, record_property", "pass", None),
        ("@pytest.fixture\ndef responses(): pass", "responses", "pass", None),
        ("@pytest.fixture\ndef key(monkeypatch): pass", "key", "pass", "`monkeypatch`"),
        ("@pytest.fixture(autouse=True)\ndef here(): os.chdir('.')", "", "pass", "`here`"),
        ("@pytest.fixture(scope='module')\ndef model(seed): pass", "model", "pass", "`seed`"),
        ("pytestmark = pytest.mark.filterwarnings('error')", "", "pass", "`filterwarnings`"),
        ("from unittest import mock", "", "with mock.patch('os.getlogin'): pass", "`patch`"),
    ],
)
def test_what_changes_the_whole_process_is_an_obstacle(project, head, fixtures, body, named):
    file = project.eval(body, tasks=1, head=head, fixtures=fixtures)
    items, _ = project.pytester.inline_genitems(file)
    found = list(obstacles_by_task(items).values())
    assert [named in each for each in found] == [True] if named else not found


def test_each_task_keeps_its_own_calls_and_a_retry_does_not_pay_again(project):
    provider = Provider()
    project.write("convergence.yaml", f"model_hosts: ['{provider.host}']")
    head = f"""
        import httpx2
        tries = []
        class Busy(ConnectionError): headers = {{"retry-after": 0}}
        @pytest.fixture(scope="session")
        async def ask():
            async with httpx2.AsyncClient(base_url="{provider.url}", trust_env=False) as client:
                def ask(text):
                    body = dict(model="gpt-4o-mini", messages=[dict(role="user", content=text)])
                    return client.post("/v1/chat/completions", json=body)
                await ask("warm up")
                yield ask
        """
    body = """
        for turn in range(n + 1): await ask(f"{n} {turn}")
        if n == 1 and not tries: tries.append(1); raise Busy
        with trial.judging(): await ask(f"judge {n}")
        """
    project.eval(body, tasks=3, head=head, fixtures="ask", kind="async def")
    run = project.run("--arms a --seeds 1 --overlap 3", process=True)
    provider.shutdown()
    provider.server_close()
    trials = sorted(run.trials, key=lambda trial: trial["task"])
    assert [trial["tokens"] / (READ + WRITTEN) for trial in trials] == [1, 2, 3]
    assert len(provider.requests) == run.report["calls"]["sent"] == 1 + 6 + 3
