"""The gate from Python, for notebooks and other runners."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pytest_convergence.assessment import assess
from pytest_convergence.errors import InputError
from pytest_convergence.hooks import load_hooks
from pytest_convergence.model.result import Result
from pytest_convergence.model.rows import batches, trials_from_rows
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import settings_from
from pytest_convergence.model.trials import Trial
from pytest_convergence.model.values import plain
from pytest_convergence.readers.arms import CONTROL_NAMES, left_out, misplaced_control
from pytest_convergence.text import quoted


def compare(
    rows: Iterable[Mapping[str, Any]],
    *,
    control: str | None = None,
    candidate: str | Sequence[str] | None = None,
    **settings: Any,
) -> Result:
    """Gate trials given as mappings with `task`, `arm`, `seed`, `passed` and any recorded field.

    The control defaults to the arm called `control` or `baseline`, or else to the first in the
    rows, and the candidates to all the others. Other keywords are settings. No file is read or
    written. Bad input raises `InputError`.

    >>> rows = [{"task": n, "arm": arm, "passed": arm == "b"} for n in range(8) for arm in "ab"]
    >>> compare(rows, control="a", candidate="b").verdict
    'better'
    """
    chosen = settings_from(settings, "compare")
    trials: list[Trial] = []
    for batch in batches(rows):
        for number, row in enumerate(batch, len(trials) + 1):
            if not hasattr(row, "items"):
                raise InputError(
                    f"Row {number} is a {type(row).__name__}, not a mapping. "
                    'For a data frame, pass `frame.to_dict("records")`.'
                )
        try:
            trials.extend(trials_from_rows(batch, primary=chosen.primary))
        except InputError as error:
            raise InputError(f"Row {len(trials) + 1}: {error}") from None

    present = list(dict.fromkeys(trial.arm for trial in trials))
    # Arms named by numbers are text in the trials, so they must be here too.
    lone = isinstance(candidate, str) or not isinstance(candidate, Iterable)
    given: Any = [candidate] if lone else candidate
    named = [str(plain(arm)) for arm in given if arm is not None]
    if control is None:
        others = [arm for arm in present if arm not in named] or ["control"]
        control = next((arm for arm in others if arm.lower() in CONTROL_NAMES), None)
        if control is None and (wrong := misplaced_control(others)):
            raise InputError(
                f"{quoted(wrong)} is named like a control, but does not come first. "
                "Say which arm is the control with `control=`."
            )
        control = control or others[0]
    control = str(plain(control))
    arms = (control, *(named or [arm for arm in present if arm != control]))
    if len(set(arms)) < len(arms):
        raise InputError(f"An arm is named twice in {quoted(arms)}. Compare different arms.")
    hooks = load_hooks(chosen.plugins, Path.cwd()) if chosen.plugins else None
    run = Run(arms=arms, notes=tuple(left_out(present, arms)))
    return assess(trials, chosen, run, hooks=hooks)
