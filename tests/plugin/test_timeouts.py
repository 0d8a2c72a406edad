"""A timeout ends the trial and all that it started, and never the run."""

import pytest

from tests.plugin.project import IMPATIENT, LOG, XDIST, is_alive, wait_until

TIMED_OUT = ("errored", "Timed out after 0.25 s")
LIMITED = "--arms a --seeds 1 --convergence-timeout 0.25"


@pytest.mark.parametrize("way", ["", "--jobs 2", "--overlap 2", f"{XDIST} -n 1"])
def test_the_trial_s_processes_are_ended_and_those_of_a_wider_fixture_are_not(project, way):
    head = """
        import subprocess
        @pytest.fixture(scope="session")
        def server():
            process = subprocess.Popen(["sleep", "60"])
            yield process
            assert process.poll() is None
            process.kill()
        """
    body = """
        script = "sleep 60 & echo $! >> calls.log" + ["; wait", ""][n]
        subprocess.run(script, shell=True, capture_output=True)
        """
    project.eval(body, tasks=2, head=head, fixtures="server")
    run = project.run(f"{LIMITED} {way}", process=bool(way))
    assert run.endings() == {TIMED_OUT} and "error" not in run.counts
    assert len(project.log()) == 2
    wait_until(lambda: not any(map(is_alive, project.log())), 5)


@pytest.mark.parametrize("way", ["", "--jobs 2", "--overlap 2"])
def test_a_hung_last_teardown_fails_the_run_and_leaves_a_report(project, way):
    head = LOG + (
        "import subprocess\n"
        "@pytest.fixture(scope='session')\n"
        "def server():\n"
        "    process = subprocess.Popen(['sleep', '60'])\n"
        "    log(process.pid)\n"
        "    yield\n"
        "    process.wait()"
    )
    project.eval("pass", tasks=1, head=head, fixtures="server")
    run = project.run(f"{LIMITED} {way}", process=bool(way))
    assert (run.code, run.endings()) == (1, {("passed", None)})
    assert run.report and TIMED_OUT[1] in run.output
    wait_until(lambda: not any(map(is_alive, project.log())), 5)


def test_a_thread_that_is_left_hanging_does_not_keep_pytest_from_exiting(project):
    body = "await asyncio.to_thread(time.sleep, 600)"
    project.eval(body, tasks=1, head=f"import asyncio{IMPATIENT}", kind="async def")
    run = project.run(LIMITED, process=True)
    assert (run.code, run.endings()) == (1, {TIMED_OUT})


@pytest.mark.parametrize(
    ("plugin", "mark"),
    [
        ("", ""),
        ("-p pytest_asyncio.plugin", "pytestmark = pytest.mark.asyncio(loop_scope='session')"),
        ("-p anyio.pytest_plugin", "pytestmark = pytest.mark.anyio"),
    ],
    ids=["own loop", "pytest-asyncio", "anyio"],
)
def test_an_async_trial_does_not_go_on_during_the_next(project, plugin, mark):
    head = f"""
        import asyncio
        {mark}
        ticks = []
        @pytest.fixture(scope="session")
        def anyio_backend(): return "asyncio"
        """
    if "anyio" in plugin:  # which keeps its loop for as long as such a fixture lives
        head += "@pytest.fixture(scope='session', autouse=True)\n        async def client(): yield"
    body = """
        while n == 0:
            ticks.append(await asyncio.sleep(0.001))
        before = len(ticks)
        await asyncio.sleep(0.02)
        assert len(ticks) == before
        """
    project.eval(body, tasks=2, head=head, kind="async def")
    run = project.run(f"{LIMITED} {plugin}")
    assert [trial["outcome"] for trial in run.trials] == ["errored", "passed"]
