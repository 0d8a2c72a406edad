"""The settings and the arms of a pytest run, from its options, its files and its hooks."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import pytest
from msgspec.structs import replace

from pytest_convergence.errors import InputError
from pytest_convergence.hooks import import_plugins
from pytest_convergence.model.settings import Settings, checked, load_settings
from pytest_convergence.text import encodable, quoted, suggestion

WORKING_TREE = "working-tree"
_OVERRIDES = (
    *("seeds", "gate", "margin", "shadow", "early_stop", "budget"),
    *("jobs", "overlap", "timeout", "retries", "reuse", "fresh", "install"),
)


@contextmanager
def as_usage_error() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise pytest.UsageError(str(error)) from None


def settings_of(config: pytest.Config) -> Settings:
    """Load the settings, and register the modules that they name as plugins."""
    option, root = config.option, config.rootpath
    overrides = {name: getattr(option, f"convergence_{name}") for name in _OVERRIDES}
    if option.convergence_no_confirm:
        overrides["confirm"] = False
    if option.convergence_out is not None:
        overrides["out"] = str(given_path(config, option.convergence_out, root))
    given = json.loads(option.convergence_settings or "{}")
    if option.convergence_in_commit:  # only the arms' params are the commit's own
        settings = replace(checked(given, Settings, "options"), arms=load_settings(root).arms)
    else:
        defaults = {} if option.convergence_against is None else {"gate": "no-regression"}
        settings = load_settings(root, overrides | given, defaults=defaults)
        more = option.convergence_eval_files or ()
        settings = replace(settings, eval_files=(*settings.eval_files, *more))
    for module in import_plugins(settings.plugins, root):
        if not config.pluginmanager.is_registered(module):
            config.pluginmanager.register(module)
    return settings


def given_path(config: pytest.Config, text: str, read_from: Path) -> Path:
    """A path as it was typed, kept relative where it means the same from `read_from`."""
    if not text:
        raise InputError("An option that takes a path is empty. Give the path, or leave it out.")
    path, typed_in = Path(text).expanduser(), config.invocation_params.dir
    return path if typed_in == read_from else typed_in / path


def with_hooked_arms(settings: Settings, config: pytest.Config) -> Settings:
    arms = dict(settings.arms)
    for more in reversed(config.hook.pytest_convergence_arms()):
        if not isinstance(more, Mapping) or not all(
            isinstance(name, str) and isinstance(params or {}, Mapping)
            for name, params in more.items()
        ):
            raise InputError(
                "pytest_convergence_arms must return each arm's name with a mapping of its "
                'params, such as {"control": {"rounds": 1}}.'
            )
        arms |= {name: {**(arms.get(name) or {}), **(more[name] or {})} for name in more}
    return replace(settings, arms=arms)


def chosen_arms(config: pytest.Config) -> tuple[str, ...]:
    """The arms of the run, the control first. Against a commit they are its two sides."""
    ref: str | None = config.option.convergence_against
    if ref is None:
        return named_arms(config)
    if not ref.strip():
        raise InputError("--against needs a branch, a tag or a commit, such as --against main.")
    if len(named_arms(config)) > 1:
        raise InputError(
            "--against compares one arm with the same arm in a commit. Name one in --arms, or none."
        )
    if config.option.convergence_controller:
        raise InputError("--controller chooses among candidates, and --against has one. Drop it.")
    label = ref[:7] if re.fullmatch(r"[0-9a-f]{40,64}", ref) else encodable(ref)
    return f"commit-{label}" if label == WORKING_TREE else label, WORKING_TREE


def arm_of_both_sides(config: pytest.Config, settings: Settings) -> str | None:
    """Against a commit, the arm that the evals see: the one that is named, or else the first."""
    if config.option.convergence_against is None:
        return None
    first = next(iter(settings.arms), "default")
    name = next(iter(named_arms(config)), first)
    is_new = config.option.convergence_in_commit and settings.arms and name not in settings.arms
    return first if is_new else name


def named_arms(config: pytest.Config) -> tuple[str, ...]:
    """The arms that --arms names; none without it."""
    given: str | None = config.option.convergence_arms
    if given is None:
        return ()
    arms = tuple(encodable(name.strip()) for name in given.split(","))
    if not all(arms):
        raise InputError(f"--arms {quoted(given)} lacks a name. Write it as control,candidate.")
    if repeated := [name for name in arms if arms.count(name) > 1]:
        raise InputError(
            f"--arms names {quoted(repeated[0])} twice. To compare an arm with itself, give it "
            "a second name."
        )
    return arms


def check_arms(arms: tuple[str, ...], settings: Settings) -> None:
    for name in arms:
        if settings.arms and name not in settings.arms:
            raise InputError(f"There is no arm {quoted(name)}. {suggestion(name, settings.arms)}")


def is_debugging(config: pytest.Config) -> bool:
    return bool(config.getoption("usepdb", False) or config.getoption("trace", False))


def chosen_shard(config: pytest.Config) -> tuple[int, int] | None:
    given: str | None = config.option.convergence_shard
    if given is None:
        return None
    found = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", given)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(f"--shard cannot be {quoted(given)}. Write I/N, from 1/N up to N/N.")
    return int(found[1]), int(found[2])
