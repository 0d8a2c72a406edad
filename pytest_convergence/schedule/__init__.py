"""What to run next: order, shards, early stopping, the budget and confirmation."""

from pytest_convergence.schedule.planner import Assignment, Planner, paid

__all__ = ["Assignment", "Planner", "paid"]
