import csv

import pytest
from msgspec.structs import replace

from pytest_convergence import compare
from pytest_convergence.model.run import Run
from pytest_convergence.report.markdown import render_markdown
from pytest_convergence.report.terminal import summary_lines
from tests.report.runs import Rendered, agent, mixed_rows, result_of, save, support_rows
from tests.support import rows_of


def drawn(rows, **settings):
    return Rendered(render_markdown(compare(rows, **settings)))


def test_published_figures_are_reproduced(data):
    with (data / "stall_recovery.csv").open() as file:
        rows = list(csv.DictReader(file))
    report = drawn(rows)
    metrics = {row["Metric"]: list(row.values())[1:4] for row in report.rows("Metric")}
    assert metrics["pass rate"] == ["37.5%", "62.5%", "+25 points"]
    assert metrics["latency"][:2] == ["13,454 ms", "17,842 ms"]
    assert [round(float(cell[1:]), 4) for cell in metrics["cost"][:2]] == [0.0094, 0.0134]
    assert metrics["tokens"][:2] == ["583", "824"]
    assert metrics["supervisor_consults"][:2] == ["0", "0.75"]
    assert "cost +43%, latency +33%, tokens +41% (4,663 to 6,590 per seed)" in report.text
    assert "Cost per success went from $0.025 to $0.0214 (-14" in report.text
    assert report.text.startswith("❌ Failed")

    first, second = report.rows("Task")[:2]
    shown = ("supervisorOff", "flagOn", "latency", "tokens")
    assert [first[key] for key in shown] == ["0/3", "3/3 fixed", "+115%", "+118%"]
    assert [second[key] for key in shown] == ["0/3", "3/3 fixed", "+95%", "+106%"]
    assert (first["cost"][-7:], second["cost"][-7:]) == ("(+151%)", "(+124%)")
    assert first["Seeds"] == "s1 ✗→✓ s2 ✗→✓ s3 ✗→✓"
    assert "Passed · Better results, at higher cost" in drawn(rows, scope="suite").text


def test_a_failed_gate_leads_even_when_the_verdict_is_good():
    result = compare(mixed_rows(30), metrics={"cost_usd": {"max_increase": 0.1}})
    assert result.verdict == "better"
    assert render_markdown(result).startswith("## ❌ Failed · ")
    for line in (render_markdown(result).splitlines()[0], summary_lines(result, color=True)[0]):
        assert "cost" in line.lower()
        assert "Better results" not in line
    assert line.startswith("\x1b[1;31mFAILED")


def test_a_shadow_failure_is_neither_green_nor_blocking():
    text = render_markdown(compare(mixed_rows(8), shadow=True))
    assert text.startswith("## ⚠️ Would fail")
    assert "no gate changes the exit code" in text


def test_long_tables_fold_their_unchanged_rows():
    rows = rows_of({"a": lambda t, s: t != 70, "b": lambda t, s: t != 90}, tasks=100)
    shown, folded = render_markdown(compare(rows)).split("<summary>98 unchanged tasks</summary>")
    assert [row["Task"] for row in Rendered(shown).rows("Task")] == ["t090", "t070"]
    assert len(Rendered(folded).rows("Task")) == 98


def test_a_fall_in_the_primary_score_counts_as_a_regression():
    def lower(task, seed):
        return {"score": task % 9 - 3 * (task == 35) + (task == 2)}

    report = drawn(rows_of({"a": lambda t, s: {"score": t % 9}, "b": lower}, tasks=40))
    moved = [(row["Task"], row["score"]) for row in report.rows("Task")[:3]]
    assert moved == [("t035", "8 → 5 regressed"), ("t002", "2 → 3 fixed"), ("t000", "0")]


def test_behaviour_counts_the_seeds_that_differ():
    def edited(task, seed):
        return {"passed": True, "output": "new" if seed <= task else "same text"}

    rows = rows_of(
        {"a": lambda t, s: {"passed": True, "output": "same text"}, "b": edited}, tasks=4
    )
    seen = [row["Behaviour"] for row in drawn(rows).rows("Task")]
    assert seen == ["no change", "changed 1/3", "changed 2/3", "changed"]


def test_captured_answers_that_differ_are_a_change_of_behaviour():
    rows = [row | {"tool_calls": ["find_order"]} for row in support_rows(3)]
    assert [row["Behaviour"] for row in drawn(rows).rows("Task")] == ["changed"] * 2 + ["no change"]


def test_of_many_seeds_those_that_differ_keep_their_chips():
    rows = rows_of({"a": lambda t, s: True, "b": lambda t, s: s != 77}, tasks=2, seeds=100)
    chips = drawn(rows).rows("Task")[0]["Seeds"]
    assert chips.endswith("s19 ✓→✓ s77 ✓→✗ and 80 more")


def test_lost_trials_are_counted_with_their_causes():
    def flaky(task, seed):
        if task == 0:
            return {"outcome": "void" if seed == 1 else "errored", "message": "Timeout after 9 s"}
        return task % 2 == 0

    report = drawn(rows_of({"a": lambda t, s: True, "b": flaky}))
    counts, causes = report.rows("Arm")[1:]
    assert list(counts.values()) == ["b", "57", "27", "30", "2", "1"]
    assert list(causes.values()) == ["b", "3", "Timeout after 9 s", "t000"]


def test_reused_trials_are_not_shown_as_spent_now():
    rows = rows_of(
        {
            "a": lambda t, s: {"passed": True, "cost_usd": 0.5, "reused": True},
            "b": lambda t, s: {"passed": True, "cost_usd": 0.25},
        }
    )
    report = drawn(rows)
    assert "Spent: $15.00 now, $45.00 with the reused trials" in report.text
    assert "120 trials (60 reused)" in report.text


def test_a_fired_signal_has_three_interventions():
    collapsed = agent(lambda t, s: t % 2 == 0)
    arms = {"a": collapsed, "b": lambda t, s: collapsed(t, s) | {"score": 5}}
    result = compare(rows_of(arms))
    advice = result.signals["b"]["score_variance"].interventions
    assert len(advice) == 3
    assert "".join(f"\n- {each}" for each in advice) in render_markdown(result)


def test_a_signal_that_only_warns_is_still_named_at_the_top():
    def narrow(task, seed):
        return {"passed": task > 3, "score": 8 + task % 2 / 2}

    text = render_markdown(compare(rows_of({"a": narrow, "b": narrow}), gate="no-regression"))
    assert text.startswith("## ✅ Passed")
    assert "In `a`, `b`, the scores hardly differ" in text.partition("<details>")[0]


def test_held_out_tasks_appear_only_as_aggregates():
    rows = [row | {"heldout": row["task"] >= "t020"} for row in mixed_rows(40)]
    report = drawn(rows)
    assert [row["Metric"] for row in report.rows("Metric")][:3] == [
        f"pass rate, {which} tasks" for which in ("all", "visible", "held-out")
    ]
    assert "on all 40 tasks (20 of them held out)" in report.text
    assert "of the 20 visible, 1 regressed" in report.text
    assert "Held out: On 20 held-out tasks" in report.text
    assert not [task for task in range(20, 40) if f"t{task:03}" in report.text]


@pytest.mark.parametrize(
    "draw", [render_markdown, lambda r: "\n".join(summary_lines(r, color=False))]
)
def test_confirmation_and_notes_are_shown(draw, tmp_path):
    rows = rows_of({"a": lambda t, s: True, "b": lambda t, s: t != 3})
    result = result_of(save(tmp_path, rows, Run(notes=("Mind the gap.",)), gate="no-regression"))
    sentence = result.comparisons[0].confirmation.sentence
    assert "t003" in sentence
    assert sentence in draw(result)
    assert "Mind the gap." in draw(result)


def test_rows_that_the_result_left_out_are_admitted():
    result = compare(mixed_rows())
    partial = replace(result, comparisons=(replace(result.comparisons[0], rows_omitted=4_000),))
    assert "Not listed: 4,000 more" in render_markdown(partial)
