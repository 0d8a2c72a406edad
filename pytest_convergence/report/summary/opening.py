"""The lines that a reviewer reads: the decision, why, what to do, the change, and examples."""

from __future__ import annotations

import shlex
from typing import NamedTuple

from pytest_convergence.model.result import Answer, Comparison, Example, Result
from pytest_convergence.report import cells, decision
from pytest_convergence.report.cells import metric_name
from pytest_convergence.report.content import Content
from pytest_convergence.report.details import facts, tables
from pytest_convergence.report.details.facts import Facts
from pytest_convergence.report.tasks.listing import MOST_NAMED
from pytest_convergence.report.wording.phrases import change_text, joined
from pytest_convergence.text import counted, quoted

# What is left of 15 and 35 lines, after the heading, the reason and what a format adds.
_ROOM_IN_A_PASS, _ROOM_IN_A_FAILURE = 9, 24
_LINES_OF_AN_EXAMPLE = 4  # in a failure; in a pass it has one
_MOST_NOTES = 5
_TEXT_CHARS, _BRIEF_CHARS = 160, 70


class Opening(NamedTuple):
    """Sentences, except for the command."""

    why: str
    next_step: str
    facts: Facts
    notes: list[str]
    examples: list[list[str]]  # each a line, and any further lines that belong under it
    command: str  # reruns the first example


def opening(content: Content) -> Opening:
    """As much as fits. Notes take room before the second example does."""
    result, warned = content.result, content.notes
    step, said = _next_step(result), _facts(content)
    command = rerun_command(result, result.examples[0].task) if result.examples else ""
    quotes = [lines for each in result.examples if (lines := _example(each, result))]
    room, each = (
        (_ROOM_IN_A_PASS, 1) if result.passed else (_ROOM_IN_A_FAILURE, _LINES_OF_AN_EXAMPLE)
    )
    room -= len(said) + bool(step) + bool(command)
    kept = warned[: max(1, min(_MOST_NOTES, room - each * bool(quotes)))]
    if rest := len(warned) - len(kept):
        kept[-1] += f" (The full report has {counted(rest, 'more note')}.)"
    fitting = max(0, (room - len(kept)) // each)
    return Opening(_why(result), step, said, kept, quotes[:fitting], command)


def _why(result: Result) -> str:
    sentences = [result.summary]
    if result.promoted:
        sentences.append(f"{quoted(result.promoted)} is promoted.")
    if result.shadow:
        sentences.append("This is a shadow run, so no gate changes the exit code.")
    return " ".join(sentences)


def _next_step(result: Result) -> str:
    """A report of an earlier release has none, but the reasons of its gates end in one."""
    reasons = (decision.beyond_summary(gate, result) for gate in decision.failed_gates(result))
    return result.next_step or ("" if result.deciding else next(filter(None, reasons), ""))


def _facts(content: Content) -> Facts:
    result, leading = content.result, content.leader
    same_system = result.passed and result.run.against and not result.run.against.changed
    has_figures = not same_system and result.verdict != "not-verified"
    lines = {
        "Change": _change(result, leading) if leading and has_figures else "",
        "Cost": _cost(result, leading),
        "Tasks": content.views[0].tally() if content.views and has_figures else "",
        "Margin": leading.margin.sentence if leading and leading.margin else "",
        "Preference": leading.preference.sentence if leading and leading.preference else "",
        "Candidates": _candidates(result) if len(result.comparisons) > 1 else "",
        "Compared": facts.compared_commit(result, most=MOST_NAMED),
    }
    # A line says nothing new if the summary has its first sentence.
    return [each for each in facts.stated(lines) if each[1].split(". ")[0] not in result.summary]


def likely_change(comparison: Comparison, primary: str) -> str:
    """The change, with what is known of its size. The details always have the interval."""
    estimate = comparison.metrics[primary]
    _, _, change, interval, _ = cells.estimate_cells(primary, estimate)
    if loss := comparison.possible_loss:
        return f"{change}; a loss of up to {change_text(loss, estimate.rate)} is still possible"
    low, high = estimate.ci or (0, 0)
    # The interval can seem to contradict a verdict, which may rest on this very suite, on the
    # held-out tasks alone, or on a stricter level.
    if comparison.verdict in ("better", "worse") or comparison.margin:
        agrees = not low < 0 < high
    else:
        agrees = low <= 0 <= high
    return f"{change}, likely {interval}" if agrees and low != high else change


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
        f"({likely_change(comparison, result.primary)}), on {facts.coverage(comparison)} with "
        f"{counted(comparison.seeds, 'seed')}."
    )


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
    spent = facts.spending(result)
    per_trial = f"{', '.join(parts)} per trial." if parts else ""
    return joined(per_trial, f"This run spent {spent}." if spent else "", facts.model_calls(result))


def _candidates(result: Result) -> str:
    ranked, parts = tables.ranked_candidates(result), []
    for each, estimate in ranked[:MOST_NAMED]:
        change = cells.change(result.primary, estimate.delta, rate=estimate.rate) or "unknown"
        outcome = "passed" if each.passed else "did not qualify" if result.passed else "failed"
        parts.append(f"{quoted(each.candidate)} {change}, {outcome}")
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
