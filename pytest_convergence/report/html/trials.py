"""The trials that go into the page: as many as fit, and first those that went wrong."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import msgspec
from msgspec.structs import replace

from pytest_convergence.model.metrics import FIELD_METRICS
from pytest_convergence.model.result import Result
from pytest_convergence.model.trials import Trial
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.report.details.views import View
from pytest_convergence.report.escape import inert_json
from pytest_convergence.report.tasks.conversation import calls_text, conversation, last_answer
from pytest_convergence.report.tasks.listing import Entry
from pytest_convergence.report.tasks.movement import Movement
from pytest_convergence.store.journal import Journal

MAX_TEXT_BYTES = 8_000_000
# A browser takes a second for some 60 MB. Conversations give way first, being the longest texts.
MAX_BYTES_WITH_CONVERSATIONS = 20_000_000
MAX_TEXT_BYTES_OF_FAILURES = 40_000_000
MAX_TRIALS = 20_000

_NUMBERS = [name for name in FIELD_METRICS if name != "passed"]
_TEXTS = ("input", "expected", "predicted", "reason", "message", "url")

Key = tuple[str, str, int]  # a task, an arm and a seed
Listed = Sequence[Sequence[Entry]]  # the tasks of each view


class Texts:
    """Each distinct text once, by number: arms and seeds share inputs, prompts and whole turns."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self.encoded: list[msgspec.Raw] = []
        self.size = 0
        self._secrets = Secrets()

    def number(self, text: str) -> int:
        if text not in self.numbers:
            self.numbers[text] = len(self.encoded)
            encoded = inert_json(self._secrets.encode(text))
            self.encoded.append(msgspec.Raw(encoded))
            self.size += len(encoded)
        return self.numbers[text]


def signal_examples(view: View) -> Iterator[list[Key]]:
    """For each of the arm's signals, the trials that show it."""
    tasks = {entry.row.task for entry in view.tasks.entries}
    for signal in view.signals.values():
        yield [(task, view.arm, seed) for task, seed in signal.examples if task in tasks]


def _failures(entry: Entry) -> list[int]:
    """The seeds that show what went wrong: all for a regression, and otherwise one."""
    errored = [chip[0] for chip in entry.chips if chip[-1] == "errored"]
    if entry.movement > Movement.FELL:
        return errored[:1]
    worse = entry.seeds("w") or errored
    # No seed is worse where the task fell in another metric than the primary one.
    return (worse if entry.movement == Movement.REGRESSED else worse[:1]) or entry.seeds("bps")


def _by_interest(views: Sequence[View], listed: Listed) -> Iterator[tuple[Key, int]]:
    """Each trial's key, with the size that the page may have reached for its text still to go in.

    Every task that went wrong gets one seed before any gets a second.
    """
    for view in views:
        for keys in signal_examples(view):
            yield from ((key, MAX_TEXT_BYTES_OF_FAILURES) for key in keys)
    rounds: list[tuple[Callable[[Entry], list[int]], int]] = [
        (lambda entry: _failures(entry)[:1], MAX_TEXT_BYTES_OF_FAILURES),
        (_failures, MAX_TEXT_BYTES_OF_FAILURES),
        (lambda entry: entry.seeds("wbl"), MAX_TEXT_BYTES),
        (lambda entry: entry.seeds("sp"), MAX_TEXT_BYTES),
    ]
    for seeds, budget in rounds:
        for view, entries in zip(views, listed, strict=True):
            for entry in entries:
                for seed, arm in product(seeds(entry), view.tasks.arms):
                    yield (entry.row.task, arm, seed), budget


def embedded_trials(
    result: Result, views: Sequence[View], listed: Listed, journal: Journal | None, texts: Texts
) -> tuple[Mapping[Key, msgspec.Raw], list[str]]:
    """The trials, and sentences on what is left out."""
    if journal is None:
        return {}, ["Outputs are not shown: the run's trials.jsonl was not at hand."]
    budgets: dict[Key, int] = {}
    omissions = []
    for key, budget in _by_interest(views, listed):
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

    secrets, withheld = Secrets(), result.run.withhold_transcripts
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
        encoded = secrets.encode(shown)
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
    return embedded, omissions


def _figures(trial: Trial) -> dict[str, Any]:
    return {name: value for name in _NUMBERS if (value := getattr(trial, name)) is not None}


def _shown(trial: Trial, texts: Texts) -> dict[str, Any]:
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


def _conversations(trial: Trial, texts: Texts) -> dict[str, Any]:
    both = {"turns": conversation(trial), "judge_turns": conversation(trial, judging=True)}
    numbered = {name: [list(map(texts.number, t)) for t in turns] for name, turns in both.items()}
    return {name: turns for name, turns in numbered.items() if turns}
