"""Make one run out of any files of results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import filterfalse
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from pytest_convergence.errors import InputError
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import MetricRule, Settings
from pytest_convergence.model.trials import Trial
from pytest_convergence.readers.arms import Pick, left_out, pick_from_each, pick_from_one
from pytest_convergence.readers.pairing import (
    Arm,
    keep_to_equal_tasks,
    refuse_duplicates,
    stopped_early,
)
from pytest_convergence.readers.source import Choices, Source, digest
from pytest_convergence.text import quoted

if TYPE_CHECKING:
    import pluggy


class Loaded(NamedTuple):
    trials: list[Trial]
    run: Run  # its arms, the control first; whether it can be trusted; notes on the files
    settings: Settings  # those given, and what the files' authors gate on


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
        order = read[0][0].order or tuple(settings.arms)
        picks = pick_from_one(paths[0], list(grouped[0]), choices.arms, order, len(read[0]))
    else:
        picks = pick_from_each(paths, [list(arms) for arms in grouped], choices.arms)

    names = tuple(pick.name for pick in picks)
    # A run keeps its plan, and its absent arms, only where it is asked the same question again.
    same = saved if saved and (saved.arms == names or not choices.arms) else None
    arms = [_renamed(grouped[pick.path][pick.found], pick, fresh=bool(same)) for pick in picks]
    sources = list({id(source): source for arm in arms for source in arm.sources}.values())
    _settle_marks(sources)
    for arm in arms:
        refuse_duplicates(arm)
    notes = [f"{quoted(source.path)}: {note}" for source in sources for note in source.notes]
    for index, found in enumerate(grouped):
        taken = [pick.found for pick in picks if pick.path == index]
        notes += [f"{quoted(paths[index])}: {note}" for note in left_out(found, taken)]
    changed, too_many = keep_to_equal_tasks(arms, settings.max_error_rate)
    if changed and not too_many:
        notes.append(f"Not compared, for differing in content between the arms: {changed}.")

    run = Run(arms=names)
    if same:
        run = replace(same, source="compare", shard=None, code={}, ladder=None)
    cut = next(filter(None, (_cut(source, as_it_ran=bool(same)) for source in sources)), None)
    if too_many and not cut:
        cut = f"the arms differ in the input, answer or checks of {changed}"
    cut = cut or stopped_early(arms, limits_pass_rate="passed" in settings.metrics)
    trials = [trial for arm in arms for trial in arm.trials]
    run = replace(run, cut=cut, notes=tuple(dict.fromkeys(notes)))
    return Loaded(trials, run, _with_own_figures(settings, sources))


def _with_own_figures(settings: Settings, sources: Sequence[Source]) -> Settings:
    rules = {name: MetricRule(better="higher") for source in sources for name in source.gating}
    headline = next((source.headline for source in sources if source.headline), None)
    return replace(settings, metrics=rules | settings.metrics, primary=settings.primary or headline)


def _name_benchmarks(sources: Sequence[Source]) -> None:
    for source in sources:
        for trial in source.trials if source.benchmark else ():
            trial.task = f"{source.benchmark}/{trial.task}"
            trial.slice = (str(source.benchmark), *trial.slice)
            trial.fingerprint = trial.fingerprint and digest([source.benchmark, trial.fingerprint])


def _by_arm(sources: Sequence[Source]) -> dict[str, Arm]:
    arms: dict[str, Arm] = {}
    for source in sources:
        trials = defaultdict(list)
        for trial in source.trials:
            trials[trial.arm].append(trial)
        for name, own in trials.items():
            arm = arms.setdefault(name, Arm(name, own, []))
            if arm.trials is not own:
                arm.trials.extend(own)
            arm.sources.append(source)
    return arms


def _renamed(arm: Arm, pick: Pick, *, fresh: bool) -> Arm:
    """Trials that confirmed a break were chosen by one comparison, and would bias any other."""
    trials = arm.trials if fresh else list(filterfalse(attrgetter("confirmation"), arm.trials))
    if not trials:
        raise InputError(f"{arm.sources[0].path} has only trials with `confirmation` set.")
    for trial in trials if pick.name != pick.found else ():
        trial.arm = pick.name
    return Arm(pick.name, trials, arm.sources)


def _cut(source: Source, *, as_it_ran: bool) -> str | None:
    cut = source.cut
    if not cut and source.saved and source.saved.stop and not as_it_ran:
        cut = "the run stopped early, once another comparison than this one was sure"
    return cut and f"in {quoted(source.path, 300)}, {cut}"


def _settle_marks(sources: Sequence[Source]) -> None:
    """Decide what the scores mean, for all arms together so that they mean the same in each.

    Marks of 0, a half and 1 are wrong, partly right and right. Any others are a scale with no pass
    mark, so every trial passes and the score is the primary metric. A score that only repeats the
    pass mark is dropped.
    """
    scored = [(s, t) for s in sources if s.scoring for t in s.trials if t.score is not None]
    graded = {trial.score for _, trial in scored} <= {0, 0.5, 1}
    for source, trial in scored:
        if source.scoring == "alone" and graded and trial.score != 1 and trial.passed:
            trial.passed, trial.outcome = False, "missed"
    settings = sources[0].settings
    wanted = settings.primary == "score" or "score" in settings.metrics
    if (
        not wanted
        and all(s.scoring for s in sources)
        and all(t.score == t.passed for _, t in scored)
    ):
        for _, trial in scored:
            trial.score = None
