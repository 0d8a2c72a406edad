"""Make one run out of any files of results."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from pytest_convergence.errors import InputError
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import MetricRule, Settings
from pytest_convergence.model.trials import Trial
from pytest_convergence.readers import pairing
from pytest_convergence.readers.arms import Arm, arms_in, left_out, pick_from_each, pick_from_one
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
    found = list(map(arms_in, read))
    if len(paths) == 1 and not choices.one_arm_each:
        arms, saved = pick_from_one(paths[0], found[0], read[0]), read[0][0].saved
    else:
        arms, saved = pick_from_each(paths, found, choices.arms), None

    run = Run(arms=tuple(arm.name for arm in arms))
    # A run keeps its plan, and its absent arms, only where it is asked the same question again.
    as_it_ran = saved is not None and (saved.arms == run.arms or not choices.arms)
    if saved and as_it_ran:
        run = replace(saved, source="compare", shard=None, code={}, ladder=None)
    for arm in arms:
        _prepare(arm, as_it_ran=as_it_ran)
    sources = list(dict.fromkeys(source for arm in arms for source in arm.sources))
    _settle_scores(sources, settings)

    notes = [f"{quoted(source.path)}: {note}" for source in sources for note in source.notes]
    if len({source.path.resolve() for source in sources}) < len(sources):
        notes.append("One file was given for more than one arm.")
    for path, own in zip(paths, found, strict=True):
        taken = [name for name, arm in own.items() if arm in arms]
        notes += [f"{quoted(path)}: {note}" for note in left_out(own, taken)]
    cut = next(filter(None, (_cut(source, as_it_ran=as_it_ran) for source in sources)), None)
    changed, too_many = pairing.keep_to_equal_tasks(arms, settings.max_error_rate)
    if too_many:
        cut = cut or f"the arms differ in the input, answer or checks of {changed}"
    elif changed:
        notes.append(f"Not compared, for differing in content between the arms: {changed}.")
    cut = cut or pairing.stopped_early(arms, limits_pass_rate="passed" in settings.metrics)

    rules = {name: MetricRule(better="higher") for source in sources for name in source.gating}
    primary = next(filter(None, [settings.primary, *(source.primary for source in sources)]), None)
    return Loaded(
        [trial for arm in arms for trial in arm.trials],
        replace(run, cut=cut, notes=tuple(dict.fromkeys(notes))),
        replace(settings, metrics=rules | settings.metrics, primary=primary),
    )


def _name_benchmarks(sources: Sequence[Source]) -> None:
    for source in sources:
        for trial in source.trials if source.benchmark else ():
            trial.task = f"{source.benchmark}/{trial.task}"
            trial.slice = (str(source.benchmark), *trial.slice)
            trial.fingerprint = trial.fingerprint and digest([source.benchmark, trial.fingerprint])


def _prepare(arm: Arm, *, as_it_ran: bool) -> None:
    # Trials that confirmed a break were chosen by one comparison, and would bias any other.
    if not as_it_ran:
        arm.trials = [trial for trial in arm.trials if not trial.confirmation]
    if not arm.trials:
        raise InputError(f"{arm.sources[0].path} has only trials with `confirmation` set.")
    if arm.trials[0].arm != arm.name:
        for trial in arm.trials:
            trial.arm = arm.name
    pairing.refuse_duplicates(arm)


def _cut(source: Source, *, as_it_ran: bool) -> str | None:
    cut = source.cut
    if not cut and source.saved and source.saved.stop and not as_it_ran:
        cut = "the run stopped early, once another comparison than this one was sure"
    return cut and f"in {quoted(source.path, 300)}, {cut}"


def _settle_scores(sources: Sequence[Source], settings: Settings) -> None:
    """Decide what the scores mean, for all arms together so that they mean the same in each.

    Scores of 0, a half and 1 are wrong, partly right and right. Any others are a scale with no pass
    mark, so every trial passes and the score is the primary metric. A score that only repeats
    whether the trial passed is dropped.
    """
    scored = [(s, t) for s in sources if s.scoring for t in s.trials if t.score is not None]
    graded = {trial.score for _, trial in scored} <= {0, 0.5, 1}
    for source, trial in scored:
        if source.scoring == "alone" and graded and trial.score != 1 and trial.passed:
            trial.passed, trial.outcome = False, "missed"
    if settings.primary == "score" or "score" in settings.metrics:
        return
    if all(source.scoring for source in sources) and all(t.score == t.passed for _, t in scored):
        for _, trial in scored:
            trial.score = None
