"""report.html: one file to explore a run in, offline."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_convergence.model.metrics import USAGE_METRICS
from pytest_convergence.model.result import Comparison, Result
from pytest_convergence.report import caveats, cells, charts, opening, overview, tables, tasks
from pytest_convergence.report.cells import Badge, metric_name
from pytest_convergence.report.escape import terminal_line
from pytest_convergence.report.explorer import explorer
from pytest_convergence.report.pages import TEMPLATES, render_page
from pytest_convergence.store.journal import Journal
from pytest_convergence.text import counted, quoted

_SCRIPTS = ("common.js", "differences.js", "tasks.js", "trial.js", "report.js")
_DATA_TAG = b'<script type="application/json" id="data">'


def render_html(result: Result, journal: Journal | None = None) -> bytes:
    """The page. The journal supplies the outputs, tool calls and messages of its trials."""
    result = overview.informative(result)
    comparisons, listings = overview.leader_first(result), tasks.listings(result)
    explored = explorer(result, listings, journal)
    context = opening.context(result)
    context.pop("Candidates", None)
    page = render_page(
        TEMPLATES / "report.html",
        scripts=_SCRIPTS,
        title=terminal_line(f"{overview.status(result)}: {result.headline}"),
        tone=overview.tone(result),
        status=overview.status(result),
        headline=result.headline,
        summary=opening.why(result),
        next_step=opening.next_step(result),
        hypothesis=overview.hypothesis(result),
        context=context.items(),
        notes=caveats.caveats(result),
        tiles=list(_tiles(result, comparisons[0])) if comparisons else [],
        candidates=_candidates(result) if len(comparisons) > 1 else [],
        candidate_headers=[
            cells.capital(metric_name(result.primary)),
            "Cost per trial" if any(map(tables.candidate_cost, comparisons)) else "",
        ],
        views=[_compared(result, each) for each in comparisons] or list(_alone(result)),
        scatter=charts.scatter(result),
        facts=list(overview.facts(result)),
        errors=tables.error_table(result),
        gates=overview.gate_table(result),
        arms=tables.arm_table(result),
        legend=next((listing.legend for listing in listings if listing.entries), ""),
        compared=bool(comparisons),
        by_passes=all(listing.by_passes for listing in listings),
        omissions=explored.omissions,
        provenance=overview.provenance(result),
    )
    # The data stays bytes: as a template's text, it would take eight times the memory.
    before, tag, after = page.encode().partition(_DATA_TAG)
    return b"".join([before, tag, explored.data, after])


def _tiles(result: Result, comparison: Comparison) -> Iterator[tuple[str, str, str]]:
    """The figures beside the verdict: a label, a value and a line beneath."""
    for name in dict.fromkeys([result.primary, *USAGE_METRICS]):
        estimate = comparison.metrics.get(name)
        if estimate is None or estimate.delta is None:
            continue
        before, after, change, *_ = cells.estimate_cells(name, estimate)
        label = cells.capital(metric_name(name))
        if name == result.primary:
            beneath = opening.likely_change(comparison, name)
            yield f"{label}, on {overview.coverage(comparison)}", f"{before} → {after}", beneath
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
        comparison = by_label[row.label]
        # The verdict is corrected for the number of candidates; a metric's own finding is not.
        figures = row.figures[1], tables.candidate_cost(comparison)
        return row._replace(figures=figures, finding=_standing(comparison))

    axes = charts.forest(measures, result.primary)
    return [axis._replace(rows=list(map(described, axis.rows))) for axis in axes]


def _standing(comparison: Comparison) -> Badge:
    blocked = comparison.verdict == "better" and not comparison.passed
    return Badge("failed a gate" if blocked else comparison.verdict)


def _compared(result: Result, comparison: Comparison) -> dict[str, object]:
    primary, control, candidate = result.primary, comparison.control, comparison.candidate
    noun = "visible task" if comparison.heldout else "task"
    slices = [
        measure._replace(label=f"{measure.label} ({counted(measure.estimate.tasks, noun)})")
        for measure in tables.slice_measures(comparison, primary)
    ]
    evidence = list(overview.evidence(comparison, primary))
    if len(result.comparisons) > 1:
        evidence.insert(0, ("Verdict", comparison.summary))
    return {
        "name": terminal_line(candidate),
        "arms": (quoted(control, 40), quoted(candidate, 40)),
        "forests": {
            "Metric": charts.forest(tables.metric_measures(comparison, primary), primary),
            f"Slice, by {metric_name(primary)}": charts.forest(slices, primary),
        },
        "tables": [],
        "evidence": evidence + _unlisted(comparison.rows_omitted),
        "gauges": charts.gauges(result.signals.get(candidate, {}), result.signals.get(control, {})),
        "misses": tables.miss_table(result.arms.get(candidate)),
    }


def _unlisted(count: int) -> list[tuple[str, str]]:
    return [("Tasks not listed", f"{count:,} more, which trials.jsonl has")] if count else []


def _alone(result: Result) -> Iterator[dict[str, object]]:
    for name, arm in result.arms.items():
        yield {
            "name": terminal_line(name),
            "arms": ("", quoted(name, 40)),
            "forests": {},
            "tables": [
                tables.lone_metric_table(name, arm),
                tables.lone_slice_table(arm, result.primary),
            ],
            "evidence": _unlisted(arm.rows_omitted),
            "gauges": charts.gauges(result.signals.get(name, {}), {}),
            "misses": tables.miss_table(arm),
        }
