"""Which tasks look broken, which fresh seeds would settle that, and what those seeds say."""

from pytest_convergence.gate.confirmation.confirmer import Confirmer
from pytest_convergence.gate.confirmation.findings import judge_confirmation

__all__ = ["Confirmer", "judge_confirmation"]
