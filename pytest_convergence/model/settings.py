"""The settings: what they are, where they are read from, and how mistakes are reported."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from pytest_convergence.errors import InputError
from pytest_convergence.model.metrics import BUILT_IN_FLAGS, built_in
from pytest_convergence.model.metrics import Direction as Direction
from pytest_convergence.model.settings_files import SETTINGS_FILE as SETTINGS_FILE
from pytest_convergence.model.settings_files import project_values
from pytest_convergence.model.trials import Amount, Number
from pytest_convergence.text import quoted, suggestion

GateMode = Literal["promote", "no-regression", "none"]
Share = Annotated[float, Meta(ge=0, le=1)]
Margin = Annotated[float, Meta(gt=0, lt=1)]  # a share of the range
Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]
T = TypeVar("T")

_SHARES = frozenset(
    {"margin", "max_drop", "max_error_rate", "holdout", "max", "min", "max_increase"}
)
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
    ignore_changes: tuple[str, ...] = ()  # variables and options on which no trial depends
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
        for name, rule in self.metrics.items():
            is_share = name == "passed" or name in BUILT_IN_FLAGS
            check_limits(name, rule, (0.0, 1.0) if is_share else self.declared_range(name))
        if self.primary and not self.direction(self.primary):
            raise ValueError(
                f"the primary metric {quoted(self.primary)} has no direction; check its spelling, "
                "or give it `better: higher` or `better: lower` under `metrics`"
            )

    @property
    def confirms(self) -> bool:
        return self.gate == "no-regression" if self.confirm is None else self.confirm

    def most_lost(self, total: int) -> float:
        """How many of these may lack a result. One always may."""
        return max(1, self.max_error_rate * total + 1e-9)

    def rule(self, metric: str) -> MetricRule:
        return self.metrics.get(metric) or MetricRule()

    def direction(self, metric: str) -> Direction | None:
        return self.rule(metric).better or built_in(metric).better

    def gates_on(self, metric: str) -> bool:
        """Whether getting worse in this metric blocks. Cost, latency and tokens do on request."""
        rule = self.rule(metric)
        return built_in(metric).gates or metric == self.primary or bool(rule.better or rule.margin)

    def declared_range(self, metric: str) -> tuple[float, float] | None:
        return self.rule(metric).range or (self.score_range if metric == "score" else None)


def load_settings(
    root: Path, overrides: Mapping[str, Any] | None = None, *, defaults: Mapping[str, Any] = {}
) -> Settings:
    """The settings of the project at `root`. Overrides win, except those that are `None`."""
    source, values = project_values(root)
    settings_from(values, source)
    given = {key: value for key, value in (overrides or {}).items() if value is not None}
    return overridden({**defaults, **values}, given)


def overridden(values: Mapping[str, Any], options: Mapping[str, Any]) -> Settings:
    """An option that asks for a margin, or for a promotion, replaces the settings' question."""
    values = dict(values)
    if "margin" in options:
        values.pop("gate", None)
    if options.get("gate") == "promote":
        values.pop("margin", None)
    return settings_from({**values, **options}, "options")


def settings_from(values: Any, source: str) -> Settings:
    """Settings as a person wrote them. A share may be a percentage, and a margin sets the gate."""
    if not isinstance(values, Mapping):
        return checked(values, Settings, source)
    values = _with_shares(values, source)
    if isinstance(rules := values.get("metrics"), Mapping):
        values["metrics"] = {name: _with_shares(rule, source) for name, rule in rules.items()}
    if values.get("margin") is not None and values.setdefault("gate", "no-regression") == "promote":
        raise InputError(
            f"{source}: a margin asks whether a change is no worse, and `promote` whether it is "
            "better. Choose one."
        )
    return checked(values, Settings, source)


def _with_shares(values: Any, source: str) -> Any:
    if not isinstance(values, Mapping):
        return values
    shares = dict(values)
    for key in _SHARES & values.keys():
        if found := re.fullmatch(r"\s*(\d*\.?\d+)\s*(%?)\s*", str(values[key])):
            shares[key] = float(found[1]) / (100 if found[2] else 1)
            if key == "margin" and not 0 < shares[key] < 1:
                raise InputError(
                    f"{source}: the margin cannot be {quoted(found[0])}. It is a share of the "
                    "range: write five points as 5% or 0.05."
                )
    return shares


def check_limits(metric: str, rule: MetricRule, bounds: tuple[float, float] | None) -> None:
    """A limit that no value can pass would gate nothing, such as 5 where 5% was meant."""
    for key, limit in (("max", rule.max), ("min", rule.min)):
        if bounds and limit is not None and not bounds[0] <= limit <= bounds[1]:
            raise InputError(
                f"{quoted(metric)} lies between {bounds[0]:g} and {bounds[1]:g}, so its `{key}` "
                f"cannot be {limit:g}. Write a share as 0.05 or 5%"
            )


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
        unknown = re.match(r"Object contains unknown field `(.*?)`", message)
        wrong = re.match(r"Invalid enum value '(.*?)' - at `.*?(\w+)`", message)
        keys = _keys_of(kind) if unknown or wrong else {}
        hint = ""
        if unknown:
            elsewhere = unknown[1] in keys
            hint = (
                " It belongs under another key."
                if elsewhere
                else f" {suggestion(unknown[1], keys)}"
            )
            message = message.replace("Object contains unknown field", "Unknown key")
        elif wrong and keys.get(wrong[2]):
            hint = f" {suggestion(wrong[1], keys[wrong[2]])}"
        elif kind is Settings and (section := re.search(r"`(arms|metrics|signals)\b", message)):
            hint = f" Write it like `{_EXAMPLES[section[1]]}`."
        elif re.match(r"Expected `(float|int)\b[^`]*`, got `str`", message):
            hint = " Write a plain number, with no unit or percent sign."
        raise InputError(f"{source}: {message}.{hint}") from None


def _keys_of(kind: type) -> dict[str, list[str]]:
    """Every key at any level of the type, with its choices if it has any."""
    sections = msgspec.json.schema(kind).get("$defs", {}).values()
    return {
        key: [choice for form in field.get("anyOf", [field]) for choice in form.get("enum", ())]
        for section in sections
        for key, field in sorted(section.get("properties", {}).items())
    }
