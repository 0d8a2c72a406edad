"""Run a planner on made-up outcomes, with any number of trials in flight."""

import random
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.replay import ARMS, SAVED, saved_control, trial_of
from pytest_convergence.assessment import assess
from pytest_convergence.model.result import Result
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings, checked
from pytest_convergence.model.trials import Task, stable_fraction
from pytest_convergence.schedule import Planner

VOID = {"passed": False, "outcome": "void"}
ERRORED = {"passed": False, "outcome": "errored"}


class Played(NamedTuple):
    planner: Planner
    trials: list  # in the order in which they ended, after the known ones
    result: Result

    @property
    def keys(self):
        return {trial.key for trial in self.trials}

    @property
    def fresh(self):
        return [trial for trial in self.trials if trial.confirmation]

    @property
    def share(self):
        return (len(self.trials) - len(self.fresh)) / self.planner.planned

    @property
    def confirmation(self):
        return self.result.comparisons[0].confirmation


def suite(count, **marks):
    """Tasks named by number. A mark is a function of that number."""
    return [
        Task(name=str(number), **{mark: of(number) for mark, of in marks.items()})
        for number in range(count)
    ]


def chance(key, rate, salt=0):
    """Whether this trial passes: the same whenever it is run."""
    return stable_fraction(f"{salt}:{key}") < rate


def at_rates(salt=0, **rates):
    """Each arm's pass rate, as a number or a function of the task's number."""

    def outcome(key):
        rate = rates[key.arm]
        return chance(key, rate(int(key.task)) if callable(rate) else rate, salt)

    return outcome


def drive(
    tasks, outcome, *, run=None, known=(), baseline=False, jobs=1, killed_after=None, **settings
):
    """`run` holds fields of the Run. With several jobs, trials end in a shuffled order."""
    settings = checked(settings, Settings, "test")
    run = Run(**{"source": "pytest", "arms": ARMS, **(run or {})})
    trials = list(known)
    if baseline:
        run = replace(run, baseline=replace(SAVED, unmatched=() if baseline is True else baseline))
        matched = [task for task in tasks if task.name not in run.baseline.unmatched]
        trials = trials or saved_control(matched, settings.seeds, outcome)
    planner = Planner(tasks, settings, run, trials)
    named, running, rng = {task.name: task for task in tasks}, [], random.Random(jobs)
    while len(trials) != killed_after:
        while len(running) < jobs and (assignment := planner.next()):
            running.append(assignment)
        if not running:
            assert planner.remaining == 0
            break
        key, fresh, _ = running.pop(rng.randrange(len(running)))
        trials.append(trial_of(named[key.task], key, outcome(key), confirmation=fresh))
        planner.finish(trials[-1])
    run = replace(run, planned=planner.planned, stop=planner.stop)
    return Played(planner, trials, assess(trials, settings, run))
