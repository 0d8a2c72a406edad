"""The settings: what they are, where they are read from, and how mistakes are reported."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from pytest_convergence.errors import InputError
from pytest_convergence.model.trials import BUILT_IN_FLAGS, Amount, Number
from pytest_convergence.text import quoted, suggestion
from pytest_convergence.yaml_files import read_yaml

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

GateMode = Literal["promote", "no-regression", "none"]
Direction = Literal["higher", "lower"]
Share = Annotated[float, Meta(ge=0, le=1)]
Margin = Annotated[float, Meta(gt=0, lt=1)]  # a share of the range
Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]
T = TypeVar("T")

SETTINGS_FILE = "convergence.yaml"
_EXAMPLES = {
    "arms": 'arms: {"off": {rounds: 1}, "on": {rounds: 4}}',
    "metrics": "metrics: {citations: {better: higher}, hallucination: {max: 0.05}}",
    "signals": "signals: {content_similarity: {threshold: 0.8}, search_utilization: false}",
}


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A mapping that people write: an unknown key is a mistake."""


class MetricRule(Section, frozen=True):
    better: Direction | None = None
    max: Number | None = None
    min: Number | None = None
    max_increase: Amount | None = None  # relative to the control: 0.5 allows half as much again
    range: tuple[Number, Number] | None = None
    margin: Margin | None = None


class Price(Section, frozen=True):
    """Dollars for a million tokens."""

    input: Amount
    output: Amount


class SignalRule(Section, frozen=True):
    threshold: Amount | None = None
    interventions: tuple[str, ...] | None = None
    method: Literal["indel", "difflib"] = "indel"  # content_similarity only


class Settings(Section, frozen=True):
    hypothesis: str | None = None
    suite: str | None = None  # tells several suites of one repository apart
    arms: dict[str, dict[str, Any] | None] = {}
    seeds: Annotated[int, Meta(ge=1, le=10_000)] = 3

    gate: GateMode = "promote"
    shadow: bool = False
    scope: Literal["tasks", "suite"] = "tasks"
    primary: str | None = None
    metrics: dict[str, MetricRule] = {}
    score_range: tuple[Number, Number] | None = None
    max_error_rate: Share = 0.1
    max_drop: Share = 0.2
    margin: Margin | None = None
    max_seeds: Annotated[int, Meta(ge=1, le=10_000)] | None = None  # None: chosen from the plan
    min_sigma: Amount = 1.0

    signals: dict[str, SignalRule | bool] = {}
    max_search_rounds: Positive = 5
    short_task_types: tuple[str, ...] = ("email", "github", "review", "recall", "queue")

    confirm: bool | None = None  # None: only under no-regression
    max_confirm_trials: Count | None = None  # None: the size of the plan, at least 100
    max_broken: Count | None = None
    early_stop: bool = False
    budget: Amount | None = None

    jobs: Annotated[int, Meta(ge=1, le=1024)] = 1
    overlap: Annotated[int, Meta(ge=1, le=4096)] = 1
    retries: Count = 3
    timeout: Annotated[float, Meta(gt=0)] | None = None  # seconds per trial

    reuse: bool | None = None  # None: only against a commit, and only from known providers
    reuse_days: Annotated[float, Meta(gt=0)] = 7
    fresh: bool = False
    model_hosts: tuple[str, ...] = ()
    prices: dict[str, Price] = {}
    publish_transcripts: bool = False

    eval_files: tuple[str, ...] = ()
    system_files: tuple[str, ...] = ()
    install: str | None = None  # builds the control's environment, where dependencies differ

    holdout: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    looks: Positive = 5
    visible_only: bool = False
    seed_offset: Count = 0  # added to the seed that an eval sees
    history: str | None = None  # None: history.jsonl in the results folder
    recipes: dict[str, tuple[str, ...]] = {}  # the controller's groups of arms
    strategy: str = "epsilon-greedy"

    out: str = "convergence-results"
    plugins: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for bounds in (self.score_range, *(rule.range for rule in self.metrics.values())):
            if bounds and bounds[0] >= bounds[1]:
                raise ValueError(f"the range {list(bounds)} must give its lower end first")
        if self.primary and not self.direction(self.primary):
            raise ValueError(
                f"the primary metric {quoted(self.primary)} has no direction; check its spelling, "
                "or give it `better: higher` or `better: lower` under `metrics`"
            )

    @property
    def confirms(self) -> bool:
        return self.gate == "no-regression" if self.confirm is None else self.confirm

    def rule(self, metric: str) -> MetricRule:
        return self.metrics.get(metric) or MetricRule()

    def direction(self, metric: str) -> Direction | None:
        return self.rule(metric).better or _DIRECTIONS.get(metric)

    def gates_on(self, metric: str) -> bool:
        """Whether getting worse in this metric blocks. Cost, latency and tokens do on request."""
        return metric in _GATING or metric == self.primary or bool(self.rule(metric).better)

    def declared_range(self, metric: str) -> tuple[float, float] | None:
        return self.rule(metric).range or (self.score_range if metric == "score" else None)


_GATING: dict[str, Direction] = {"passed": "higher", "score": "higher", **BUILT_IN_FLAGS}
_DIRECTIONS: dict[str, Direction] = {
    **_GATING,
    "cost_usd": "lower",
    "latency_ms": "lower",
    "tokens": "lower",
}


def load_settings(
    root: Path, overrides: Mapping[str, Any] | None = None, *, defaults: Mapping[str, Any] = {}
) -> Settings:
    """The settings of the project at `root`. Overrides win, except those that are `None`."""
    source, values = _project_values(root)
    settings_from(values, source)
    given = {key: value for key, value in (overrides or {}).items() if value is not None}
    if "margin" in given and values.get("gate") == "promote":
        del values["gate"]
    if given.get("gate") == "promote":
        values.pop("margin", None)
    return settings_from({**defaults, **values, **given}, "options")


def settings_from(values: Any, source: str) -> Settings:
    """Settings as a person wrote them. A margin may be a percentage, and sets the gate."""
    if not isinstance(values, Mapping):
        return checked(values, Settings, source)
    values = _with_margin_as_share(values, source)
    if isinstance(rules := values.get("metrics"), Mapping):
        values["metrics"] = {n: _with_margin_as_share(rule, source) for n, rule in rules.items()}
    if values.get("margin") is not None and values.setdefault("gate", "no-regression") == "promote":
        raise InputError(
            f"{source}: a margin asks whether a change is no worse, and `promote` whether it is "
            "better. Choose one."
        )
    return checked(values, Settings, source)


def _with_margin_as_share(values: Any, source: str) -> Any:
    if not isinstance(values, Mapping):
        return values
    found = re.fullmatch(r"\s*(\d*\.?\d+)\s*(%?)\s*", str(values.get("margin")))
    if not found:
        return dict(values)
    share = float(found[1]) / (100 if found[2] else 1)
    if not 0 < share < 1:
        raise InputError(
            f"{source}: the margin cannot be {quoted(found[0])}. It is a share of the range: "
            "write five points as 5% or 0.05."
        )
    return {**values, "margin": share}


def check_range(metric: str, value: float, settings: Settings) -> None:
    bounds = settings.declared_range(metric)
    if bounds and not bounds[0] <= value <= bounds[1]:
        raise InputError(
            f"{quoted(metric)} is {value:g}, outside its declared range of {bounds[0]:g} to "
            f"{bounds[1]:g}. Fix the value, or the range in the settings."
        )


def checked(values: Any, kind: type[T], source: str) -> T:
    """Validate what a person wrote, naming the nearest key or choice where one is misspelt."""
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        message = str(error).replace("`$.", "`")
        found = re.match(
            r"Object contains unknown field `(.*?)`|Invalid enum value '(.*?)'", message
        )
        hint = ""
        if found:
            word = found[found.lastindex or 1]
            words = _vocabulary(kind, "properties" if found[1] else "enum")
            hint = " " + (
                "It belongs under another key." if word in words else suggestion(word, words)
            )
            message = message.replace("Object contains unknown field", "Unknown key")
        elif kind is Settings and (section := re.search(r"`(arms|metrics|signals)\b", message)):
            hint = f" Write it like `{_EXAMPLES[section[1]]}`."
        raise InputError(f"{source}: {message}.{hint}") from None


def _project_values(root: Path) -> tuple[str, Any]:
    yaml_file, pyproject = root / SETTINGS_FILE, root / "pyproject.toml"
    table = None
    if pyproject.is_file():
        try:
            document = tomllib.loads(pyproject.read_text("utf-8-sig"))
        except ValueError as error:
            raise InputError(f"{pyproject} cannot be read as TOML: {error}") from None
        table = document.get("tool", {}).get("convergence")
    if not yaml_file.is_file():
        if yaml_file.with_suffix(".yml").is_file():
            raise InputError(f"Rename convergence.yml to {SETTINGS_FILE}, the name that is read.")
        return "[tool.convergence] in pyproject.toml", table or {}
    if table is not None:
        raise InputError(
            f"Settings stand both in {SETTINGS_FILE} and under [tool.convergence] in "
            "pyproject.toml. Keep one of the two."
        )
    return SETTINGS_FILE, read_yaml(yaml_file) or {}


def _vocabulary(kind: type, part: str) -> list[str]:
    """Every key ("properties") or every choice ("enum") in the type's schema."""
    words: set[str] = set()
    pending: list[Any] = [msgspec.json.schema(kind)]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            words.update(map(str, node.get(part, ())))
            pending.extend(node.values())
        elif isinstance(node, list):
            pending.extend(node)
    return sorted(words)
