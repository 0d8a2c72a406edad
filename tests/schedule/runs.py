"""Run a planner on made-up outcomes, with any number of trials in flight."""

import random
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from pytest_convergence.assessment import assess
from pytest_convergence.gate.comparison import contrasts_of
from pytest_convergence.gate.data import RunData
from pytest_convergence.gate.rules import gates_of
from pytest_convergence.model.run import Baseline, Run
from pytest_convergence.model.settings import Settings, settings_from
from pytest_convergence.model.trials import Task, Trial, TrialKey, stable_fraction
from pytest_convergence.schedule import Planner

ARMS = ("control", "candidate")
SAVED = Baseline(path="saved", arm="control", run_id="saved")
VOID = {"passed": False, "outcome": "void"}
ERRORED = {"passed": False, "outcome": "errored"}


@dataclass
class Played:
    planner: Planner
    trials: list  # in the order in which they ended, after the known ones
    settings: Settings
    run: Run

    @cached_property
    def result(self):
        return assess(self.trials, self.settings, self.run)

    @cached_property
    def passed(self):
        return gate_passes(self.trials, self.settings, self.run)

    @property
    def paid(self):
        """The trials that were not reused."""
        return sum(not trial.reused for trial in self.trials)

    @property
    def ending(self):
        """All that the result is made from."""
        return sorted(self.trials, key=lambda trial: trial.key), self.run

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


def gate_passes(trials, settings, run=None):
    """The decision on two or more arms, without the figures that only a report needs."""
    contrasts = contrasts_of(RunData.of(trials, settings, run or Run(arms=ARMS)))
    cleared = (all(gate.passed for gate in gates_of(contrast)) for contrast in contrasts)
    return any(cleared) if settings.gate == "promote" else all(cleared)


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


def trial_of(task, key, fields, confirmation=False, purpose=None):
    """`fields` is whether it passed, or the trial's fields."""
    passed = bool(fields["passed"] if isinstance(fields, dict) else fields)
    trial = Trial(
        task=key.task,
        arm=key.arm,
        seed=key.seed,
        passed=passed,
        outcome="passed" if passed else "missed",
        slice=task.slice,
        cluster=task.cluster,
        critical=task.critical,
        heldout=task.heldout,
        confirmation=confirmation,
        purpose=purpose,
    )
    return replace(trial, **fields) if isinstance(fields, dict) else trial


def saved_control(tasks, seeds, outcome):
    """The control's trials, as a baseline supplies them."""
    return [
        replace(trial_of(task, key, outcome(key)), reused=True)
        for task in tasks
        for key in (TrialKey(task.name, ARMS[0], seed) for seed in range(1, seeds + 1))
    ]


def drive(
    tasks, outcome, *, run=None, known=(), baseline=False, jobs=1, killed_after=None, **settings
):
    """`run` holds fields of the Run. With several jobs, trials end in a shuffled order."""
    settings = settings_from(settings, "test")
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
        key, fresh, purpose = running.pop(rng.randrange(len(running)) if jobs > 1 else 0)
        trials.append(trial_of(named[key.task], key, outcome(key), fresh, purpose))
        planner.finish(trials[-1])
    return Played(
        planner, trials, settings, replace(run, planned=planner.planned, stop=planner.stop)
    )
