"""What earlier runs mean for this one: the looks left, the frozen eval and the champions."""

from pytest_convergence.history.log import history_path, locked
from pytest_convergence.history.record import append_run, with_history
from pytest_convergence.history.run_digest import tasks_of

__all__ = ["append_run", "history_path", "locked", "tasks_of", "with_history"]
