"""Options, settings and hooks, and good manners toward whoever else is installed."""

import gc
import shutil
from pathlib import Path

import pytest

from tests.plugin.project import LOG, WAYS

EXAMPLE = Path(__file__).parents[2] / "conftest.example.py"


def test_unused_it_imports_nothing_heavy_and_writes_and_prints_nothing(project, monkeypatch):
    monkeypatch.delenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    monkeypatch.delenv("PYTEST_PLUGINS")
    project.write("convergence.yaml", "not: [valid")
    project.write(
        "test_unit.py",
        """
        import sys
        def test_unit(pytestconfig):
            assert pytestconfig.pluginmanager.has_plugin("convergence")
            assert not {"numpy", "msgspec", "yaml", "httpx", "jinja2"} & set(sys.modules)
        """,
    )
    options = "-q -p no:cacheprovider -p no:asyncio -p no:randomly -p no:hypothesispytest"
    run = project.pytester.runpytest_subprocess(*options.split())
    assert run.ret == 0
    assert "convergence" not in f"{run.stdout}{run.stderr}"
    assert not project.out.exists()


def test_garbage_is_collected_during_trials_and_not_while_the_project_loads(project):
    project.write("conftest.py", "import gc\nassert not gc.isenabled()")
    project.eval("assert gc.isenabled()", tasks=1, head="import gc\nassert not gc.isenabled()")
    assert project.run("--arms a").endings() == {("passed", None)}
    assert gc.isenabled()


def test_help_names_both_spellings(project):
    output = project.run("--help").output
    assert "--convergence-seeds" in output
    assert "(or --seeds)" in output


def test_options_win_over_settings(project):
    project.write("pyproject.toml", "[tool.convergence]\nseeds = 4\ngate = 'none'")
    project.eval("pass", tasks=1)
    assert len(project.run("--arms a").trials) == 4
    run = project.run("--convergence-arms=a --seeds=2")
    assert (len(run.trials), run.report["gate"]) == (2, "none")


def test_short_forms_work_from_addopts_and_leave_testpaths_alone(project):
    project.write("pytest.ini", "[pytest]\ntestpaths = evals\naddopts = --seeds 2")
    project.write("evals/conftest.py", "def pytest_addoption(parser): parser.addoption('--own')")
    project.eval("pass", tasks=1, name="evals/test_eval.py")
    assert len(project.run("--arms a --own=1").trials) == 2
    assert project.run("").counts == {"passed": 1}


def test_a_conftest_keeps_its_own_seeds_option_and_seed_fixture(project):
    project.write(
        "conftest.py",
        """
        import pytest
        def pytest_addoption(parser): parser.addoption("--seeds")
        @pytest.fixture
        def seed(request): return request.config.getoption("--seeds")
        """,
    )
    project.eval("trial.record(given=seed)", tasks=1)
    project.write("test_unit.py", "def test_unit(seed): assert seed == '7,8'")
    run = project.run("--arms a --seeds 7,8 --convergence-seeds 2")
    assert run.code == 0
    assert [trial["given"] for trial in run.trials] == [1, 2]


def test_ordinary_tests_get_none_of_the_fixtures(project):
    project.eval("pass", tasks=1)
    project.write("test_unit.py", "def test_unit(trial): pass")
    assert "fixture 'trial' not found" in project.run("--arms a").output


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ("arms: {control: , candidate: }", "--arms control,candidat", "Did you mean `candidate`?"),
        ("seed: 3", "--arms a,b", "Did you mean `seeds`?"),
        ("signals: {content_similarty: false}", "--arms a,b", "`content_similarity`?"),
        ("plugins: [absent]", "--arms a,b", "cannot be imported"),
        ("", "--arms a,b --gate promot", "Did you mean `promote`?"),
        ("", "--arms a,b --seeds 0", "seeds"),
        ("", "--arms a,a", "twice"),
        ("", "--arms a,", "lacks a name"),
        ("", "--arms=", "lacks a name"),
        ("", "--arms a,b --shard 3/2", "Write I/N"),
        ("", "--arms a,b --baseline nowhere", "not a saved run"),
        ("", "--arms a,b --baseline=", "is empty"),
        ("", "--resume", "needs --arms"),
        ("", "--margin 5%", "--margin needs --arms"),
        ("", "--convergence-gate=no-regression", "--gate needs --arms"),
        ("", "--arms a,b -p xdist.plugin --tx popen --dist each", "every worker"),
        ("arms: {a: }", f"--arms a,b {WAYS['xdist']}", "There is no arm `b`"),
    ],
)
def test_a_mistake_is_a_usage_error_before_any_trial(project, settings, options, message):
    project.write("convergence.yaml", settings)
    project.eval("log(n)", head=LOG)
    run = project.run(options)
    assert (run.code, project.log()) == (4, [])
    assert message in run.output


def test_the_plugins_setting_registers_its_modules(project):
    project.write("convergence.yaml", "plugins: [own_hooks]")
    project.write("own_hooks.py", "def pytest_convergence_arms(): return {'a': {'k': object()}}")
    project.eval("assert type(trial.params['k']) is object", tasks=1)
    assert project.run("--arms a").code == 0


@pytest.mark.parametrize("way", [WAYS["serial"], WAYS["xdist"]], ids=["serial", "xdist"])
def test_the_example_conftest_works_even_below_the_root(project, way):
    body = """
        rounds = trial.params["rounds"]
        trial.record(output="I cannot help." if rounds == 4 and n < 4 else "word " * (1 + n * n))
        assert rounds > 1 or n == 0
        """
    project.eval(body, tasks=10, name="evals/test_eval.py")
    shutil.copy(EXAMPLE, project.path / "evals" / "conftest.py")
    run = project.run(f"--arms rounds-1,rounds-2,rounds-4 {way}")
    assert run.report["arms"]["rounds-4"]["params"] == {"rounds": 4}
    assert run.report["signals"]["rounds-4"]["refusals"]["status"] == "warn"
    assert project.log("evals/promoted.log") == ["rounds-2"]


def test_the_example_strategy_skips_a_candidate_that_keeps_losing(project):
    project.write("convergence-controller-active", "")
    shutil.copy(EXAMPLE, project.path / "conftest.py")
    project.write("convergence.yaml", "strategy: drop-losers")
    project.eval("assert n < {1: 4, 2: 8, 4: 1}[trial.params['rounds']]")
    arms = "--arms rounds-1,rounds-2,rounds-4 --seeds 1"
    project.run(arms)
    run = project.run(f"{arms} --controller")
    assert run.report["run"]["skipped_arms"] == ["rounds-4"]
    assert {trial["arm"] for trial in run.trials} == {"rounds-1", "rounds-2"}
    assert run.verdict != "not-verified"
    assert "sit this run out" in run.output
