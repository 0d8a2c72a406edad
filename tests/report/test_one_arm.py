"""The tasks of a run that compares nothing."""

from pytest_convergence import compare
from pytest_convergence.gate.figures import task_rows
from pytest_convergence.report.markdown import render_markdown
from tests.report.runs import Rendered, embedded, mixed_rows, save
from tests.support import rows_of


def listed(behave, **size):
    return Rendered(render_markdown(compare(rows_of({"solo": behave}, **size)))).rows("Task")


def test_most_misses_come_first_and_void_trials_are_not_counted():
    ends = {(1, 2): "void", (2, 3): "errored", (3, 1): "missed", (3, 2): "missed"}
    rows = listed(lambda t, s: {"outcome": ends.get((t, s), "passed")}, tasks=4)
    assert [list(row.values()) for row in rows] == [
        ["t003", "1/3", "s1 ✗ s2 ✗ s3 ✓"],
        ["t002", "2/3", "s1 ✓ s2 ✓ s3 !"],
        ["t001", "2/2", "s1 ✓ s2 ∅ s3 ✓"],
        ["t000", "3/3", "s1 ✓ s2 ✓ s3 ✓"],
    ]


def test_without_misses_the_lowest_score_comes_first():
    rows = listed(lambda t, s: {"score": [7, 2, 9][t]}, tasks=3)
    assert [row["score"] for row in rows] == ["2", "7", "9"]


def test_a_boolean_of_the_users_own_is_a_share():
    result = compare(rows_of({"solo": lambda t, s: {"passed": True, "cited": s == 1}}, seeds=2))
    report = Rendered(render_markdown(result))
    assert {"Metric": "cited", "solo": "50%"} in report.rows("Metric")
    assert "cited: 50%" in report.text


def test_a_long_table_keeps_its_misses_open_and_says_what_it_leaves_out(monkeypatch):
    monkeypatch.setattr(task_rows, "MAX_TASK_ROWS", 60)
    text = render_markdown(compare(rows_of({"solo": lambda t, s: t != 90}, tasks=100)))
    shown, _, folded = text.partition("<summary>59 passing tasks")
    assert [row["Task"] for row in Rendered(shown).rows("Task")] == ["t090"]
    assert len(Rendered(folded).rows("Task")) == 59
    assert "Not listed: 40 more" in shown


def test_held_out_tasks_are_in_no_report(tmp_path):
    hidden = {"heldout": True, "task": "kept-back", "output": "kept-back", "passed": False}
    rows = [row for row in mixed_rows() if row["arm"] == "candidate"]
    folder = save(tmp_path, [row | hidden if row["task"] == "t005" else row for row in rows])
    reports = {file.suffix: file.read_text("utf-8") for file in folder.path.glob("report.*")}
    assert [suffix for suffix, text in reports.items() if "kept-back" in text] == []
    assert len(embedded(reports[".html"])["trials"]) == 11 * 3
