"""trials.jsonl: each trial is written as it ends, and its long text does not stay in memory."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from pytest_convergence.errors import InputError
from pytest_convergence.model.rows import batches, trial_from_row, trials_from_rows
from pytest_convergence.model.trials import TEXT_FIELDS, Trial, TrialKey, has_text, tool_name
from pytest_convergence.redaction.secrets import Secrets, as_json
from pytest_convergence.redaction.trials import SHORTEST_CAP, redacted, without_captured_text
from pytest_convergence.text import clip

_KEPT_MESSAGE_CHARS = 200
_KEPT_OUTPUT_CHARS = 100  # no more than it takes to remember where an output is
# In format 1 these were free for users' metrics, which are numbers and booleans.
_SINCE_FORMAT_2 = frozenset(
    {"purpose", "call_counts", "transcript", "input", "expected", "predicted", "reason", "url"}
    | {"messages", "judge_failed", "replayed", "preference_flipped", "unrecorded_requests"}
)


def stored_trials(path: Path, *, format_1: bool = False) -> Iterator[tuple[Trial, int]]:
    """Each whole trial in a journal's file, and the length of its line."""
    decode = msgspec.json.Decoder(dict).decode
    with path.open("rb") as file:
        # A last line without an end was torn by a kill or a full disk.
        for batch in batches(enumerate((line for line in file if line.endswith(b"\n")), 1)):
            rows = []
            try:
                for number, line in batch:  # noqa: B007 - the message needs the number
                    rows.append(_migrated(decode(line)) if format_1 else decode(line))
                trials = iter(trials_from_rows(rows))
                for number, line in batch:  # noqa: B007
                    yield next(trials), len(line)
            except (msgspec.DecodeError, ValueError, RecursionError) as error:
                raise InputError(
                    f"{path}, line {number}, is damaged: {error} "
                    "Delete that line, and run again with --resume."
                ) from None


def _migrated(row: dict[str, Any]) -> dict[str, Any]:
    if metrics := {name: row.pop(name) for name in row.keys() & _SINCE_FORMAT_2}:
        row["metrics"] = metrics
    return row


def _flat(trial: Trial, line: bytes) -> bytes:
    """The line is flat, so that any table tool reads it. `metrics` is a trial's last field."""
    if not trial.metrics or not _SINCE_FORMAT_2.isdisjoint(trial.metrics):
        return line
    fields, _, metrics = line.rpartition(b'"metrics":{')
    return fields + metrics[:-1]


class Journal:
    """A run's trials. `trials` holds them without their long text, which `load` reads back."""

    def __init__(
        self, path: Path, *, format_1: bool = False, withhold_transcripts: bool = False
    ) -> None:
        self.path = path
        self._format_1, self._withholds = format_1, withhold_transcripts
        self.trials: list[Trial] = []
        self._offsets: dict[TrialKey, int] = {}
        self._size = 0  # of the whole lines
        self._may_be_torn = True
        self._secrets = Secrets()
        for trial, length in stored_trials(path, format_1=format_1):
            self._keep(trial, length)

    def extend(self, trials: Iterable[Trial]) -> None:
        for batch in batches(trials):
            self._write(batch)

    def append(self, trial: Trial) -> Trial:
        """Save one trial, and return it as it is kept in memory."""
        self._write([trial])
        return self.trials[-1]

    def load(self, trial: Trial) -> Trial:
        offset = self._offsets.get(trial.key)
        if offset is None:
            return trial
        with self.path.open("rb") as file:
            file.seek(offset)
            row = msgspec.json.decode(file.readline())
        whole = trial_from_row(_migrated(row) if self._format_1 else row)
        return replace(trial, **{name: getattr(whole, name) for name in TEXT_FIELDS})

    def _write(self, trials: list[Trial]) -> None:
        if self._withholds:
            trials = list(map(without_captured_text, trials))
        lines = list(map(as_json, trials))
        has_secret = self._secrets.occur_in(b"".join(lines))
        for index, line in enumerate(lines):
            if has_secret or len(line) > SHORTEST_CAP:
                trials[index] = redacted(trials[index], self._secrets)
                line = self._secrets.encode(trials[index])
            lines[index] = _flat(trials[index], line)
        if self._may_be_torn:
            os.truncate(self.path, self._size)
        self._may_be_torn = True
        with self.path.open("ab") as file:
            file.write(b"\n".join(lines) + b"\n")
        self._may_be_torn = False
        for trial, line in zip(trials, lines, strict=True):
            self._keep(trial, len(line) + 1)

    def _keep(self, trial: Trial, length: int) -> None:
        if has_text(trial) and (light := _without_long_text(trial)):
            trial = light
            self._offsets[trial.key] = self._size
        self.trials.append(trial)
        self._size += length


def _without_long_text(trial: Trial) -> Trial | None:
    """None where it has none. A prediction and its label stay, since the gate compares them."""
    message, calls = trial.message, trial.tool_calls
    expected = trial.expected if trial.predicted is not None else None
    texts = (
        trial.output,
        trial.input,
        trial.reason,
        trial.url,
        None if expected else trial.expected,
    )
    if not (
        calls
        or trial.transcript
        or trial.messages
        or sum(map(len, filter(None, texts))) > _KEPT_OUTPUT_CHARS
        or (message and len(message) > _KEPT_MESSAGE_CHARS)
    ):
        return None
    return replace(
        trial,
        **dict.fromkeys(("output", "input", "reason", "url", "transcript", "messages")),
        task=sys.intern(trial.task),
        expected=expected,
        message=message and clip(message, _KEPT_MESSAGE_CHARS),
        tool_calls=calls and tuple(sys.intern(tool_name(call)) for call in calls),
    )
