"""Whole reports against the files in snapshots/. Set UPDATE_SNAPSHOTS=1 to write those anew."""

import os
from pathlib import Path

import pytest

from pytest_convergence import compare
from pytest_convergence.report.content import Content
from pytest_convergence.report.html.page import render_html
from pytest_convergence.report.markdown import render_markdown
from pytest_convergence.report.terminal import summary_lines
from tests.report.runs import agent, mixed_rows
from tests.support import rows_of

SNAPSHOTS = Path(__file__).with_name("snapshots")


def constant(task, seed):
    return {"score": 7}


RUNS = {
    "mixed": lambda: compare(mixed_rows(8), hypothesis="Thorough answers find more items."),
    "empty": lambda: compare([]),
    "one_seed": lambda: compare(
        rows_of({"old": lambda t, s: t < 3, "new": lambda t, s: t > 0}, tasks=10, seeds=1),
        gate="no-regression",
    ),
    "constant_scores": lambda: compare(rows_of({"old": constant, "new": constant}, tasks=8)),
    "one_arm": lambda: compare(rows_of({"solo": agent(lambda t, s: (t + s) % 5 > 0)}, tasks=6)),
    "three_arms": lambda: compare(
        rows_of(
            {"old": lambda t, s: t < 4, "bad": lambda t, s: t < 1, "good": lambda t, s: True},
            tasks=12,
        ),
        shadow=True,
    ),
}


@pytest.mark.parametrize("name", RUNS)
def test_whole_report(name):
    result = RUNS[name]()
    drawn = {
        "md": render_markdown(result),
        "txt": "\n".join(summary_lines(result, color=False, reports=Path("out"))) + "\n",
    }
    for suffix, text in drawn.items():
        file = SNAPSHOTS / f"{name}.{suffix}"
        if os.environ.get("UPDATE_SNAPSHOTS"):
            file.write_text(text, "utf-8")
        assert text.replace(f"out{os.sep}", "out/") == file.read_text("utf-8")
    assert f"<h1>{result.headline}</h1>" in render_html(Content(result)).decode()
