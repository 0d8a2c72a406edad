"""Which arms of which files are compared, under what names, and which one is the control."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_convergence.errors import InputError
from pytest_convergence.text import encodable, listed, quoted, suggestion

_CONTROLS = ("control", "baseline")
_MOST_LISTED = 60


class Pick(NamedTuple):
    path: int  # its position among the paths
    found: str  # the arm's name in the file
    name: str  # its name in the result


def pick_from_one(
    path: Path, found: Sequence[str], wanted: Sequence[str], known_order: Sequence[str], files: int
) -> list[Pick]:
    """The arms of a single path. `known_order` is that of the settings, or of the run itself."""
    names = [_matching(name, found, path) for name in wanted]
    if not names:
        controls = [arm for arm in found if arm.lower() in _CONTROLS]
        if set(found) <= set(known_order):
            names = [arm for arm in known_order if arm in found]
        elif len(controls) == 1:
            names = [*controls, *(arm for arm in found if arm not in controls)]
        elif len(found) == 1 or (len(found) == 2 and files == 1):  # a folder has no first arm
            names = list(found)
        else:
            raise InputError(
                f"{path} holds {len(found):,} arms. Pick some with --arms, the control first: "
                f"{listed(found, _MOST_LISTED)}."
            )
    return _distinct([Pick(0, name, name) for name in names])


def pick_from_each(
    paths: Sequence[Path], found: Sequence[Sequence[str]], wanted: Sequence[str]
) -> list[Pick]:
    """The arms of several files: by default, the only arm of each, in the order given."""
    labels = _labels(paths)
    every = _told_apart([Pick(i, arm, arm) for i, arms in enumerate(found) for arm in arms], labels)
    if not wanted and len(every) == len(paths):
        return every
    by_name = {pick.name: pick for pick in every}
    if wanted and all(name in by_name for name in wanted):
        return _distinct([by_name[name] for name in wanted])
    if len(wanted) != len(paths):
        index = max(range(len(paths)), key=lambda each: len(found[each]))
        raise InputError(
            "Name one arm for each file with --arms, the control first. "
            f"{paths[index]} holds {listed(found[index], _MOST_LISTED)}."
        )
    picks = []
    for index, name in enumerate(wanted):
        # A file's only arm takes any new name, but not that of another file: that is a mix-up.
        renames = len(found[index]) == 1 and by_name.get(name, Pick(index, "", "")).path == index
        arm = found[index][0] if renames else _matching(name, found[index], paths[index])
        picks.append(Pick(index, arm, name))
    return _distinct(_told_apart(picks, labels))


def left_out(found: Iterable[str], taken: Collection[str]) -> Iterator[str]:
    """Notes on the arms that are not compared. One that looks like a taken one may be a slip."""
    by_letters = {_letters(name): name for name in taken}
    others = [name for name in found if name not in taken]
    if alike := [name for name in others if _letters(name) in by_letters]:
        meant = list(dict.fromkeys(by_letters[_letters(name)] for name in alike))
        yield (
            f"Rows whose arm is {listed(list(map(repr, alike)))} are left out. If they belong to "
            f"{listed(meant)}, spell their arm the same way."
        )
    if rest := [name for name in others if _letters(name) not in by_letters]:
        yield f"Arms that are left out: {listed(rest)}."


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold())) or name


def _matching(name: str, found: Sequence[str], path: Path) -> str:
    alike = [arm for arm in found if arm.casefold() == name.casefold()]
    if name not in found and len(alike) != 1:
        raise InputError(f"{path} has no arm {quoted(name)}. {suggestion(name, found)}")
    return name if name in found else alike[0]


def _distinct(picks: list[Pick]) -> list[Pick]:
    for name, count in Counter(pick.name for pick in picks).items():
        if count > 1:
            raise InputError(f"--arms names {quoted(name)} twice. Compare different arms.")
    return picks


def _told_apart(picks: Sequence[Pick], labels: Sequence[str]) -> list[Pick]:
    """Arms that share a name, such as two runs of one model, are called after their files."""
    names, paths = Counter(pick.name for pick in picks), Counter(pick.path for pick in picks)
    if max(names.values()) == 1:
        return list(picks)
    return [
        pick._replace(name=labels[pick.path] + (f":{pick.name}" if paths[pick.path] > 1 else ""))
        for pick in picks
    ]


def _labels(paths: Sequence[Path]) -> list[str]:
    """A short name for each path: the last of its parts in which all the paths differ."""
    parts = [
        [
            path.absolute().name if path.is_dir() else path.stem,
            *reversed(path.absolute().parts[:-1]),
        ]
        for path in paths
    ]
    for names in zip(*parts, strict=False):
        if len(set(names)) == len(paths):
            return list(map(encodable, names))
    return [f"{encodable(names[0])}#{number}" for number, names in enumerate(parts, 1)]
