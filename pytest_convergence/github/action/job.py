"""The action's inputs, checked, and what they mean for this event."""

from __future__ import annotations

import hashlib
import os
import platform
import re
import shlex
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

import msgspec
from msgspec import Struct

from pytest_convergence.commits.base import repository_top
from pytest_convergence.commits.git import current_commit, git
from pytest_convergence.errors import InputError
from pytest_convergence.github.action.commits import base_commit
from pytest_convergence.github.event import read_event, variable, withholds_transcripts
from pytest_convergence.model.settings import GateMode, load_settings
from pytest_convergence.model.settings_files import ROOT_FILES, SETTINGS_FILE
from pytest_convergence.project.listing import relative
from pytest_convergence.text import listed, quoted

_OWN_OPTION = re.compile(
    r"--((convergence-)?(arms|against|seeds|gate|shard|baseline)|convergence-out)(=|$)"
)


class Inputs(Struct, frozen=True, kw_only=True, rename="kebab"):
    """As action.yml describes them."""

    evals: str
    arms: str
    seeds: str
    gate: GateMode
    args: str
    install: str
    eval_files: str
    base: str
    required_env: str
    suite: str
    shard: str
    merge: bool
    cache: bool
    working_directory: str


class Job(Struct, frozen=True, kw_only=True):
    """What the later steps do."""

    inputs: Inputs
    top: str  # the checkout
    folder: str  # where commands run
    root: str  # pytest's root
    install: str  # for the checkout
    suite: str
    arguments: list[str]  # for pytest
    alone: list[str]  # further arguments, for a run with no base commit
    against: list[str]  # further arguments, for a run against the base commit
    base: str | None  # the commit to compare with
    trials_key: str  # of the saved trials that this job can use, or that it makes
    keeps_answers: bool


def make_job(inputs: Inputs) -> Job:
    _check(inputs)
    folder = Path(inputs.working_directory).resolve()
    if not folder.is_dir():
        raise InputError(f"The working directory {quoted(folder)} does not exist.")
    top = repository_top(folder)
    evals = _words("evals", inputs.evals)
    paths = [_inside(top, folder / word.partition("::")[0]) for word in evals] or [folder]
    if absent := [relative(path, top) for path in paths if not path.exists()]:
        raise InputError(
            f"There is no {listed(absent)}. Name the evals' files or folders in the `evals` input, "
            "without patterns."
        )
    root = _root(top, folder, Path(os.path.commonpath(paths)))
    settings = load_settings(root, {"seeds": inputs.seeds or None})
    arms = ",".join(filter(None, map(str.strip, inputs.arms.split(","))))
    base, key = None, ""
    if "," not in arms and not inputs.merge:
        head, base = current_commit(top), base_commit(top, read_event(), inputs.base)
        if base == head:
            raise InputError(
                "The checkout is the base commit itself, or is behind it, so nothing would be "
                "tested. Let actions/checkout choose the commit."
            )
        # What bears on the trials, and cannot be told from the saved run itself.
        facts = [inputs.evals, arms, inputs.args, inputs.install, relative(folder, top)]
        facts += [version("pytest-convergence"), platform.system(), platform.machine()]
        key = f"{base or head}-{_digest([*facts, *platform.python_version_tuple()[:2]])}"
    given = {"seeds": inputs.seeds, "gate": inputs.gate, "shard": inputs.shard}
    control = {"against": base, "arms": arms, "install": inputs.install.strip()}
    shared = (f"--convergence-eval-files={name}" for name in _eval_files(top, folder, root, inputs))
    return Job(
        inputs=inputs,
        top=str(top),
        folder=str(folder),
        root=str(root),
        install=inputs.install.strip() or settings.install or "",
        suite=inputs.suite or settings.suite or "default",
        arguments=[*evals, f"--rootdir={root}", *_options(given), *_words("args", inputs.args)],
        alone=_options({"arms": arms or next(iter(settings.arms), "default")}),
        against=[*_options(control), *shared],
        base=base,
        trials_key=key,
        keeps_answers=not (inputs.merge or withholds_transcripts(settings)),
    )


def slug(name: str) -> str:
    """The name as artifacts and cache keys allow it. Different names stay different."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:60]
    return plain if plain == name else f"{plain}-{_digest(name)[:6]}"


def read_inputs() -> Inputs:
    try:
        return msgspec.json.decode(variable("INPUTS"), type=Inputs, strict=False)
    except msgspec.DecodeError as error:
        problem = str(error).replace("`$.", "`")
        raise InputError(f"An input is wrong: {problem}. action.yml lists the choices.") from None


def _check(inputs: Inputs) -> None:
    if (event := variable("GITHUB_EVENT_NAME")) == "pull_request_target":
        raise InputError(
            f"On `{event}` the evals would either not see the pull request, or hand it your "
            "secrets. Use `pull_request`, and comment on forks from a `workflow_run` workflow."
        )
    names = inputs.required_env.replace(",", " ").split()
    if empty := [name for name in names if not os.environ.get(name)]:
        raise InputError(
            f"The evals cannot run without {listed(empty)}. Pull requests from forks and from "
            "Dependabot get no secrets: review the change, then push it to a branch here."
        )
    if own := [word for word in _words("args", inputs.args) if _OWN_OPTION.match(word)]:
        raise InputError(f"Take {listed(own)} out of `args`: the action's other inputs set that.")


def _options(values: Mapping[str, str | None]) -> list[str]:
    return [f"--convergence-{name}={value}" for name, value in values.items() if value]


def _eval_files(top: Path, folder: Path, root: Path, inputs: Inputs) -> list[str]:
    paths = [_inside(top, folder / word) for word in _words("eval-files", inputs.eval_files)]
    if top in paths:
        raise InputError("`eval-files` names everything, which leaves no system to compare.")
    names = [relative(path, top) for path in paths]
    if absent := [name for name in names if not git("ls-files", "--", name, cwd=top)]:
        raise InputError(
            f"`eval-files` names {listed(absent)}, where git tracks no file. Separate names by "
            "spaces or lines, and fetch or generate untracked files in `install`."
        )
    return [relative(path, root) for path in paths]


def _root(top: Path, folder: Path, evals: Path) -> Path:
    for parent in (evals, *evals.parents):
        if parent.is_relative_to(top) and any(
            (parent / name).is_file() for name in (SETTINGS_FILE, *ROOT_FILES)
        ):
            return parent
    return folder


def _inside(top: Path, path: Path) -> Path:
    if not path.resolve().is_relative_to(top):
        raise InputError(f"{quoted(path)} is outside the repository. Give a path inside it.")
    return path.resolve()


def _words(name: str, text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise InputError(f"The `{name}` input cannot be split into words: {error}.") from None


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:20]
