"""Notice that a trial ran with another arm's param, left in a global or in the environment.

Both arms would then measure the same system. The place is found by the param's name.
"""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any

import pytest

from pytest_convergence.plugin.collect.slots import Slot
from pytest_convergence.text import quoted

_TRIALS_WATCHED = 3  # of each eval in each arm, since each takes a look at every module
_Value = str | int | float
_Place = tuple[str, str, str]  # a namespace, a name in it, and the param that it is named after


class LeakWatch:
    def __init__(self, session: pytest.Session, arms: Mapping[str, Any]) -> None:
        self._session = session
        self._params = {
            arm: {str(k): str(v) for k, v in (params or {}).items() if isinstance(v, _Value)}
            for arm, params in arms.items()
        }
        given = self._params.values()
        self._keys = {key for own in given for key in own if len({p.get(key) for p in given}) > 1}
        self._watched: Counter[object] = Counter()
        self._left: dict[_Place, str] = {}  # the arm whose trial put its param there

    @contextmanager
    def watching(self, slot: Slot) -> Iterator[None]:
        """Around a trial. A leak stops the run."""
        arm, function = slot.given_arm, slot.template.item.function
        self._watched[function, arm] += 1
        if not self._keys or self._watched[function, arm] > _TRIALS_WATCHED:
            yield
            return
        before = dict(self._namespaces())
        earlier = self._values(before)
        yield
        for place, value in self._values(dict(self._namespaces())).items():
            owner, name, key = place
            if value == self._params.get(arm, {}).get(key):
                # A module that was only just imported may have this value as its own.
                if owner in before and value != earlier.get(place):
                    self._left[place] = arm
            elif (other := self._left.get(place)) and value == self._params[other][key]:
                self._session.shouldstop = (
                    f"{quoted(arm)} ran with the {quoted(key)} of {quoted(other)}, which a trial "
                    f"left in {quoted(name)} of {quoted(owner)}; set it with pytest's "
                    "`monkeypatch`, or set it in every trial"
                )

    def _values(self, namespaces: Mapping[str, Mapping[str, Any]]) -> dict[_Place, str]:
        names = {(form(k), k) for k in self._keys for form in (str, str.upper, "_{}".format)}
        names |= {(n, k) for n in os.environ for k in self._keys if n.endswith(f"_{k.upper()}")}
        return {
            (owner, name, key): str(held[name])
            for owner, held in namespaces.items()
            for name, key in names
            if isinstance(held.get(name), _Value)
        }

    def _namespaces(self) -> Iterator[tuple[str, Mapping[str, Any]]]:
        """The environment, the project's modules, and the objects and dicts that these hold."""
        yield "os.environ", os.environ
        root = f"{self._session.config.rootpath}{os.sep}"
        for name, module in list(sys.modules.items()):
            file = str((held := _namespace(module)).get("__file__"))
            if file.startswith(root) and "site-packages" not in file:
                yield name, held
                members = ((key, each) for key, each in list(held.items()) if key[:2] != "__")
                yield from ((f"{name}.{key}", _namespace(each)) for key, each in members)


def _namespace(value: Any) -> Mapping[str, Any]:
    """Without running any of its code, which for a lazy proxy would load it."""
    try:
        held = value if type(value) is dict else object.__getattribute__(value, "__dict__")
    except Exception:
        return {}
    return held if isinstance(held, (dict, MappingProxyType)) else {}
