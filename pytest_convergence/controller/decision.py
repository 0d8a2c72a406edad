"""Decide which candidates are worth tonight's budget, without ever breaking the night's run."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import redirect_stdout, suppress
from datetime import datetime, timezone
from pathlib import Path
from random import Random
from threading import Thread
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec.structs import replace

from pytest_convergence.controller.experience import WINDOW, Experience, from_entries, shadow_record
from pytest_convergence.controller.strategies import Strategy, built_in
from pytest_convergence.errors import InputError
from pytest_convergence.history import log
from pytest_convergence.model.settings import Settings
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.store.folder import claim
from pytest_convergence.text import clip, listed, one_line, quoted

if TYPE_CHECKING:
    import pluggy

    Inputs = tuple[Experience, str, pluggy.HookRelay | None]  # those of `choose`

SENTINEL = "convergence-controller-active"
LOG = "controller.jsonl"
ERROR_LOG = "controller-errors.log"
TIME_LIMIT = 60.0  # seconds
_RATIONALE_CHARS = 2_000


class Decision(msgspec.Struct, frozen=True, kw_only=True):
    """The line that the controller prints. In shadow, `skip` is what it would have skipped."""

    mode: Literal["shadow", "active"] = "shadow"
    skip: tuple[str, ...] = ()
    rationale: str
    history_rows: int = 0
    evals_present: bool = False


def arms_to_skip(
    root: Path, settings: Settings, arms: Sequence[str], *, hooks: pluggy.HookRelay | None = None
) -> tuple[tuple[str, ...], str]:
    """The arms that a run should leave out, and why. `arms` has the control first. Never raises."""

    def prepare() -> Inputs:
        return recall(root, settings, arms), settings.strategy, hooks

    decision = decide(prepare, sentinel=root / SENTINEL, out=lambda: root / settings.out)
    if decision.mode == "active":
        return decision.skip, decision.rationale
    would = f"would skip {listed(decision.skip)}" if decision.skip else "skips nothing"
    return (), (
        f"The controller is in shadow, and {would}. {decision.rationale} "
        f"To make it active, create the file {quoted(SENTINEL)}."
    )


def recall(root: Path, settings: Settings, arms: Sequence[str]) -> Experience:
    path = log.history_path(settings, root)
    experience = from_entries(log.last(path, WINDOW, suite=settings.suite), settings, arms)
    if path.exists():
        return experience
    return experience._replace(
        note=f"There is no history at {quoted(path, 300)} yet. Each run of `pytest --arms` adds to "
        "it; a training loop's files are read with `convergence controller --results`."
    )


def choose(experience: Experience, name: str, hooks: pluggy.HookRelay | None = None) -> Decision:
    """Ask the strategy, and hold it to the rules that no strategy may break."""
    history, evals, ladder, rows, newest, note, _ = experience
    own: Strategy | None = hooks.pytest_convergence_strategy(name=name) if hooks else None
    # Seeded by the history, so that the command shows what `pytest --controller` then does.
    strategy = own or built_in(name, Random(newest))
    candidates = [rung.arm for rung in ladder]
    tried = {experiment.arm for experiment in history}

    skip, rationale = strategy.decide(tuple(history), dict(evals), tuple(ladder))
    if isinstance(skip, str):
        raise TypeError(f"decide() must return a collection of arms to skip, not {skip!r}")
    wanted = set(skip)
    parts = [clip(one_line(str(rationale)), _RATIONALE_CHARS), *filter(None, [note])]
    if rows and not candidates:
        parts.append("It knows of no candidates: name them with --arms or --ladder.")
    if others := sorted(map(str, wanted.difference(candidates))):
        parts.append(f"Only candidates can be skipped, not {listed(others)}.")
    if untried := [arm for arm in candidates if arm in wanted and arm not in tried]:
        parts.append(f"Untried, so run as well: {listed(untried)}.")
    skipped = tuple(arm for arm in candidates if arm in wanted and arm in tried)
    if skipped and len(skipped) == len(candidates):
        parts.append("That would skip every candidate, so none is skipped.")
        skipped = ()
    return Decision(
        skip=skipped, rationale=" ".join(parts), history_rows=rows, evals_present=bool(evals)
    )


def decide(prepare: Callable[[], Inputs], *, sentinel: Path, out: Callable[[], Path]) -> Decision:
    """Make the decision and log it. Any failure becomes a decision to skip nothing."""
    active, after = False, ""

    def work() -> Decision:
        nonlocal after
        experience, strategy, hooks = prepare()
        decision, after = choose(experience, strategy, hooks), experience.newest
        record = shadow_record(out() / LOG, experience.past)
        return replace(decision, rationale=f"{decision.rationale} {record}".strip())

    with suppress(OSError, ValueError):
        active = sentinel.exists()
    try:
        decision = _in_time(work)
    except Exception as error:
        own = isinstance(error, InputError)
        cause = str(error) if own else quoted("".join(traceback.format_exception_only(error)), 300)
        logged = _append(out, ERROR_LOG, f"{_now()}\n{traceback.format_exc()}")
        decision = Decision(
            rationale=f"The controller failed, so it skips nothing: {one_line(cause).rstrip('.')}."
            + (f" The traceback is in {quoted(logged, 300)}." if logged else "")
        )
    decision = Secrets().scrub(replace(decision, mode="active" if active else "shadow"))
    line = {"time": _now(), "after": after, **msgspec.structs.asdict(decision)}
    _append(out, LOG, msgspec.json.encode(line).decode())
    return decision


def _in_time(work: Callable[[], Decision]) -> Decision:
    """A strategy that hangs is left behind, and one that prints cannot spoil the JSON line."""
    outcome: Future[Decision] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    with redirect_stdout(sys.stderr):
        Thread(target=attempt, daemon=True).start()
        wait([outcome], TIME_LIMIT)
    if not outcome.done():
        raise TimeoutError(f"no decision within {TIME_LIMIT:g} seconds")
    if (error := outcome.exception()) and not isinstance(error, Exception):
        raise RuntimeError(repr(error)) from error  # a strategy's sys.exit must not end the run
    return outcome.result()


def _append(out: Callable[[], Path], name: str, text: str) -> Path | None:
    with suppress(OSError, ValueError):
        folder = out()
        claim(folder)
        with (folder / name).open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(Secrets().mask(text) + "\n")
        return folder / name
    return None


def _now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")
