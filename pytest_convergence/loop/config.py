"""loop.yaml: what a loop is for, who does the work, and where it must stop."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from pytest_convergence.errors import InputError
from pytest_convergence.model.settings import Count, Direction, Positive, Section, Settings, checked
from pytest_convergence.model.trials import Amount, Number
from pytest_convergence.text import listed, quoted
from pytest_convergence.yaml_files import read_yaml

Text = Annotated[str, Meta(pattern=r"\S", max_length=20_000)]
Duration = Annotated[float, Meta(gt=0, le=1e7)]

MAX_BRIEF_BYTES = 200_000
_DEFAULT_IDEAS = {"novel": 4, "cross-domain": 4}
_BULLET = re.compile(r"^\s*([-*]|\d+[.)])\s+(\[[ x]\]\s+)?")
_NAME = re.compile(r"\w[\w .-]{0,59}")  # it becomes part of a file's name


class Role(Section, frozen=True):
    """A command that is given a brief: an engine, the critic or the supervisor."""

    run: Text | None = None  # an engine without one runs the `worker` command
    brief: Text | None = None  # a file to use in place of the default instructions
    timeout: Duration | None = None
    cost_usd: Amount | None = None  # charged for a call that reports no cost


class Engine(Role, frozen=True):
    buckets: tuple[str, ...] = ()  # slices, messages or rubric items that go to this engine
    ideas: Annotated[int, Meta(ge=0, le=8)] | None = None  # to propose before one is built


class Eval(Section, frozen=True):
    run: Text = "pytest"
    arm: str | None = None  # None: the first arm of the settings
    target: Number | None = None  # of the primary metric; None: every trial passes
    timeout: Duration | None = None
    # With `better`, the command prints one number and is not pytest.
    better: Direction | None = None
    metric: Text | None = None  # the number's name in the output
    repeats: Annotated[int, Meta(ge=2, le=1_000)] | None = None

    def __post_init__(self) -> None:
        if (self.metric or self.repeats) and not self.better:
            raise ValueError("an eval that prints a number needs `better: lower` or `higher`")
        if self.better and self.run == "pytest":
            raise ValueError("`better` is for an eval that prints a number: give its `run`")


class Item(Section, frozen=True):
    run: Text | None = None
    ask: Text | None = None
    timeout: Duration | None = None

    def __post_init__(self) -> None:
        if bool(self.run) == bool(self.ask):
            raise ValueError("a rubric item needs either `run` (a command) or `ask` (a question)")


class Limits(Section, frozen=True):
    rounds: Count | None = None
    budget: Amount | None = None  # dollars
    minutes: Duration | None = None
    patience: Positive | None = None  # rounds without progress that make a plateau
    timeout: Duration = 1800  # seconds for each command


class Config(Section, frozen=True, kw_only=True):
    goal: Text
    scope: Text | None = None
    paths: Annotated[tuple[Text, ...], Meta(min_length=1)] = (".",)
    protect: tuple[Text, ...] = ()
    hide: tuple[Text, ...] = ()
    eval: Eval | None = None
    rubric: dict[str, Item] = msgspec.field(default_factory=dict)
    worker: Role | None = None
    engines: dict[str, Engine] = msgspec.field(default_factory=dict)
    critic: Role | None = None
    supervisor: Role | None = None
    limits: Limits = Limits()
    workers: Annotated[int, Meta(ge=1, le=32)] = 1

    @property
    def max_rounds(self) -> int:
        return (30 if self.eval else 5) if self.limits.rounds is None else self.limits.rounds

    @property
    def patience(self) -> int:
        return self.limits.patience or (10 if self.eval else 3)

    @property
    def checks(self) -> dict[str, str]:
        return {name: item.run for name, item in self.rubric.items() if item.run}

    @property
    def questions(self) -> list[str]:
        return [name for name, item in self.rubric.items() if item.ask]

    @property
    def roles(self) -> dict[str, Role]:
        others = {"critic": self.critic, "supervisor": self.supervisor}
        return {**self.engines, **{name: role for name, role in others.items() if role}}

    def ideas(self, engine: str) -> int:
        wanted = self.engines[engine].ideas
        return _DEFAULT_IDEAS.get(engine, 0) if wanted is None else wanted


@dataclass
class LoopFile:
    """All that the user wrote, read once, so that no worker's edit can take effect."""

    path: Path
    written: Config
    config: Config  # with the options applied
    settings: Settings

    def __post_init__(self) -> None:
        self.root = self.path.parent
        chosen = self.config.eval.arm if self.config.eval else None
        self.arm = chosen or next(iter(self.settings.arms), "default")
        named = {name: role.brief for name, role in self.config.roles.items() if role.brief}
        self.briefs = {name: _read_text(self.root / file) for name, file in named.items()}
        self.own_files = [self.path.name, *named.values()]


def load_config(path: Path) -> Config:
    """The loop that this file describes, with every engine's command filled in."""
    if not path.is_file():
        raise InputError(f"There is no {path}. Write one with `convergence init --loop`.")
    config = checked(_spelled_out(read_yaml(path) or {}, path.name), Config, path.name)
    shared = msgspec.to_builtins(config.worker) or {}
    engines = {
        name: Engine(**{**shared, **msgspec.to_builtins(engine)})
        for name, engine in (config.engines or {"improve": Engine()}).items()
    }
    config = replace(config, worker=None, engines=engines)
    _check_names([*config.rubric, *engines], path.name)
    if taken := [name for name in engines if name in ("critic", "supervisor")]:
        flaw = f"an engine cannot be called {quoted(taken[0])}. Rename it."
    elif idle := [name for name, role in config.roles.items() if not role.run]:
        flaw = f"there is no command for {listed(idle)}. Give a `worker`, or a `run` for each."
    elif absolute := [p for p in (*config.paths, *config.protect, *config.hide) if p[0] == "/"]:
        flaw = f"{quoted(absolute[0])} is absolute. Give paths from this file's folder."
    else:
        return config
    raise InputError(f"{path.name}: {flaw}")


def read_rubric(given: str) -> dict[str, Item]:
    """`--rubric`: a YAML file like the `rubric` key, or questions, one a line, in a file or not."""
    is_file = os.path.isfile(given)  # noqa: PTH113 - Path raises for a question of many words
    if is_file and given.lower().endswith((".yaml", ".yml")):
        content = read_yaml(Path(given))
        content = content.get("rubric", content) if isinstance(content, dict) else content
    elif is_file or " " in given:
        text = _read_text(Path(given)) if is_file else given
        lines = (_BULLET.sub("", line).strip() for line in text.splitlines())
        content = [line for line in lines if line and not line.startswith("#")]
    else:
        raise InputError(f"--rubric: there is no file {quoted(given)}. Give a file, or a question.")
    if isinstance(content, list):
        content = {f"item-{n}": {"ask": question} for n, question in enumerate(content, 1)}
    if not content:
        raise InputError("--rubric has no items. Give at least one question or command.")
    return checked_rubric(content, "--rubric")


def checked_rubric(items: Any, source: str) -> dict[str, Item]:
    rubric = checked(_spelled_out({"rubric": items}, source)["rubric"], dict[str, Item], source)
    _check_names(rubric, source)
    return rubric


def _read_text(path: Path) -> str:
    if not path.is_file() or path.stat().st_size > MAX_BRIEF_BYTES:
        raise InputError(f"{path} must be a file of at most {MAX_BRIEF_BYTES:,} bytes.")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8. Save it in that encoding.") from None


def _spelled_out(values: Any, source: str) -> Any:
    """Expand the short forms: a bare command for `{run: ...}`, and one path for a list."""
    if not isinstance(values, dict):
        return values

    def command(value: Any) -> Any:
        if not isinstance(value, str | dict | None):
            raise InputError(
                f"{source}: YAML reads a command as {quoted(value)}. Give it as one line, in "
                "quotes if need be, or as a mapping with `run`."
            )
        return {"run": value} if isinstance(value, str) else value or {}

    # A bare `eval:` asks for the default one. Dropping it would approve work on the rubric alone.
    found = {key: value for key, value in values.items() if value is not None or key == "eval"}
    for key, value in found.items():
        if key in ("eval", "worker", "critic", "supervisor"):
            found[key] = command(value)
        elif key in ("paths", "protect", "hide") and isinstance(value, str):
            found[key] = [value]
        elif key in ("rubric", "engines") and isinstance(value, dict):
            found[key] = {str(name): command(each) for name, each in value.items()}
        elif key == "engines" and isinstance(value, list):
            found[key] = {str(name): {} for name in value}
        elif key == "rubric":
            raise InputError(f"{source}: give each rubric item a name, as in `lint: ruff check`.")
    return found


def _check_names(names: Iterable[str], source: str) -> None:
    if odd := [name for name in names if not _NAME.fullmatch(name)]:
        cure = "Use up to 60 letters, digits, spaces and `_.-`."
        raise InputError(f"{source}: {quoted(odd[0])} cannot be a name. {cure}")
