from pytest_convergence.report.details.tables import Measure as Measure
from pytest_convergence.report.details.tables import estimate_table as estimate_table
