"""Make one run out of any files of results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from pytest_convergence.errors import InputError
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Trial
from pytest_convergence.readers.arms import Pick, pick_from_each, pick_from_one
from pytest_convergence.readers.files import where
from pytest_convergence.readers.marks import settle_marks
from pytest_convergence.readers.source import Choices, Source
from pytest_convergence.text import counted, quoted

if TYPE_CHECKING:
    import pluggy


class Loaded(NamedTuple):
    trials: list[Trial]
    run: Run  # its arms, the control first; whether it can be trusted; notes on the files


class _Arm(NamedTuple):
    name: str
    trials: list[Trial]
    sources: list[Source]

    def place_of(self, trial: Trial) -> str:
        return next(
            where(source.path, place)
            for source in self.sources
            for each, place in zip(source.trials, source.places, strict=True)
            if each is trial
        )


def read_trials(
    paths: Sequence[Path],
    settings: Settings,
    choices: Choices | None = None,
    hooks: pluggy.HookRelay | None = None,
) -> Loaded:
    """The trials of one file with any arms, or of one file or folder for each arm.

    Raises `InputError` for what cannot be read, and for a choice that is left open.
    """
    # Task files and logs are read through this package too, and need none of the formats.
    from pytest_convergence.readers.formats import read_path

    choices = choices or Choices()
    read = [read_path(path, settings, choices, hooks) for path in paths]
    if any(len({source.benchmark for source in sources}) > 1 for sources in read):
        _name_benchmarks([source for sources in read for source in sources])
    grouped = list(map(_by_arm, read))
    whole = len(paths) == 1 and not choices.one_arm_each
    saved = read[0][0].saved if whole else None
    if whole:
        order = saved.arms if saved else tuple(settings.arms)
        picks = pick_from_one(paths[0], list(grouped[0]), choices.arms, order, len(read[0]))
    else:
        picks = pick_from_each(paths, [list(arms) for arms in grouped], choices.arms)

    names = tuple(pick.name for pick in picks)
    # A run keeps its plan, and its absent arms, only where it is asked the same question again.
    same = saved if saved and (saved.arms == names or not choices.arms) else None
    arms = [_renamed(grouped[pick.path][pick.found], pick, fresh=bool(same)) for pick in picks]
    sources = list({id(source): source for arm in arms for source in arm.sources}.values())
    settle_marks(sources)
    for arm in arms:
        _refuse_duplicates(arm)
    notes = [f"{quoted(source.path)}: {note}" for source in sources for note in source.notes]
    notes += _keep_to_equal_tasks(arms)

    run = Run(arms=names)
    if same:
        run = replace(same, source="compare", shard=None, code={}, ladder=None)
    cut = next(filter(None, (_cut(source, as_it_ran=bool(same)) for source in sources)), None)
    trials = [trial for arm in arms for trial in arm.trials]
    return Loaded(trials, replace(run, cut=cut, notes=tuple(dict.fromkeys(notes))))


def _name_benchmarks(sources: Sequence[Source]) -> None:
    for source in sources:
        for trial in source.trials if source.benchmark else ():
            trial.task, trial.slice = f"{source.benchmark}/{trial.task}", (str(source.benchmark),)


def _by_arm(sources: Sequence[Source]) -> dict[str, _Arm]:
    arms: dict[str, _Arm] = {}
    for source in sources:
        trials = defaultdict(list)
        for trial in source.trials:
            trials[trial.arm].append(trial)
        for name, own in trials.items():
            arm = arms.setdefault(name, _Arm(name, [], []))
            arm.trials.extend(own)
            arm.sources.append(source)
    return arms


def _renamed(arm: _Arm, pick: Pick, *, fresh: bool) -> _Arm:
    """Trials that confirmed a break were chosen by one comparison, and would bias any other."""
    trials = arm.trials if fresh else [trial for trial in arm.trials if not trial.confirmation]
    if not trials:
        raise InputError(f"{arm.sources[0].path} has only trials with `confirmation` set.")
    for trial in trials if pick.name != pick.found else ():
        trial.arm = pick.name
    return _Arm(pick.name, trials, arm.sources)


def _cut(source: Source, *, as_it_ran: bool) -> str | None:
    cut = source.cut
    if not cut and source.saved and source.saved.stop and not as_it_ran:
        cut = "the run stopped early, once another comparison than this one was sure"
    return cut and f"in {quoted(source.path, 300)}, {cut}"


def _refuse_duplicates(arm: _Arm) -> None:
    import numpy as np

    key = attrgetter("task", "seed")
    if np.diff(np.sort(np.fromiter(map(hash, map(key, arm.trials)), np.int64))).all():
        return
    seen: dict[tuple[str, int], Trial] = {}
    for trial in arm.trials:
        if (earlier := seen.setdefault(key(trial), trial)) is not trial:
            cure = (
                "Remove the copy, or tell the two apart by `arm` or `seed` (--column arm=NAME or "
                "--column seed=NAME says which column that is)."
                if len(arm.sources) == 1
                else "A folder must hold one run: name the files to compare, or move the others."
            )
            raise InputError(
                f"{arm.place_of(trial)}: a duplicate of {arm.place_of(earlier)}. Task "
                f"{quoted(trial.task)} occurs twice in arm {quoted(arm.name)} with seed "
                f"{trial.seed}. {cure}"
            )


def _keep_to_equal_tasks(arms: Sequence[_Arm]) -> list[str]:
    """Take from the control each task that changed, so that it counts as lacking a partner."""
    control, *candidates = arms
    tasks = {trial.task: trial.fingerprint for trial in control.trials}
    changed: set[str] = set()
    for candidate in candidates:
        differing = {
            trial.task
            for trial in candidate.trials
            if trial.fingerprint and tasks.get(trial.task) not in (None, trial.fingerprint)
        }
        changed |= differing
        if not any(t.task in tasks and t.task not in differing for t in candidate.trials):
            left, right = (
                f"{quoted(arm.name)} has {quoted(first.task)} at {arm.place_of(first)}"
                for arm in (control, candidate)
                for first in arm.trials[:1]
            )
            why = (
                "the tasks that share a name differ in content"
                if differing
                else "no name is shared"
            )
            raise InputError(
                f"The arms have no task in common: {why}. For example, {left}, and {right}. "
                "Run both arms on the same version of the same tasks."
            )
    if not changed:
        return []
    control.trials[:] = [trial for trial in control.trials if trial.task not in changed]
    return [
        f"Not compared, for differing in content between the arms: {counted(len(changed), 'task')}."
    ]
