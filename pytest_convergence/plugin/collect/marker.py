"""The `convergence` marker's keywords, and the task files that it names."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

import pytest

from pytest_convergence.errors import InputError
from pytest_convergence.model.settings import Section, checked
from pytest_convergence.model.values import plain
from pytest_convergence.plugin import MARKER

Name = str | int
_FROM_ENTRY = ("slice", "cluster", "critical", "heldout")


class Keywords(Section, frozen=True):
    tasks: str | None = None
    slice: Name | tuple[Name, ...] | None = None
    cluster: Name | None = None
    critical: bool = False
    heldout: bool = False
    prefer: Any = None

    def __post_init__(self) -> None:
        if self.prefer is not None and not callable(self.prefer):
            raise ValueError("`prefer` must be a function of (input, first, second)")


def keywords_of(item: pytest.Function) -> list[Keywords]:
    """What each marker says, from the module's inward to that of a `pytest.param`."""
    found = []
    for node in item.listchain():
        for mark in node.own_markers:
            if mark.name != MARKER:
                continue
            source = f"The {MARKER} marker of {item.nodeid}"
            if mark.args:
                raise InputError(f'{source} takes only keywords, such as tasks="tasks.yaml".')
            values = {name: _plain(value) for name, value in mark.kwargs.items()}
            found.append(checked(values, Keywords, source))
    return found


def task_file(markers: list[Keywords]) -> str | None:
    return next((each.tasks for each in reversed(markers) if each.tasks is not None), None)


def preference_function(markers: list[Keywords]) -> Callable[..., Any] | None:
    return next((each.prefer for each in reversed(markers) if each.prefer is not None), None)


def traits(markers: list[Keywords], entry: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a Task that markers and its entry give.

    Slices add up, the closest cluster wins, and whatever says critical or held out is heeded: a
    blank cell in a task file must not undo the marker.
    """
    own = Keywords(**{name: entry[name] for name in _FROM_ENTRY if name in entry})
    slices: list[str] = []
    cluster = None
    for each in (*markers, own):
        names = each.slice if isinstance(each.slice, list | tuple) else [each.slice]
        slices += [str(name) for name in names if name not in (None, "")]
        cluster = cluster if each.cluster in (None, "") else str(each.cluster)
    return {
        "slice": tuple(dict.fromkeys(slices)),
        "cluster": cluster,
        "critical": any(each.critical for each in (*markers, own)),
        "heldout": any(each.heldout for each in (*markers, own)),
    }


def _plain(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return os.fspath(value) if isinstance(value, os.PathLike) else plain(value)
