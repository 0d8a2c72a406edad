"""How a comparison is likely to end, from part of its plan."""

from pytest_convergence.gate.forecast.forecaster import Forecaster, Population, Size
from pytest_convergence.gate.forecast.model import HOPELESS, UNKNOWN, Clearance

__all__ = ["HOPELESS", "UNKNOWN", "Clearance", "Forecaster", "Population", "Size"]
