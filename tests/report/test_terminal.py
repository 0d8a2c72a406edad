import re

import pytest

from pytest_convergence import Signal, compare
from pytest_convergence.report.signals import signal_lines
from pytest_convergence.report.terminal import summary_lines
from tests.report.runs import mixed_rows
from tests.support import rows_of

SIGNALS = {
    "steady": Signal(status="ok", value=0.81234, threshold=0.5, n=12, details={"mean": 7.0}),
    "alike": Signal(
        status="warn",
        value=0.9,
        threshold=0.65,
        n=11,
        fires="above",
        diagnosis="Much the same.",
        interventions=("Vary it.",),
    ),
    "unseen": Signal(status="unknown", threshold=0.1, n=2, diagnosis="Record `output`."),
}


def test_signals_show_state_value_threshold_and_count():
    assert [" ".join(line.split()) for line in signal_lines(SIGNALS, color=False)] == [
        "State Signal Value Fires n Details",
        "OK steady 0.812 below 0.5 12 mean 7",
        "WARN alike 0.9 above 0.65 11",
        "UNKNOWN unseen below 0.1 2 Record `output`.",
        "",
        "`alike` fired. Much the same.",
        "- Vary it.",
    ]


def test_healthy_signals_are_green_and_fired_ones_red():
    text = "\n".join(signal_lines(SIGNALS, color=True))
    assert "\x1b[32mOK" in text
    assert "\x1b[31mWARN" in text


def test_colour_changes_no_text():
    result = compare(mixed_rows())
    stripped = [re.sub(r"\x1b\[[\d;]+m", "", line) for line in summary_lines(result, color=True)]
    assert stripped == summary_lines(result, color=False)


def test_what_the_summary_says_is_not_said_again_for_its_gate():
    for rows in (rows_of({"a": lambda t, s: True, "b": lambda t, s: t < 5}), []):
        result = compare(rows)
        assert "\n".join(summary_lines(result, color=False)).count(result.summary) == 1


def test_the_summary_stays_short_with_many_failing_arms():
    arms = {f"arm{n}": lambda task, seed, n=n: task >= n for n in range(40)}
    lines = summary_lines(compare(rows_of(arms, tasks=50, seeds=1)), color=False)
    assert len(lines) <= 35
    assert [line for line in lines if line.endswith("; and 36 more.")]


@pytest.mark.parametrize("option", ["-ra", "--tb=line", "--tb=no"])
def test_pytest_gives_a_gates_reason_once_and_still_shows_other_failures(
    pytester, monkeypatch, option
):
    monkeypatch.setenv("CI", "true")  # where pytest shortens nothing
    pytester.makepyfile(
        """
        import pytest

        @pytest.mark.convergence
        @pytest.mark.parametrize("task", range(10))
        def test_eval(task, arm):
            assert arm == "a" or task < 2

        def test_ordinary():
            raise KeyError("ordinary")
        """
    )
    run = pytester.runpytest("--arms=a,b", "--junitxml=junit.xml", option)
    output = run.stdout.str()
    assert output.count("`b` is worse than `a`") == 1
    assert "FAILED convergence::regression[b]" in output and "KeyError: 'ordinary'" in output
    assert 'message="`b` is worse than `a`' in (pytester.path / "junit.xml").read_text("utf-8")
