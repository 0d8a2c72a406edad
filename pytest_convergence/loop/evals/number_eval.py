"""An eval that is one number from a command, such as a loss or a run time.

There are no tasks to hold out, so a look rests on fresh repeats.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from statistics import fmean, stdev
from threading import Lock
from typing import Any

import numpy as np
from scipy.special import stdtrit

from pytest_convergence.gate import levels
from pytest_convergence.loop.evals.base import Evaluation, Unmeasured
from pytest_convergence.loop.evals.rules import Gain, weigh_step
from pytest_convergence.loop.running.slot import Slot
from pytest_convergence.loop.state import Champion, Look, Reverted, Round, kept
from pytest_convergence.model.trials import LARGEST
from pytest_convergence.stats import Floats
from pytest_convergence.text import counted, number, quoted

_DEFAULT_REPEATS = 3
_FEWEST_FOR_A_LOOK = 6
_NUMBER = r"[-+]?(?:(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan\b|inf\b"
# Timers and progress bars choose the unit by the size: 512 ms, and then 1.5 s.
_UNIT = r"[ ]?(?:[nuµμm]?s(?:ec|econd)?s?|min(?:ute)?s?|h(?:our)?s?|[kmgt]i?b?|b|bytes)(?![\w=:])"
_VALUE = rf"({_NUMBER})([hm:] ?\d[\w.:]*|{_UNIT})?"
_Z_80 = 0.84


def read_number(output: str, metric: str | None) -> tuple[float, str]:
    """The last value that is given this name, or else the one on the last line, and its unit."""
    if metric:
        pattern = rf"(?<!\w){re.escape(metric)}[\"']?\s*[:=\s]\s*(?:tensor\()?{_VALUE}"
        found = re.findall(pattern, output, re.IGNORECASE)[-1:]
        flaw = f"printed no number after {quoted(metric)}"
    else:
        last = output.strip().rpartition("\n")[2]
        found = re.findall(rf"(?<![\w.]){_VALUE}", last, re.IGNORECASE)
        flaw = f"ended with {quoted(last)}, not with one number. Name it with `eval.metric`"
    if len(found) != 1:
        raise Unmeasured(f"The eval {flaw}.")
    digits, unit = found[0]
    if re.search(r"\d", unit):
        raise Unmeasured(f"The eval gave {quoted(digits + unit)}. Print it as one number.")
    value = float(digits.replace(",", ""))
    if not abs(value) <= LARGEST:
        raise Unmeasured(f"The eval gave {quoted(digits)}, which is no measurement.")
    return value, unit.strip()


class NumberEval(Evaluation):
    def __init__(self, slot: Slot) -> None:
        super().__init__(slot)
        self.sign = -1 if self.spec.better == "lower" else 1
        self._name = quoted(self.spec.metric) if self.spec.metric else "The number"
        self._repeats = self.spec.repeats or _DEFAULT_REPEATS
        self._look_repeats = max(_FEWEST_FOR_A_LOOK, 2 * self._repeats)
        self._looks = self.workspace.file.settings.looks
        self._critical_t = float(stdtrit(self._look_repeats - 1, 1 - levels.per_look(self._looks)))
        self._unit: str | None = None  # the champion's, since that always runs first
        self._alone = Lock()  # two runs at once would slow each other, and a time would show it
        if self.state.champion.level is None:
            self.measure_champion(slot, remember=True)

    def introduce(self) -> Iterator[str]:
        noise, repeats = self.state.noise, counted(self._repeats, "repeat")
        if noise:
            yield f"{self._level}, with a standard deviation of {number(noise)} over {repeats}."
            yield f"The loop can certify a total gain of about {number(self._certifiable)} or more."
        else:
            yield f"{self._level} in each of {repeats}, so the loop can certify any gain."

    def step(self, slot: Slot, record: Round, change: Champion) -> None:
        champion = self.state.champion.commit
        wins, gain = weigh_step(
            lambda repeats: self._compare(slot, champion, change.commit, repeats), self._repeats
        )
        record.gain, change.level = gain.size, self.sign * gain.after
        record.reason = gain.described(self._name, self.sign, unit="repeat")
        if not wins:
            raise Reverted("no-gain", f"{record.reason} {gain.shortfall}")

    def measure_champion(self, slot: Slot, *, remember: bool) -> None:
        champion, seeds = self.state.champion, slot.fresh_seeds(self._repeats if remember else 1)
        with self._alone:
            values = [self._run(slot, champion.commit, "eval-champion", seed) for seed in seeds]
        if remember:
            champion.level, self.state.noise = fmean(values), stdev(values)
            self.workspace.save()

    def look(self) -> Look:
        champion, earlier = self.state.champion, self.state.certified
        sides = self._compare(self.slot, self.state.base, champion.commit, self._look_repeats)
        gain = Gain.of(*sides)
        look = Look(round=champion.round, commit=champion.commit, gain=gain.size)
        look.level = self.sign * gain.after
        look.reason = gain.described(self._name, self.sign, unit="fresh repeat")
        if not gain.reaches(self._critical_t):
            look.reason += " That is not shown to be a gain."
        elif earlier and gain.size <= (earlier.gain or 0) and not self._reaches(look.level):
            look.reason += f" That is no more than round {earlier.round} gained."
        else:
            look.certified = True
        return look

    def looks_left(self) -> int:
        return self._looks - len(self.state.looks)

    def look_cost(self) -> tuple[float, float]:
        return 0, 2 * self._look_repeats * self.state.eval_seconds

    def likely_to_pass(self) -> bool:
        since = self.state.looks[-1].round if self.state.looks else 0
        return sum(each.gain or 0 for each in kept(self.state.rounds[since:])) >= self._certifiable

    def seems_on_target(self) -> bool:
        return self._reaches(self.state.champion.level)

    def is_on_target(self) -> bool:
        return self._reaches((self.state.certified or self.state.champion).level)

    def diagnosis(self) -> dict[str, Any]:
        summary = f"{self._level}, from {quoted(self.spec.run)}; {self.spec.better} is better."
        return {"summary": summary, "blockers": [], "buckets": []}

    @property
    def _level(self) -> str:
        return f"{self._name} is {number(self.state.champion.level or 0)}"

    @property
    def _certifiable(self) -> float:
        """The gain that a look finds about four times in five."""
        return (self._critical_t + _Z_80) * self.state.noise * math.sqrt(2 / self._look_repeats)

    def _reaches(self, level: float | None) -> bool:
        target = self.spec.target
        return target is not None and level is not None and self.sign * (level - target) >= 0

    def _compare(self, slot: Slot, old: str, new: str, repeats: int) -> tuple[Floats, Floats]:
        """The two take turns to go first, so that a drift favours neither."""
        values = np.empty((2, 1, repeats))
        with self._alone:
            for turn, seed in enumerate(slot.fresh_seeds(repeats)):
                for side in (turn % 2, 1 - turn % 2):
                    commit, name = ((old, "eval-champion"), (new, "eval"))[side]
                    values[side, 0, turn] = self.sign * self._run(slot, commit, name, seed)
        return values[0], values[1]

    def _run(self, slot: Slot, commit: str, name: str, seed: int) -> float:
        # Afresh each time: a result that an earlier repeat cached would be no repeat.
        slot.whole.check_out(commit, with_history=True)
        env = {"CONVERGENCE_SEED": str(seed)}
        done = slot.run(name, self.spec.run, slot.whole, self.spec.timeout, env)
        self.state.eval_seconds = done.seconds
        if done.code != 0:
            raise Unmeasured(f"The eval {done.failure}.")
        output = done.output if self.spec.metric else done.stdout
        value, unit = read_number(output, self.spec.metric)
        self._unit = unit if self._unit is None else self._unit
        if unit != self._unit:
            raise Unmeasured(
                f"The eval gave {quoted(f'{value:g} {unit}'.strip())}, in another unit than "
                "before. Make it print every value in one unit."
            )
        return value
