"""What a report shows of each candidate beside the control, or of a run's only arm."""

from __future__ import annotations

from functools import cached_property

from pytest_convergence.model.metrics import USAGE_METRICS
from pytest_convergence.model.result import Comparison, LoneRow, Result, TaskRow
from pytest_convergence.model.trials import LARGEST
from pytest_convergence.report import cells
from pytest_convergence.report.cells import DisplayTable, metric_name, table
from pytest_convergence.report.decision import failed_metric
from pytest_convergence.report.details import tables
from pytest_convergence.report.details.facts import Facts, stated
from pytest_convergence.report.details.tables import Measure, estimate_table
from pytest_convergence.report.signals import signal_table
from pytest_convergence.report.tasks import listing
from pytest_convergence.report.tasks.listing import MOST_NAMED, ListedTask, Listing
from pytest_convergence.report.tasks.movement import (
    Moved,
    Movement,
    follows_passes,
    gain_of,
    movements,
    worse_in,
)
from pytest_convergence.report.wording.phrases import change_text, sentence_case
from pytest_convergence.text import listed, number, percent, quoted

LEAST_LATENCY_MS = 1


class ArmView:
    def __init__(self, result: Result, arm: str, control: str | None = None) -> None:
        self.result, self.primary, self.arm = result, result.primary, arm
        self.headers = "" if control is None else quoted(control, 40), quoted(arm, 40)
        self.signals = result.signals.get(arm, {})
        self.control_signals = {} if control is None else result.signals.get(control, {})

    def signal_table(self) -> DisplayTable:
        return signal_table(self.signals, self.control_signals, self.headers)

    def miss_table(self) -> DisplayTable:
        arm = self.result.arms.get(self.arm)
        return tables.miss_table(arm.buckets if arm else ())


class LoneView(ArmView):
    comparison: Comparison | None = None

    def __init__(self, result: Result, arm: str) -> None:
        super().__init__(result, arm)
        self._figures = result.arms[arm]

    def evidence(self) -> Facts:
        return []

    def metric_table(self) -> DisplayTable:
        rows, pass_k = [], self._figures.pass_k
        for name, value in self._figures.metrics.items():
            rows.append([metric_name(name), self._level(name, value)])
            if name == "passed" and len(pass_k) > 1:
                rows.append([f"pass^{len(pass_k)}", percent(pass_k[-1])])
        return table(["Metric", self.headers[1]], rows, numeric=range(1, 2))

    def slice_table(self) -> DisplayTable:
        rows = ([quoted(n), self._level(self.primary, v)] for n, v in self._figures.slices.items())
        return table(["Slice", sentence_case(metric_name(self.primary))], rows, numeric=range(1, 2))

    def tally(self) -> str:
        """'3 of 20 missed on some seed, most often `a`, `b`, `c`.'"""
        arm = self._figures
        missed = [row.label for row in arm.rows if _movement(row) == Movement.MISSED]
        which = " listed" if arm.rows_omitted else " visible" if len(arm.rows) < arm.tasks else ""
        most = f", most often {listed(missed, MOST_NAMED)}" if missed else ""
        counts = f"{len(missed):,} of {len(arm.rows):,}{which}"
        return f"{counts} missed on some seed{most}." if arm.rows else ""

    @cached_property
    def listing(self) -> Listing:
        arm = self._figures
        used = {name for row in arm.rows for name, mean in row.metrics.items() if mean}
        if arm.metrics.get("latency_ms", 0) < LEAST_LATENCY_MS:
            used.discard("latency_ms")
        metrics = listing.metric_columns([name for name in arm.metrics if name in used])
        tasks, lines = [], []
        for row in arm.rows:
            ends = [outcome for _, outcome in row.seeds]
            kinds = "".join({"passed": "p", "missed": "w"}.get(end, "l") for end in ends)
            tasks.append(ListedTask(_movement(row), row, row.seeds, kinds))
            passes = listing.passes(ends.count("passed"), len(ends) - ends.count("void"))
            means = (self._level(name, row.metrics.get(name)) for name in metrics)
            lines.append([listing.name(row), passes, *means])
        headers = ["Task", "Passes", *map(metric_name, metrics)]
        full = table(headers, lines, numeric=range(2, len(headers)))
        return Listing((self.arm,), tasks, listing.trimmed(full, headers[:2], arm.rows_omitted))

    def _level(self, name: str, value: float | None) -> str:
        return cells.level(name, value, rate=name in self._figures.rates)


def _movement(row: LoneRow) -> Movement:
    ends = {outcome for _, outcome in row.seeds}
    if ends & {"missed", "errored"}:
        return Movement.MISSED
    return Movement.UNPAIRED if "void" in ends else Movement.SAME


class CandidateView(ArmView):
    def __init__(self, result: Result, comparison: Comparison) -> None:
        super().__init__(result, comparison.candidate, comparison.control)
        self.comparison = comparison

    def evidence(self) -> Facts:
        """What the verdict rests on."""
        found = self.comparison
        parts = {
            "Confirmation": found.confirmation,
            "Margin": found.margin,
            "Preference": found.preference,
            "Held out": found.heldout,
            "Cost": found.cost,
        }
        estimate, advice, detectable = found.metrics.get(self.primary), found.advice or "", ""
        if estimate and found.detectable:
            size = change_text(found.detectable, estimate.rate)
            detectable = f"about {size}, found in four runs out of five"
            if found.noise_floor:
                detectable += (
                    f"; the noise floor is {change_text(found.noise_floor, estimate.rate)}"
                )
        return stated(
            {
                "Verdict": found.summary if len(self.result.comparisons) > 1 else "",
                "Test": found.test,
                "To decide": "" if advice in (self.result.next_step or "") else advice,
                **{label: part.sentence for label, part in parts.items() if part},
                "Smallest detectable gain": detectable,
            }
        )

    def metrics(self) -> list[Measure]:
        found, split = self.comparison, self.comparison.heldout
        which = "" if split is None else ", all tasks" if split.heldout else ", visible tasks"
        measures, every_seed = [], f"pass^{found.seeds}"
        for name, estimate in found.metrics.items():
            if estimate.control is None and estimate.candidate is None:
                continue
            label = metric_name(name)
            measures.append(Measure(label + which, name, estimate))
            if name == self.primary and split and split.heldout:
                measures.append(Measure(f"{label}, visible tasks", name, split.visible))
                measures.append(Measure(f"{label}, held-out tasks", name, split.heldout))
            if name == "passed" and found.pass_k and every_seed not in found.metrics:
                measures.append(Measure(f"{every_seed} (every seed){which}", name, found.pass_k))
        return measures

    def slices(self) -> list[Measure]:
        """Those that got worse first, then by their change, the least favourable first."""
        found = (Measure(quoted(n), self.primary, e) for n, e in self.comparison.slices.items())
        return sorted(found, key=lambda m: (m.estimate.change != "worse", gain_of(m.estimate)))

    def metric_table(self) -> DisplayTable:
        """Its caption reads 'Relative change: cost +43%, tokens +41% (463 to 659 per seed).'"""
        parts = []
        for name in USAGE_METRICS:
            estimate = self.comparison.metrics.get(name)
            if estimate and (share := cells.relative(estimate.control, estimate.candidate)):
                parts.append(f"{metric_name(name)} {share}")
                if name == "tokens" and estimate.control and estimate.candidate:
                    tasks = min(abs(estimate.tasks), LARGEST)  # a forged count can overflow a float
                    sums = (number(v * tasks) for v in (estimate.control, estimate.candidate))
                    parts[-1] += " ({} to {} per seed)".format(*sums)
        caption = f"Relative change: {', '.join(parts)}." if parts else ""
        return estimate_table("Metric", self.metrics(), self.comparison)._replace(caption=caption)

    def slice_table(self) -> DisplayTable:
        return estimate_table("Slice", self.slices(), self.comparison, tasks=True)

    def tally(self) -> str:
        """Where only another metric fails the run, the tasks that got worse in it come first."""
        found = self.comparison
        moved = listing.tally(found, self._moved) if found.rows else ""
        metric = found.verdict != "worse" and failed_metric(self.result, found)
        if metric and (labels := [row.label for row in worse_in(found, metric)]):
            worse = f"{len(labels):,} got worse in {metric_name(metric)}"
            return (
                f"{worse} ({listed(labels, MOST_NAMED)}). In {metric_name(self.primary)}, {moved}"
            )
        return moved

    @cached_property
    def _moved(self) -> list[Moved]:
        return movements(self.comparison, self.primary)

    @cached_property
    def listing(self) -> Listing:
        found, by_passes = self.comparison, follows_passes(self.comparison, self.primary)
        used = {name for row in found.rows for name, means in row.metrics.items() if any(means)}
        metrics = listing.metric_columns([name for name in found.metrics if name in used])
        tasks, lines = [], []
        for movement, row, _, gains in self._moved:
            chips = [(each.seed, each.control, each.candidate) for each in row.seeds]
            kinds = listing.kinds_of(chips, gains, by_passes)
            tasks.append(ListedTask(movement, row, chips, kinds, row.values))
            passes = listing.passes(*row.control), listing.passes(*row.candidate)
            figures = (self._figure(row, name) for name in metrics)
            lines.append([listing.name(row), _behaviour(row), *passes, *figures])
        headers = ["Task", "Behaviour", *self.headers, *map(metric_name, metrics)]
        full = table(headers, lines, numeric=range(4, len(headers)))
        primary = metric_name(self.primary)
        judged = (primary,) if primary in full.headers else self.headers
        shown = listing.trimmed(full, ["Task", *judged], found.rows_omitted)
        column = max((at for at, header in enumerate(shown.headers) if header in judged), default=0)
        return Listing((found.control, self.arm), tasks, shown, by_passes, column)

    def _figure(self, row: TaskRow, name: str) -> str:
        if name not in row.metrics:
            return ""
        before, after = row.metrics[name]
        if name not in USAGE_METRICS:
            rate = self.comparison.metrics[name].rate
            levels = (cells.level(name, mean, rate=rate) for mean in (before, after))
            return " → ".join(dict.fromkeys(levels))
        if name in ("cost_usd", self.primary):
            return cells.before_after(name, before, after)
        return cells.relative(before, after) or ("up from 0" if after else "0%")


def _behaviour(row: TaskRow) -> str:
    """Whether the output or the tool calls differ between the arms at the same seed."""
    if row.changed is None:
        return ""
    differing, compared = row.changed
    if not differing:
        return "no change"
    return "changed" if differing == compared else f"changed {differing}/{compared}"
