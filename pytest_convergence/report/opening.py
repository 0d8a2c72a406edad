"""The lines that a reviewer reads: the decision, why, what to do, the change, and examples."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from pytest_convergence.model.result import Answer, Comparison, Example, Result
from pytest_convergence.report import caveats, cells, overview, tables, tasks
from pytest_convergence.report.cells import metric_name
from pytest_convergence.report.movement import worse_in
from pytest_convergence.text import counted, listed, number, points, quoted

# What is left of 15 and 35 lines, after the heading, the reason and what a format adds.
_ROOM_IN_A_PASS, _ROOM_IN_A_FAILURE = 9, 24
_LINES_OF_AN_EXAMPLE = 4  # in a failure; in a pass it has one
_MOST_CAVEATS = 5
_MOST_NAMED = 3
_TEXT_CHARS, _BRIEF_CHARS = 160, 70


class Opening(NamedTuple):
    """Sentences, except for the command."""

    why: str
    next_step: str
    facts: list[tuple[str, str]]  # each with its label
    caveats: list[str]
    examples: list[list[str]]  # each a line, and any further lines that belong under it
    command: str  # reruns the first example


def opening(result: Result) -> Opening:
    """As much as fits. Caveats take room before the second example does."""
    step, said, warned = next_step(result), list(facts(result)), caveats.caveats(result)
    command = rerun_command(result, result.examples[0].task) if result.examples else ""
    quotes = [lines for each in result.examples if (lines := _example(each, result))]
    room, each = (
        (_ROOM_IN_A_PASS, 1) if result.passed else (_ROOM_IN_A_FAILURE, _LINES_OF_AN_EXAMPLE)
    )
    room -= len(said) + bool(step) + bool(command)
    kept = warned[: max(1, min(_MOST_CAVEATS, room - each * bool(quotes)))]
    if rest := len(warned) - len(kept):
        kept[-1] += f" (The full report has {counted(rest, 'more note')}.)"
    fitting = max(0, (room - len(kept)) // each)
    return Opening(why(result), step, said, kept, quotes[:fitting], command)


def why(result: Result) -> str:
    sentences = [result.summary]
    if result.promoted:
        sentences.append(f"{quoted(result.promoted)} is promoted.")
    if result.shadow:
        sentences.append("This is a shadow run, so no gate changes the exit code.")
    return " ".join(sentences)


def next_step(result: Result) -> str:
    """A report of an earlier release has none, but the reasons of its gates end in one."""
    reasons = (overview.beyond_summary(gate, result) for gate in overview.failed_gates(result))
    return result.next_step or ("" if result.deciding else next(filter(None, reasons), ""))


def facts(result: Result) -> Iterator[tuple[str, str]]:
    leading = overview.leader(result)
    lines = {
        "Change": leading and _change(result, leading),
        "Cost": _cost(result, leading),
        **context(result),
    }
    same_system = result.passed and result.run.against and not result.run.against.changed
    if same_system or result.verdict == "not-verified":
        lines["Change"] = lines["Tasks"] = None
    return ((label, line) for label, line in lines.items() if line)


def context(result: Result) -> dict[str, str]:
    """The facts that the page has no figure for."""
    leading = overview.leader(result)
    alone = (tasks.lone_tally(arm) for arm in result.arms.values() if arm.rows)
    lines = {
        "Tasks": _tasks(result, leading) if leading else next(alone, ""),
        "Margin": leading and leading.margin and leading.margin.sentence,
        "Preference": leading and leading.preference and leading.preference.sentence,
        "Candidates": len(result.comparisons) > 1 and _candidates(result),
        "Compared": overview.compared_commit(result, most=_MOST_NAMED),
    }
    return {label: line for label, line in lines.items() if line and line not in result.summary}


def likely_change(comparison: Comparison, primary: str) -> str:
    """The change, with what is known of its size. The details always have the interval."""
    estimate = comparison.metrics[primary]
    change, interval = cells.change(primary, estimate), cells.interval(primary, estimate)
    if comparison.possible_loss:
        size = (points if estimate.rate else number)(comparison.possible_loss)
        return f"{change}; a loss of up to {size} is still possible"
    low, high = estimate.ci or (0, 0)
    # The interval is for tasks like these, and can hold zero where this suite's change is certain.
    decided = comparison.verdict in ("better", "worse") or comparison.margin
    return change if low == high or (decided and low < 0 < high) else f"{change}, likely {interval}"


def rerun_arguments(result: Result) -> str:
    """What follows a task's name in the command that reruns it, quoted for a shell."""
    arguments = shlex.join(result.run.command)
    return arguments if arguments.isprintable() else ""


def rerun_command(result: Result, task: str) -> str:
    """Nothing, where the run was not pytest's or no line can show the command as it is."""
    arguments = rerun_arguments(result)
    command = f"pytest {shlex.quote(task)} {arguments}"
    return command if arguments and task.isprintable() and "##[" not in command else ""


def _change(result: Result, comparison: Comparison) -> str:
    estimate = comparison.metrics.get(result.primary)
    if estimate is None or estimate.delta is None:
        return ""
    before, after, *_ = cells.estimate_cells(result.primary, estimate)
    return (
        f"{metric_name(result.primary)} {before} → {after} "
        f"({likely_change(comparison, result.primary)}), on {overview.coverage(comparison)} with "
        f"{counted(comparison.seeds, 'seed')}."
    )


def _tasks(result: Result, comparison: Comparison) -> str:
    if not comparison.rows:
        return ""
    tally, metric = (
        tasks.tally(comparison, result.primary),
        overview.failed_metric(result, comparison),
    )
    if metric and (labels := [row.label for row in worse_in(comparison, metric)]):
        worse = (
            f"{len(labels):,} got worse in {metric_name(metric)} ({listed(labels, _MOST_NAMED)})"
        )
        return f"{worse}. In {metric_name(result.primary)}, {tally}"
    return tally


def _cost(result: Result, comparison: Comparison | None) -> str:
    metrics = comparison.metrics if comparison else {}
    price = "cost_usd" if "cost_usd" in metrics else "tokens"
    parts = []
    for name in dict.fromkeys([price, "latency_ms"]):
        estimate = metrics.get(name)
        found = estimate and (name == price or estimate.change in ("better", "worse"))
        if estimate and found and name != result.primary and estimate.delta is not None:
            unit = "" if name == "cost_usd" else f"{metric_name(name)} "
            parts.append(unit + cells.before_after(name, estimate.control, estimate.candidate))
    spent = overview.spending(result)
    sentences = [
        f"{', '.join(parts)} per trial." if parts else "",
        f"This run spent {spent}." if spent else "",
        overview.model_calls(result),
    ]
    return " ".join(filter(None, sentences))


def _candidates(result: Result) -> str:
    ranked = tables.ranked_candidates(result)
    parts = [
        f"{quoted(each.candidate)} {cells.change(result.primary, estimate) or 'unknown'}, "
        + ("passed" if each.passed else "failed")
        for each, estimate in ranked[:_MOST_NAMED]
    ]
    rest = len(ranked) - len(parts)
    return "; ".join(parts) + (f"; and {rest:,} more." if rest else ".")


def _example(example: Example, result: Result) -> list[str]:
    """Nothing, where neither arm left any text."""
    limit = _BRIEF_CHARS if result.passed else _TEXT_CHARS
    answers = [answer for answer in (example.control, example.candidate) if answer]
    texts = [_text(answer, result, limit) for answer in answers]
    if not any(texts) and not any(answer.reason for answer in answers):
        return []
    if example.control and texts[0] and example.control.text == example.candidate.text:
        texts[1] = "the same answer"
    ends = [
        _ending(answer, result.primary, text or (answer.reason and quoted(answer.reason, limit)))
        for answer, text in zip(answers, texts, strict=True)
    ]
    title = f"{quoted(example.label)}, seed {example.seed}"
    if result.passed:
        return [f"{title}: {' → '.join(ends)}"]
    lines = [f"{title}: {quoted(example.input, limit)}" if example.input else title]
    lines += [f"before: {ends[0]}", f"after: {ends[1]}"] if example.control else ends
    if example.candidate.reason and texts[-1]:
        lines.append(f"why: {quoted(example.candidate.reason, limit)}")
    return lines


def _ending(answer: Answer, primary: str, said: str | None) -> str:
    value = (
        ""
        if answer.value is None
        else f"{metric_name(primary)} {cells.level(primary, answer.value)}"
    )
    outcome = "" if value and answer.outcome == "passed" else answer.outcome
    return ", ".join(filter(None, [outcome, value, said]))


def _text(answer: Answer, result: Result, limit: int) -> str:
    if answer.text is None or (answer.captured and result.run.withhold_transcripts):
        return ""
    return quoted(answer.text, limit) if answer.text.strip() else "an empty output"
