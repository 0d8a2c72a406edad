"""What people bring from ordinary pytest: decorators, marks, node ids and fixtures of their own."""

import subprocess
import sys
import unittest.mock  # noqa: F401 - pytest must find the module that a run in this process imports

import pytest

from tests.plugin.project import LOG, WAYS, XDIST

RETURNED = [False, 0.1, {"passed": False}, (False, "why"), "wrong", []]


@pytest.mark.parametrize("way", WAYS)
def test_decorators_marks_and_parametrizing_of_every_kind(project, way):
    project.write(
        "conftest.py",
        """
        def pytest_generate_tests(metafunc):
            if "made" in metafunc.fixturenames:
                metafunc.parametrize("made", ["m"])
        """,
    )
    project.write(
        "test_eval.py",
        """
        import os, warnings
        from unittest import mock
        import pytest

        pytestmark = pytest.mark.convergence

        @pytest.fixture(params=["p"], scope="module")
        def wide(request): return request.param
        @pytest.fixture
        def doubled(request): return 2 * request.param
        @pytest.fixture
        def elsewhere(tmp_path): os.chdir(tmp_path)

        class TestAll:
            @pytest.fixture(autouse=True)
            def remember(self, arm): self.arm = arm

            @pytest.mark.usefixtures("elsewhere")
            @pytest.mark.parametrize("doubled", [2], indirect=True)
            @mock.patch("os.getlogin", return_value="me")
            def test_it(self, patched, doubled, wide, made, request):
                assert (os.getlogin(), doubled, wide, made) == ("me", 4, "p", "m")
                assert self.arm == request.getfixturevalue("arm")

        @pytest.mark.parametrize("n", [
            pytest.param(1, marks=pytest.mark.skipif(True, reason="no")),
            pytest.param(2, marks=pytest.mark.filterwarnings("ignore")),
            3,
        ])
        def test_marks(n): warnings.warn("old")
        """,
    )
    run = project.run(f"--arms a,b --seeds 1 --strict-markers -W error::UserWarning {WAYS[way]}")
    endings = sorted((trial["task"].partition("[")[2], trial["outcome"]) for trial in run.trials)
    assert endings[::2] == endings[1::2]
    assert [outcome for _, outcome in endings[::2]] == ["void", "passed", "errored", "passed"]


@pytest.mark.parametrize("way", ["", f"{XDIST} -n 1"])
def test_a_task_is_selected_by_its_name(project, way):
    project.write("tasks.yaml", "[{id: one}, {id: 'x::y'}]")
    project.eval(
        "pass",
        tasks=3,
        head="@pytest.mark.convergence(tasks='tasks.yaml')\ndef test_file(task): pass",
    )
    names = ["test_eval.py::test_file[x::y]", "test_eval.py::test_it[1]"]
    run = project.run(f"--arms a,b --gate none {way} {' '.join(names)}")
    assert run.code == 0
    assert sorted(trial["task"] for trial in run.trials) == sorted(names * 6)
    assert "partial" in run.output


def test_a_task_is_deselected_by_its_name(project):
    project.eval("pass", tasks=2)
    run = project.run("--arms a,b --gate none --deselect test_eval.py::test_it[1]")
    assert [trial["task"] for trial in run.trials] == ["test_eval.py::test_it[0]"] * 6


def test_a_task_named_beside_its_file_runs_once(project):
    project.eval("pass", tasks=3)
    run = project.run("--arms a,b --gate none test_eval.py::test_it[1] test_eval.py")
    assert (run.code, len(run.trials)) == (0, 18)


@pytest.mark.parametrize(
    ("plugin", "mark", "kind"),
    [
        ("", "", "def"),
        ("-p pytest_asyncio.plugin", "pytestmark = pytest.mark.asyncio", "async def"),
        ("-p anyio.pytest_plugin", "pytestmark = pytest.mark.anyio", "async def"),
    ],
)
def test_a_returned_result_is_an_error(project, plugin, mark, kind):
    backend = "@pytest.fixture\ndef anyio_backend(): return 'asyncio'"
    project.eval(f"return {RETURNED}[n]", tasks=len(RETURNED), head=f"{mark}\n{backend}", kind=kind)
    run = project.run(f"--arms a,b --gate no-regression {plugin}")
    assert (run.code, {outcome for outcome, _ in run.endings()}) == (1, {"errored"})
    assert all("The eval returned" in message for _, message in run.endings())


def test_a_python_that_skips_assertions_is_refused(project):
    project.write("checks.py", "def check(is_right): assert is_right")
    project.eval("import checks\nchecks.check(arm == 'control')")
    options = ["--arms=control,candidate", "--gate=no-regression"]
    done = subprocess.run([sys.executable, "-O", "-m", "pytest", *options], capture_output=True)
    assert (done.returncode, project.out.exists()) == (pytest.ExitCode.USAGE_ERROR, False)
    assert b"PYTHONOPTIMIZE" in done.stderr


def test_a_default_for_the_arm_is_refused(project):
    project.write("test_it.py", "import pytest\n@pytest.mark.convergence\ndef test(arm='a'): pass")
    run = project.run()
    assert run.code == 4 and "gives `arm` a default" in run.output


def test_seeds_of_the_eval_s_own_do_not_count_as_more_tasks(project):
    own = "def pytest_generate_tests(metafunc): metafunc.parametrize('seed', [7, 8, 9, 10])"
    project.eval("assert seed > 6 and arm == 'b'", tasks=3, head=own)
    run = project.run("--arms a,b --seeds 1")
    assert len({trial["cluster"] for trial in run.trials}) == 3
    assert (run.code, run.verdict) == (1, "inconclusive")


@pytest.mark.parametrize("way", ["", f"{XDIST} -n 1"])
def test_a_wide_fixture_built_from_the_user_s_own_seed_is_not_reused(project, way):
    head = """
        @pytest.fixture(scope="session")
        def seed(): return 42
        @pytest.fixture(scope="session")
        def seeded(seed): return seed
        def test_ordinary(seeded): assert seeded == 42
    """
    project.eval("assert seeded == seed", tasks=2, fixtures="seeded", head=head)
    run = project.run(f"--arms a,b --gate none {way}")
    assert (run.code, run.endings()) == (0, {("passed", None)})


@pytest.mark.parametrize(
    ("wanted", "use"), [("trial", "model"), ("arm", "request")], ids=["argument", "looked up"]
)
def test_a_wide_fixture_that_cannot_follow_the_trial_is_explained(project, wanted, use):
    head = f"@pytest.fixture(scope='module')\ndef model({wanted}): pass"
    project.eval("request.getfixturevalue('model')", tasks=2, fixtures=use, head=head)
    ((outcome, message),) = project.run().endings()
    assert outcome == "errored" and f"outlives the trial asked for `{wanted}`" in message


def test_a_warning_from_collection_is_shown_once_under_jobs(project):
    project.eval("pass", head="import warnings\nwarnings.warn('early')")
    assert project.run("--arms a,b --gate none --jobs 3").counts["warnings"] == 1


def test_tracing_runs_the_trials_in_turn(project):
    project.eval("log(os.getpid())", tasks=2, head=LOG)
    project.write("convergence.yaml", "jobs: 3")
    project.write(
        "debugger.py", "import pdb\nclass Go(pdb.Pdb):\n  def runcall(_, f, *a): return f(*a)"
    )
    project.run("--arms a,b --trace --pdbcls debugger:Go", process=True)
    assert len(project.log()) == 12 and len(set(project.log())) == 1
