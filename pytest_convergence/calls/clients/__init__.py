"""Hooks on the HTTP clients. Each is loaded only once the user's code imports its client."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from weakref import WeakSet

# httpx and httpx2 send through httpcore, requests and botocore through urllib3.
_HOOKS = {
    "httpcore": "httpcore",
    "httpcore2": "httpcore",
    "urllib3": "urllib3",
    "aiohttp": "aiohttp",
    "vcr": "vcr",
}
_hooked: WeakSet[ModuleType] = WeakSet()


class ImportHook:
    """Hooks the clients that are loaded already, and each of the others after its import."""

    def __init__(self) -> None:
        self._finding: set[str] = set()
        sys.meta_path.insert(0, self)
        for name in _HOOKS:
            if module := sys.modules.get(name):
                _hook(name, module)

    def remove(self) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _HOOKS or name in self._finding:
            return None
        self._finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding.discard(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_hook(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # a loader may serve many modules
                    _hook(name, module)

            spec.loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec


def _hook(name: str, module: ModuleType) -> None:
    if module not in _hooked:
        _hooked.add(module)
        with suppress(AttributeError):  # a release too old, or a test's stand-in: it stays unseen
            importlib.import_module(f"{__name__}.{_HOOKS[name]}").hook(module)
