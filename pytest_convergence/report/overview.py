"""What the gates decided, and what the run was."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from pytest_convergence.model.result import Comparison, Gate, Result
from pytest_convergence.report.cells import Badge, DisplayTable, Tone, metric_name, table
from pytest_convergence.text import clip, counted, dollars, listed, number, points, quoted

_HYPOTHESIS_CHARS = 500
_MOST_FILES = 50
LEAST_LATENCY_MS = 1


def informative(result: Result) -> Result:
    """The result without what says nothing, which report.json alone keeps."""
    saved_control = bool(result.run.baseline or result.trials.reused)

    def pruned(comparison: Comparison) -> Comparison:
        metrics = dict(comparison.metrics)
        latency = metrics.get("latency_ms")
        says_nothing = latency and (saved_control or abs(latency.delta or 0) < LEAST_LATENCY_MS)
        if latency and says_nothing and not latency.gating:
            del metrics["latency_ms"]
        passes = metrics.get("passed")
        if (
            result.primary in metrics.keys() - {"passed"}
            and passes
            and passes.change == "same"
            and passes.control == 1
        ):
            del metrics["passed"]  # the eval asserts nothing
        return replace(comparison, metrics=metrics)

    signals = {
        arm: {name: each for name, each in own.items() if each.status != "unknown" or each.n}
        for arm, own in result.signals.items()
    }
    return replace(result, comparisons=tuple(map(pruned, result.comparisons)), signals=signals)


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


def failed_metric(result: Result, comparison: Comparison) -> str | None:
    """The first metric besides the primary one that fails this candidate."""
    directed = {name for name, each in comparison.metrics.items() if each.better} - {result.primary}
    gates = (gate for gate in failed_gates(result) if gate.arm == comparison.candidate)
    subjects = (found.subject for gate in gates for found in gate.findings if found.fails)
    return next((subject for subject in subjects if subject in directed), None)


def _ordered_gates(result: Result) -> list[Gate]:
    return sorted(result.gates, key=lambda g: (g.passed, not g.blocking, g.arm != result.deciding))


def beyond_summary(gate: Gate, result: Result) -> str:
    """What the gate's reason adds to the summary."""
    return gate.reason.removeprefix((leader(result) or result).summary).lstrip()


def gate_table(result: Result) -> DisplayTable:
    def outcome(gate: Gate) -> Badge:
        return Badge("passed" if gate.passed else "failed" if gate.blocking else "not met")

    rows = (
        [outcome(gate), quoted(gate.name), beyond_summary(gate, result) or gate.reason]
        for gate in _ordered_gates(result)
    )
    return table(["Result", "Gate", "Why"], rows, numeric=range(0))


def leader(result: Result) -> Comparison | None:
    """The comparison that the headline is about."""
    name = result.deciding or result.promoted
    return max(
        result.comparisons,
        key=lambda each: (each.candidate == name, each.verdict == result.verdict),
        default=None,
    )


def leader_first(result: Result) -> list[Comparison]:
    leading = leader(result)
    return sorted(result.comparisons, key=lambda comparison: comparison is not leading)


def coverage(comparison: Comparison) -> str:
    """The tasks that a comparison's metrics are of."""
    split = comparison.heldout
    if split is None:
        return counted(comparison.tasks, "task")
    if split.heldout is None:
        return f"the {counted(comparison.tasks, 'visible task')}"
    return f"all {comparison.tasks:,} tasks ({split.tasks:,} of them held out)"


def extent(result: Result) -> str:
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
    return f"against {quoted(against.ref)} at {quoted(against.commit[:7])}. {changed}"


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
    if calls := model_calls(result):
        yield "Calls", calls
    if commit := compared_commit(result):
        yield "Compared", commit


def evidence(comparison: Comparison, primary: str) -> Iterator[tuple[str, str]]:
    """What one verdict rests on, as labels and sentences."""
    yield "Test", comparison.test
    if comparison.advice:
        yield "To decide", comparison.advice
    for label, part in (
        ("Confirmation", comparison.confirmation),
        ("Margin", comparison.margin),
        ("Preference", comparison.preference),
        ("Held out", comparison.heldout),
        ("Cost", comparison.cost),
    ):
        if part and part.sentence:
            yield label, part.sentence
    estimate = comparison.metrics.get(primary)
    amount = points if estimate and estimate.rate else number
    if comparison.detectable:
        floor = comparison.noise_floor
        yield (
            "Smallest detectable gain",
            f"about {amount(comparison.detectable)}, found in four runs out of five"
            + (f"; the noise floor is {amount(floor)}" if floor else ""),
        )


def provenance(result: Result) -> str:
    """Which run this is, for finding it again."""
    run = result.run
    parts = [
        f"run {quoted(run.id)}" if run.id else "",
        run.commit and f"commit {quoted(run.commit[:12])}",
    ]
    return " · ".join(filter(None, ["pytest-convergence", *parts]))
