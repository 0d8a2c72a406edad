"""trials.jsonl: each trial is written as it ends, and its long text does not stay in memory."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pytest_convergence.errors import InputError
from pytest_convergence.model.rows import batches, trial_from_row, trials_from_rows
from pytest_convergence.model.trials import Trial, TrialKey, tool_name
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.text import clip

MAX_OUTPUT_CHARS = 20_000
MAX_MESSAGE_CHARS = 2_000
MAX_TOOL_CALLS = 500
MAX_TOOL_CALL_CHARS = 1_000
_KEPT_MESSAGE_CHARS = 200
_KEPT_OUTPUT_CHARS = 100  # no more than it takes to remember where an output is


def capped(trial: Trial, secrets: Secrets) -> Trial:
    """The trial with its text cut to size. Masking comes first, or a cut could split a secret."""
    if trial.output is None and trial.message is None and not trial.tool_calls:
        return trial
    calls = trial.tool_calls
    return replace(
        trial,
        output=trial.output and clip(secrets.mask(trial.output), MAX_OUTPUT_CHARS),
        message=trial.message and clip(secrets.mask(trial.message), MAX_MESSAGE_CHARS),
        tool_calls=calls and tuple(_capped_call(c, secrets) for c in calls[:MAX_TOOL_CALLS]),
    )


def _capped_call(call: str | dict[str, object], secrets: Secrets) -> str | dict[str, object]:
    if isinstance(call, str):
        return clip(secrets.mask(call), MAX_TOOL_CALL_CHARS)
    text = secrets.encode(call).decode()
    if len(text) <= MAX_TOOL_CALL_CHARS:
        return call
    return {"tool": clip(tool_name(call), 100), "clipped": clip(text, MAX_TOOL_CALL_CHARS - 300)}


def stored_trials(path: Path) -> Iterator[tuple[Trial, int]]:
    """Each whole trial in a journal's file, and the length of its line."""
    decode = msgspec.json.Decoder(dict).decode
    with path.open("rb") as file:
        # A last line without an end was torn by a kill or a full disk.
        for batch in batches(enumerate((line for line in file if line.endswith(b"\n")), 1)):
            rows = []
            try:
                for number, line in batch:  # noqa: B007 - the message needs the number
                    rows.append(decode(line))
                trials = iter(trials_from_rows(rows))
                for number, line in batch:  # noqa: B007
                    yield next(trials), len(line)
            except (msgspec.DecodeError, ValueError, RecursionError) as error:
                raise InputError(
                    f"{path}, line {number}, is damaged: {error} "
                    "Delete that line, and run again with --resume."
                ) from None


def _flat(trial: Trial, line: bytes) -> bytes:
    """The line is flat, so that any table tool reads it. `metrics` is a trial's last field."""
    if not trial.metrics:
        return line
    fields, _, metrics = line.rpartition(b'"metrics":{')
    return fields + metrics[:-1]


class Journal:
    """A run's trials. `trials` holds them without their long text, which `load` reads back."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.trials: list[Trial] = []
        self._offsets: dict[TrialKey, int] = {}
        self._size = 0  # of the whole lines
        self._may_be_torn = True
        self._secrets = Secrets()
        for trial, length in stored_trials(path):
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
            whole = trial_from_row(msgspec.json.decode(file.readline()))
        return replace(
            trial, output=whole.output, message=whole.message, tool_calls=whole.tool_calls
        )

    def _write(self, trials: list[Trial]) -> None:
        trials = [capped(trial, self._secrets) for trial in trials]
        lines = list(map(_flat, trials, self._secrets.encode_each(trials)))
        if self._may_be_torn:
            os.truncate(self.path, self._size)
        self._may_be_torn = True
        with self.path.open("ab") as file:
            file.write(b"\n".join(lines) + b"\n")
        self._may_be_torn = False
        for trial, line in zip(trials, lines, strict=True):
            self._keep(trial, len(line) + 1)

    def _keep(self, trial: Trial, length: int) -> None:
        message, calls = trial.message, trial.tool_calls
        if (
            calls
            or (trial.output and len(trial.output) > _KEPT_OUTPUT_CHARS)
            or (message and len(message) > _KEPT_MESSAGE_CHARS)
        ):
            trial = replace(
                trial,
                task=sys.intern(trial.task),
                output=None,
                message=message and clip(message, _KEPT_MESSAGE_CHARS),
                tool_calls=calls and tuple(sys.intern(tool_name(call)) for call in calls),
            )
            self._offsets[trial.key] = self._size
        self.trials.append(trial)
        self._size += length
