"""From trials to the result that may be shown. Every way in gets its result here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pytest_convergence.gate.data import RunData
from pytest_convergence.gate.evaluate import evaluate
from pytest_convergence.gate.preflight import check_plan, too_few_units
from pytest_convergence.model.result import Result
from pytest_convergence.model.rows import gc_paused
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Loader, Task, Trial, as_is
from pytest_convergence.redaction.result import redact
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.report.summary.examples import with_examples
from pytest_convergence.report.wording.integrity import too_few_to_promote
from pytest_convergence.report.wording.result import worded

if TYPE_CHECKING:
    import pluggy


@gc_paused()
def assess(
    trials: Sequence[Trial],
    settings: Settings,
    run: Run | None = None,
    *,
    load: Loader = as_is,
    hooks: pluggy.HookRelay | None = None,
) -> Result:
    data = RunData.of(trials, settings, run or Run(), load, hooks)
    result = worded(Secrets().scrub(redact(evaluate(data), data.table.names)))
    return with_examples(result, trials, load)


def plan_warnings(tasks: Sequence[Task], candidates: int, settings: Settings) -> list[str]:
    """Why this plan could not promote anything. Raises where it could not be judged at all."""
    check_plan(settings)
    return list(map(too_few_to_promote, too_few_units(tasks, candidates, settings)))
