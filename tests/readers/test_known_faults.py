"""Files that were once misread, and the result that each must give."""

import pytest

REGRESSION = ("--gate", "no-regression")
NESTED = ("--rows", "simulations", "--column", "task=task_id")
RAGAS = ("--column", "task=user_input", "--column", "score=faithfulness")


@pytest.fixture
def compared(data, command):
    def compare(name, *options):
        folder = data.parent / "faults" / "files" / name
        if not folder.is_dir():
            pytest.skip(f"{folder} is absent")
        found = [*folder.glob("*.*"), *folder.glob("*/results_*")]
        return command("compare", *sorted(found, reverse=True), *options, "--json").json

    return compare


@pytest.mark.parametrize(
    ("name", "options", "verdict", "metric", "means"),
    [
        ("terminal-bench-attempts", (), "worse", "passed", (2 / 3, 0.35)),
        ("inspect-shuffled-ids", REGRESSION, "worse", "passed", (0.5, 22 / 60)),
        ("pass-k-gate", (), "worse", "pass^4", (0.5, 0)),
        ("go-count-repeats", REGRESSION, "worse", "passed", (5 / 6, 1 / 3)),
        ("repeats-without-seed", (), "better", "passed", (1 / 3, 2 / 3)),
        ("ragas-blank-score", RAGAS, "better", "score", (0.652, 0.852)),
        ("deepeval-test-run", (), "better", "passed", (0.4, 0.8)),
        ("harbor-result", (), "better", "passed", (0.4, 0.8)),
        ("pydantic-evals-report", (), "better", "passed", (0.4, 1)),
        (
            "nested-rows",
            (*NESTED, "--column", "passed=reward_info.reward"),
            "better",
            "passed",
            (0.4, 0.8),
        ),
        ("wide-table", ("--arms", "old,new"), "better", "passed", (0.4, 0.8)),
        ("xlsx", (), "better", "passed", (0.4, 1)),
        ("pairwise-winner", ("--arms", "old,new"), "better", "preference", (0.5, 0.85)),
        ("similar-in-both-arms", (), "better", "passed", (0.5, 0.9)),
    ],
)
def test_the_figures(compared, name, options, verdict, metric, means):
    report = compared(name, *options)
    found = report["comparisons"][0]["metrics"][metric]
    assert (found["control"], found["candidate"]) == pytest.approx(means, abs=1e-3)
    assert (report["verdict"], report["passed"]) == (verdict, verdict == "better")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("promptfoo-grader-outage", ()),
        ("promptfoo-threshold-lowered", ()),
        ("error-column-ignored", ("--column", "passed=reward")),
        ("lmeval-samples-file-missing", REGRESSION),
    ],
)
def test_what_was_not_checked_is_not_verified(compared, name, options):
    assert compared(name, *options)["verdict"] == "not-verified"


@pytest.mark.parametrize(
    ("name", "options", "passed"),
    [
        ("candidate-lacks-tasks", REGRESSION, False),
        ("hallucination-is-a-number", REGRESSION, False),
        ("tolerated-drop", ("--margin", "10%"), True),
        ("tolerated-drop", ("--margin", "2%"), False),
    ],
)
def test_the_gate(compared, name, options, passed):
    assert compared(name, *options)["passed"] is passed
