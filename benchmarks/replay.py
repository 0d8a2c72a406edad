"""Drive the planner and the gate on outcomes that are looked up instead of run."""

import os
from concurrent.futures import ProcessPoolExecutor

from msgspec.structs import replace

from pytest_convergence.assessment import assess
from pytest_convergence.model.run import Baseline, Run
from pytest_convergence.model.trials import Trial, TrialKey
from pytest_convergence.schedule import Planner

ARMS = ("control", "candidate")
SAVED = Baseline(path="saved", arm="control", run_id="saved")


def trial_of(task, key, fields, *, confirmation=False):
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
    run = Run(
        source="pytest", arms=ARMS, order_seed=order_seed, baseline=SAVED if baseline else None
    )
    trials = saved_control(tasks, settings.seeds, outcome) if baseline else []
    planner = Planner(tasks, settings, run, trials)
    named = {task.name: task for task in tasks}
    while assignment := planner.next():
        key, confirmation, _ = assignment
        trials.append(trial_of(named[key.task], key, outcome(key), confirmation=confirmation))
        planner.finish(trials[-1])
    return assess(trials, settings, replace(run, planned=planner.planned, stop=planner.stop))


def on_every_core(function, jobs):
    with ProcessPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(function, jobs, chunksize=8))
