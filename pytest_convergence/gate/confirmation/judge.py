"""A confirmation as the result states it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from pytest_convergence.gate.confirmation.confirmer import Confirmer
from pytest_convergence.gate.confirmation.suspect import Suspect
from pytest_convergence.gate.estimates import change_text
from pytest_convergence.gate.pairs import Pairs
from pytest_convergence.model.result import Confirmation
from pytest_convergence.model.run import Run
from pytest_convergence.model.trials import Trial
from pytest_convergence.text import counted, listed, p_value


def judge_confirmation(
    pairs: Pairs, fresh: Sequence[Trial], run: Run, *, alpha: float, better: bool
) -> Confirmation | None:
    """Judge the `fresh` trials of these two arms alone. None where nothing is suspected.

    `better` says that the task test found the candidate better.
    """
    confirmer = Confirmer(pairs, fresh, run, alpha=alpha, better=better)
    if not confirmer.fallen and confirmer.fall.repeated is None:
        return None
    # A run that pytest finished had its chance to confirm, unless the cap or a stop took it away.
    due = run.source == "pytest" and not run.stop and confirmer.room > 0
    unsettled = [s for s in confirmer.fallen if s.state not in ("confirmed", "cleared")]
    lost = [s for s in unsettled if s.state == "lost" or (s.state == "open" and (due or s.lost))]
    return Confirmation(
        suspected=_labels(confirmer, confirmer.fallen),
        broken=_labels(confirmer, confirmer.broken),
        fixed=_labels(confirmer, confirmer.fixed),
        unconfirmed=_labels(confirmer, unsettled),
        lost=_labels(confirmer, lost),
        trials=confirmer.trials,
        pooled_p_value=confirmer.pooled_p_value,
        worse=confirmer.worse,
        drop_cleared=confirmer.fall.cleared,
        sentence=" ".join([*_findings(confirmer), *_doubts(confirmer, unsettled, lost)]),
    )


def _labels(confirmer: Confirmer, suspects: Iterable[Suspect]) -> tuple[str, ...]:
    return tuple(confirmer.table.label(suspect.task) for suspect in suspects)


def _findings(confirmer: Confirmer) -> Iterator[str]:
    if broken := _labels(confirmer, confirmer.broken):
        yield f"Fresh seeds confirm {counted(len(broken), 'task')} as broken: {listed(broken)}."
    if fixed := _labels(confirmer, confirmer.fixed):
        yield f"Confirmed as fixed: {listed(fixed)}."
    if confirmer.pooled_worse and len(broken) <= len(fixed):
        yield (
            "Taken together, the tasks that moved are worse on fresh seeds too "
            f"(one-sided {p_value(confirmer.pooled_p_value or 0)})."
        )
    cleared = sum(suspect.state == "cleared" for suspect in confirmer.fallen)
    if cleared and not confirmer.worse:
        yield f"{counted(cleared, 'task')} that looked broken did not stay so on fresh seeds."
    fall = confirmer.fall
    if fall.repeated is not None:
        change = change_text(-fall.metric.sign * fall.repeated, fall.metric, signed=True)
        yield (
            f"On {counted(fall.pairs, 'fresh pair')} the change is {change}, so the fall past "
            f"`max_drop` {'is cleared' if fall.cleared else 'stands'}."
        )


def _doubts(confirmer: Confirmer, unsettled: list[Suspect], lost: list[Suspect]) -> Iterator[str]:
    if lost:
        cause = "errored or were void" if any(s.lost for s in lost) else "did not run"
        yield (
            f"{counted(len(lost), 'task')} may be broken, but the trials to confirm that {cause}: "
            f"{listed(_labels(confirmer, lost))}. Fix the cause and run again."
        )
    excluded = {suspect.task for suspect in lost}
    if not (rest := [suspect for suspect in unsettled if suspect.task not in excluded]):
        return
    labels = _labels(confirmer, rest)
    yield f"{counted(len(labels), 'task')} may be broken, unconfirmed: {listed(labels)}."
    if confirmer.worse:
        return
    if not confirmer.room and any(suspect.state == "open" for suspect in rest):
        yield "To rerun more, raise `max_confirm_trials`."
    elif confirmer.alone and any(suspect.state == "stuck" for suspect in rest):
        yield "The baseline has too few passes to tell: save it with more seeds."
