import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_convergence import compare
from pytest_convergence.model.rows import trial_from_row
from pytest_convergence.model.run import Run, Stop
from pytest_convergence.model.settings import Settings
from pytest_convergence.store.folder import RunFolder
from tests.readers.reading import read, refusal
from tests.support import rows_of

OUT = Path("convergence-results")


def weak(task, seed):
    return task < 8


def strong(task, seed):
    return True


def saved(out, arms, *, settings=None, **facts):
    """A finished run of our own, in a results folder."""
    trials = list(map(trial_from_row, rows_of(arms)))
    run = Run(**{"source": "pytest", "arms": tuple(arms), "planned": len(trials), **facts})
    RunFolder.create(Path(out), run, settings or Settings(), trials=trials)
    return out


def test_exit_codes(write, command):
    arguments = ["compare", write("r.jsonl", rows_of({"old": weak, "new": strong})), "--arms"]
    assert [command(*arguments, arms).code for arms in ("old,new", "old,nwe")] == [0, 2]
    ended = subprocess.run(
        [sys.executable, "-m", "pytest_convergence", *arguments, "new,old"], capture_output=True
    )
    assert (ended.returncode, ended.stderr) == (1, b"")


def test_json_is_the_saved_report(write, command):
    path = write("r.jsonl", rows_of({"old": weak, "new": strong}))
    ended = command("compare", path, "--json", "--out", "elsewhere")
    assert ended.json["verdict"] == "better"
    assert ended.out == Path("elsewhere/report.json").read_text("utf-8")
    assert {"report.md", "report.html", "trials.jsonl"} < {p.name for p in Path().glob("else*/*")}


def test_the_projects_settings_and_reader_apply(write, command, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write("convergence.yaml", "plugins: [own_marks]\nmetrics: {tokens: {max: 5}}\n")
    write(
        "own_marks.py",
        "def pytest_convergence_read(path):\n"
        "    if path.suffix == '.marks':\n"
        "        marks = enumerate(path.read_text())\n"
        "        return [{'task': n, 'passed': m == '+', 'tokens': 9} for n, m in marks]\n",
    )
    report = command("compare", write("a.marks", "-" * 8), write("b.marks", "+" * 8), "--json").json
    assert (report["verdict"], report["passed"], list(report["arms"])) == (
        "better",
        False,
        ["a", "b"],
    )


@pytest.mark.parametrize(
    ("found", "settings", "expected"),
    [
        ("x y", {}, "x y"),
        ("candidate control", {}, "control candidate"),
        ("x Baseline y", {}, "Baseline x y"),
        ("x y z", {"arms": dict.fromkeys("zxy")}, "z x y"),
    ],
)
def test_which_arm_of_a_file_is_the_control(write, found, settings, expected):
    path = write("r.jsonl", rows_of(dict.fromkeys(found.split(), strong)))
    assert read(path, settings=settings).run.arms == tuple(expected.split())


@pytest.mark.parametrize("slip", ["old.", "ｏｌｄ", "o ld", "'old'"])
def test_arms_that_are_left_out_are_named(write, command, slip):
    arms = ("old", "new", slip, "third")
    rows = [{"task": task, "arm": arm, "passed": True} for task in "abc" for arm in arms]
    ended = command("compare", write("rows.jsonl", rows), "--arms", "old,new", "--json")
    alike, other = ended.json["run"]["notes"]
    assert slip in alike
    assert "belong to `old`" in alike
    assert other.endswith("left out: `third`.")
    from_python = compare(rows, control="old", candidate="new").run.notes
    assert [f"`rows.jsonl`: {note}" for note in from_python] == [alike, other]


@pytest.mark.parametrize(
    ("candidate", "control"),
    [("new", "old"), ("after", "before"), ("branch", "main"), ("run_New", "run_Old")],
)
def test_the_alphabet_does_not_choose_the_control(write, candidate, control):
    files = [write(f"{name}.csv", "task,passed\na,1\n") for name in (candidate, control)]
    both = write("r.jsonl", rows_of({candidate: weak, control: strong}))
    assert f"--arms {candidate},{control}" in refusal(*files)
    assert "named like a control" in refusal(both)
    assert read(*files[::-1]).run.arms == (control, candidate)
    for paths in (files, [both]):
        assert read(*paths, arms=(candidate, control)).run.arms == (candidate, control)


def test_a_file_that_is_compared_with_itself_is_pointed_out(write):
    path = write("r.csv", "task,passed\na,1\n")
    assert read(path, path.resolve()).run.notes == ("One file was given for more than one arm.",)


def test_many_arms_are_listed(write):
    path = write("r.jsonl", rows_of(dict.fromkeys("xyz", strong)))
    assert "--arms, the control first: `x`, `y`, `z`" in refusal(path)
    assert "twice" in refusal(path, arms=("x", "x"))


def test_arms_of_several_files_are_named_by_file_path_or_option(write):
    first, second = (write(f"{name}/r.jsonl", rows_of({"m": strong})) for name in ("main", "pr"))
    other = write("other.jsonl", rows_of({"n": weak}))
    assert read(first, other).run.arms == ("m", "n")
    assert read(first, second).run.arms == ("main", "pr")
    assert read(first, second, arms=("old", "new")).run.arms == ("old", "new")
    swapped = read(first, other, arms=("n", "m"))
    assert not all(trial.passed for trial in swapped.trials if trial.arm == "n")
    assert "has no arm `n`" in refusal(first, other, arms=("n", "typo"))


def test_one_arm_is_taken_from_each_of_two_runs():
    runs = [saved(name, {"a": weak, "b": b}) for name, b in (("main", weak), ("pr", strong))]
    assert "main holds `a`, `b`" in refusal(*runs)
    loaded = read(*runs, arms=("b", "b"))
    assert loaded.run.arms == ("main", "pr")
    assert sum(trial.passed for trial in loaded.trials) == 3 * (8 + 20)


def test_a_lone_arm_fails_where_a_comparison_is_expected(write, command):
    path = write("r.jsonl", rows_of({"old": weak}))
    assert command("compare", path).code == 0
    assert command("compare", path, "--gate", "no-regression").code == 1
    write("convergence.yaml", "arms: {old: {}, new: {}}")
    assert command("compare", path, "--json").json["verdict"] == "not-verified"
    assert command("compare", path, "--arms", "old").code == 0


def test_a_missing_baseline_is_an_error_unless_it_is_allowed(command):
    arguments = ("compare", "main", saved("pr", {"a": weak}), "--gate", "no-regression")
    refused = command(*arguments)
    assert (refused.code, "--allow-missing-control" in refused.err) == (2, True)
    ended = command(*arguments, "--allow-missing-control", "--arms", "main,pr", "--json")
    assert (ended.code, ended.json["verdict"], list(ended.json["arms"])) == (0, None, ["pr"])
    assert "There is no control at `main`" in ended.json["notes"][0]


@pytest.mark.parametrize(
    "facts",
    [
        {"cut": "the run was interrupted"},
        {"shard": (1, 2)},
        {"stop": Stop(kind="budget", reason="Spent.")},
        {"planned": 500},
    ],
)
def test_a_saved_run_that_was_not_whole_stays_unverified(command, facts):
    whole, broken = saved("main", {"a": weak}), saved("pr", {"b": strong}, **facts)
    for inside in ("", "/trials.jsonl", "/run.json"):
        assert read(whole, broken + inside).run.cut
        assert read(broken + inside).run.cut
    assert command("compare", whole, broken, "--json").json["verdict"] == "not-verified"
    assert command("compare", broken).code == 1
    assert command("compare", OUT).code == 1


def test_a_promotion_that_was_ruled_out_is_not_granted_elsewhere(command):
    run = saved("run", {"a": weak, "b": strong}, promotion_veto="The eval changed.")
    assert command("compare", run).code == 1
    assert command("compare", run, "--gate", "no-regression").code == 0


def test_an_early_stop_holds_only_for_the_question_that_it_answered(command):
    run = saved("run", {"a": weak, "b": strong}, planned=500, stop=Stop(kind="early", reason="."))
    assert command("compare", run).code == 0
    for other in (["--gate", "no-regression"], ["--arms", "b,a"]):
        assert command("compare", run, *other, "--json").json["verdict"] == "not-verified"


@pytest.mark.parametrize(("changed", "verdict"), [(1, "better"), (5, "not-verified")])
def test_tasks_that_changed_between_two_runs_are_not_compared(command, changed, verdict):
    before = saved("main", {"a": lambda task, seed: {"passed": task < 8, "fingerprint": "1"}})
    after = saved(
        "pr", {"a": lambda task, seed: {"passed": True, "fingerprint": "12"[task < changed]}}
    )
    report = command("compare", before, after, "--json").json
    assert (report["verdict"], report["comparisons"][0]["tasks"]) == (verdict, 20 - changed)


def test_an_input_in_the_results_folder_is_never_lost(write, command):
    saved(OUT, {"a": weak, "b": strong})
    original = RunFolder.open(OUT).path / "trials.jsonl"
    content = original.read_bytes()
    assert command("compare", OUT / "trials.jsonl", "--arms", "b").code == 0
    assert original.read_bytes() == content

    shutil.copytree(OUT, "download", ignore=shutil.ignore_patterns("runs"))
    assert "no other copy" in command("compare", "download", "--out", "download").err

    (OUT / "trials.jsonl").unlink()
    own = write(OUT / "trials.jsonl", rows_of({"mine": strong}))
    assert "no other copy" in command("compare", own).err
    assert read(own).run.arms == ("mine",)


def test_a_run_of_pytest_gets_the_same_verdict_again_and_its_junit_is_refused(pytester, command):
    pytester.makepyfile(
        """
        import pytest

        @pytest.mark.convergence
        @pytest.mark.parametrize("n", range(12))
        def test_it(n, arm, trial):
            trial.record(output=str(n**9), latency_ms=n)
            assert n < 4 or arm == "b"
        """
    )
    pytester.runpytest("--arms", "a,b", "--junitxml", "junit.xml")
    before = json.loads((OUT / "report.json").read_bytes())
    assert command("supervise", OUT, "--json").json["signals"] == before["signals"]["b"]
    assert command("compare", OUT, "--json").json["comparisons"] == before["comparisons"]
    assert "Give the results folder" in command("compare", "junit.xml").err
