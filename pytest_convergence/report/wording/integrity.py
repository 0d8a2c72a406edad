"""Why a run cannot be trusted, and the notes on how it was made."""

from __future__ import annotations

from datetime import datetime

from pytest_convergence.model.result import Finding
from pytest_convergence.report.wording.phrases import (
    RUN_AGAIN,
    Phrases,
    Wording,
    WordingByKind,
    unverified,
)
from pytest_convergence.text import counted, duration, listed, percent, quoted

_DESELECT = " A skipped eval is void: to leave one out on purpose, deselect it."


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


def order_mattered(flipped: int, differing: int) -> str:
    return (
        f"The order of the outputs changed the judge's mind in {flipped:,} of "
        f"{counted(differing, 'pair')} that differ."
    )


def _failures(it: Phrases) -> Wording:
    kind, count = it.found.subject, it.found.count
    names = listed([each.name for each in it.run.failures if each.kind == kind])
    if kind == "test":
        what = "An ordinary test" if count == 1 else it.count("ordinary test")
    else:
        what = "A fixture's teardown" if count == 1 else it.count("teardown")
    return Wording(f"{what} failed: {names}.", f"{what} failed", RUN_AGAIN)


def _baseline(it: Phrases) -> Wording:
    saved = it.run.baseline
    assert saved
    facts = [f"commit {quoted(saved.commit[:12])}" if saved.commit else "no known commit"]
    if saved.started and it.run.started:
        age = datetime.fromisoformat(it.run.started) - datetime.fromisoformat(saved.started)
        facts.append(f"{duration(age.total_seconds())} old")
    if saved.fingerprint:
        facts.append(f"fingerprint {quoted(saved.fingerprint[:12])}")
    return Wording(
        f"The control is arm {quoted(saved.arm)} of the saved run {quoted(saved.path)} "
        f"({', '.join(facts)})."
    )


def _other_models(it: Phrases) -> Wording:
    control, *candidates = it.result.arms.values()
    now = sorted({name for arm in candidates for name in arm.models})
    return Wording(
        f"The baseline's models ({listed(control.models)}) differ from this run's "
        f"({listed(now)}), which may explain a difference."
    )


def _not_judged(it: Phrases) -> Wording:
    better = it.found.detail
    rule = f"`better: {better}`" if better else "`better: higher` or `better: lower`"
    return Wording(
        f"{it.subject} went {it.from_to}, but it "
        f"{'does not gate' if better else 'has no direction'}, so it was not judged.",
        f"{it.subject} moved and was not judged",
        f"To gate on {it.subject}, give it {rule} under `metrics`.",
    )


PROBLEMS: WordingByKind = {
    "sound": lambda it: Wording(
        f"{it.count(it.found.detail)}{' of trials' if it.found.detail == 'pair' else ''}, "
        "with few or none lost."
    ),
    "cut": lambda it: unverified(
        f"No verdict can be given, because {it.found.detail.rstrip('.')}."
    ),
    "shard": lambda it: unverified(
        "This is one shard of a run.", "Gate all of them together with `convergence merge`."
    ),
    "unfinished": lambda it: unverified(
        f"Only {it.count_of_total('planned trial')} ended.", "Run the rest with --resume."
    ),
    "out_of_budget": lambda it: unverified(
        f"{it.found.detail} The run is undecided.", "Continue it with --resume."
    ),
    "no_trials": lambda it: unverified("There are no trials."),
    "nothing_passed": lambda it: unverified(
        "No trial passed in any arm, so the eval cannot tell them apart.",
        "Check that the eval works, or add easier tasks.",
    ),
    "nothing_judged": lambda it: unverified(
        f"{it.subject} went {it.from_to}, but it does not gate, and no trial missed, so the eval "
        "may check nothing.",
        f"Give {it.subject} `better: higher` or `better: lower` under `metrics`. If the eval's "
        "assertions are its whole check, set `primary: passed`.",
    ),
    "all_at_bottom": lambda it: unverified(
        f"Every trial in every arm has a {it.subject} of {it.found.observed:g}, so the eval "
        "cannot tell them apart.",
        "Check that the judge works.",
    ),
    "empty_arm": lambda it: unverified(
        f"Arm {it.arm} has no trials.", "Check its name, and that nothing deselects it."
    ),
    "too_many_lost": lambda it: unverified(
        f"{it.count_of_total('trial')} in {it.arm} errored or were void.{it.cause}",
        RUN_AGAIN
        + _DESELECT * bool(it.run.source == "pytest" and it.result.arms[it.found.arm].void),
        f"That is {it.value(it.found.observed)}; `max_error_rate` allows "
        f"{it.value(it.found.threshold)}.",
    ),
    "critical_unjudged": lambda it: unverified(
        f"{it.arm} lacks a result for a critical task: {it.tasks()}.", "Run it on every seed."
    ),
    "metric_missing": lambda it: unverified(
        f"{it.subject} gates, but {it.arm} has no result for it.",
        "It needs as many seeds as its k, in every arm."
        if it.found.subject.startswith("pass^")
        else "Record it in every arm, or check its spelling in the settings.",
    ),
    "mostly_unmatched": lambda it: unverified(
        f"The control has no result for {it.count_of_total('task')}, which "
        f"{'are new or changed' if it.run.baseline else 'its commit cannot run'}, "
        "so little was compared.",
        "Save a new baseline."
        if it.run.baseline
        else "Add the new evals in a change of their own.",
    ),
    "other_judge": lambda it: unverified(
        f"The control was judged by {listed(it.result.arms[it.run.arms[0]].judges)} and {it.arm} "
        f"by {listed(it.result.arms[it.found.arm].judges)}, so their results cannot be compared.",
        "Run both with one judge.",
    ),
    "other_scale": lambda it: unverified(
        f"Of {it.control} and {it.arm}, one has no score above 1 and the other mostly scores above "
        "10, so they seem to use different scales.",
        "Put both on one scale. If they are, set `score_range`.",
    ),
    "judge_by_position": lambda it: Wording(
        f"{order_mattered(it.found.count, it.found.total)} It chooses by position, not by content.",
        "Not verified: the judge cannot tell the outputs apart",
        "Give the judge clearer criteria, let it answer `tie`, or use a stronger model.",
    ),
    "outdated_cassette": lambda it: unverified(
        "The arms asked the model different things, but a cassette gave an answer that it had "
        f"recorded for another request: {it.tasks()}.",
        "Turn VCR off for this run, or record each arm's cassettes anew.",
    ),
    "no_common_task": lambda it: unverified(
        f"{it.control} and {it.arm} have no result on a common task."
    ),
    "unpaired_tasks": lambda it: unverified(
        f"{it.count_of_total('task')} lack a result in {it.control} or {it.arm}: {it.tasks()}.",
        "Run both arms on the same tasks.",
        f"The limit is {percent(it.found.threshold or 0)}.",
    ),
    "unpaired_seeds": lambda it: unverified(
        f"{it.count_of_total('trial')} have no partner at the same seed.",
        "Give both arms the same seeds.",
        f"The limit is {percent(it.found.threshold or 0)}.",
    ),
    "failures": _failures,
}

NOTES: WordingByKind = {
    "not_judged": _not_judged,
    "tasks_left_out": lambda it: Wording(
        f"Left out for want of a result in both arms: {it.tasks()}."
    ),
    "pairs_left_out": lambda it: Wording(f"Left out because a trial was void: {it.count('pair')}."),
    "no_live_call": lambda it: Wording(
        "No live call was made: the tests' own cassettes answered for every arm."
    ),
    "stopped_early": lambda it: Wording(
        f"{it.found.detail} The estimates rest on {it.count_of_total('planned trial')}."
    ),
    "rechecked": lambda it: Wording(
        f"The decision rested on stored answers, so {it.count('task')} ran again live. "
        "The figures are from those trials."
    ),
    "arms_skipped": lambda it: Wording(f"The controller skipped {listed(it.run.skipped_arms)}."),
    "baseline": _baseline,
    "new_since_baseline": lambda it: Wording(
        f"New or changed since the baseline, so not compared: {it.tasks(20)}."
    ),
    "other_models": _other_models,
    "positive_class": lambda it: Wording(
        f"Precision, recall and F1 are those of {quoted(it.found.detail)}, the rarer of the two "
        "classes."
    ),
    "same_outputs": lambda it: Wording(
        f"{it.arm} has other params than the control, but gave the same output in every trial. "
        "Check that they reach your system, and that no cache of yours answers for both arms."
    ),
    "deterministic": lambda it: Wording(
        f"In {it.arm if it.found.arm else 'every arm'}, every task gave one output on all its "
        "seeds: the system is deterministic, or a response cache ignores the seed."
    ),
}
