"""Make sure that the arms' trials can be paired: each once, of equal tasks, with none cut off."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, takewhile
from operator import attrgetter

from pytest_convergence.errors import InputError
from pytest_convergence.model.trials import Trial
from pytest_convergence.readers.arms import Arm
from pytest_convergence.readers.parsing.files import where
from pytest_convergence.readers.source import Source, digest, repeats_a_key
from pytest_convergence.text import counted, listed, quoted


def refuse_duplicates(arm: Arm) -> None:
    if not repeats_a_key(map(attrgetter("task", "seed"), arm.trials)):
        return
    seen: dict[tuple[str, int], Trial] = {}
    for trial in arm.trials:
        if (earlier := seen.setdefault((trial.task, trial.seed), trial)) is not trial:
            cure = (
                "Remove the copy. If the two are repeats, give each its own `seed`."
                if len(arm.sources) == 1
                else "A folder must hold one run: name the files to compare, or move the others."
            )
            raise InputError(
                f"{_place(arm, trial)}: a duplicate of {_place(arm, earlier)}. Task "
                f"{quoted(trial.task)} occurs twice in arm {quoted(arm.name)} with seed "
                f"{trial.seed}. {cure}"
            )


def stopped_early(arms: Sequence[Arm], *, limits_pass_rate: bool) -> str | None:
    """Why an arm is taken for a run that `pytest -x` or `--maxfail` ended. No file says so."""
    control, *candidates = arms
    for candidate in candidates:
        # What only the candidate ran, and passed, is new or at least no regression.
        unpassed = {trial.task for trial in candidate.trials if not trial.passed}
        for arm, lacking in (
            (candidate, _unreached(candidate, control)),
            (control, [task for task in _unreached(control, candidate) if task in unpassed]),
        ):
            if lacking:
                return (
                    f"{quoted(arm.name)} ends at a failure and lacks {listed(lacking, 3)}, as "
                    "under `pytest -x`. Run the same tests in each arm, without -x or --maxfail"
                )
    if limits_pass_rate and all(any(map(_ends_at_first_failure, arm.sources)) for arm in arms):
        return (
            f"{quoted(control.name)} ends at its first failure, as under `pytest -x`, so its pass "
            "rate is in doubt. Run it without -x or, if it did run to its end, that test earlier"
        )
    return None


def _unreached(arm: Arm, other: Arm) -> list[str]:
    """The other arm's tests that this one lacks, if it may have stopped before their turn."""
    if not any(source.ends_at_failure for source in arm.sources):
        return []
    ours, theirs = (dict.fromkeys(trial.task for trial in each.trials) for each in (arm, other))
    if [task for task in ours if task in theirs] != [task for task in theirs if task in ours]:
        return [task for task in theirs if task not in ours]  # shuffled, so any may be next
    ends = (takewhile(lambda t: t.task not in ours, reversed(s.trials)) for s in other.sources)
    return [trial.task for trial in chain(*ends)][::-1]


def _ends_at_first_failure(source: Source) -> bool:
    return source.ends_at_failure and all(
        t.passed or t.outcome == "void" for t in source.trials[:-1]
    )


def keep_to_equal_tasks(arms: Sequence[Arm], limit: float) -> tuple[str, bool]:
    """Take from the control each task that changed, so that it counts as lacking a partner.

    Returns how many did, in words, and whether their share is over the limit.
    """
    control, *candidates = arms
    changed: set[str] = set()
    share = 0.0
    for candidate in candidates:
        if differing := _pair_tasks(control, candidate):
            changed |= differing
            share = max(share, len(differing) / _shared_tasks(control, candidate))
    if not changed:
        return "", False
    # With no task left there would be no control to report on.
    control.trials = [t for t in control.trials if t.task not in changed] or control.trials
    return counted(len(changed), "task"), share > limit or share == 1


def _pair_tasks(control: Arm, candidate: Arm) -> set[str]:
    """Give the candidate's tasks the control's names. Returns those whose content differs."""
    ours, theirs, by_content = _contents(control, candidate)
    if by_content and (names := _names_by_content(ours, theirs)):
        for trial in candidate.trials:
            trial.task = names.get(trial.task, trial.task)
        theirs = {names.get(task, task): content for task, content in theirs.items()}
    first = candidate.trials[0].task  # nearly always the control's first too
    if first != control.trials[0].task and not _shared_tasks(control, candidate):
        left, right = (
            f"{quoted(arm.name)} has {quoted(arm.trials[0].task)} at {_place(arm, arm.trials[0])}"
            for arm in (control, candidate)
        )
        raise InputError(
            f"The arms have no task in common. For example, {left}, and {right}. "
            "Run both arms on the same version of the same tasks."
        )
    return {task for task, content in theirs.items() if ours.get(task, content) != content}


def _shared_tasks(control: Arm, candidate: Arm) -> int:
    return len({t.task for t in control.trials} & {t.task for t in candidate.trials})


def _place(arm: Arm, trial: Trial) -> str:
    return next(
        where(source.path, place)
        for source in arm.sources
        for each, place in zip(source.trials, source.places, strict=True)
        if each is trial
    )


def _contents(*arms: Arm) -> tuple[dict[str, str], dict[str, str], bool]:
    """What defines each task in the two arms, and whether that alone can tell which task it is."""
    ours, theirs = ({t.task: t.fingerprint for t in arm.trials if t.fingerprint} for arm in arms)
    if ours or theirs:
        return ours, theirs, all(s.pairs_by_content for arm in arms for s in arm.sources)
    inputs = [
        dict.fromkeys((t.task, t.input, t.expected) for t in a.trials if t.input) for a in arms
    ]
    ours, theirs = ({task: digest(content) for task, *content in each} for each in inputs)
    # An `input` that varies by seed, or in most tasks by arm, holds the prompt under test.
    steady = len(ours) + len(theirs) == sum(map(len, inputs))
    alike = set(ours.values()) & set(theirs.values())
    usable = steady and 2 * len(alike) >= len(set(ours.values()))
    return (ours, theirs, True) if usable else ({}, {}, False)


def _names_by_content(ours: dict[str, str], theirs: dict[str, str]) -> dict[str, str]:
    """New names for their tasks. Ids are often mere positions, which a shuffle moves."""
    free = defaultdict(list)
    for task, content in reversed(ours.items()):
        if theirs.get(task) != content:
            free[content].append(task)
    moved = {task: content for task, content in theirs.items() if ours.get(task) != content}
    names = {task: free[content].pop() for task, content in moved.items() if free[content]}
    displaced = moved.keys() & set(names.values()) - names.keys()
    return names | {task: f"{task} #{digest(moved[task])[:8]}" for task in displaced}
