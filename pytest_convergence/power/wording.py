"""A plan as the terminal shows it."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator

from pytest_convergence.gate.power.sizing import MOST_SEEDS, MOST_TASKS
from pytest_convergence.power.plan import NextStep, Plan, Size, Target
from pytest_convergence.report.cells import table
from pytest_convergence.report.console import table_lines
from pytest_convergence.report.escape import terminal_line, terminal_text
from pytest_convergence.text import counted, dollars, duration, listed, number, points, quoted

_WIDTH = 100
_MOST_LISTED = 8
_SAME_RESULT = {
    "always_pass": "Passed by every arm on every seed",
    "never_pass": "Missed by every arm on every seed",
    "same_value": "Given one value by every arm on every seed",
}


def plan_lines(plan: Plan) -> list[str]:
    paragraphs = [
        _wrapped(_detectable(plan)),
        _wrapped(_margin(plan)),
        *(_target(plan, target) for target in plan.targets),
        _wrapped(_next_step(plan, plan.next_step) if plan.next_step else []),
        _wrapped(_loop(plan)),
        _wrapped(_tasks(plan)),
        _wrapped(plan.notes),
    ]
    return [line for paragraph in paragraphs if paragraph for line in ("", *paragraph)][1:]


def _wrapped(sentences: Iterable[str]) -> list[str]:
    """Escaped after wrapping too, since a break can put any word at the start of a line."""
    return [
        terminal_text(line)
        for sentence in sentences
        for line in textwrap.wrap(
            terminal_line(sentence), _WIDTH, subsequent_indent="  ", break_on_hyphens=False
        )
    ]


def _amount(plan: Plan, change: float) -> str:
    if not plan.rate:
        return number(change)
    return points(change) if change >= 0.01 else f"{number(100 * change)} points"


def _change(plan: Plan, change: float) -> str:
    return _amount(plan, change) + (
        "" if plan.primary == "passed" else f" in {quoted(plan.primary)}"
    )


def _chance(share: float) -> str:
    return f"{min(share, 0.99):.0%}" if share < 0.995 else "over 99%"


def _price(size: Size) -> str:
    cost = "" if size.cost_usd is None else f", {dollars(size.cost_usd)}"
    return f"{counted(size.seeds, 'seed')} ({counted(size.trials, 'trial')}{cost})"


def _margin(plan: Plan) -> Iterator[str]:
    if not (cost := plan.margin):
        return
    start = f"With a margin of {100 * cost.margin:g}%, a change that loses nothing"
    if cost.typical.seeds > cost.most.seeds:
        yield (
            f"{start} needs about {_price(cost.typical)}, but a run stops at {_price(cost.most)}. "
            "Widen the margin, add tasks, or raise `max_seeds`."
        )
    else:
        yield (
            f"{start} passes after about {_price(cost.typical)}. A run stops at "
            f"{_price(cost.most)}. Calls that the arms share make it cheaper."
        )


def _loop(plan: Plan) -> Iterator[str]:
    if loop := plan.loop:
        gain = f"a gain of {_change(plan, loop.gain)}" if loop.gain else "no gain, however large"
        share = f"{loop.holdout:.0%} of the tasks"
        yield f"`convergence loop` holds out {share}, and can certify {gain}."


def _detectable(plan: Plan) -> Iterator[str]:
    size = plan.size
    yield f"With {counted(size.tasks, 'task')} and {_price(size)}, {plan.power:.0%} of runs find:"
    gain, fall = plan.smallest_gain, plan.smallest_fall
    yield f"- a gain of {_change(plan, gain)}" if gain else "- no gain, however large"
    yield (
        f"- a fall of {_change(plan, fall)}, spread over the suite"
        if fall
        else "- no fall, however large"
    )
    confirmed, alone = plan.broken_tasks, plan.broken_tasks_unconfirmed
    if confirmed and confirmed != alone:
        yield (
            f"- {counted(confirmed, 'stable task')} broken outright, when confirmed on fresh seeds "
            "(--gate no-regression)" + (f"; otherwise {alone:,}" if alone else "")
        )
    elif alone:
        yield f"- {counted(alone, 'stable task')} broken outright"
    elif plan.primary == "passed":
        yield "- no break of single tasks, since too few of them always pass"


def _target(plan: Plan, target: Target) -> list[str]:
    verb = "promoted" if target.goal == "gain" else "blocked"
    first = (
        f"A {target.goal} of {_change(plan, target.change)} is {verb} in "
        f"{_chance(target.chance)} of such runs"
    )
    low, high = map(_chance, target.chance_range or (0, 0))
    first += f" ({low} to {high}, given the pilot's size)." if low != high else "."
    if not target.sizes:
        return _wrapped([f"{first} Not even {MOST_TASKS:,} tasks reach {plan.power:.0%}."])
    rows = table(
        ["Tasks", "Seeds", "Trials", "Cost", "Tokens", "Trial time"],
        map(_size_cells, target.sizes),
        numeric=range(6),
    )
    these = f"On these {counted(plan.size.tasks, 'task')}"
    last = []
    if same := target.same_tasks:
        last = [f"{these} it takes {_price(same)}."]
    elif plan.next_step:
        last = [f"{these}, not even {MOST_SEEDS} seeds are enough."]
    return [
        *_wrapped([f"{first} For {plan.power:.0%}:"]),
        *table_lines(rows, color=False),
        *_wrapped(last),
    ]


def _size_cells(size: Size) -> list[str]:
    return [
        f"{size.tasks:,}",
        f"{size.seeds:,}",
        f"{size.trials:,}",
        "" if size.cost_usd is None else dollars(size.cost_usd),
        "" if size.tokens is None else f"{size.tokens:,.0f}",
        "" if size.latency_ms is None else duration(size.latency_ms / 1000),
    ]


def _next_step(plan: Plan, step: NextStep) -> Iterator[str]:
    if not (step.with_seed or step.with_tasks):
        return
    with_seed, with_tasks = (
        _amount(plan, change) if change else "out of reach"
        for change in (step.with_seed, step.with_tasks)
    )
    yield (
        f"Spend next on {step.spend_on}. With one more seed the smallest {step.goal} found is "
        f"{with_seed}; with {counted(step.more_tasks, 'more task')}, which cost the same, it is "
        f"{with_tasks}."
    )


def _tasks(plan: Plan) -> Iterator[str]:
    if plan.flaky:
        shown = [f"{quoted(t.task, 60)} {t.passes}/{t.runs}" for t in plan.flaky[:_MOST_LISTED]]
        rest = len(plan.flaky) - len(shown)
        more = f" and {rest:,} more" if rest else ""
        yield f"Flaky in the control ({len(plan.flaky):,}): {', '.join(shown)}{more}."
    elif plan.flaky is not None:
        yield "No task was flaky in the control."
    groups = {name: tasks for name, tasks in (plan.never_differ or {}).items() if tasks}
    if groups:
        yield f"{counted(sum(map(len, groups.values())), 'task')} never told the arms apart."
        for name, tasks in groups.items():
            yield f"- {_SAME_RESULT[name]} ({len(tasks):,}): {listed(tasks, _MOST_LISTED)}."
    if any(len(tasks) > _MOST_LISTED for tasks in (plan.flaky or (), *groups.values())):
        yield "--json lists them all."
