"""What the run was, as sentences with labels, and notes on what deserves a look."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from pytest_convergence.model.result import Comparison, Result
from pytest_convergence.report.cells import metric_name
from pytest_convergence.report.decision import failed_gates, leader
from pytest_convergence.report.signals import fired
from pytest_convergence.text import clip, counted, dollars, listed, number, quoted

Facts = list[tuple[str, str]]

_HYPOTHESIS_CHARS = 500
_MOST_FILES = 50
_MOST_OF_A_KIND = 4
_SIGNS = {
    "score_variance": "the scores hardly differ from task to task",
    "output_size_cv": "the outputs are all about one size",
    "search_utilization": "few of the allowed search rounds are used",
    "content_similarity": "different tasks get much the same answer",
}


def stated(sentences: Mapping[str, str | None]) -> Facts:
    return [(label, sentence) for label, sentence in sentences.items() if sentence]


def coverage(comparison: Comparison) -> str:
    """The tasks that a comparison's metrics are of."""
    split = comparison.heldout
    if split is None:
        return counted(comparison.tasks, "task")
    if split.heldout is None:
        return f"the {counted(comparison.tasks, 'visible task')}"
    return f"all {comparison.tasks:,} tasks ({split.tasks:,} of them held out)"


def _size(result: Result) -> str:
    """'8 tasks, 3 seeds, 48 trials', with whatever qualifies the last."""
    leading, trials = leader(result), result.trials
    tasks = leading.tasks if leading else max((a.tasks for a in result.arms.values()), default=0)
    parts = [coverage(leading) if leading else counted(tasks, "task")]
    if leading:
        if leading.clusters:
            parts[0] += f" in {counted(leading.clusters, 'cluster')}"
        parts.append(counted(leading.seeds, "seed"))
    ended = trials.run + trials.reused - trials.confirmation
    total = counted(trials.planned, "trial")
    parts.append(total if ended == trials.planned else f"{ended:,} of {total}")
    if trials.reused:
        parts[-1] += f" ({trials.reused:,} reused)"
    if trials.confirmation:
        parts.append(f"{trials.confirmation:,} more on fresh seeds")
    return ", ".join(parts)


def spending(result: Result) -> str | None:
    if result.calls and result.calls.paid_usd is not None:
        return dollars(result.calls.paid_usd)
    arms = [arm for arm in result.arms.values() if arm.cost_usd is not None]
    if not arms:
        return None
    total, now = sum(arm.cost_usd or 0 for arm in arms), sum(arm.spent_usd or 0 for arm in arms)
    if not result.trials.reused:
        return dollars(total)
    return f"{dollars(now)} now, {dollars(total)} with the reused trials"


def model_calls(result: Result) -> str:
    calls = result.calls
    if calls is None:
        return ""
    parts = [f"{counted(calls.sent, 'model call')} sent" if calls.sent else "No live call was made"]
    if calls.cassette:
        parts.append(f"{calls.cassette:,} answered by the tests' own cassettes")
    if calls.shared:
        saved = f", which saved {dollars(calls.saved_usd)}" if calls.saved_usd else ""
        parts.append(f"{calls.shared:,} shared or reused{saved}")
    if calls.unpriced:
        parts.append(f"{calls.unpriced:,} of unknown price")
    return "; ".join(parts) + "."


def compared_commit(result: Result, *, most: int = _MOST_FILES) -> str:
    against = result.run.against
    if against is None:
        return ""

    def files(names: Sequence[str]) -> str:
        edited = set(against.uncommitted)
        shown = [quoted(name) + " (uncommitted)" * (name in edited) for name in names[:most]]
        return ", ".join(shown) + f" and {len(names) - most:,} more" * (len(names) > most)

    changed = (
        f"Changed: {files(against.changed)}." if against.changed else "No system file changed."
    )
    if against.changed_evals:
        changed += f" Both sides ran the edited evals: {files(against.changed_evals)}."
    name = "commit" if against.commit.startswith(against.ref) else f"{quoted(against.ref)} at"
    return f"against {name} {quoted(against.commit[:7])}. {changed}"


def hypothesis(result: Result) -> str:
    return clip(result.hypothesis or "", _HYPOTHESIS_CHARS)


def of_run(result: Result) -> Facts:
    control, *candidates = list(result.arms) or [""]
    arms = f"{listed(candidates)} against {quoted(control)} (the control)"
    judged = f"{metric_name(result.primary)}, under `--gate {result.gate}`"
    if result.score_range:
        judged += "; scores range from {} to {}".format(*map(number, result.score_range))
    return stated(
        {
            "Suite": result.suite and quoted(result.suite),
            **({"Arms": arms} if candidates else {"Arm": listed(list(result.arms))}),
            "Size": _size(result),
            "Primary metric": judged,
            "Spent": spending(result),
            "Calls": model_calls(result),
            "Compared": compared_commit(result),
        }
    )


def provenance(result: Result) -> str:
    """Which run this is, for finding it again."""
    run = result.run
    parts = [
        f"run {quoted(run.id)}" if run.id else "",
        run.commit and f"commit {quoted(run.commit[:12])}",
    ]
    return " · ".join(filter(None, ["pytest-convergence", *parts]))


def notes(result: Result) -> list[str]:
    """Caveats that may fail no gate, the weightiest first."""
    several = len(result.comparisons) > 1
    sentences = [
        *_outside_the_trials(result),
        *_not_compared(result),
        *_lost_trials(result),
        *_fired_signals(result),
        *result.notes,
        *(
            f"{quoted(comparison.candidate)}: {note}" if several else note
            for comparison in result.comparisons
            for note in comparison.notes
        ),
    ]
    return [each for each in dict.fromkeys(sentences) if each not in result.summary]


def _outside_the_trials(result: Result) -> Iterator[str]:
    failures = result.run.failures
    for failure in failures[:_MOST_OF_A_KIND]:
        what = "The test" if failure.kind == "test" else "The teardown of"
        cause = f": {quoted(failure.message)}" if failure.message else ""
        yield f"{what} {quoted(failure.name)} failed{cause}."
    if rest := [failure.name for failure in failures[_MOST_OF_A_KIND:]]:
        yield f"These failed too: {listed(rest)}."


def _not_compared(result: Result) -> Iterator[str]:
    if against := result.run.against:
        kinds = {
            "An edit to the evals changed what these tasks ask, and is untested": against.untested,
            "Deleted tasks": against.deleted,
            "New tasks, which are not compared": against.unmatched,
        }
        for what, names in kinds.items():
            if names:
                yield f"{what}: {listed(names)}."


def _lost_trials(result: Result) -> Iterator[str]:
    lost = [(name, arm) for name, arm in result.arms.items() if arm.errored or arm.void]
    for name, arm in lost[:_MOST_OF_A_KIND]:
        counts = {"errored trial": arm.errored, "void trial": arm.void}
        trials = " and ".join(counted(count, noun) for noun, count in counts.items() if count)
        lead = ", most often" if len(arm.errors) > 1 else ":"
        cause = f"{lead} {quoted(arm.errors[0].name)}" if arm.errors else ""
        yield f"{quoted(name)} has {trials}{cause}."
    if any(arm.retries for arm in result.arms.values()):
        retries = [f"{arm.retries:,} in {quoted(name)}" for name, arm in result.arms.items()]
        yield f"Retries: {', '.join(retries[: 2 * _MOST_OF_A_KIND])}."


def _fired_signals(result: Result) -> Iterator[str]:
    """A sentence for the arms that have the same signs, unless a failed gate tells of them."""
    reported = {(gate.kind, gate.arm) for gate in failed_gates(result)}
    arms: dict[str, list[str]] = {}
    for arm, own in result.signals.items():
        names = [name for name in fired(own) if (name, arm) not in reported]
        signs = [_SIGNS.get(name) or f"{quoted(name)} fired" for name in names[:_MOST_OF_A_KIND]]
        if signs:
            arms.setdefault(", and ".join(signs), []).append(arm)
    for text, alike in list(arms.items())[:_MOST_OF_A_KIND]:
        yield f"In {listed(alike)}, {text}."
