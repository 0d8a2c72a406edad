"""Marked tests: each becomes one item for each task, arm and seed, with the eval's fixtures."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Generator, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import pytest

from pytest_convergence.errors import InputError
from pytest_convergence.model.trials import Task
from pytest_convergence.plugin import MARKER, is_eval, private
from pytest_convergence.plugin.collect import fixtures, marker
from pytest_convergence.plugin.collect.fingerprint import Fingerprinter
from pytest_convergence.plugin.collect.slots import SLOT, Slot, Template
from pytest_convergence.plugin.configuration import (
    arm_of_both_sides,
    as_usage_error,
    check_arms,
    chosen_arms,
    settings_of,
    with_hooked_arms,
)
from pytest_convergence.project.listing import relative
from pytest_convergence.text import encodable

_TRIALS = pytest.StashKey[list[pytest.Function]]()


class Evals:
    """Registered when --arms is given, or else when the first eval is collected."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.arms = chosen_arms(config)
        self.settings = settings_of(config)
        self.has_wide_fixtures = False  # some that outlive a trial depend on its arm or seed
        self._named = {arg[arg.index("::") :] for arg in config.args if "::" in arg}
        self.deselected = bool(self._named)
        # Of every eval that was collected, whether or not it is selected.
        self.task_names: set[str] = set()
        self.test_files: set[str] = set()
        self.task_files: set[str] = set()
        self.named_files: set[str] = set()
        self._fingerprinter = Fingerprinter(config.rootpath)
        self._from_root = cache(lambda path: encodable(relative(path, config.rootpath)))
        self._entries = cache(_read_entries)
        self._arm_hooks: Sequence[object] = []

    def expand(self, nodes: Sequence[Any]) -> list[Any]:
        """The nodes of one collector, with each eval replaced by its trials."""
        with as_usage_error():
            # Only now has the conftest beside these evals been loaded.
            if self._arm_hooks != (now := self.config.hook.pytest_convergence_arms.get_hookimpls()):
                self._arm_hooks, self.settings = now, with_hooked_arms(self.settings, self.config)
            arms = self.arms or (next(iter(self.settings.arms), "default"),)
            seeds = range(1, (self.settings.seeds if self.arms else 1) + 1)
            runs_as = arm_of_both_sides(self.config, self.settings)
            expanded = []
            shared: dict[str, Any] = {}
            for node in nodes:
                # A node id is collected twice.
                if SLOT in node.stash or not is_eval(node) or self._is_test_case(node):
                    expanded.append(node)
                    continue
                for template in self._templates(node, shared):
                    trials = [self.item(Slot(template, a, s, runs_as)) for s in seeds for a in arms]
                    expanded += [*trials, *self._stand_in(template, trials)]
                    if template.task.name in (unwanted := self.config.option.deselect or []):
                        unwanted += [trial.nodeid for trial in trials]
            return expanded

    def _is_test_case(self, item: Any) -> bool:
        """pytest cannot parametrize unittest's tests, so a module's marker leaves them ordinary."""
        unittest = sys.modules.get("unittest")
        if not (unittest and item.cls and issubclass(item.cls, unittest.TestCase)):
            return False
        marked, _ = next(item.iter_markers_with_node(MARKER))
        if self.arms and isinstance(marked, pytest.Function | pytest.Class):
            raise InputError(
                f"{item.nodeid} cannot be an eval: pytest cannot parametrize a unittest.TestCase "
                "method, so it would run once, in no arm. Make it a function, or use a plain class."
            )
        return True

    def _stand_in(self, template: Template, trials: list[pytest.Function]) -> list[pytest.Function]:
        """An item with the task's own name, for pytest to find where the command line gives it."""
        name = template.task.name.removeprefix(template.item.nodeid.partition("::")[0])
        if not self.arms or name[-1] != "]" or name not in self._named:
            return []
        ids = [] if template.entry is None else [_as_id(template.entry["id"])]
        item = private.variant(template.item, template.fixtures, {}, ids)
        item.stash[SLOT], item.stash[_TRIALS] = trials[0].stash[SLOT], trials
        return [item]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        if any(_TRIALS in item.stash for item in items):
            items[:] = dict.fromkeys(t for item in items for t in item.stash.get(_TRIALS, [item]))
        return (yield)

    def item(self, slot: Slot) -> pytest.Function:
        template, ids = slot.template, []
        params: dict[str, object] = {"arm": slot.given_arm}
        if "seed" not in private.params_of(template.item):
            params["seed"] = slot.seed + self.settings.seed_offset
        if template.entry is not None:
            params["task"] = template.entry
            ids.append(_as_id(template.entry["id"]))
        if self.arms:
            ids += [_as_id(slot.arm), f"s{slot.seed}"]
        item = private.variant(template.item, template.fixtures, params, ids)
        item.stash[SLOT] = slot
        return item

    def _templates(self, item: pytest.Function, shared: dict[str, Any]) -> Iterator[Template]:
        markers = marker.keywords_of(item)
        file = marker.task_file(markers)
        prefer = marker.preference_function(markers)
        params = private.params_of(item)
        for value in params.values():
            is_path = isinstance(value, str) and value.startswith(str(self.config.rootpath))
            if isinstance(value, Path) or is_path:
                self.named_files.add(self._from_root(Path(value)))
        names = ["arm", "trial", *(["task"] if file is not None else [])]
        if taken := [name for name in names if name in params]:
            raise InputError(
                f"{item.nodeid} parametrizes `{taken[0]}`, which the plugin gives to an eval. "
                "Rename the parameter, or remove it."
            )
        if "seed" not in params:
            names.append("seed")
        sharers = f"{item.originalname} {names}"
        if sharers not in shared:
            _refuse_unfit(item)
            wide = private.wanted_by_wider_fixtures(item)
            self.has_wide_fixtures |= not wide.isdisjoint(names)
            shared[sharers] = private.fixtures_with(item, fixtures.providers(names, wide))

        def template(name: str, entry: dict[str, Any] | None, source: str | None) -> Template:
            traits = marker.traits(markers, entry or {})
            # A run without --arms saves nothing, so it need not pay for fingerprints.
            if self.arms:
                digest = partial(self._fingerprinter.fingerprint, item.function)
                traits["fingerprint"] = digest(params, entry, traits, *filter(None, [prefer]))
                traits["helpers"] = self._fingerprinter.helpers(
                    item.function, item.fixturenames, params, prefer
                )
                if "seed" in params and not traits["cluster"]:
                    # The eval's own seeds repeat one task, so together they are one unit.
                    rest = {name: value for name, value in params.items() if name != "seed"}
                    traits["cluster"] = f"{item.originalname}-{digest(rest, entry)}"
            entry_id = None if entry is None else encodable(entry["id"])
            task = Task(
                name=encodable(name),
                module=self._from_root(item.path),
                file=source,
                entry=entry_id,
                prefers=bool(prefer),
                **traits,
            )
            self.task_names.add(task.name)
            self.test_files.add(self._from_root(item.path))
            self.task_files.update(filter(None, [source]))
            return Template(task, item, shared[sharers], entry, prefer)

        if file is None:
            yield template(item.nodeid, None, None)
            return
        path = item.path.parent / file
        stem = f"{item.nodeid[:-1]}-" if item.name != item.originalname else f"{item.nodeid}["
        for entry in self._entries(path):
            name = f"{stem}{_as_id(entry['id'])}]"
            yield template(name, entry, self._from_root(path))

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self.deselected = self.deselected or any(SLOT in item.stash for item in items)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        with as_usage_error():
            if any(SLOT in item.stash for item in session.items):
                both = arm_of_both_sides(self.config, self.settings)
                check_arms((both,) if both else self.arms, self.settings)
        for item in session.items:
            if SLOT not in item.stash and is_eval(item) and not self._is_test_case(item):
                raise pytest.UsageError(
                    f"{item.nodeid} got the {MARKER} marker after it was collected, too late to "
                    "give it arms. Put the marker on the function, its class or its module."
                )


def _as_id(name: str) -> str:
    """Escaped as pytest escapes its own ids, which end up in an environment variable."""
    return name.encode("unicode_escape").decode()


def _read_entries(path: Path) -> list[dict[str, Any]]:
    from pytest_convergence.readers.tasks import read_tasks

    return read_tasks(path)


def _refuse_unfit(item: pytest.Function) -> None:
    for name, parameter in inspect.signature(item.function).parameters.items():
        if name in ("arm", "seed", "trial") and parameter.default is not parameter.empty:
            raise InputError(
                f"{item.nodeid} gives `{name}` a default, which pytest would use in every trial. "
                "Remove the default."
            )
