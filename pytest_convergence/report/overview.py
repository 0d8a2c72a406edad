"""What every report says first: whether to merge, why, and what the run was."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_convergence.model.result import Comparison, Gate, Result
from pytest_convergence.report.cells import Badge, DisplayTable, Tone, metric_name, table
from pytest_convergence.text import clip, counted, dollars, listed, number, points, quoted

_HYPOTHESIS_CHARS = 500
_MOST_WARNINGS = 4


def status(result: Result) -> str:
    """What the gates decided. It comes before the verdict, which may be good when they fail."""
    if result.shadow:
        return "Would pass" if result.passed else "Would fail"
    return "Passed" if result.passed else "Failed"


def tone(result: Result) -> Tone:
    return "good" if result.passed else "warn" if result.shadow else "bad"


def failed_gates(result: Result) -> list[Gate]:
    """The gates that fail the run, those of the candidate in the headline first."""
    return [gate for gate in _ordered_gates(result) if not gate.passed and gate.blocking]


def failures(result: Result) -> list[tuple[str, str]]:
    """Their names, each with what its reason adds to the summary."""
    gates = failed_gates(result)
    return [(gate.name, _beyond_summary(gate, result) or "As said above.") for gate in gates]


def _ordered_gates(result: Result) -> list[Gate]:
    leading = leader(result)
    suffix = f"[{leading.candidate}]" if leading else ""
    return sorted(
        result.gates, key=lambda g: (g.passed, not g.blocking, not g.name.endswith(suffix))
    )


def decision(result: Result, *, named: bool = True) -> str:
    """One line on the gates as a whole. `named` says whether it names those that failed."""
    failed = [gate.name for gate in failed_gates(result)]
    if not result.passed:
        line = f"{len(failed):,} of {counted(len(result.gates), 'gate')} failed"
        line += f": {listed(failed)}." if named else "."
    elif result.promoted:
        line = f"{quoted(result.promoted)} passed all its gates, and is promoted."
        if others := [each.candidate for each in result.comparisons if not each.passed]:
            line += f" Not every gate passed for {listed(others)}."
    else:
        line = "Every gate passed."
    if result.shadow:
        line += " This is a shadow run, so no gate changes the exit code."
    return line


def _beyond_summary(gate: Gate, result: Result) -> str:
    said = (leader(result) or result).summary
    return gate.reason.removeprefix(said).lstrip()


def gate_table(result: Result) -> DisplayTable:
    def outcome(gate: Gate) -> Badge:
        return Badge("passed" if gate.passed else "failed" if gate.blocking else "not met")

    rows = (
        [outcome(gate), quoted(gate.name), _beyond_summary(gate, result) or gate.reason]
        for gate in _ordered_gates(result)
    )
    return table(["Result", "Gate", "Why"], rows, numeric=range(0))


def leader(result: Result) -> Comparison | None:
    """The comparison that the headline is about."""
    for comparison in result.comparisons:
        if comparison.verdict == result.verdict and result.summary.startswith(comparison.summary):
            return comparison
    return result.comparisons[0] if result.comparisons else None


def leader_first(result: Result) -> list[Comparison]:
    leading = leader(result)
    return sorted(result.comparisons, key=lambda comparison: comparison is not leading)


def extent(result: Result) -> str:
    """'8 tasks, 3 seeds, 48 trials', with whatever qualifies the last."""
    leading, trials = leader(result), result.trials
    tasks = leading.tasks if leading else max((a.tasks for a in result.arms.values()), default=0)
    parts = [counted(tasks, "task")]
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
        parts.append(f"{trials.confirmation:,} more to confirm")
    return ", ".join(parts)


def spending(result: Result) -> str | None:
    arms = [arm for arm in result.arms.values() if arm.cost_usd is not None]
    if not arms:
        return None
    total, now = sum(arm.cost_usd or 0 for arm in arms), sum(arm.spent_usd or 0 for arm in arms)
    if not result.trials.reused:
        return dollars(total)
    return f"{dollars(now)} now, {dollars(total)} with the reused trials"


def hypothesis(result: Result) -> str:
    return clip(result.hypothesis or "", _HYPOTHESIS_CHARS)


def facts(result: Result) -> Iterator[tuple[str, str]]:
    """What the run was, as labels and sentences."""
    if result.suite:
        yield "Suite", quoted(result.suite)
    if leading := leader(result):
        candidates = listed([comparison.candidate for comparison in result.comparisons])
        yield "Arms", f"{candidates} against {quoted(leading.control)} (the control)"
    else:
        yield "Arm", listed(list(result.arms))
    yield "Size", extent(result)
    judged = f"{metric_name(result.primary)}, under `--gate {result.gate}`"
    if result.score_range:
        judged += "; scores range from {} to {}".format(*map(number, result.score_range))
    yield "Primary metric", judged
    if spent := spending(result):
        yield "Spent", spent


def evidence(comparison: Comparison, primary: str) -> Iterator[tuple[str, str]]:
    """What one verdict rests on, as labels and sentences."""
    yield "Test", comparison.test
    if comparison.advice:
        yield "To decide", comparison.advice
    if comparison.confirmation and comparison.confirmation.sentence:
        yield "Confirmation", comparison.confirmation.sentence
    if comparison.heldout and comparison.heldout.sentence:
        yield "Held out", comparison.heldout.sentence
    if comparison.cost and comparison.cost.sentence:
        yield "Cost", comparison.cost.sentence
    estimate = comparison.metrics.get(primary)
    amount = points if estimate and estimate.rate else number
    if comparison.detectable:
        floor = comparison.noise_floor
        yield (
            "Smallest detectable gain",
            f"about {amount(comparison.detectable)}, found in four runs out of five"
            + (f"; the noise floor is {amount(floor)}" if floor else ""),
        )


def notes(result: Result) -> list[str]:
    several = len(result.comparisons) > 1
    return [
        *result.notes,
        *(
            f"{quoted(comparison.candidate)}: {note}" if several else note
            for comparison in result.comparisons
            for note in comparison.notes
        ),
    ]


def warnings(result: Result) -> Iterator[str]:
    """What deserves a look although it may fail no gate: lost trials, and signals that fired."""
    lost = [(name, arm) for name, arm in result.arms.items() if arm.errored or arm.void]
    for name, arm in lost[:_MOST_WARNINGS]:
        counts = {"errored trial": arm.errored, "void trial": arm.void}
        trials = " and ".join(counted(count, noun) for noun, count in counts.items() if count)
        lead = ", most often" if len(arm.errors) > 1 else ":"
        cause = f"{lead} {quoted(arm.errors[0].name)}" if arm.errors else ""
        yield f"{quoted(name)} has {trials}{cause}."
    reported = {gate.name for gate in failed_gates(result)}
    by_signal: dict[str, list[str]] = {}
    for name, own in result.signals.items():
        for key, signal in own.items():
            if signal.status == "warn" and f"{key}[{name}]" not in reported:
                by_signal.setdefault(key, []).append(name)
    for key, arms in list(by_signal.items())[:_MOST_WARNINGS]:
        yield f"{quoted(key)} fired in {listed(arms)}."


def provenance(result: Result) -> str:
    """Which run this is, for finding it again."""
    run = result.run
    parts = [
        f"run {quoted(run.id)}" if run.id else "",
        run.commit and f"commit {quoted(run.commit[:12])}",
    ]
    return " · ".join(filter(None, ["pytest-convergence", *parts]))
