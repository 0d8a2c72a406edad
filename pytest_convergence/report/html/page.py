"""What the page's template is filled with."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from pytest_convergence.model.metrics import USAGE_METRICS
from pytest_convergence.model.result import Comparison, Result
from pytest_convergence.report import cells, decision, signals
from pytest_convergence.report.cells import Badge, metric_name
from pytest_convergence.report.content import Content
from pytest_convergence.report.details import facts, tables
from pytest_convergence.report.details.views import CandidateView
from pytest_convergence.report.escape import terminal_line
from pytest_convergence.report.html import charts
from pytest_convergence.report.html.explorer import explorer
from pytest_convergence.report.pages import render_page
from pytest_convergence.report.summary.opening import likely_change, opening
from pytest_convergence.report.wording.phrases import sentence_case
from pytest_convergence.store.journal import Journal
from pytest_convergence.text import counted, quoted

_TEMPLATE = Path(__file__).with_name("templates") / "report.html"
_SCRIPTS = ("common.js", "differences.js", "tasks.js", "trial.js", "report.js")
_MODULES = cells, charts, decision, facts, signals, tables  # which the template calls by name
_DATA_TAG = b'<script type="application/json" id="data">'


def render_html(content: Content, journal: Journal | None = None) -> bytes:
    """The page. The journal supplies the outputs, tool calls and messages of its trials."""
    result = content.result
    data, omissions = explorer(content, journal)
    page = render_page(
        _TEMPLATE,
        scripts=_SCRIPTS,
        title=terminal_line(f"{decision.status(result)}: {result.headline}"),
        result=result,
        first=opening(content),
        notes=content.notes,
        views=content.views,
        candidates=_candidates(result) if len(result.comparisons) > 1 else [],
        primary=sentence_case(metric_name(result.primary)),
        omissions=omissions,
        forests=_forests,
        tiles=_tiles,
        **{module.__name__.rpartition(".")[2]: module for module in _MODULES},
    )
    # The data stays bytes: as a template's text, it would take eight times the memory.
    before, tag, after = page.encode().partition(_DATA_TAG)
    return b"".join([before, tag, data, after])


def _tiles(comparison: Comparison, primary: str) -> Iterator[tuple[str, str, str]]:
    """The figures beside the verdict: a label, a value and a line beneath."""
    for name in dict.fromkeys([primary, *USAGE_METRICS]):
        estimate = comparison.metrics.get(name)
        if estimate is None or estimate.delta is None:
            continue
        before, after, change, *_ = cells.estimate_cells(name, estimate)
        label = sentence_case(metric_name(name))
        if name == primary:
            beneath = likely_change(comparison, name)
            yield f"{label}, on {facts.coverage(comparison)}", f"{before} → {after}", beneath
        else:
            share = cells.relative(estimate.control, estimate.candidate)
            doubt = ", unclear" if estimate.change == "unclear" else ""
            yield f"{label} per trial", share or change, f"{before} → {after}{doubt}"


def _candidates(result: Result) -> list[charts.Axis]:
    """The control is the same on every row, so each candidate's cost takes its column."""
    ranked = tables.ranked_candidates(result)
    measures = [tables.Measure(quoted(c.candidate), result.primary, e) for c, e in ranked]
    by_label = {quoted(each.candidate): each for each, _ in ranked}

    def described(row: charts.Whisker) -> charts.Whisker:
        each, (_, level, change, interval, _) = by_label[row.label], row.cells
        # The verdict is corrected for the number of candidates; a metric's own finding is not.
        blocked = each.verdict == "better" and not each.passed
        standing = Badge("failed a gate" if blocked else each.verdict)
        return row._replace(cells=[level, tables.candidate_cost(each), change, interval, standing])

    axes = charts.forest(measures, result.primary)
    return [axis._replace(rows=list(map(described, axis.rows))) for axis in axes]


def _forests(view: CandidateView) -> Iterator[tuple[str, list[charts.Axis]]]:
    yield "Metric", charts.forest(view.metrics(), view.primary)
    noun = "visible task" if view.comparison.heldout else "task"
    slices = [
        measure._replace(label=f"{measure.label} ({counted(measure.estimate.tasks, noun)})")
        for measure in view.slices()
    ]
    yield f"Slice, by {metric_name(view.primary)}", charts.forest(slices, view.primary)
