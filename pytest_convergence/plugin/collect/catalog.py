"""What was collected, as plain data: under xdist, the process that plans the run has no items."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import msgspec
import pytest

from pytest_convergence.errors import InputError
from pytest_convergence.model.trials import Outcome, Task, TrialKey
from pytest_convergence.plugin.collect.evals import Evals
from pytest_convergence.plugin.collect.slots import SLOT
from pytest_convergence.plugin.configuration import arm_of_both_sides
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.text import listed


class Job(NamedTuple):
    """One item to run. A fresh seed, for confirmation, makes a new item after the collected one."""

    index: int  # type: ignore[assignment]  # among the items of the process that holds the job
    fresh_seed: int | None = None
    rival: str | None = None  # the control's output, for a `prefer` function
    key: TrialKey | None = None  # which names a trial in every process; an ordinary test has none

    @property
    def collected(self) -> TrialKey:
        """The key of the collected item that it is made from."""
        assert self.key
        return self.key if self.fresh_seed is None else self.key._replace(seed=1)


class Catalog(msgspec.Struct, frozen=True, kw_only=True):
    tasks: list[Task]
    slots: list[tuple[int, str, int] | None]  # by item: its task's number, its arm and its seed
    arms: dict[str, dict[str, Any] | None]  # as they are saved
    conftests: list[str]  # those with hooks of ours, relative to the root
    named_files: set[str]  # what the tasks' parameters point to, relative to the root
    deselected: bool  # some evals were left out

    def refuse_edited_cases(self, changed: Iterable[str], since: str) -> None:
        """A case that was made easier would pass for a better system."""
        paths = {name: PurePosixPath(name) for name in changed}
        named = [n for n, p in paths.items() if self.named_files & {n, *map(str, p.parents[:-1])}]
        if named:
            raise InputError(
                f"{listed(named, 10)} changed since {since}, and a task's parameter points there. "
                "List the tasks' data under `eval_files`, and what is under test under "
                "`system_files`."
            )

    def indices(self) -> dict[TrialKey, int]:
        """Each trial's place among the items."""
        slots = ((index, slot) for index, slot in enumerate(self.slots) if slot)
        return {TrialKey(self.tasks[slot[0]].name, *slot[1:]): index for index, slot in slots}


def catalog_of(items: Sequence[pytest.Item], evals: Evals) -> Catalog:
    tasks: dict[str, tuple[int, Task]] = {}
    slots: list[tuple[int, str, int] | None] = []
    for item in items:
        if slot := item.stash.get(SLOT, None):
            task = slot.template.task
            slots.append((tasks.setdefault(task.name, (len(tasks), task))[0], slot.arm, slot.seed))
        else:
            slots.append(None)
    arms = evals.settings.arms
    if both := arm_of_both_sides(evals.config, evals.settings):
        arms = dict.fromkeys(evals.arms, arms.get(both))
    return Catalog(
        tasks=[task for _, task in tasks.values()],
        slots=slots,
        arms=msgspec.json.decode(Secrets().encode(arms)),
        conftests=_conftests_with_hooks(evals.config),
        named_files=evals.named_files,
        deselected=evals.deselected or len(tasks) < len(evals.task_names),  # a hook may not tell
    )


def blank_row(task: Task, key: TrialKey, outcome: Outcome) -> dict[str, Any]:
    """A trial's row before anything that it recorded."""
    return {
        "task": key.task,
        "arm": key.arm,
        "seed": key.seed,
        "passed": outcome == "passed",
        "outcome": outcome,
        "slice": list(task.slice) or None,
        "cluster": task.cluster,
        "critical": task.critical,
        "heldout": task.heldout,
        "fingerprint": task.fingerprint,
    }


def _conftests_with_hooks(config: pytest.Config) -> list[str]:
    return [
        Path(os.path.relpath(name, config.rootpath)).as_posix()
        for name, plugin in config.pluginmanager.list_name_plugin()
        if name.endswith("conftest.py")
        and any(hook.startswith("pytest_convergence_") for hook in dir(plugin))
    ]
