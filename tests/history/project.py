"""A project's runs without pytest, through the history and the gate as in `conclude`."""

from msgspec.structs import replace

from pytest_convergence.assessment import assess
from pytest_convergence.history import append_run, locked, log, with_history
from pytest_convergence.model.rows import trial_from_row
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings, checked

FILE = "test_eval.py::test_answer"


def weak(task):
    return task % 4 == 0


def strong(task):
    return True


def is_pinned(task):
    return task % 3 == 0


def tuned(task):
    """Better than `weak` on the visible tasks only."""
    return weak(task) or not is_pinned(task)


class Project:
    def __init__(self, root):
        self.root = root
        self.path = root / "convergence-results" / "history.jsonl"
        self.count = 0

    @property
    def entries(self):
        return list(log.read(self.path))

    def run(self, arms, *, tasks=range(60), pinned=is_pinned, source="v1", facts=None, **settings):
        """`arms` are functions of the task's number; `source` is the eval's fingerprint."""
        settings = checked({"arms": settings.pop("params", {}), **settings}, Settings, "test")
        trials = [
            trial_from_row(
                {
                    "task": f"{FILE}[{'secret' if pinned(task) else 'open'}-{task}]",
                    "arm": arm,
                    "seed": 1,
                    "heldout": pinned(task),
                    "fingerprint": source,
                    "slice": ("even", "odd")[task % 2],
                    **(got if isinstance(got := behave(task), dict) else {"passed": got}),
                }
            )
            for arm, behave in arms.items()
            for task in tasks
        ]
        self.count += 1
        run = replace(Run(id=f"run-{self.count}", source="pytest", arms=tuple(arms)), **facts or {})
        with locked(self.path):
            run = with_history(self.path, run, settings, (), trials)
            result = assess(trials, settings, run)
            append_run(self.path, result, run, settings, (), trials)
        return result

    def spend_looks(self, count, **options):
        for _ in range(count):
            result = self.run({"control": weak, f"tuned-{self.count}": tuned}, **options)
            assert result.comparisons[0].heldout.looked


def none_pinned(task):
    return False
