"""A confirmation as the result states it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from pytest_convergence.gate.confirmation.confirmer import Confirmer
from pytest_convergence.gate.confirmation.suspect import Suspect
from pytest_convergence.model.result import Confirmation, Finding
from pytest_convergence.model.run import Run


def judge_confirmation(confirmer: Confirmer, run: Run) -> Confirmation | None:
    """None where nothing is suspected."""
    fall = confirmer.fall
    if not confirmer.fallen and not (fall and fall.repeated is not None):
        return None
    # A run that pytest finished had its chance to confirm, unless the cap or a stop took it away.
    due = run.source == "pytest" and not run.stop and confirmer.room > 0
    unsettled = [s for s in confirmer.fallen if s.state not in ("confirmed", "cleared")]
    lost = [s for s in unsettled if s.state == "lost" or (s.state == "open" and (due or s.lost))]
    return Confirmation(
        suspected=_names(confirmer, confirmer.fallen),
        broken=_names(confirmer, confirmer.broken),
        fixed=_names(confirmer, confirmer.fixed),
        unconfirmed=_names(confirmer, unsettled),
        lost=_names(confirmer, lost),
        trials=confirmer.trials,
        pooled_p_value=confirmer.pooled_p_value,
        worse=confirmer.worse,
        drop_cleared=bool(fall and fall.cleared),
        findings=tuple(_findings(confirmer, unsettled, lost)),
    )


def _names(confirmer: Confirmer, suspects: Iterable[Suspect]) -> tuple[str, ...]:
    return tuple(confirmer.table.tasks[suspect.task] for suspect in suspects)


def _findings(
    confirmer: Confirmer, unsettled: list[Suspect], lost: list[Suspect]
) -> Iterator[Finding]:
    def about(kind: str, suspects: list[Suspect], detail: str = "") -> Iterator[Finding]:
        if tasks := _names(confirmer, suspects):
            fails = kind == "unsettled"
            yield Finding(kind=kind, fails=fails, count=len(tasks), tasks=tasks, detail=detail)

    yield from about("broken", confirmer.broken)
    yield from about("fixed", confirmer.fixed)
    if confirmer.worse and confirmer.pooled_worse and not confirmer.lopsided:
        yield Finding(kind="pooled_loss", fails=False, p_value=confirmer.pooled_p_value)
    if not confirmer.worse:
        yield from about("cleared", [s for s in confirmer.fallen if s.state == "cleared"])
    fall = confirmer.fall
    if fall and fall.repeated is not None:
        yield Finding(
            kind="drop_cleared" if fall.cleared else "drop_stands",
            fails=False,
            observed=-fall.metric.sign * fall.repeated,
            rate=fall.metric.rate,
            count=fall.pairs,
        )
    yield from about("unsettled", lost, "lost" if any(s.lost for s in lost) else "not_run")
    rest = sorted(set(unsettled) - set(lost), key=lambda suspect: suspect.task)
    states = set() if confirmer.worse else {suspect.state for suspect in rest}
    capped, stuck = (
        not confirmer.room and "open" in states,
        confirmer.baseline and "stuck" in states,
    )
    yield from about("unconfirmed", rest, "capped" if capped else "few_seeds" if stuck else "")
