"""The seeds of one task as the page shows them: the planned ones, and then the fresh ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pytest_convergence.model.trials import Trial
from pytest_convergence.report.details.views import View
from pytest_convergence.report.tasks.listing import Chip, Entry
from pytest_convergence.report.tasks.movement import Movement, sign_of, trial_gain, value_of


class Seeds(NamedTuple):
    task: str
    arms: Sequence[str]
    movement: Movement
    chips: Sequence[Chip]
    kinds: str  # a letter for each: worse, better, passed in both, otherwise the same, or lost
    values: Sequence[Sequence[float | None]]

    def of_kinds(self, kinds: str) -> list[int]:
        return [chip[0] for chip, kind in zip(self.chips, self.kinds, strict=True) if kind in kinds]

    def failures(self) -> list[int]:
        """The seeds that show what went wrong: all for a regression, and otherwise one."""
        errored = [chip[0] for chip in self.chips if chip[-1] == "errored"]
        if self.movement > Movement.FELL:
            return errored[:1]
        # No seed is worse where the task fell in another metric than the primary one.
        worse = self.of_kinds("w") or errored
        return (worse if self.movement == Movement.REGRESSED else worse[:1]) or self.of_kinds("bps")


def seeds_of(view: View, entry: Entry, fresh: Mapping[str, Sequence[Trial]]) -> Seeds:
    """`fresh` has the trials beyond the plan, by task."""
    task, arms, primary = entry.row.task, view.tasks.arms, view.result.primary
    if view.comparison is None:
        kinds = [{"passed": "p", "missed": "w"}.get(outcome, "l") for _, outcome in entry.chips]
        return Seeds(task, arms, entry.movement, entry.chips, "".join(kinds), ())

    chips, gains, values = list(entry.chips), list(entry.seed_gains), list(entry.values)
    sign = sign_of(view.comparison.metrics.get(primary))
    controls = {trial.seed: trial for trial in fresh.get(task, ()) if trial.arm == arms[0]}
    for trial in sorted(fresh.get(task, ()), key=lambda each: each.seed):
        if trial.arm != view.arm:
            continue
        control = controls.get(trial.seed)  # a saved baseline has none
        chips.append((trial.seed, control and control.outcome, trial.outcome))
        gain = trial_gain(control, trial, primary, sign) if control else None
        if gain is None:
            gain = trial.passed - (control is None or control.passed)
        gains.append(None if "void" in chips[-1] else gain)
        if entry.values:
            values.append([value_of(side, primary) if side else None for side in (control, trial)])

    def kind(gain: float | None, chip: Chip) -> str:
        if gain:
            return "b" if gain > 0 else "w"
        if gain is None or "errored" in chip:
            return "l"
        return "p" if view.tasks.by_passes and chip[-1] == "passed" else "s"

    return Seeds(task, arms, entry.movement, chips, "".join(map(kind, gains, chips)), values)
