"""Reports of the SWE-bench harness. An instance is a task."""

from __future__ import annotations

from collections import Counter
from typing import Any

from msgspec import Struct

from pytest_convergence.errors import InputError
from pytest_convergence.readers.source import Source
from pytest_convergence.readers.tools.results import Result, add
from pytest_convergence.text import quoted

NAME = "a SWE-bench report"
_UNRESOLVED = ("missed", "The patch does not resolve the instance.")
_EMPTY = ("missed", "The patch is empty.")
# A report's lists. An instance that is in two ends as the later one says. `submitted_ids` is not
# among them, since it may name instances that the run did not cover.
_ENDINGS = {
    "failed_ids": ("errored", "The evaluation failed."),  # from sb-cli
    "resolved_ids": ("passed", None),
    "unresolved_ids": _UNRESOLVED,
    "empty_patch_ids": _EMPTY,
    "error_ids": ("errored", "The harness could not apply or test the patch."),
    "infra_failure_ids": ("errored", "The harness blames its environment."),
    "incomplete_ids": ("errored", "No prediction. Evaluate a subset with --instance_ids."),
    # From the first harness, and so the older entries of the leaderboard.
    "no_generation": _EMPTY,
    "generated": _UNRESOLVED,
    "resolved": ("passed", None),
}


class _Totals(Struct):
    total_instances: int = 0
    pending_instances: int = 0
    resolved_instances: int | None = None
    unresolved_instances: int | None = None


class _Instance(Struct):
    resolved: bool
    cost: float | None = None


def recognises(value: dict[str, Any]) -> bool:
    return _has_lists(value) or (
        bool(value)
        and all(
            "resolved" in each if isinstance(each, dict) else type(each) is bool and "__" in name
            for name, each in value.items()
        )
    )


def read(source: Source, report: dict[str, Any]) -> None:
    """Read a whole run's report, or a mapping from each instance to its own."""
    source.format = NAME
    if _has_lists(report):
        rows = _listed_rows(source, report)
    else:
        rows = {}
        for name, own in source.typed(report, dict[str, _Instance | bool]).items():
            own = _Instance(own) if isinstance(own, bool) else own
            rows[name] = {"outcome": "passed" if own.resolved else "missed", "cost_usd": own.cost}
    for instance, row in rows.items():
        owner, found, _ = instance.partition("__")
        row |= {"task": instance, "slice": owner if found else None}
    add(source, [Result(f"instance {quoted(name)}", row) for name, row in rows.items()])


def _has_lists(report: dict[str, Any]) -> bool:
    ids = report.get("resolved_ids", report.get("resolved"))
    # A file that also has results of its own is another benchmark's, with the same summary.
    return isinstance(ids, list) and "results" not in report and all(type(i) is str for i in ids)


def _listed_rows(source: Source, report: dict[str, Any]) -> dict[str, dict[str, Any]]:
    if not report.keys() & {"unresolved_ids", "generated"}:
        raise InputError(
            f"{source.path} lists the resolved instances of SWE-bench, but not the unresolved. "
            "Give the report that `run_evaluation` writes, or per_instance_details.json."
        )
    lists = {
        key: source.typed(report.get(key, ()), list[str])
        for key in _ENDINGS
        if key.endswith("_ids") == ("resolved_ids" in report)
    }
    judged = Counter(lists.get("resolved_ids", []) + lists.get("unresolved_ids", []))
    if twice := [instance for instance, count in judged.items() if count > 1]:
        raise InputError(
            f"{source.path} is not {NAME}, since it lists {quoted(twice[0])} more than once. "
            "Export its results as a table with one row for each attempt."
        )
    rows = {
        instance: dict(zip(("outcome", "message"), _ENDINGS[key], strict=True))
        for key, instances in lists.items()
        for instance in instances
    }
    totals = source.typed(report, _Totals)
    if totals.pending_instances:
        source.cut = "some instances are still pending"
    source.check_count(totals.total_instances, len(rows), "instance")
    resolved = len(lists.get("resolved_ids") or lists.get("resolved", ()))
    source.check_figure("`resolved_instances`", totals.resolved_instances, resolved)
    unresolved = len(lists.get("unresolved_ids", ()))
    source.check_figure("`unresolved_instances`", totals.unresolved_instances, unresolved)
    return rows
