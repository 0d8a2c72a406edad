"""Simulated runs under a margin, for the tests and the benchmark."""

import numpy as np

from pytest_convergence.stats.betting import Sweeps, default_cap, margin_status

MIXED = np.repeat([1.0, 0.6, 0.0], [25, 15, 10])


def lose(rates, loss, rng, *, how):
    """Pass rates that are lower by exactly `loss`, and the tasks that the change touched."""
    count = len(rates)
    touched = np.ones(count, bool)
    if how == "fifth":
        touched[:] = False
        while rates[touched].sum() <= loss * count:
            touched = rng.permutation(count) < count // 5
    if how != "broken":
        return rates * (1 - touched * loss * count / rates[touched].sum()), touched
    order = np.lexsort((rng.random(count), -rates))
    left = (loss * count - (rates[order].cumsum() - rates[order])).clip(0)
    lowered = rates.copy()
    lowered[order] -= np.minimum(rates[order], left)
    return lowered, lowered < rates


def differences(control, candidate, touched, seeds, rng, *, shared=False, scores=False):
    """With shared calls, a task that the change did not touch has one answer for both arms."""

    def draw(rates):
        if scores:
            return rng.beta(8 * rates[:, None] + 1e-9, 8 * (1 - rates[:, None]) + 1e-9, shape)
        return (rng.random(shape) < rates[:, None]).astype(float)

    shape = (len(control), seeds)
    return (draw(candidate) - draw(control)) * (touched[:, None] if shared else 1)


def run(control, candidate, touched, rng, *, margin=0.05, planned=3, lost=0.0, **kind):
    """How a run ends, and after how many seeds. `lost` is the share of pairs that are void."""
    cap = default_cap(len(control), margin, planned)
    drawn = differences(control, candidate, touched, cap, rng, **kind)
    tasks, seeds = np.nonzero(rng.random(drawn.shape) >= lost)
    values = drawn[tasks, seeds]
    for count in range(planned, cap + 1):
        ran = seeds < count
        sweeps = Sweeps.of(values[ran], tasks[ran], seeds[ran], planned=planned)
        status = margin_status(sweeps, margin, cap=cap)
        if status != "margin_open":
            return status, count
    return "margin_out_of_reach", cap
