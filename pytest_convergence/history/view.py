"""The history as tables and sentences, for the terminal and the page alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pytest_convergence.history.entries import Entry, Reading
from pytest_convergence.history.standings import archive, champions, latest_whole
from pytest_convergence.report import cells
from pytest_convergence.report.cells import Badge, DisplayTable, metric_name, table
from pytest_convergence.text import counted, dollars, listed, p_value, quoted


@dataclass(frozen=True)
class EvalHistory:
    """The runs of one eval, the oldest first. They keep their number in the history."""

    runs: Mapping[int, Entry]
    most: int  # how many of the newest runs are listed

    @cached_property
    def entries(self) -> list[Entry]:
        return list(self.runs.values())

    @cached_property
    def latest(self) -> Entry:
        return latest_whole(self.entries) or self.entries[-1]

    @cached_property
    def recent(self) -> dict[int, Entry]:
        return dict(list(self.runs.items())[-self.most :])

    @cached_property
    def crowning(self) -> set[int]:
        """The runs whose promoted arm became the champion."""
        return {self._numbers[id(entry)] for entry in champions(self.entries)}

    @cached_property
    def _numbers(self) -> dict[int, int]:
        return {id(entry): number for number, entry in self.runs.items()}

    @property
    def title(self) -> str:
        suite = f"Suite {quoted(self.latest.suite)}: " if self.latest.suite else ""
        costs = [entry.cost_usd for entry in self.entries if entry.cost_usd is not None]
        return (
            f"{suite}{counted(len(self.runs), 'run')} of an eval with "
            f"{counted(self.latest.tasks, 'task')}" + (f", for {dollars(sum(costs))}" * bool(costs))
        )

    @property
    def champion(self) -> str:
        if not self.crowning:
            return "No champion yet"
        return f"The champion is {quoted(self.runs[max(self.crowning)].promoted)}"

    @property
    def looks(self) -> tuple[int, int] | None:
        """The looks left, and those allowed."""
        for entry in reversed(self.entries):
            if entry.looks_allowed and entry.looks_left is not None:
                return entry.looks_left, entry.looks_allowed
        return None

    def facts(self) -> Iterator[str]:
        tried = sum(len(entry.candidates) for entry in self.entries if entry.gate == "promote")
        promoted = sum(entry.promoted is not None for entry in self.entries)
        yield f"{counted(tried, 'candidate')} tried for promotion, {promoted:,} promoted."
        if self.looks:
            yield f"Looks left at the held-out tasks: {self.looks[0]} of {self.looks[1]}."
        elif tried > 1:
            yield (
                "No task is held out, so luck adds up over the candidates. Set `holdout` to "
                "bound it."
            )
        for entry in self.entries[-1:]:
            if luck := [arm.optimism for arm in entry.candidates.values() if arm.optimism]:
                gain = _change(entry, max(luck)).lstrip("+")
                yield f"Luck alone gives the best candidate about {gain} on the visible tasks."
        if len({entry.measure for entry in self.entries}) > 1:
            yield "Scores compare only under one fingerprint, and these runs have several."

    def champion_line(self) -> DisplayTable:
        rows = [_crowning(index, self.runs[index]) for index in sorted(self.crowning)]
        headers = [*_WHEN, "champion", "beat", "from", "to", "gain", "test", "tasks", "changed"]
        return table(headers, rows[-self.most :], numeric=range(6, 9))

    def archive(self) -> DisplayTable:
        rows = [
            [
                quoted(key),
                quoted(name),
                _level(entry, score),
                _change(entry, lift),
                Badge(entry.arms[name].verdict or ""),
                str(self._numbers[id(entry)]),
                _commit(entry),
                _params(entry, name),
            ]
            for key, (name, score, lift, entry) in archive(self.entries).items()
        ]
        metric = metric_name(self.latest.primary)
        headers = ["slice", "best", metric, "over control", "overall", "run", "commit", "changed"]
        return table(headers, rows, numeric=range(2, 4))

    def run_table(self) -> DisplayTable:
        rows = [
            [
                *_when(index, entry),
                quoted(name),
                _level(entry, arm.score),
                *(_change(entry, gain.delta) if gain else "" for gain in (arm.gain, arm.heldout)),
                Badge(verdict) if (verdict := arm.verdict or entry.verdict) else "",
                _decision(entry, name, crowned=index in self.crowning),
                listed([key for key, reading in arm.signals.items() if reading.fired]),
                entry.run and quoted(entry.run),
            ]
            for index, entry in self.recent.items()
            for name, arm in (entry.candidates or entry.arms).items()
        ]
        visible = "visible gain" if self.looks else "gain"
        headers = [*_WHEN, "arm", "score", visible, "held-out gain", "verdict", "decision", "fired"]
        shown = table([*headers, "id"], rows, numeric=range(5, 8))
        return cells.without_constants(shown, keep=set(shown.headers) - set(_WHEN[1:]))

    @cached_property
    def signals(self) -> dict[str, dict[int, Reading]]:
        """Each signal by run, in the arm that was nearest to firing it."""
        found: dict[str, dict[int, Reading]] = defaultdict(dict)
        for index, entry in self.recent.items():
            for arm in (entry.candidates or entry.arms).values():
                for name, reading in arm.signals.items():
                    other = found[name].get(index, reading)
                    found[name][index] = max(reading, other, key=_alarm)
        return dict(found)


def eval_histories(entries: Sequence[Entry], *, most: int) -> list[EvalHistory]:
    """One for each eval of each suite, the most recently run first."""
    grouped: dict[tuple[str | None, str], dict[int, Entry]] = defaultdict(dict)
    for index, entry in enumerate(entries, 1):
        grouped[entry.suite, entry.eval][index] = entry
    return [EvalHistory(runs, most) for runs in sorted(grouped.values(), key=max, reverse=True)]


_WHEN = ("run", "date", "commit", "fingerprint")


def _when(index: int, entry: Entry) -> list[str]:
    return [str(index), (entry.started or "")[:10], _commit(entry), quoted(entry.fingerprint[:6])]


def _commit(entry: Entry) -> str:
    return quoted(entry.commit[:7]) if entry.commit else ""


def _crowning(index: int, entry: Entry) -> list[str]:
    name, arm = entry.promoted or "", entry.winner
    gain = arm.heldout or arm.gain
    return [
        *_when(index, entry),
        quoted(name),
        quoted(entry.control),
        _level(entry, gain.control if gain else None),
        _level(entry, gain.control + gain.delta if gain else None),
        _change(entry, gain.delta if gain else None),
        p_value(gain.p_value) if gain and gain.p_value is not None else "",
        "held-out" if arm.heldout else "all",
        _params(entry, name),
    ]


def _level(entry: Entry, value: float | None) -> str:
    return cells.level(entry.primary, value, rate=entry.rate)


def _change(entry: Entry, value: float | None) -> str:
    return cells.change(entry.primary, value and round(value, 12), rate=entry.rate)


def _params(entry: Entry, arm: str) -> str:
    """The params in which the arm differs from its control."""
    own, control = entry.arms[arm].params, entry.control_arm.params
    changes = [
        f"{key}={own.get(key, 'unset')}"
        for key in own | control
        if own.get(key) != control.get(key)
    ]
    return quoted(", ".join(changes), 80) if changes else ""


def _decision(entry: Entry, arm: str, *, crowned: bool) -> str:
    if arm == entry.promoted:
        return "champion" if crowned else "promoted"
    if entry.vetoed:
        return "eval not frozen"
    if entry.gate == "promote" and entry.candidates:
        return "not promoted"
    return "passed" if entry.passed else "failed"


def _alarm(reading: Reading) -> tuple[bool, float]:
    distance = abs(reading.value - (reading.threshold or 0))
    return reading.fired, distance if reading.fired else -distance
