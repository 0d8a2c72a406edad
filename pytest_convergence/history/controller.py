from pytest_convergence.controller.decision import arms_to_skip

__all__ = ["arms_to_skip"]
