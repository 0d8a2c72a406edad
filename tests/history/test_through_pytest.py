import json
import re

import pytest

from pytest_convergence.cli.main import main

EVAL = """
import pytest

TASKS = [
    pytest.param(n, id=f"{'secret' if n % 2 else 'open'}{n}", marks=pytest.mark.convergence(
        heldout=n % 2 == 1, slice="low" if n < 16 else "high"))
    for n in range(32)
]

@pytest.mark.convergence
@pytest.mark.parametrize("n", TASKS)
def test_answer(n, arm, trial):
    name = f"{'secret' if n % 2 else 'open'}{n}"
    trial.record(output=f"answer to {name}" + "!" * n)
    if n == 31 and arm == "good":
        raise RuntimeError(f"cannot do {name}")
    solved = {"control": n < 4, "good": n < 30, "low": n < 16, "idle": n < 4}
    assert solved[arm], f"missed {name}"
"""


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_PLUGINS", "pytest_convergence.plugin,xdist.plugin")
    monkeypatch.setenv("COLUMNS", "300")
    monkeypatch.setenv("CONVERGENCE_EPSILON", "0")
    pytester.makepyfile(test_eval=EVAL)
    return lambda *arguments: pytester.runpytest("--seeds", "1", "-q", *arguments)


def report(pytester):
    return json.loads((pytester.path / "convergence-results/report.json").read_text())


@pytest.mark.parametrize(
    "arguments",
    [
        ["--arms", "control,good,idle"],
        ["--arms", "good,control", "--gate", "no-regression"],
        ["--arms", "good"],
    ],
    ids=" ".join,
)
def test_no_held_out_task_is_named_in_any_report(pytester, run, capsys, arguments):
    result = run(*arguments)
    capsys.readouterr()
    main(["history", "--html"])
    out = pytester.path / "convergence-results"
    files = [*out.glob("report.*"), *out.glob("history.*")]
    shown = {file.name: file.read_text() for file in files}
    shown |= {"pytest": result.stdout.str(), "history": capsys.readouterr().out}
    assert len(shown) == 7
    assert "open" in shown["report.md"]
    assert [name for name, text in shown.items() if "secret" in text] == []


def test_pytest_itself_shows_no_held_out_result(pytester, run):
    def shown(limit):
        lucky = f'"idle": n < 4 or (n % 2 == 1 and n < {limit})'
        pytester.makepyfile(test_eval=EVAL.replace('"idle": n < 4', lucky))
        result = run("--arms", "control,idle", "--junitxml=junit.xml", "--gate", "none")
        cases = re.findall("<testcase.*?</testcase>", (pytester.path / "junit.xml").read_text())
        return result.parseoutcomes(), sorted(re.sub('time=".*?"', "", "".join(cases)).split("<"))

    assert shown(0) == shown(32)


def test_an_edited_eval_promotes_once_the_message_is_followed(pytester, run):
    run("--arms", "control,idle")
    pytester.makepyfile(test_eval=EVAL.replace("n < 30", "n < 31"))
    vetoed = run("--arms", "control,good")
    assert vetoed.ret == 1
    assert "pytest --arms control --seeds 1" in " ".join(vetoed.stdout.str().split())
    run("--arms", "control")
    assert run("--arms", "control,good").ret == 0


def test_a_selection_does_not_count_as_an_edit(pytester, run):
    run("--arms", "control,idle", "-k", "open2")
    run("--arms", "control,low")
    assert report(pytester)["run"]["promotion_veto"] is None
    run("--arms", "control,good", "test_eval.py::test_answer", "-k", "not open2")
    assert report(pytester)["promoted"] == "good"


@pytest.mark.parametrize("workers", [[], ["-n", "2"]], ids=["serial", "xdist"])
def test_the_controller_skips_arms_only_while_the_sentinel_exists(pytester, run, workers):
    arguments = ["--arms", "control,good,low,idle", "--controller"]
    run(*arguments)
    run(*arguments).stdout.fnmatch_lines(["*in shadow, and would skip `low`, `idle`*"])
    assert len(report(pytester)["arms"]) == 4

    (pytester.path / "convergence-controller-active").touch()
    active = run(*arguments, *workers)
    active.stdout.fnmatch_lines(["*controller skipped `low`, `idle`*"])
    assert (active.ret, report(pytester)["trials"]["run"]) == (0, 64)


def test_a_strategy_from_conftest_cannot_break_the_run(pytester, run):
    pytester.makeconftest(
        """
        class Broken:
            def decide(self, history, evals, ladder):
                raise KeyError("no such slice")

        def pytest_convergence_strategy(name):
            return Broken()
        """
    )
    (pytester.path / "convergence-controller-active").touch()
    result = run("--arms", "control,good,idle", "--controller")
    result.stdout.fnmatch_lines(["*controller failed, so it skips nothing*"])
    assert (result.ret, len(report(pytester)["arms"])) == (0, 3)
