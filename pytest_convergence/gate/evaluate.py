"""Judge a whole run: every candidate, every gate, one result."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from pytest_convergence.gate import integrity, levels
from pytest_convergence.gate.arms import describe_arm
from pytest_convergence.gate.collapse import signal_gates
from pytest_convergence.gate.comparison import Contrast
from pytest_convergence.gate.estimates import level_text
from pytest_convergence.gate.limits import gate, limit_gates
from pytest_convergence.gate.notes import run_notes
from pytest_convergence.gate.own_signals import all_signals
from pytest_convergence.gate.pairs import Pairs
from pytest_convergence.gate.promotion import concealed, describe_heldout, holm_levels, weigh
from pytest_convergence.gate.table import HIDDEN_LABEL, TrialTable
from pytest_convergence.gate.task_rows import with_lone_rows
from pytest_convergence.gate.wording import metric_name
from pytest_convergence.model.result import (
    Arm,
    Comparison,
    Gate,
    Result,
    Signal,
    TrialCounts,
    Verdict,
)
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Loader, Trial, as_is
from pytest_convergence.text import counted, listed, quoted

if TYPE_CHECKING:
    import pluggy

_WORST_FIRST: tuple[Verdict, ...] = ("not-verified", "worse", "inconclusive", "tie", "better")


def evaluate(
    trials: Sequence[Trial],
    settings: Settings,
    run: Run | None = None,
    *,
    load: Loader = as_is,
    hooks: pluggy.HookRelay | None = None,
) -> Result:
    """The result of these trials. Those of arms that `run` does not name are left out."""
    run = run or Run()
    names = run.arms or tuple(dict.fromkeys(trial.arm for trial in trials)) or ("default",)
    wanted = set(names)
    trials = [trial for trial in trials if trial.arm in wanted]
    fresh = [trial for trial in trials if trial.confirmation]
    table = TrialTable([trial for trial in trials if not trial.confirmation], names, settings)
    signals = all_signals(table, load, hooks)
    control = names[0]

    contrasts = contrasts_of(table, names, fresh, run)
    gates = {
        c.candidate: [
            *c.gates(),
            *signal_gates(c.candidate, signals[c.candidate], signals[control], settings),
        ]
        for c in contrasts
    } or {
        control: [
            *_lone_arm_gates(table, control, run),
            *signal_gates(control, signals[control], None, settings),
        ]
    }
    cleared = {name: all(each.passed for each in own) for name, own in gates.items()}
    contrasts = [_for_display(c) if cleared[c.candidate] else c for c in contrasts]
    comparisons = _describe(contrasts, cleared, run)
    promoting = settings.gate == "promote" and bool(contrasts)
    passed = any(cleared.values()) if promoting else all(cleared.values())

    withheld = {contrast.candidate for contrast in contrasts if contrast.evidence.withheld}
    if run.ladder and table.heldout.any() and len(withheld) == len(contrasts):
        withheld.add(control)
    planned = _planned(table, run)
    arms = {
        name: describe_arm(
            table,
            name,
            [trial for trial in fresh if trial.arm == name],
            planned=planned[name],
            visible_only=name in withheld,
        )
        for name in names
    }
    if not contrasts:
        arms[control] = with_lone_rows(table, control, arms[control])
    deciding = _deciding(comparisons, table, promoting=promoting)
    verdict, headline, summary = (
        (deciding.verdict, deciding.headline, deciding.summary)
        if deciding
        else _lone_arm_verdict(table, control, arms[control], gates[control])
    )
    if verdict not in ("worse", "not-verified"):
        summary += _blocked_by(gates[deciding.candidate if deciding else control], verdict)
    reused = sum(trial.reused for trial in trials)
    return Result(
        passed=passed,
        verdict=verdict,
        headline=headline,
        summary=summary,
        promoted=deciding.candidate if deciding and promoting and passed else None,
        gate=settings.gate,
        shadow=settings.shadow,
        suite=settings.suite,
        hypothesis=settings.hypothesis,
        primary=table.primary,
        score_range=table.metrics["score"].bounds if "score" in table.metrics else None,
        trials=TrialCounts(
            planned=run.planned or len(table.trials),
            run=len(trials) - reused,
            reused=reused,
            confirmation=len(fresh),
        ),
        arms=arms,
        comparisons=comparisons,
        signals=signals | {name: _without_mean_score(signals[name]) for name in withheld},
        gates=tuple(
            replace(each, blocking=each.passed or not passed)
            for own in gates.values()
            for each in own
        ),
        notes=tuple(run_notes(table, run, arms)),
        run=_without_heldout_names(run, table),
    )


def contrasts_of(
    table: TrialTable, arms: Sequence[str], fresh: Sequence[Trial], run: Run
) -> list[Contrast]:
    """Each candidate against the control, with the tests corrected for their number."""
    control, *candidates = arms
    pairs = {name: Pairs.of(table, control, name) for name in candidates}
    evidence = weigh(table, pairs, run)
    primary = table.metrics[table.primary]
    shown = {n: each.visible() if evidence[n].withheld else each for n, each in pairs.items()}
    worse = holm_levels(
        {n: each.measured(primary).suite_test.toward(-primary.sign) for n, each in shown.items()},
        levels.REGRESSION,
    )
    return [
        Contrast(
            control=control,
            candidate=name,
            pairs=pairs[name],
            fresh=[trial for trial in fresh if trial.arm in (control, name)],
            run=run,
            evidence=evidence[name],
            suite_worse=worse[name][1],
            candidates=len(candidates),
        )
        for name in candidates
    ]


def _for_display(contrast: Contrast) -> Contrast:
    """A candidate that passed, without held-out figures that would be an uncounted look."""
    evidence = concealed(contrast.evidence, contrast.pairs, contrast.run)
    if evidence is contrast.evidence or contrast.worse:
        return contrast
    return dataclasses.replace(contrast, evidence=evidence, judged=contrast)


def _describe(
    contrasts: Sequence[Contrast], cleared: Mapping[str, bool], run: Run
) -> tuple[Comparison, ...]:
    return tuple(
        contrast.describe(
            passed=cleared[contrast.candidate],
            heldout=describe_heldout(
                contrast.pairs, contrast.evidence, run, candidates=len(contrasts)
            ),
        )
        for contrast in contrasts
    )


def _deciding(
    comparisons: Sequence[Comparison], table: TrialTable, *, promoting: bool
) -> Comparison | None:
    """The best candidate where one must pass, and the worst where all must."""

    def standing(comparison: Comparison) -> tuple[bool, int, float]:
        held = comparison.heldout and comparison.heldout.heldout
        delta = (held or comparison.metrics[table.primary]).delta or 0
        gain = table.metrics[table.primary].sign * delta
        return comparison.passed, _WORST_FIRST.index(comparison.verdict), gain

    return (max if promoting else min)(comparisons, key=standing, default=None)


def _lone_arm_gates(table: TrialTable, arm: str, run: Run) -> list[Gate]:
    problems = [
        *integrity.run_problems(table, run),
        *integrity.arm_problems(table, arm, np.zeros(len(table.tasks), dtype=bool)),
    ]
    if run.stop and run.stop.kind == "budget":
        problems.insert(0, integrity.out_of_budget(run.stop))
    sound = f"{counted(len(table.trials), 'trial')}, with few or none lost."
    return [gate("verified", arm, problems, sound), *limit_gates(table, arm)]


def _lone_arm_verdict(
    table: TrialTable, name: str, arm: Arm, gates: Sequence[Gate]
) -> tuple[Verdict | None, str, str]:
    if not gates[0].passed:
        return "not-verified", "Not verified", gates[0].reason
    primary = table.metrics[table.primary]
    summary = (
        f"For {quoted(name)}, {metric_name(primary)} is "
        f"{level_text(arm.metrics[table.primary], primary)} over {counted(arm.tasks, 'task')}."
    )
    return None, "One arm, nothing compared", summary


def _blocked_by(gates: Sequence[Gate], verdict: Verdict | None) -> str:
    """What fails the run, where the verdict alone does not explain it."""
    failed = [each for each in gates if not each.passed]
    if others := [each.name for each in failed if not each.name.startswith("promotion[")]:
        return f" It fails {listed(others)}."
    return f" It is not promoted. {failed[0].reason}" if failed and verdict == "better" else ""


def _without_mean_score(signals: Mapping[str, Signal]) -> dict[str, Signal]:
    """From the mean over all tasks, that of the held-out ones would follow."""
    return {
        name: replace(signal, details={}) if name == "score_variance" else signal
        for name, signal in signals.items()
    }


def _planned(table: TrialTable, run: Run) -> dict[str, int]:
    """Each arm's share of the plan. A baseline's arm is already whole."""
    counts = {name: len(rows) for name, rows in table.rows.items()}
    running = list(counts)[1:] if run.baseline else list(counts)
    remaining = (run.planned or 0) - sum(counts[name] for name in counts if name not in running)
    return counts | {name: max(counts[name], remaining // len(running)) for name in running}


def _without_heldout_names(run: Run, table: TrialTable) -> Run:
    if not run.baseline or not table.heldout.any():
        return replace(run, code={})
    names = tuple(
        HIDDEN_LABEL
        if name not in table.task_index or table.label_of(name) == HIDDEN_LABEL
        else name
        for name in run.baseline.unmatched
    )
    return replace(run, code={}, baseline=replace(run.baseline, unmatched=names))
