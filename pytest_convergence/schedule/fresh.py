"""The trials beyond the plan: to rule out a loss, to confirm a break, to recheck stored answers."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice

from pytest_convergence.gate.comparison import Contrast
from pytest_convergence.gate.margin import has_margin
from pytest_convergence.gate.recheck import to_recheck
from pytest_convergence.gate.rules import gates_of
from pytest_convergence.model.trials import TrialKey
from pytest_convergence.schedule.progress import Batch, Progress

# Failures that rest on fresh seeds alone, or that are no block.
_NOT_FROM_STORED = {"breaks", "too_many_broken", "not_better", "within_noise", "vetoed"}


def fresh_batches(progress: Progress, skipped: Collection[str]) -> Iterator[Batch]:
    """`skipped` are the candidates that have failed already."""
    while True:
        yield from _margin(progress, skipped)
        yield from _confirmation(progress, skipped)
        # The gate will also see fresh trials that an earlier run left and no round asks for.
        keys = _recheck(progress) or [
            key
            for key, t in progress.trials.items()
            if t.confirmation and key not in progress.fresh
        ]
        if not keys:
            return
        yield from progress.run_fresh(keys, "recheck")


def _margin(progress: Progress, skipped: Collection[str]) -> Iterator[Batch]:
    """One more seed for every task, while that could still end in a pass."""
    if not has_margin(progress.settings) or progress.run.shard:
        return
    contrasts = [c for c in progress.contrasts() if c.arm not in skipped and _only_margin_open(c)]
    tests = [contrast.margin_tests for contrast in contrasts if contrast.margins]
    while tests := [test for test in tests if test.wants_seeds]:
        seed, data = next(progress.unused_seeds()), tests[0].data
        tasks = sorted(set(data.table.tasks) - set(progress.run.unmatched))
        arms = [progress.run.arms[0], *(test.arm for test in tests)]
        yield from progress.run_fresh(
            _keys(progress, {(task, seed): arms for task in tasks}), "margin"
        )
        data = replace(data, fresh=list(progress.fresh.values()))
        tests = [replace(test, data=data) for test in tests]


def _only_margin_open(contrast: Contrast) -> bool:
    """Further seeds are not paid for where something else has decided."""
    return not contrast.problems and all(
        gate.passed or gate.kind == "margin" or gate.findings[0].kind == "not_rechecked"
        for gate in gates_of(contrast)
    )


def _confirmation(progress: Progress, skipped: Collection[str]) -> Iterator[Batch]:
    if not progress.settings.confirms:
        return
    contrasts = [c for c in progress.contrasts() if c.arm not in skipped and _undecided(c)]
    while True:
        wanted: dict[tuple[str, int], list[str]] = {}
        for contrast in contrasts:
            for cell in contrast.confirmer_with(progress.fresh.values()).wanted():
                control = [] if progress.run.baseline else [contrast.control]
                wanted.setdefault(cell, control).append(contrast.arm)
        if not (keys := _keys(progress, wanted)):
            return
        yield from progress.run_fresh(keys)


def _undecided(contrast: Contrast) -> bool:
    """A shard is too small to tell, so it always confirms its own suspects."""
    if contrast.run.shard:
        return True
    untrusted = any(problem.kind != "unsettled" for problem in contrast.problems)
    return contrast.confirms and not untrusted


def _recheck(progress: Progress) -> list[TrialKey]:
    if not any(trial.replayed for trial in progress.trials.values()):
        return []
    tasks = {
        contrast.table.tasks[task]
        for contrast in progress.contrasts()
        # A shard cannot tell whether the whole run will be blocked or promoted.
        if progress.run.shard or _rests_on_stored(contrast)
        for task in to_recheck(contrast).tolist()
    }
    tasks -= {key.task for key, trial in progress.fresh.items() if trial.purpose == "recheck"}
    seeds = list(islice(progress.unused_seeds(), progress.settings.seeds))
    arms = list(progress.arms)
    return _keys(progress, {(task, seed): arms for task in sorted(tasks) for seed in seeds})


def _rests_on_stored(contrast: Contrast) -> bool:
    return not contrast.problems and any(
        finding.fails and finding.kind not in _NOT_FROM_STORED
        for gate in gates_of(contrast)
        for finding in gate.findings
    )


def _keys(progress: Progress, wanted: dict[tuple[str, int], list[str]]) -> list[TrialKey]:
    return [
        key
        for turn, ((task, seed), arms) in enumerate(wanted.items())
        for key in progress.keys([(task, seed, turn + seed)], arms)
        if key not in progress.fresh
    ]
