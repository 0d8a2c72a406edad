"""The loop's state in words: a line a round, STATE.md, and the lessons for later briefs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from tabulate import tabulate

from pytest_convergence.loop.state import Champion, Look, Round, State, kept
from pytest_convergence.report.cells import DisplayTable, table
from pytest_convergence.report.escape import markdown_cell, markdown_text
from pytest_convergence.text import clip, counted, dollars, duration, listed, number, quoted

_MOST_LESSONS = 4  # of each kind
_REASON_CHARS = 160


def round_line(each: Round) -> str:
    parts = [f"Round {each.round} ({each.engine}): {each.outcome}.", each.reason]
    if each.focus and each.misses and each.focus.by != "item":
        before, after = each.misses
        moved = "shrank" if each.shrank else "did not shrink"
        parts.append(f"The bucket {quoted(each.focus.name, 60)} {moved}: {before} to {after}.")
    parts.append("The next round goes on with it." * each.carried)
    return " ".join(filter(None, parts))


def look_line(state: State, look: Look) -> str:
    steps = counted(len(kept(state.rounds[: look.round])), "step")
    verdict = "Certified" if look.certified else "Not certified"
    return f"{verdict}: the sum of {steps}, up to round {look.round}. {look.reason}"


def lessons(rounds: Sequence[Round]) -> list[str]:
    """What keeps winning and losing, over all rounds so far."""
    found = [f"Won in round {r.round}: {_described(r)}." for r in kept(rounds)[-_MOST_LESSONS:]]
    worse = sorted((r for r in rounds if (r.gain or 0) < 0), key=lambda r: r.gain or 0)
    found += [f"Did harm in round {r.round}: {_described(r)}." for r in worse[:_MOST_LESSONS]]
    groups: dict[str, list[Round]] = defaultdict(list)
    for each in rounds:
        groups[f"The engine {quoted(each.engine)}"].append(each)
        if each.files:
            groups[f"Editing {listed(each.files, 3)}"].append(each)
    for subject, group in sorted(groups.items(), key=lambda pair: -len(pair[1]))[:_MOST_LESSONS]:
        outcomes = Counter(each.outcome for each in group).most_common()
        found.append(f"{subject}: {', '.join(f'{n} {outcome}' for outcome, n in outcomes)}.")
    return found


def best_engine(rounds: Sequence[Round]) -> str:
    """The most effective engine: by the gain of its kept changes, and then by their number."""
    tries, wins = (Counter(each.engine for each in some) for some in (rounds, kept(rounds)))
    if not wins:
        return "Most effective engine: none, since nothing was kept."
    gains = {name: sum(r.gain or 0 for r in kept(rounds) if r.engine == name) for name in wins}
    best = max(wins, key=lambda name: (gains[name], wins[name], -tries[name]))
    return f"Most effective engine: {quoted(best)}, with {wins[best]} kept of {tries[best]} tried."


def standing(state: State, *, branches: bool = True) -> Iterator[str]:
    champion, confirmed = state.champion, state.confirmed

    def described(version: Champion | Look, branch: str | None, since: int) -> str:
        place = f", commit {quoted(version.commit[:10])} on the branch {quoted(branch)}" * branches
        steps = counted(len(kept(state.rounds[since : version.round])), "kept change")
        return f"round {version.round}{place}, with {steps}{' besides' * bool(since)}."

    if not champion.round:
        yield f"Best so far: the version that the loop began from, {quoted(state.base[:10])}."
    elif confirmed.round:
        title = "Certified" if state.certified else "Best so far"
        yield f"{title}: {described(confirmed, state.branch, 0)}"
    if champion.round != confirmed.round:
        yield f"Unconfirmed: {described(champion, state.unconfirmed_branch, confirmed.round)}"
        yield (
            "Known: each won by a standard error when it was measured again, and broke nothing. "
            "Not known: whether the gain is more than luck or tuning. "
            + ("It has had no look." if state.awaits_look else state.looks[-1].reason)
        )
    spent = f"{counted(len(state.rounds), 'round')}, {duration(state.seconds)}"
    unpriced = f", besides {counted(state.unpriced, 'call')} of unknown cost" * bool(state.unpriced)
    yield f"Spent: {spent} and {dollars(state.spent_usd)}{unpriced}."
    if state.pivot:
        yield f"Pivot after round {state.pivot.after}: {state.pivot.action}. {state.pivot.stall}"


def scorecard_table(state: State) -> DisplayTable:
    rows = (
        [quoted(name), mark.status, _last_line(mark.detail)]
        for name, mark in (state.champion.scorecard or {}).items()
    )
    return table(["Item", "Result", "Detail"], rows, numeric=range(0))


def rounds_table(state: State, *, reasons: bool) -> DisplayTable:
    rows = (
        [
            str(each.round),
            each.engine,
            each.outcome,
            "" if each.gain is None else number(round(each.gain, 4), signed=True),
            each.critic or "",
            quoted(each.note, 60) if each.note else listed(each.files, 2),
            clip(each.reason, _REASON_CHARS) if reasons else "",
        ]
        for each in state.rounds
    )
    headers = ["Round", "Engine", "Outcome", "Visible gain", "Critic", "Change", "Why"]
    return table(headers, rows, numeric=range(0, 4, 3))


def state_page(state: State) -> str:
    status = f"{state.status}. {state.reason}" if state.status else "Running, or interrupted."
    sections = {
        "Scorecard": _markdown(scorecard_table(state)),
        "Rounds": _markdown(rounds_table(state, reasons=True)),
        "Looks": "\n".join(f"- {markdown_text(look_line(state, each))}" for each in state.looks),
        "Lessons": "\n".join(f"- {markdown_text(lesson)}" for lesson in state.lessons),
        "Latest critique": "\n\n".join(
            markdown_text(quoted(line, 500)) for line in state.critique.splitlines()[:20] if line
        ),
    }
    blocks = [
        "# Loop state",
        *map(markdown_text, [status, f"Goal: {state.config.goal}", *standing(state)]),
        *(f"## {title}\n\n{body}" for title, body in sections.items() if body),
    ]
    return "\n\n".join(blocks) + "\n"


def _described(each: Round) -> str:
    return quoted(each.note, 200) if each.note else f"a change to {listed(each.files, 3)}"


def _last_line(detail: str) -> str:
    return quoted(detail.strip().rpartition("\n")[2], 100) if detail else ""


def _markdown(content: DisplayTable) -> str:
    rows = [[markdown_cell(cell) for cell in row] for row in content.rows]
    return tabulate(rows, content.headers, "github", disable_numparse=True) if rows else ""
