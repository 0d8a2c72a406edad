"""--jobs and xdist: the same result, whatever happens to a worker."""

import os
import signal
import sys
from itertools import accumulate

import pytest

from pytest_convergence.cli.main import main
from tests.plugin.project import AT_ONCE, IMPATIENT, LOG, XDIST, is_alive, statistics, wait_until

linux = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
PARALLEL = {way: AT_ONCE[way] for way in ("jobs", "xdist")}
NOISY = """
    draw = random.Random(f"{n} {arm} {seed}").random()
    trial.record(score=numpy.float64(10 * draw), latency_ms=n, cost_usd=Decimal("0.25"))
    trial.record(output=f"\\ud800 {draw} " * (n + 1), tool_calls=[{"tool": "t", "with": {1}}])
    if draw < 0.03: trial.void("no judge")
    assert draw < (0.5 if arm == "a" else 0.8)
    """
IMPORTS = "import random, numpy\nfrom decimal import Decimal"


def test_serial_jobs_xdist_and_merged_shards_give_the_same_statistics(project):
    project.eval(NOISY, tasks=20, head=IMPORTS)
    ways = ("", "--jobs 3", f"{XDIST} -n2")  # spelt so, its workers are fresh Pythons
    runs = [project.run(f"--arms a,b {way}", process=True) for way in ways]
    assert [len(run.trials) for run in runs] == [120] * 3
    assert runs[0].comparison["pairs"] > 50
    for index in (1, 2):
        shard = project.run(f"--arms a,b --shard {index}/2 --convergence-out shards/{index}")
        assert shard.code == 0
    main(["merge", "shards"])
    for report in [*(run.report for run in runs[1:]), project.report()]:
        assert statistics(report) == statistics(runs[0].report)


def test_jobs_overlap_trials_up_to_the_limit_with_every_fixture_working(project):
    body = """
        monkeypatch.setenv("ARM", arm)
        assert not list(tmp_path.iterdir())
        (tmp_path / "mine").touch()
        print(n, arm, seed)
        log("start")
        while open("calls.log").read().count("start") < 4: time.sleep(0.01)
        await asyncio.sleep(0.01)
        log("end")
        assert os.environ["ARM"] == arm and capsys.readouterr().out == f"{n} {arm} {seed}\\n"
        warnings.warn("from a worker", FutureWarning)
        """
    head = f"import asyncio, warnings\n{LOG}"
    project.eval(
        body, tasks=2, head=head, fixtures="monkeypatch, tmp_path, capsys", kind="async def"
    )
    run = project.run("--arms a,b --jobs 4 --gate none")
    assert (run.code, run.endings()) == (0, {("passed", None)})
    assert max(accumulate(1 if line == "start" else -1 for line in project.log())) == 4
    assert "FutureWarning: from a worker" in run.output


@pytest.mark.parametrize("way", PARALLEL.values(), ids=PARALLEL)
def test_each_worker_finishes_its_session_fixtures_and_ordinary_tests_run_once(project, way):
    project.write(
        "conftest.py",
        f"import pytest\n{LOG}\n@pytest.fixture(scope='session', autouse=True)\n"
        "def up(): log('up'); yield; log('down')",
    )
    project.eval("pass")
    project.write("test_unit.py", f"{LOG}\ndef test_unit(): log('unit'); assert False")
    run = project.run(f"--arms a,b --gate none {way}")
    assert (run.code, len(run.report["run"]["failures"]), project.log().count("unit")) == (1, 1, 1)
    assert project.log().count("up") == project.log().count("down") > 1


@linux
def test_workers_do_not_repeat_each_other_s_random_numbers(project):
    body = "time.sleep(0.02)\ntrial.record(draw=numpy.random.random())"
    project.eval(body, tasks=2, head="import numpy.random")
    run = project.run("--arms a,b --jobs 4")
    assert "xdist" not in run.output
    assert len({trial["draw"] for trial in run.trials}) == 12


@pytest.mark.parametrize("way", PARALLEL.values(), ids=PARALLEL)
def test_a_dead_worker_costs_one_trial(project, way):
    project.eval("if (n, seed) == (3, 1): os._exit(9)", tasks=10)
    run = project.run(f"--arms a,b --gate no-regression {way}")
    assert (run.code, len(run.trials), run.counts["errored"]) == (0, 60, 2)
    assert all("worker died" in t["message"] for t in run.trials if not t["passed"])


@linux
def test_a_dead_worker_is_noticed_even_while_its_child_lives(project):
    body = "if os.fork(): os.kill(os.getpid(), 9)\nlog(os.getpid())\ntime.sleep(60)"
    project.eval(body, tasks=1, head=LOG)
    run = project.run("--arms a --seeds 2 --jobs 2")
    assert run.endings() == {("errored", "The worker died: signal 9, Killed")}
    wait_until(lambda: not any(map(is_alive, project.log())), 5)


@pytest.mark.parametrize("way", PARALLEL.values(), ids=PARALLEL)
def test_exiting_from_a_worker_is_not_verified(project, way):
    project.eval("if n == 2: pytest.exit('enough', returncode=0)")
    run = project.run(f"--arms a,b --gate none {way}")
    assert (run.code, run.verdict) == (2, "not-verified")


@linux
@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "SIGKILL"])
def test_no_process_is_left_behind(project, signum):
    head = f"import subprocess\n{LOG}\n@pytest.fixture\ndef tidy(): yield; open('tidied', 'w')"
    body = "log(os.getpid(), subprocess.Popen(['sleep', '60']).pid)\ntime.sleep(60)"
    project.eval(body, head=head, fixtures="tidy")
    process = project.start("--arms a,b --jobs 3")
    wait_until(lambda: len(project.log()) == 3)
    os.kill(process.pid, signum)
    code = process.wait(30)
    wait_until(lambda: not any(map(is_alive, " ".join(project.log()).split())), 5)
    if signum == signal.SIGINT:
        assert (code, project.report()["verdict"]) == (2, "not-verified")
        assert (project.path / "tidied").exists()


@pytest.mark.parametrize(
    ("hang", "kind"),
    [
        ("time.sleep(60)", "def"),
        ("await asyncio.sleep(0.25); log('went on')", "async def"),
        ("with contextlib.suppress(BaseException): time.sleep(60)", "def"),
    ],
    ids=["sync", "async", "swallowed"],
)
def test_a_hung_trial_is_timed_out(project, hang, kind):
    project.eval(hang, tasks=1, head=f"import asyncio, contextlib\n{LOG}", kind=kind)
    run = project.run("--arms a --seeds 2 --convergence-timeout 0.15", process=True)
    assert (run.endings(), project.log()) == ({("errored", "Timed out after 0.15 s")}, [])


@linux
@pytest.mark.parametrize("way", PARALLEL.values(), ids=PARALLEL)
def test_a_worker_that_cannot_be_interrupted_is_ended(project, way):
    body = "if seed == 1: signal.signal(signal.SIGALRM, signal.SIG_IGN); time.sleep(60)"
    project.eval(body, tasks=1, head=f"import signal{IMPATIENT}")
    run = project.run(f"--arms a --convergence-timeout 0.25 {way}")
    assert run.endings() == {("passed", None), ("errored", "Timed out after 0.25 s")}


THREAD = "import threading\nthreading.Thread(target=time.sleep, args=[60], daemon=True).start()"
UNFORKABLE = {
    "thread": THREAD,
    "socket": "import socket\nends = socket.socketpair()",
    "pipe": "ends = os.pipe()",
    "file": "import tempfile\nscratch = tempfile.TemporaryFile()",
}


@linux
@pytest.mark.parametrize("head", UNFORKABLE.values(), ids=UNFORKABLE)
def test_where_forking_is_unsafe_each_worker_imports_the_project_itself(project, head):
    project.eval("assert IMPORTED_BY == os.getpid()", head=f"{head}\nIMPORTED_BY = os.getpid()")
    project.write("test_unit.py", f"{LOG}\ndef test_unit(): log('unit')")
    run = project.run("--arms a,b --gate none --jobs 2")
    assert (run.code, len(run.trials), run.endings()) == (0, 48, {("passed", None)})
    assert project.log() == ["unit"]


@linux
def test_forked_workers_have_their_own_place_in_a_file_and_can_add_to_a_log(project):
    project.write("corpus.txt", "abcd")
    head = """
        corpus, added = open("corpus.txt", "rb", buffering=0), open("calls.log", "a")
        IMPORTED_BY = os.getpid()
        """
    body = """
        corpus.seek(n); time.sleep(0.01)
        assert corpus.read(1) == b"abcd"[n:n + 1] and IMPORTED_BY != os.getpid()
        print(n, file=added, flush=True)
        """
    project.eval(body, head=head, tasks=4)
    run = project.run("--arms a,b --gate none --jobs 4 --log-file pytest.log")
    assert (run.endings(), len(project.log())) == ({("passed", None)}, 24)


def test_spawned_workers_are_replaced_and_leave_the_reports_to_the_parent(project, monkeypatch):
    monkeypatch.setenv("CONVERGENCE_NO_FORK", "1")
    head = f"import atexit\n{LOG}\natexit.register(log, 'exit')"
    body = "(tmp_path / 'mine').touch(); print('said')\nif (n, seed) == (1, 1): os._exit(9)"
    project.eval(body, tasks=2, head=head, fixtures="tmp_path")
    run = project.run("--arms a --jobs 2 --junitxml junit.xml -s")
    assert run.endings() == {("passed", None), ("errored", "The worker died: exit code 9")}
    assert (run.output.count("test session starts"), run.output.count("said")) == (1, 6)
    assert "no tests ran" not in run.output
    assert (project.path / "junit.xml").read_text().count('name="test_it') == 6
    assert project.log().count("exit") > 1


def test_a_spawned_worker_loads_neither_the_statistics_nor_the_reports(project, monkeypatch):
    monkeypatch.setenv("CONVERGENCE_NO_FORK", "1")
    project.eval("trial.record(output=' '.join(sys.modules))", tasks=1, head="import sys")
    (trial,) = project.run("--arms a --seeds 1 --jobs 2").trials
    ours = ("gate", "stats", "schedule", "readers", "report.formats", "plugin.session")
    heavy = {"numpy", "jinja2", "filelock", *(f"pytest_convergence.{name}" for name in ours)}
    assert trial["output_bytes"] == len(trial["output"]) and "pytest" in trial["output"].split()
    assert heavy.isdisjoint(trial["output"].split()), heavy & set(trial["output"].split())


def test_a_worker_that_cannot_start_says_why(project, monkeypatch):
    monkeypatch.setenv("CONVERGENCE_NO_FORK", "1")
    project.write("conftest.py", "import os\nos.mkdir('only-once')")
    project.eval("pass")
    run = project.run("--arms a,b --jobs 2")
    assert (run.code, run.trials) == (4, [])
    assert "FileExistsError" in run.output


@pytest.mark.parametrize("way", PARALLEL.values(), ids=PARALLEL)
def test_a_worker_that_only_errors_does_not_take_the_queue(project, way):
    head = """
        import contextlib
        def is_unlucky():
            with contextlib.suppress(FileExistsError): os.symlink(str(os.getpid()), "unlucky")
            return os.readlink("unlucky") == str(os.getpid())
        """
    project.eval("if is_unlucky(): raise OSError('locked')\ntime.sleep(0.02)", tasks=10, head=head)
    assert project.run(f"--arms a,b --gate none {way}").counts["errored"] <= 6


def test_xdist_keeps_a_group_on_one_worker(project):
    head = f"{LOG}\npytestmark = pytest.mark.xdist_group('gpu')"
    project.eval("log(os.getpid())", head=head)
    assert len(project.run(f"--arms a,b {XDIST} -n 2 --dist loadgroup").trials) == 48
    assert len(set(project.log())) == 1


def test_a_worker_of_xdist_needs_no_access_to_the_results(project):
    project.write(
        "conftest.py",
        """
        import os, sys
        def refuse(event, arguments):
            if event == "open" and "convergence-results" in str(arguments[0]):
                raise PermissionError("another machine")
        if "PYTEST_XDIST_WORKER" in os.environ:
            sys.addaudithook(refuse)
        """,
    )
    project.eval("pass")
    assert (
        project.run(f"--arms a,b --gate none {XDIST} --dist load --tx 2*popen", process=True).code
        == 0
    )


def test_workers_that_collect_different_tasks_are_refused(project):
    project.write(
        "test_eval.py",
        "import os, pytest\n@pytest.mark.convergence\n"
        "@pytest.mark.parametrize('q', [os.getpid()], ids=['q'])\ndef test_it(q): pass",
    )
    run = project.run(f"--arms a,b {AT_ONCE['xdist']}")
    assert run.code == 4
    assert "collected different" in run.output


def test_a_run_that_mostly_waited_suggests_what_fits_its_evals(project, monkeypatch):
    monkeypatch.setattr("pytest_convergence.plugin.session.notices._WAITING_SECONDS", 0.1)
    project.eval("time.sleep(0.03)", tasks=1)
    assert "--overlap 6" in project.run().output
    project.eval("time.sleep(0.03)", tasks=1, fixtures="monkeypatch")
    assert "--jobs 6" in project.run().output
    project.eval("pass", tasks=1)
    assert "waiting" not in project.run().output
