"""What a trial did, as a digest that is equal for two trials that did the same."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from pytest_convergence.model.trials import Trial


def behaviour_of(trial: Trial) -> str | None:
    """A digest of the output and the tool calls. Without an output, the answers stand in for it."""
    if trial.output is None and trial.tool_calls is None:
        return None
    digest = hashlib.sha256((trial.output or "").encode())
    if trial.tool_calls:
        calls = list(map(without_call_id, trial.tool_calls))
        digest.update(json.dumps(calls, sort_keys=True).encode())
    if trial.output is None:
        seen = [m for c in trial.transcript or () if not c.judging for m in c.messages[-1:]]
        answers = [turn.content for turn in trial.messages or seen if turn.role == "assistant"]
        digest.update("\0".join(filter(None, [trial.predicted, *answers])).encode())
    return digest.hexdigest()[:16]


def without_call_id(call: str | dict[str, Any]) -> str | dict[str, Any]:
    """The tool call without the random id that a provider gives it. An argument `id` stays."""
    if isinstance(call, str):
        return call
    arguments_apart = not call.keys().isdisjoint(("arguments", "args", "input", "function"))
    if arguments_apart or str(call.get("id")).startswith(("call_", "toolu_", "fc_")):
        return {key: value for key, value in call.items() if key not in ("id", "call_id")}
    return call
