"""The rules, in the order of their gates. A new one is a subclass of `Rule`, and a line here."""

from collections.abc import Iterator

from pytest_convergence.gate.data import ArmData
from pytest_convergence.gate.rules.base import Rule
from pytest_convergence.gate.rules.guardrails import Guardrails
from pytest_convergence.gate.rules.harm import Harm
from pytest_convergence.gate.rules.limits import Critical, Limits
from pytest_convergence.gate.rules.loss import Margin, MaxDrop, Regression
from pytest_convergence.gate.rules.promotion import Promotion
from pytest_convergence.gate.rules.signals import Signals
from pytest_convergence.gate.rules.verified import Failures, Verified
from pytest_convergence.model.result import Gate

RULES: tuple[Rule, ...] = (
    Verified(),
    Failures(),
    Regression(),
    Margin(),
    MaxDrop(),
    Guardrails(),
    Harm(),
    Limits(),
    Critical(),
    Promotion(),
    Signals(),
)


def gates_of(arm: ArmData) -> Iterator[Gate]:
    for rule in RULES:
        yield from rule.gates(arm)
