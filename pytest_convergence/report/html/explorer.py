"""The data behind the page's tasks: as many trials as fit, and first those that went wrong."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import msgspec
from msgspec.structs import replace

from pytest_convergence.model.metrics import FIELD_METRICS
from pytest_convergence.model.result import Result
from pytest_convergence.model.trials import Trial
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.report.cells import level
from pytest_convergence.report.content import Content, View
from pytest_convergence.report.escape import inert_json
from pytest_convergence.report.summary.opening import rerun_arguments
from pytest_convergence.report.tasks.conversation import calls_text, conversation, last_answer
from pytest_convergence.report.tasks.listing import ListedTask, Listing, kinds_of
from pytest_convergence.report.tasks.movement import Movement, sign_of, trial_gain, value_of
from pytest_convergence.store.journal import Journal

_LETTERS = {"passed": "p", "missed": "m", "errored": "e", "void": "v", None: "-"}
MAX_TEXT_BYTES = 8_000_000
# A browser takes a second for some 60 MB. Conversations give way first, being the longest texts.
MAX_BYTES_WITH_CONVERSATIONS = 20_000_000
MAX_TEXT_BYTES_OF_FAILURES = 40_000_000
MAX_TRIALS = 20_000

_NUMBERS = [name for name in FIELD_METRICS if name != "passed"]
_TEXTS = ("input", "expected", "predicted", "reason", "message", "url")

Key = tuple[str, str, int]  # a task, an arm and a seed


def explorer(content: Content, journal: Journal | None) -> tuple[bytes, list[str]]:
    """JSON that is safe inside a script element, and sentences on what it leaves out.

    Only tasks that are listed are read from the journal, so no held-out one is.
    """
    result, views = content.result, content.views
    fresh: dict[str, list[Trial]] = defaultdict(list)
    for trial in journal.trials if journal and result.trials.confirmation else ():
        if trial.confirmation:
            fresh[trial.task].append(trial)
    listings = [
        view.listing._replace(tasks=[_extended(view, task, fresh) for task in view.listing.tasks])
        for view in views
    ]
    arms = _numbered(arm for listing in listings for arm in listing.arms)
    names = _numbered(task.row.task for listing in listings for task in listing.tasks)
    examples = list(map(_signal_examples, views))
    seed_lists: dict[tuple[int, ...], int] = {}

    def described(listing: Listing, examples: list[list[Key]]) -> dict[str, object]:
        headers, lines, numeric, caption = listing.table
        rows = [
            {
                "task": names[task.row.task],
                "label": task.row.label,
                "movement": task.movement.name.lower(),
                "slices": task.row.slice,
                "critical": task.row.critical,
                "cells": line,
                "seeds": seed_lists.setdefault(tuple([c[0] for c in task.chips]), len(seed_lists)),
                "planned": len(task.row.seeds),
                "outcomes": "".join([_LETTERS[end] for chip in task.chips for end in chip[1:]]),
                "kinds": task.kinds,
                "values": [_values(result.primary, pair) for pair in task.values],
            }
            for task, line in zip(listing.tasks, lines, strict=True)
        ]
        return {
            "arms": [arms[name] for name in listing.arms],
            "headers": headers,
            "numeric": numeric,
            "caption": caption,
            "rows": rows,
            "signal_examples": [[(names[t], str(seed)) for t, _, seed in ks] for ks in examples],
        }

    urgent = [key for signals in examples for keys in signals for key in keys]
    trials, texts, omissions = _embedded(result, listings, urgent, journal)
    data = {
        "arms": list(arms),
        "tasks": list(names),
        "rerun": rerun_arguments(result),
        "listings": list(map(described, listings, examples)),
        # As text, since a seed may be too large for a JavaScript number.
        "seeds": [list(map(str, numbers)) for numbers in seed_lists],
        "trials": {f"{names[t]}/{arms[a]}/{seed}": each for (t, a, seed), each in trials.items()},
        "texts": texts,
    }
    return inert_json(msgspec.json.encode(data)), omissions


def _signal_examples(view: View) -> list[list[Key]]:
    """For each of the arm's signals, the trials that show it."""
    listed = {task.row.task for task in view.listing.tasks}
    return [
        [(task, view.arm, seed) for task, seed in signal.examples if task in listed]
        for signal in view.signals.values()
    ]


def _extended(view: View, task: ListedTask, by_task: Mapping[str, Sequence[Trial]]) -> ListedTask:
    """The task with its fresh seeds after the planned ones."""
    if view.comparison is None or not (fresh := by_task.get(task.row.task)):
        return task
    primary, chips, gains, values = view.primary, [], [], []
    sign = sign_of(view.comparison.metrics.get(primary))
    controls = {trial.seed: trial for trial in fresh if trial.arm == view.comparison.control}
    for trial in sorted((t for t in fresh if t.arm == view.arm), key=lambda each: each.seed):
        control = controls.get(trial.seed)  # a saved baseline has none
        chips.append((trial.seed, control and control.outcome, trial.outcome))
        gain = trial_gain(control, trial, primary, sign) if control else None
        if gain is None:
            gain = trial.passed - (control is None or control.passed)
        gains.append(None if "void" in chips[-1] else gain)
        values.append([value_of(side, primary) if side else None for side in (control, trial)])
    return task._replace(
        chips=[*task.chips, *chips],
        kinds=task.kinds + kinds_of(chips, gains, view.listing.by_passes),
        values=task.values and [*task.values, *values],
    )


def _numbered(names: Iterable[str]) -> dict[str, int]:
    return {name: index for index, name in enumerate(dict.fromkeys(names))}


def _values(primary: str, pair: Sequence[float | None]) -> str:
    return "" if None in pair else "→".join([level(primary, value) for value in pair])


class _Texts:
    """Each distinct text once, by number: arms and seeds share inputs, prompts and whole turns."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self.encoded: list[msgspec.Raw] = []
        self.size = 0
        self.secrets = Secrets()

    def number(self, text: str) -> int:
        if text not in self.numbers:
            self.numbers[text] = len(self.encoded)
            encoded = inert_json(self.secrets.encode(text))
            self.encoded.append(msgspec.Raw(encoded))
            self.size += len(encoded)
        return self.numbers[text]


def _failures(task: ListedTask) -> list[int]:
    """The seeds that show what went wrong: all for a regression, and otherwise one."""
    errored = [chip[0] for chip in task.chips if chip[-1] == "errored"]
    if task.movement > Movement.FELL:
        return errored[:1]
    worse = task.seeds("w") or errored
    # No seed is worse where the task fell in another metric than the primary one.
    return (worse if task.movement == Movement.REGRESSED else worse[:1]) or task.seeds("bps")


def _by_interest(listings: Sequence[Listing], first: Sequence[Key]) -> Iterator[tuple[Key, int]]:
    """Each trial's key, with the size that the page may have reached for its text still to go in.

    Every task that went wrong gets one seed before any gets a second.
    """
    yield from ((key, MAX_TEXT_BYTES_OF_FAILURES) for key in first)
    rounds: list[tuple[Callable[[ListedTask], list[int]], int]] = [
        (lambda task: _failures(task)[:1], MAX_TEXT_BYTES_OF_FAILURES),
        (_failures, MAX_TEXT_BYTES_OF_FAILURES),
        (lambda task: task.seeds("wbl"), MAX_TEXT_BYTES),
        (lambda task: task.seeds("sp"), MAX_TEXT_BYTES),
    ]
    for (seeds, budget), listing in product(rounds, listings):
        for task in listing.tasks:
            for seed, arm in product(seeds(task), listing.arms):
                yield (task.row.task, arm, seed), budget


def _embedded(
    result: Result, listings: Sequence[Listing], first: Sequence[Key], journal: Journal | None
) -> tuple[Mapping[Key, msgspec.Raw], list[msgspec.Raw], list[str]]:
    """The trials, the texts that they hold the numbers of, and sentences on what is left out."""
    if journal is None:
        return {}, [], ["Outputs are not shown: the run's trials.jsonl was not at hand."]
    budgets: dict[Key, int] = {}
    omissions = []
    for key, budget in _by_interest(listings, first):
        if key not in budgets and len(budgets) == MAX_TRIALS:
            omissions.append(f"Trials past the first {MAX_TRIALS:,} show only how they ended.")
            break
        budgets.setdefault(key, budget)
    tasks = {task for task, _, _ in budgets}
    found = {
        (trial.task, trial.arm, trial.seed): trial
        for trial in journal.trials
        if trial.task in tasks and not trial.heldout
    }

    texts, withheld = _Texts(), result.run.withhold_transcripts
    embedded, size, without_text, without_turns = {}, 0, 0, 0
    for key in filter(found.__contains__, budgets):
        if size + texts.size < budgets[key]:
            whole = journal.load(found[key])
            whole = replace(whole, transcript=None) if withheld else whole
            has_room = size + texts.size < MAX_BYTES_WITH_CONVERSATIONS
            shown = _shown(whole, texts)
            if has_room:
                shown |= _conversations(whole, texts)
            elif whole.messages or whole.transcript:
                shown["turns_left_out"] = True
                without_turns += 1
        else:
            shown = {"figures": _figures(found[key]), "left_out": True}
            without_text += 1
        encoded = texts.secrets.encode(shown)
        embedded[key], size = msgspec.Raw(encoded), size + len(encoded)

    if without_text:
        omissions.append(
            f"To keep this file small, the text of {without_text:,} trials is left out."
        )
    if without_turns:
        omissions.append(f"The conversations of {without_turns:,} trials did not fit.")
    if omissions:
        omissions.append("What went wrong comes first; trials.jsonl has everything.")
    if withheld and result.calls:
        omissions.append("Captured model calls are left out, since this page may be public.")
    return embedded, texts.encoded, omissions


def _figures(trial: Trial) -> dict[str, Any]:
    return {name: value for name in _NUMBERS if (value := getattr(trial, name)) is not None}


def _shown(trial: Trial, texts: _Texts) -> dict[str, Any]:
    """A trial as the page shows it, with numbers for its texts."""
    own = {name: getattr(trial, name) for name in _TEXTS}
    own["output"] = last_answer(trial) if trial.output is None else trial.output
    own["calls"] = calls_text(trial.tool_calls) if trial.tool_calls else None
    about = {"model": trial.model, "retries": trial.retries}
    shortened = trial.output_bytes and len((trial.output or "").encode()) < trial.output_bytes
    optional = {
        "seen": trial.output is None and own["output"] is not None,
        "bytes": trial.output and shortened and trial.output_bytes,
        "digest": trial.behaviour,
    }
    return {
        "figures": _figures(trial) | (trial.metrics or {}) | {k: v for k, v in about.items() if v},
        **{name: texts.number(text) for name, text in own.items() if text is not None},
        **{name: value for name, value in optional.items() if value},
    }


def _conversations(trial: Trial, texts: _Texts) -> dict[str, Any]:
    both = {"turns": conversation(trial), "judge_turns": conversation(trial, judging=True)}
    numbered = {name: [list(map(texts.number, t)) for t in turns] for name, turns in both.items()}
    return {name: turns for name, turns in numbered.items() if turns}
