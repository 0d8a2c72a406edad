"""Nothing drops out at collection: it runs, or the run stops before any trial."""

import pytest

EVAL = """
import pytest
@pytest.mark.convergence
@pytest.mark.parametrize("n", range(3))
def test_it(n): pass
"""
LIMIT = "metrics: {cost_usd: {max: 1}}"
SKIP = "import pytest\npytest.importorskip('not_installed')\n"
SECRET = "made-up-" + "0123456789" * 3


@pytest.mark.parametrize(
    ("files", "arguments", "words"),
    [
        ({"evals/test_b.py": SKIP + EVAL}, "", "test_b.py` were skipped at collection"),
        ({"evals/b/conftest.py": SKIP, "evals/b/test_b.py": EVAL}, "", "skipped at collection"),
        ({"evals/test_b.py": EVAL.replace("range(3)", "[]")}, "", "has no tasks"),
        ({"evals/test_b.py": EVAL.replace("range(3)", f"[{SECRET!r}]")}, "", "A_KEY"),
        (
            {"evals/test_b.py": EVAL, "ci/pytest.ini": "[pytest]"},
            "-c ci/pytest.ini evals/test_a.py evals/test_b.py",
            "have one name",
        ),
        ({"evals/convergence.yaml": LIMIT, "pytest.ini": "[pytest]"}, "", "is not read"),
        ({"convergence.yaml": LIMIT, "evals/pytest.ini": "[pytest]"}, "evals", "is not read"),
        (
            {"convergence.yaml": LIMIT, "ci/pytest.ini": "[pytest]"},
            "-c ci/pytest.ini evals",
            "not read",
        ),
    ],
)
def test_the_run_stops_before_any_trial(project, monkeypatch, files, arguments, words):
    monkeypatch.setenv("A_KEY", SECRET)
    for name, text in {"evals/test_a.py": EVAL, **files}.items():
        project.write(name, text)
    run = project.run(f"{arguments} --arms a,b")
    assert (run.code, run.trials) == (pytest.ExitCode.USAGE_ERROR, [])
    assert words in run.output
    assert SECRET not in run.output


def test_a_skipped_ordinary_module_and_another_projects_settings_stop_nothing(project):
    for name, text in {
        "convergence.yaml": LIMIT,
        "inner/convergence.yaml": "gate: no-regression",
        "inner/pytest.ini": "[pytest]",
        "inner/test_a.py": EVAL,
        "inner/test_unit.py": SKIP + "def test_unit(): pass",
    }.items():
        project.write(name, text)
    assert project.run("inner --arms a,b").code == 0


@pytest.mark.parametrize("arguments", ["", "--arms a,b --gate no-regression"])
def test_a_unittest_case_under_a_modules_marker_is_an_ordinary_test(project, arguments):
    project.write(
        "test_mixed.py",
        """
        import unittest, pytest
        pytestmark = pytest.mark.convergence
        def test_eval(arm): pass
        class TestParser(unittest.TestCase):
            def test_it(self): print("parsed")
        """,
    )
    run = project.run(f"-s {arguments}")
    assert (run.code, run.output.count("parsed")) == (0, 1)


def test_what_a_trial_changes_in_its_parameters_reaches_no_other(project):
    project.write(
        "test_eval.py",
        """
        import dataclasses, threading, pytest

        @dataclasses.dataclass
        class Case:
            turns: list
            client: object

        CLIENT = threading.Lock()

        @pytest.mark.convergence
        @pytest.mark.parametrize("case, entry", [(Case(["hi"], CLIENT), {"turns": ["hi"]})])
        def test_it(case, entry):
            case.turns.append(entry.pop("turns").pop())
            assert case.turns == ["hi", "hi"] and case.client is CLIENT
        """,
    )
    assert project.run("--arms a,b --gate no-regression").endings() == {("passed", None)}


def test_tasks_that_a_hook_drops_without_a_word_make_the_run_partial(project):
    project.eval("pass")
    hook = "def pytest_collection_modifyitems(items): del items[:6]"
    project.write("conftest.py", hook)
    assert project.run().report["run"]["subset"]
