import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_convergence import compare
from pytest_convergence.report.markdown import render_markdown
from tests.report.runs import Rendered, hostile_rows, mixed_rows
from tests.support import rows_of


def suite(tasks, regressed):
    """The first tasks regress, a hundred after them are fixed, and the rest do not change."""
    arms = {"a": lambda t, s: not 0 <= t - regressed < 100, "b": lambda t, s: t >= regressed}
    return compare(rows_of(arms, tasks=tasks, seeds=2))


@pytest.fixture(scope="module")
def reports():
    results = compare(mixed_rows(40)), compare(hostile_rows()), compare([])
    return [(result, render_markdown(result)) for result in results]


@given(max_bytes=st.integers(0, 600) | st.integers(0, 16_000))
def test_it_always_fits_and_drops_only_whole_rows(reports, max_bytes):
    for result, whole in reports:
        text = render_markdown(result, max_bytes=max_bytes)
        assert len(text.encode()) <= max_bytes
        if max_bytes >= 100:
            assert text.startswith(whole[:11])
        if text.count("\n") > 1 and text != whole:
            *kept, cut = text.splitlines()
            assert cut.startswith("_Shortened to fit")
            assert set(kept) <= set(whole.splitlines())


def test_a_report_that_just_fits_is_whole(reports):
    result, whole = reports[0]
    assert render_markdown(result, max_bytes=len(whole.encode())) == whole
    assert "_Shortened" in render_markdown(result, max_bytes=len(whole.encode()) - 1)


def test_unchanged_tasks_go_first():
    text = render_markdown(suite(2_000, 300), max_bytes=60_000)
    assert 59_500 < len(text.encode()) <= 60_000
    states = [row["b"] for row in Rendered(text).rows("Task")]
    assert states[:400] == ["0/2 regressed"] * 300 + ["2/2 fixed"] * 100
    assert 400 < len(states) < 2_000
    assert text.count("<details>") == text.count("</details>")


def test_regressions_go_last_and_leave_room_for_the_verdict_and_the_figures():
    result = suite(2_000, 1_500)
    report = Rendered(render_markdown(result, max_bytes=60_000))
    assert {row["b"] for row in report.rows("Task")} == {"0/2 regressed"}
    assert result.summary.replace("`", "") in report.text
    assert "regression[b]" in [row["Gate"] for row in report.rows("Result")]
    assert report.rows("Metric")


def test_the_verdict_outlasts_everything():
    text = render_markdown(suite(200, 90), max_bytes=60)
    assert text == "## ❌ Failed · verdict: inconclusive\n"
