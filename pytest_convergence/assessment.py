"""From trials to the result that may be shown. Every way in gets its result here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pytest_convergence.gate import evaluate
from pytest_convergence.model.result import Result
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Loader, Trial, as_is
from pytest_convergence.redaction.secrets import Secrets

if TYPE_CHECKING:
    import pluggy


def assess(
    trials: Sequence[Trial],
    settings: Settings,
    run: Run | None = None,
    *,
    load: Loader = as_is,
    hooks: pluggy.HookRelay | None = None,
) -> Result:
    return Secrets().scrub(evaluate(trials, settings, run, load=load, hooks=hooks))
