from pytest_convergence.history.run_digest import tasks_of

__all__ = ["tasks_of"]
