"""Run a planner on made-up outcomes, with any number of trials in flight."""

import random
from typing import NamedTuple

from msgspec.structs import replace

from pytest_convergence.assessment import assess
from pytest_convergence.model.result import Result
from pytest_convergence.model.run import Baseline, Run
from pytest_convergence.model.settings import settings_from
from pytest_convergence.model.trials import Task, Trial, TrialKey, stable_fraction
from pytest_convergence.schedule import Planner

ARMS = ("control", "candidate")
SAVED = Baseline(path="saved", arm="control", run_id="saved")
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


def trial_of(task, key, fields, *, confirmation=False, purpose=None):
    """`fields` is whether it passed, or the trial's fields."""
    fields = fields if isinstance(fields, dict) else {"passed": bool(fields)}
    return Trial(
        task=key.task,
        arm=key.arm,
        seed=key.seed,
        slice=task.slice,
        cluster=task.cluster,
        critical=task.critical,
        heldout=task.heldout,
        confirmation=confirmation,
        purpose=purpose,
        **{"outcome": "passed" if fields["passed"] else "missed", **fields},
    )


def saved_control(tasks, seeds, outcome):
    """The control's trials, as a baseline supplies them."""
    return [
        replace(trial_of(task, key, outcome(key)), reused=True)
        for task in tasks
        for key in (TrialKey(task.name, ARMS[0], seed) for seed in range(1, seeds + 1))
    ]


def play(tasks, settings, outcome, *, baseline=False, order_seed=0):
    """The result of one run, in which `outcome(key)` says how each trial ends."""
    run = {"order_seed": order_seed}
    return _driven(tasks, settings, outcome, run, (), baseline, 1, None).result


def drive(
    tasks, outcome, *, run=None, known=(), baseline=False, jobs=1, killed_after=None, **settings
):
    """`run` holds fields of the Run. With several jobs, trials end in a shuffled order."""
    settings = settings_from(settings, "test")
    return _driven(tasks, settings, outcome, run, known, baseline, jobs, killed_after)


def _driven(tasks, settings, outcome, run, known, baseline, jobs, killed_after):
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
        key, fresh, purpose = running.pop(rng.randrange(len(running)))
        trials.append(
            trial_of(named[key.task], key, outcome(key), confirmation=fresh, purpose=purpose)
        )
        planner.finish(trials[-1])
    run = replace(run, planned=planner.planned, stop=planner.stop)
    return Played(planner, trials, assess(trials, settings, run))
