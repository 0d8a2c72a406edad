"""The action's inputs, checked, and what they mean for this event."""

from __future__ import annotations

import hashlib
import os
import platform
import re
import shlex
from importlib.metadata import version
from pathlib import Path

import msgspec
from msgspec import Struct

from pytest_convergence.errors import InputError
from pytest_convergence.github.action.evals import Changes, changes, eval_files, unmatched
from pytest_convergence.github.action.git import base_commit, git
from pytest_convergence.github.event import read_event, variable
from pytest_convergence.model.settings import SETTINGS_FILE, GateMode, Settings, load_settings
from pytest_convergence.text import listed, quoted

ROOT_FILES = ("pytest.toml", "pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg", "setup.py")
_OWN_OPTION = re.compile(
    r"--((convergence-)?(arms|seeds|gate|shard|baseline)|convergence-out)(=|$)"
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


class Plan(Struct, frozen=True, kw_only=True):
    """What the later steps do. Folders other than `top` are given from `top`."""

    inputs: Inputs
    top: str  # the checkout
    folder: str  # where commands run
    root: str  # pytest's root, fixed so that tasks have the same names on both sides
    arms: list[str]
    seeds: int
    suite: str
    base: str | None  # the commit to compare with
    changes: Changes | None
    baseline_key: str  # of the saved run that this job needs, or that it makes

    def pytest(self, top: Path, out: Path, arms: list[str]) -> list[str]:
        """pytest's arguments for the checkout at `top`."""
        return [
            *_words("evals", self.inputs.evals),
            f"--rootdir={top / self.root}",
            f"--convergence-arms={','.join(arms)}",
            f"--convergence-seeds={self.seeds}",
            f"--convergence-out={out}",
            *_words("args", self.inputs.args),
        ]


def make_plan(inputs: Inputs) -> Plan:
    _check(inputs)
    folder = Path(inputs.working_directory).resolve()
    if not folder.is_dir():
        raise InputError(f"The working directory {quoted(folder)} does not exist.")
    top = Path(git(folder, "rev-parse", "--show-toplevel")).resolve()
    evals = [folder / word.partition("::")[0] for word in _words("evals", inputs.evals)] or [folder]
    if absent := [path for path in evals if not path.exists()]:
        raise InputError(
            f"There is no {listed([_from(top, path) for path in absent])}. Name the evals' files "
            "or folders in the `evals` input, without patterns."
        )
    paths = [_from(top, path) for path in evals]
    root = _root(top, folder, top / os.path.commonpath(paths))
    settings = load_settings(root, {"seeds": inputs.seeds or None})
    arms = [name.strip() for name in inputs.arms.split(",") if name.strip()] or [
        first_arm(settings)
    ]

    base, changed, key = None, None, ""
    if len(arms) == 1 and not inputs.merge:
        if inputs.shard:
            raise InputError("A shard needs two arms or more. Name them in the `arms` input.")
        extra = _extra_files(top, folder, inputs)
        head, base = git(top, "rev-parse", "HEAD"), base_commit(top, read_event(), inputs.base)
        if base == head:
            raise InputError(
                "The checkout is the base commit itself, so nothing would be tested. "
                "Let actions/checkout choose the commit."
            )
        changed = changes(top, base, paths, extra) if base else None
        # Whatever decides the base's trials is in the key, so a saved run fits or is not found.
        facts = [inputs.evals, inputs.arms, inputs.args, inputs.install, settings.seeds]
        facts += [_from(top, folder), _from(top, root), version("pytest-convergence")]
        facts += [platform.system(), platform.machine(), *platform.python_version_tuple()[:2]]
        files = eval_files(top, "HEAD", paths, extra)
        facts += [
            (name, _digest((top / name).read_bytes())) for name in files if (top / name).is_file()
        ]
        key = f"{base or head}-{_digest(ascii(facts).encode())}"
    return Plan(
        inputs=inputs,
        top=str(top),
        folder=_from(top, folder),
        root=_from(top, root),
        arms=arms,
        seeds=settings.seeds,
        suite=inputs.suite or settings.suite or "default",
        base=base,
        changes=changed,
        baseline_key=key,
    )


def first_arm(settings: Settings) -> str:
    return next(iter(settings.arms), "default")


def slug(name: str) -> str:
    """The name as artifacts and cache keys allow it. Different names stay different."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:60]
    return plain if plain == name else f"{plain}-{_digest(ascii(name).encode())[:6]}"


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


def _extra_files(top: Path, folder: Path, inputs: Inputs) -> list[str]:
    extra = [_from(top, folder / word) for word in _words("eval-files", inputs.eval_files)]
    if "." in extra:
        raise InputError("`eval-files` names everything, which leaves no system to compare.")
    if absent := unmatched(top, extra):
        raise InputError(
            f"`eval-files` names {listed(absent)}, where git tracks no file. Separate names by "
            "spaces or lines, and fetch or generate untracked files in `install`."
        )
    return extra


def _root(top: Path, folder: Path, evals: Path) -> Path:
    for parent in (evals, *evals.parents):
        if parent.is_relative_to(top) and any(
            (parent / name).is_file() for name in (SETTINGS_FILE, *ROOT_FILES)
        ):
            return parent
    return folder


def _from(top: Path, path: Path) -> str:
    if not path.resolve().is_relative_to(top):
        raise InputError(f"{quoted(path)} is outside the repository. Give a path inside it.")
    return path.resolve().relative_to(top).as_posix()


def _words(name: str, text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise InputError(f"The `{name}` input cannot be split into words: {error}.") from None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]
