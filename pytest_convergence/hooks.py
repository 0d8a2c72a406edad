"""The hooks. Implement them in conftest.py, or in a module that the `plugins` setting names."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

import pluggy

from pytest_convergence.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from pathlib import Path
    from types import ModuleType

    from pytest_convergence.model.result import Result, Signal
    from pytest_convergence.model.trials import Trial

hookspec = pluggy.HookspecMarker("pytest")


@hookspec
def pytest_convergence_arms() -> Mapping[str, Mapping[str, Any]] | None:
    """Return arms, by name with their params, to add to those of the settings."""


@hookspec
def pytest_convergence_signals(arm: str, trials: Sequence[Trial]) -> Mapping[str, Signal] | None:
    """Return signals of your own for one arm, by name. One that warns fails a candidate."""


@hookspec
def pytest_convergence_result(result: Result) -> None:
    """Receive the finished result, after the reports are written."""


@hookspec(firstresult=True)
def pytest_convergence_retry(error: BaseException) -> bool | None:
    """Return whether an exception is a passing fault of the infrastructure, or None to not say."""


@hookspec(firstresult=True)
def pytest_convergence_read(path: Path) -> Iterable[Mapping[str, Any]] | None:
    """Return the rows of a results file in a format of your own, or None for any other file."""


@hookspec(firstresult=True)
def pytest_convergence_strategy(name: str) -> Any:
    """Return the controller's strategy of this name, or None for one that is not yours."""


def import_plugins(names: Iterable[str], root: Path) -> list[ModuleType]:
    """The modules of the `plugins` setting, which may stand in the project's root."""
    modules = []
    for name in names:
        if str(root) not in sys.path:
            sys.path.append(str(root))
        try:
            modules.append(import_module(name))
        except ImportError as error:
            raise InputError(
                f"The `plugins` setting names {name!r}, which cannot be imported: {error}. "
                "Give a module that is installed or stands beside the settings."
            ) from None
    return modules


class _NamedHooks(pluggy.PluginManager):
    """Finds hooks by their name alone, as pytest does, so one module serves both."""

    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        if not name.startswith("pytest_convergence_"):
            return None
        return super().parse_hookimpl_opts(plugin, name) or {}


def load_hooks(names: Iterable[str], root: Path) -> pluggy.HookRelay:
    """The hooks outside pytest, where no conftest is read."""
    manager = _NamedHooks("pytest")
    manager.add_hookspecs(sys.modules[__name__])
    for module in import_plugins(names, root):
        manager.register(module)
    try:
        manager.check_pending()
    except pluggy.PluginValidationError as error:
        raise InputError(f"{error}. Check the hook's name.") from None
    return manager.hook
