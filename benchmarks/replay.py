"""Run many simulations of the planner and the gate."""

from concurrent.futures import ProcessPoolExecutor

from tests.schedule.runs import ARMS, play

__all__ = ["ARMS", "on_every_core", "play"]


def on_every_core(function, jobs):
    with ProcessPoolExecutor() as pool:
        return list(pool.map(function, jobs, chunksize=8))
