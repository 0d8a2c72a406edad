"""The unfolded part of the comment, and the terminal."""

import re
import shlex
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from pytest_convergence import Result, compare
from pytest_convergence.model.run import Against, Baseline, Failure, Run
from pytest_convergence.model.trials import CallCounts
from pytest_convergence.report.content import Content
from pytest_convergence.report.html.page import render_html
from pytest_convergence.report.markdown import render_markdown
from pytest_convergence.report.summary.opening import rerun_command
from pytest_convergence.report.terminal import summary_lines
from tests.report.runs import Rendered, mixed_rows, result_of, save, support_rows
from tests.support import rows_of

FILES = tuple(f"bot/{number}.py" for number in range(30))
AGAINST = Against(ref="main", commit="abcdef12", changed=FILES, uncommitted=FILES[1:2])


def unfolded(result):
    text, _, _ = render_markdown(result).partition("<details>")
    return text


def terminal(result):
    return "\n".join(summary_lines(result, color=False, reports=Path("out")))


def with_run(result, **facts):
    return replace(result, run=replace(result.run, **facts))


@pytest.fixture(params=[unfolded, terminal])
def draw(request):
    return request.param


@pytest.fixture(scope="module")
def broken():
    return compare(support_rows(), gate="no-regression")


@pytest.mark.parametrize(("tasks", "limit"), [(30, 15), (8, 35)])
def test_it_stays_short_whatever_there_is_to_say(draw, tasks, limit):
    rows = [row | {"input": "a\nb\n" * 99, "reason": "c\n" * 99} for row in mixed_rows(tasks)]
    result = compare(rows + [row | {"arm": "third"} for row in rows if row["arm"] == "control"])
    assert result.passed == (limit == 15)
    against = replace(AGAINST, deleted=FILES, unmatched=FILES, untested=FILES)
    result = with_run(result, against=against, command=("--against", "main"))
    text = draw(replace(result, notes=FILES, calls=CallCounts(sent=3)))
    # The comment adds the line that unfolds the rest, and its footer.
    assert len(text.splitlines()) <= limit - 3 * (draw is unfolded)
    assert re.search(r"has \d\d more notes", text)
    assert "Rerun" in text


def test_a_failure_shows_examples_and_no_statistics(draw, broken):
    text = draw(with_run(broken, command=("--arms", "old,new")))
    pytest.LineMatcher(text.splitlines()).fnmatch_lines(
        [
            "*pass rate 100% → 75% (-25 points), on 8 tasks with 3 seeds.",
            "*$0.0018 → $0.0029 (+61%) per trial.*",
            "*2 regressed (`t000`, `t001`).",
            "*`t000`, seed 1: `Please refund order 100.`",
            "*before: passed, `Order 100 is refunded in full.`",
            "*after: missed, `Order 100 cannot be refunded.`",
            "*why: `It refuses a valid refund.`",
            "*pytest t000 --arms old,new*",
        ]
    )
    assert not re.search(r"p [=<≤]|McNemar|max_drop|\[new\]", text)


def test_all_the_rest_is_folded(broken):
    _, _, folded = render_markdown(broken).partition("<details>")
    assert folded.endswith("</details>\n")
    assert "McNemar" in folded
    assert Rendered(folded).rows("Task")[0]["Seeds"] == "s1 ✓→✗ s2 ✓→✗ s3 ✓→✗"
    assert "regression[new]" in "".join(summary_lines(broken, color=False, details=True))


def test_report_json_alone_has_the_examples(broken):
    assert "cannot be refunded" in unfolded(msgspec.convert(broken.to_dict(), Result))


def test_an_example_starts_near_where_the_arms_part():
    def arm(passed, end):
        return lambda task, seed: {"passed": passed, "output": "same " * 200 + end}

    example = compare(rows_of({"a": arm(True, "yes"), "b": arm(False, "no")})).examples[0]
    assert (example.control.text[-8:], example.candidate.text[-7:]) == ("same yes", "same no")


def test_noise_is_not_quoted():
    arms = {
        a: lambda t, s, a=a: {"passed": (t + s + len(a)) % 2 == 0, "output": a} for a in ("a", "bb")
    }
    assert compare(rows_of(arms)).examples == ()


def test_withheld_transcripts_are_in_no_report_but_recorded_text_is(tmp_path, draw, broken):
    folder = save(tmp_path, support_rows(), Run(withhold_transcripts=True))
    reports = [file.read_text("utf-8") for file in folder.path.glob("report.*")]
    for text in (*reports, draw(with_run(broken, withhold_transcripts=True))):
        assert not re.search("Order 100|Be strict|find_order|Grade this", text)
        assert "It refuses a valid refund." in text


def test_held_out_conversations_are_in_no_report(tmp_path):
    rows = [row | {"heldout": row["task"] == "t000"} for row in support_rows()]
    folder = save(tmp_path, rows, gate="no-regression")
    for file in folder.path.glob("report.*"):
        assert not re.search(r"(?i)order 100|t000|example/0/", file.read_text("utf-8"))
        assert "order 101" in file.read_text("utf-8")
    assert "of the 7 visible, 1 regressed" in unfolded(result_of(folder))


@pytest.mark.parametrize("task", ["a.py::t[it's $(x) `y`]", "a.py::t[two  spaces; |]"])
def test_the_command_is_quoted_for_a_shell(broken, task):
    result = with_run(broken, command=("--against", "a b"))
    result = replace(result, examples=(replace(result.examples[0], task=task),))
    for text in (Rendered(unfolded(result)).text, terminal(result)):
        words = shlex.split(re.search("Rerun: (.*)", text)[1])
        assert words == ["pytest", task, "--against", "a b"]
    assert rerun_command(result, "new\nline") == rerun_command(broken, task) == ""


def test_the_commit_and_what_was_not_compared_are_named(draw, broken):
    against = replace(AGAINST, deleted=("gone",), unmatched=("fresh",), untested=("edited",))
    failure = Failure(kind="test", name="test_plain", message="KeyError")
    text = draw(with_run(broken, against=against, failures=(failure,)))
    assert "`bot/0.py`, `bot/1.py` (uncommitted), `bot/2.py` and 27 more" in text
    assert all(f"`{name}`" in text for name in ("main", "gone", "fresh", "edited", "test_plain"))


def test_calls_and_retries_are_counted(draw, broken):
    calls = CallCounts(sent=12, shared=108, paid_usd=0.5, saved_usd=4.5)
    arms = broken.arms | {"new": replace(broken.arms["new"], retries=7)}
    text = draw(replace(broken, calls=calls, arms=arms))
    assert "spent $0.50. 12 model calls sent; 108 shared or reused, which saved $4.50." in text
    assert "Retries: 0 in `old`, 7 in `new`." in text
    assert "No live call was made" in draw(replace(broken, calls=CallCounts(cassette=9)))


def test_a_pass_says_how_large_a_loss_is_still_possible(draw, broken):
    comparisons = (replace(broken.comparisons[0], possible_loss=0.08),)
    assert "a loss of up to 8 points is still possible" in draw(
        replace(broken, comparisons=comparisons)
    )


def test_what_says_nothing_is_left_out():
    def timed(latency):
        def arm(extra):
            return lambda t, s: {"passed": t > 3, "latency_ms": latency + extra, "rounds": 3}

        return compare(rows_of({"a": arm(0), "b": arm(latency / 2)}))

    report = Rendered(render_markdown(timed(40)))
    assert "latency" in report.text
    assert list(report.rows("Task")[0]) == ["Task", "a", "b", "Seeds"]
    assert "rounds: 3" in report.text
    assert "search_utilization" not in report.text
    saved = with_run(timed(40), baseline=Baseline(path="p", arm="a", run_id="r"))
    assert "latency" not in render_markdown(timed(0.2)) + render_markdown(saved)
    assert [b"against latency" in render_html(Content(timed(ms))) for ms in (40, 0.2)] == [
        True,
        False,
    ]


def test_no_change_is_reported_where_both_sides_ran_the_same_system(draw):
    result = compare(mixed_rows(30))
    assert "Change:" in draw(with_run(result, against=AGAINST))
    assert "Change:" not in draw(with_run(result, against=replace(AGAINST, changed=())))


def test_the_tasks_that_fail_another_metric_are_named_and_quoted(draw):
    def arm(invents):
        def behave(task, seed):
            made_up = invents and task >= 10 and seed == 2
            return {"passed": True, "hallucination": made_up, "output": f"{task} {made_up}"}

        return behave

    text = draw(compare(rows_of({"a": arm(False), "b": arm(True)}), gate="no-regression"))
    assert "10 got worse in `hallucination` (`t010`, `t011`, `t012` and 7 more)" in text
    assert "`t010`, seed 2" in text
    assert "after: passed, `10 True`" in text


def test_a_run_that_is_not_verified_claims_no_change(draw, tmp_path):
    result = result_of(save(tmp_path, mixed_rows(30), Run(cut="the run was interrupted")))
    assert not re.search("Change:|fixed", draw(result))


def test_nothing_is_said_twice(draw):
    rows = rows_of({"a": lambda t, s: True, "b": lambda t, s: t > 9}, tasks=40)
    against = Against(ref="abcdef12" * 5, commit="abcdef12" * 5, changed=("bot.py",))
    result = with_run(compare(rows, margin=0.05), against=against)
    assert draw(result).count(result.next_step) == 1
    assert "against commit `abcdef1`. Changed" in draw(result)
    assert render_markdown(result).count("abcdef1") == 1


def test_a_task_files_entry_is_quoted_without_its_filing():
    entry = {"id": "t", "slice": "odd", "question": "Why?", "answer": 4}
    rows = [row | {"input": entry} for row in mixed_rows()]
    assert compare(rows).examples[0].input == "question: Why?; answer: 4"
