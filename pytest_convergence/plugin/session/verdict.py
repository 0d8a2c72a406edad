"""The end of a run of pytest: its gates, and the lines that sum it up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

from pytest_convergence.model.result import Finding, Gate, Result
from pytest_convergence.report.escape import terminal_line
from pytest_convergence.store.folder import RunFolder, writing_to
from pytest_convergence.text import counted, listed, quoted


@dataclass(frozen=True, kw_only=True)
class Verdict:
    gates: Sequence[Gate]
    shadow: bool
    reports: Path
    result: Result | None = None  # a shard has none
    annotations: Sequence[str] = ()

    @property
    def blocks(self) -> bool:
        return not self.shadow and any(not gate.passed and gate.blocking for gate in self.gates)

    def lines(self, *, color: bool) -> list[str]:
        if self.result is None:
            return [terminal_line(f"{self.gates[0].reason} It is saved in {quoted(self.reports)}.")]
        from pytest_convergence.report.terminal import summary_lines

        return [*summary_lines(self.result, color=color, reports=self.reports), *self.annotations]


def give_verdict(folder: RunFolder, config: pytest.Config) -> Verdict:
    out, here = folder.path.parent.parent, config.invocation_params.dir
    shown = out.relative_to(here) if out.is_relative_to(here) else out
    shadow = folder.settings.shadow
    if folder.run.shard:
        with writing_to(out):
            folder.show_as_newest()
        return Verdict(gates=[_shard_gate(folder, *folder.run.shard)], shadow=shadow, reports=shown)

    from pytest_convergence.conclude import conclude
    from pytest_convergence.github.actions import announce

    result = conclude(folder, root=config.rootpath, hooks=config.hook)
    return Verdict(
        gates=result.gates,
        shadow=shadow,
        reports=shown,
        result=result,
        annotations=announce(result, out),
    )


def _shard_gate(folder: RunFolder, index: int, count: int) -> Gate:
    """A shard is too small to judge, but it can be seen to be broken."""
    run, ran = folder.run, [trial for trial in folder.journal.trials if not trial.reused]
    gate = partial(Gate, name=f"shard[{index}/{count}]", kind="verified")
    if run.cut:
        reason = f"The shard is not whole, because {run.cut}. Continue it with --resume."
        return gate(passed=False, reason=reason)
    if len(ran) > 1 and all(trial.outcome in ("errored", "void") for trial in ran):
        holdout = folder.settings.holdout
        shown = {task.name for task in folder.tasks if not task.is_hidden(holdout)}
        cause = next((f" One said {quoted(t.message)}." for t in ran if t.task in shown), "")
        reason = f"All {len(ran):,} trials errored or were void.{cause} Fix the cause."
        return gate(passed=False, reason=reason)
    if run.failures:
        reason = f"{listed([each.name for each in run.failures])} failed outside the trials."
        return gate(kind="failures", passed=False, reason=reason)
    reason = (
        f"Shard {index} of {count} ran {counted(len(ran), 'trial')}, and gives no verdict: gate "
        "all the shards with `convergence merge`."
    )
    return gate(passed=True, reason=reason, findings=(Finding(kind="shard", fails=False),))
