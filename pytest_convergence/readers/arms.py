"""Which arms of which files are compared, under what names, and which one is the control."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_convergence.errors import InputError
from pytest_convergence.model.trials import Trial
from pytest_convergence.readers.source import Source
from pytest_convergence.text import encodable, listed, quoted, suggestion

CONTROL_NAMES = ("control", "baseline")
_LIKE_A_CONTROL = re.compile(r"(?<![a-z])(control|baseline|old|before|main|master)(?![a-z])|^base$")
_VERSION = re.compile(r"(?<![a-z])(v|version|run|step|checkpoint)[-_ ]?[\d.]+")
_MOST_LISTED = 60


@dataclass(eq=False)
class Arm:
    name: str  # in the result; its trials still bear the one that they have in the file
    trials: list[Trial] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)


Found = dict[str, Arm]  # the arms under one path, by their names there


def arms_in(sources: Iterable[Source]) -> Found:
    found: Found = {}
    for source in sources:
        by_arm = defaultdict(list)
        for trial in source.trials:
            by_arm[trial.arm].append(trial)
        for name, trials in by_arm.items():
            arm = found.setdefault(name, Arm(name))
            arm.trials += trials
            arm.sources.append(source)
    return found


def pick_from_one(path: Path, found: Found, sources: Sequence[Source]) -> list[Arm]:
    """The arms of a single path, the control first."""
    first = sources[0]
    order = first.order or first.settings.arms
    controls = [name for name in found if name.lower() in CONTROL_NAMES]
    if first.choices.arms:
        return _distinct([_matching(name, found, path) for name in first.choices.arms])
    if found.keys() <= set(order):
        return [found[name] for name in order if name in found]
    if len(controls) == 1:
        return [found[name] for name in dict.fromkeys([*controls, *found])]
    if len(found) == 1 or (len(found) == 2 and len(sources) == 1):  # a folder has no first arm
        if control := misplaced_control(list(found)):
            raise InputError(
                f"In {path}, {quoted(control)} comes second, but is named like a control. Name "
                f"the arms with --arms, the control first: {listed(list(found))}."
            )
        return list(found.values())
    raise InputError(
        f"{path} holds {len(found):,} arms. Pick some with --arms, the control first: "
        f"{listed(list(found), _MOST_LISTED)}."
    )


def pick_from_each(
    paths: Sequence[Path], found: Sequence[Found], wanted: Sequence[str]
) -> list[Arm]:
    """The arms of several paths: by default, the only arm of each, in the order given."""
    labels, every = _labels(paths), [arm for own in found for arm in own.values()]
    if _repeated_name(every):  # as with two runs of one model
        for label, own in zip(labels, found, strict=True):
            for name, arm in own.items():
                arm.name = f"{label}:{name}" if len(own) > 1 else label
    if not wanted and len(every) == len(paths):
        if control := misplaced_control(labels):
            raise InputError(
                f"{paths[labels.index(control)]} is named like a control, but the first file is "
                "taken for that. Give it first. If this order is meant, confirm it with "
                f"{quoted('--arms ' + ','.join(labels))}."
            )
        return every
    by_name = {arm.name: arm for arm in every}
    if wanted and by_name.keys() >= set(wanted):
        return _distinct([by_name[name] for name in wanted])
    if len(wanted) != len(paths):
        path, most = max(zip(paths, found, strict=True), key=lambda pair: len(pair[1]))
        raise InputError(
            "Name one arm for each file with --arms, the control first. "
            f"{path} holds {listed(list(most), _MOST_LISTED)}."
        )
    picked = []
    names = wanted if len(set(wanted)) == len(wanted) else labels
    for path, own, asked, name in zip(paths, found, wanted, names, strict=True):
        # A file's only arm takes any new name, but not that of another file: that is a mix-up.
        arm, *others = own.values()
        if others or by_name.get(asked, arm) is not arm:
            arm = _matching(asked, own, path)
        arm.name = name
        picked.append(arm)
    return picked


def misplaced_control(names: Sequence[str]) -> str | None:
    """A later name that looks like the control's, where the order may be only the alphabet's.

    A shell's `*` and pandas sort `new` before `old`, and `v10` before `v9`, which would turn a
    loss into a gain.
    """
    like = [name for name in names if _LIKE_A_CONTROL.search(name.lower())]
    if not like and len({_VERSION.sub("", name.lower()) for name in names}) == 1:
        like = sorted(names, key=len)  # the lowest number is among the shortest
    is_sorted = list(names) in (sorted(names), sorted(names, key=str.lower))
    return like[0] if like and like[0] != names[0] and is_sorted else None


def left_out(found: Iterable[str], taken: Collection[str]) -> Iterator[str]:
    """Notes on the arms that are not compared. One that looks like a taken one may be a typo."""
    by_letters = {_letters(name): name for name in taken}
    others = [name for name in found if name not in taken]
    if alike := [name for name in others if _letters(name) in by_letters]:
        meant = list(dict.fromkeys(by_letters[_letters(name)] for name in alike))
        yield (
            f"Rows whose arm is {listed(list(map(repr, alike)))} are left out. If they belong to "
            f"{listed(meant)}, spell their arm the same way."
        )
    if rest := [name for name in others if name not in alike]:
        yield f"Arms that are left out: {listed(rest)}."


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold())) or name


def _matching(name: str, found: Found, path: Path) -> Arm:
    alike = [arm for own, arm in found.items() if own.casefold() == name.casefold()]
    if name not in found and len(alike) != 1:
        raise InputError(f"{path} has no arm {quoted(name)}. {suggestion(name, found)}")
    return found.get(name, alike[0])


def _repeated_name(arms: Iterable[Arm]) -> str | None:
    return next((name for name, n in Counter(arm.name for arm in arms).items() if n > 1), None)


def _distinct(arms: list[Arm]) -> list[Arm]:
    if name := _repeated_name(arms):
        raise InputError(f"--arms names {quoted(name)} twice. Compare different arms.")
    return arms


def _labels(paths: Sequence[Path]) -> list[str]:
    """A short name for each path: the last of its parts in which all the paths differ."""
    whole = [path.absolute() for path in paths]
    parts = [
        [path.name if path.is_dir() else path.stem, *path.parent.parts[::-1]] for path in whole
    ]
    for names in zip(*parts, strict=False):
        if len(set(names)) == len(paths):
            return list(map(encodable, names))
    return [f"{encodable(names[0])}#{number}" for number, names in enumerate(parts, 1)]
