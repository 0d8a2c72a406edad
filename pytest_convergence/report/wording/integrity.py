"""Why a run cannot be trusted, and the notes on how it was made."""

from __future__ import annotations

from datetime import datetime

from pytest_convergence.model.result import Finding, Result
from pytest_convergence.report.wording.base import Wording, cause, task_list, words
from pytest_convergence.text import counted, duration, listed, percent, quoted

NOT_VERIFIED = "Not verified"
RUN_AGAIN = "Fix the cause and run again."


def _unverified(why: str, next_step: str = "", technical: str = "") -> Wording:
    return Wording(why, NOT_VERIFIED, next_step, technical)


def too_few_to_promote(found: Finding) -> str:
    """This is said before any trial, when there is no result yet."""
    cure = "change `holdout` or `looks`"
    if not found.detail:
        cure = "run with --gate no-regression to block regressions only"
    units = counted(found.count, f"{found.detail} {found.subject}".strip())
    return (
        f"No candidate can be promoted on {units}: that takes at least {found.total}. "
        f"Add tasks, or {cure}."
    )


@words("sound")
def _sound(found: Finding, result: Result) -> Wording:
    of_trials = " of trials" if found.detail == "pair" else ""
    return Wording(f"{counted(found.count, found.detail)}{of_trials}, with few or none lost.")


@words("cut")
def _cut(found: Finding, result: Result) -> Wording:
    return _unverified(f"No verdict can be given, because {found.detail.rstrip('.')}.")


@words("shard")
def _shard(found: Finding, result: Result) -> Wording:
    return _unverified(
        "This is one shard of a run.", "Gate all of them together with `convergence merge`."
    )


@words("unfinished")
def _unfinished(found: Finding, result: Result) -> Wording:
    why = f"Only {found.count:,} of {counted(found.total, 'planned trial')} ended."
    return _unverified(why, "Run the rest with --resume.")


@words("out_of_budget")
def _out_of_budget(found: Finding, result: Result) -> Wording:
    return _unverified(f"{found.detail} The run is undecided.", "Continue it with --resume.")


@words("no_trials")
def _no_trials(found: Finding, result: Result) -> Wording:
    return _unverified("There are no trials.")


@words("nothing_passed")
def _nothing_passed(found: Finding, result: Result) -> Wording:
    return _unverified(
        "No trial passed in any arm, so the eval cannot tell them apart.",
        "Check that the eval works, or add easier tasks.",
    )


@words("all_at_bottom")
def _all_at_bottom(found: Finding, result: Result) -> Wording:
    return _unverified(
        f"Every trial in every arm has a {quoted(found.subject)} of {found.observed:g}, so the "
        "eval cannot tell them apart.",
        "Check that the judge works.",
    )


@words("empty_arm")
def _empty_arm(found: Finding, result: Result) -> Wording:
    return _unverified(
        f"Arm {quoted(found.arm)} has no trials.", "Check its name, and that nothing deselects it."
    )


@words("too_many_lost")
def _too_many_lost(found: Finding, result: Result) -> Wording:
    return _unverified(
        f"{found.count:,} of {counted(found.total, 'trial')} in {quoted(found.arm)} errored or "
        f"were void.{cause(found)}",
        RUN_AGAIN,
        f"That is {percent(found.observed or 0)}; `max_error_rate` allows "
        f"{percent(found.threshold or 0)}.",
    )


@words("critical_unjudged")
def _critical_unjudged(found: Finding, result: Result) -> Wording:
    why = f"{quoted(found.arm)} lacks a result for a critical task: {task_list(found)}."
    return _unverified(why, "Run it on every seed.")


@words("metric_missing")
def _metric_missing(found: Finding, result: Result) -> Wording:
    return _unverified(
        f"{quoted(found.subject)} gates, but {quoted(found.arm)} has no result for it.",
        "It needs as many seeds as its k, in every arm."
        if found.subject.startswith("pass^")
        else "Record it in every arm, or check its spelling in the settings.",
    )


@words("mostly_unmatched")
def _mostly_unmatched(found: Finding, result: Result) -> Wording:
    saved = result.run.baseline is not None
    return _unverified(
        f"The control has no result for {found.count:,} of {counted(found.total, 'task')}, which "
        f"{'are new or changed' if saved else 'its commit cannot run'}, so little was compared.",
        "Save a new baseline." if saved else "Add the new evals in a change of their own.",
    )


@words("other_judge")
def _other_judge(found: Finding, result: Result) -> Wording:
    before, after = (listed(result.arms[arm].judges) for arm in (result.run.arms[0], found.arm))
    return _unverified(
        f"The control was judged by {before} and {quoted(found.arm)} by {after}, so their results "
        "cannot be compared.",
        "Run both with one judge.",
    )


@words("no_common_task")
def _no_common_task(found: Finding, result: Result) -> Wording:
    control = quoted(result.run.arms[0])
    return _unverified(f"{control} and {quoted(found.arm)} have no result on a common task.")


@words("unpaired_tasks")
def _unpaired_tasks(found: Finding, result: Result) -> Wording:
    return _unverified(
        f"{found.count:,} of {counted(found.total, 'task')} lack a result in "
        f"{quoted(result.run.arms[0])} or {quoted(found.arm)}: {task_list(found)}.",
        "Run both arms on the same tasks.",
        f"The limit is {percent(found.threshold or 0)}.",
    )


@words("unpaired_seeds")
def _unpaired_seeds(found: Finding, result: Result) -> Wording:
    return _unverified(
        f"{found.count:,} of {counted(found.total, 'trial')} have no partner at the same seed.",
        "Give both arms the same seeds.",
        f"The limit is {percent(found.threshold or 0)}.",
    )


@words("failures")
def _failures(found: Finding, result: Result) -> Wording:
    names = listed([each.name for each in result.run.failures if each.kind == found.subject])
    if found.subject == "test":
        what = "An ordinary test" if found.count == 1 else f"{found.count:,} ordinary tests"
    else:
        what = "A fixture's teardown" if found.count == 1 else f"{found.count:,} teardowns"
    return Wording(f"{what} failed: {names}.", f"{what} failed", RUN_AGAIN)


@words("tasks_left_out")
def _tasks_left_out(found: Finding, result: Result) -> Wording:
    return Wording(f"Left out for want of a result in both arms: {task_list(found)}.")


@words("pairs_left_out")
def _pairs_left_out(found: Finding, result: Result) -> Wording:
    return Wording(f"Left out because a trial was void: {counted(found.count, 'pair')}.")


@words("no_live_call")
def _no_live_call(found: Finding, result: Result) -> Wording:
    return Wording("No live call was made: the tests' own cassettes answered for every arm.")


@words("stopped_early")
def _stopped_early(found: Finding, result: Result) -> Wording:
    part = f"{found.count:,} of {found.total:,} planned trials"
    return Wording(f"{found.detail} The estimates rest on {part}.")


@words("rechecked")
def _rechecked(found: Finding, result: Result) -> Wording:
    return Wording(
        f"The decision rested on stored answers, so {counted(found.count, 'task')} ran again live. "
        "The figures are from those trials."
    )


@words("arms_skipped")
def _arms_skipped(found: Finding, result: Result) -> Wording:
    return Wording(f"The controller skipped {listed(result.run.skipped_arms)}.")


@words("baseline")
def _baseline(found: Finding, result: Result) -> Wording:
    run, saved = result.run, result.run.baseline
    assert saved
    facts = [f"commit {quoted(saved.commit[:12])}" if saved.commit else "no known commit"]
    if saved.started and run.started:
        age = datetime.fromisoformat(run.started) - datetime.fromisoformat(saved.started)
        facts.append(f"{duration(age.total_seconds())} old")
    if saved.fingerprint:
        facts.append(f"fingerprint {quoted(saved.fingerprint[:12])}")
    return Wording(
        f"The control is arm {quoted(saved.arm)} of the saved run {quoted(saved.path)} "
        f"({', '.join(facts)})."
    )


@words("new_since_baseline")
def _new_since_baseline(found: Finding, result: Result) -> Wording:
    return Wording(f"New or changed since the baseline, so not compared: {task_list(found, 20)}.")


@words("other_models")
def _other_models(found: Finding, result: Result) -> Wording:
    control, *candidates = result.arms.values()
    now = sorted({name for arm in candidates for name in arm.models})
    return Wording(
        f"The baseline's models ({listed(control.models)}) differ from this run's "
        f"({listed(now)}), which may explain a difference."
    )


@words("positive_class")
def _positive_class(found: Finding, result: Result) -> Wording:
    name = quoted(found.detail)
    return Wording(f"Precision, recall and F1 are those of {name}, the rarer of the two classes.")


@words("deterministic")
def _deterministic(found: Finding, result: Result) -> Wording:
    where = quoted(found.arm) if found.arm else "every arm"
    return Wording(
        f"In {where}, every task gave one output on all its seeds: the system is deterministic, "
        "or a response cache ignores the seed."
    )
