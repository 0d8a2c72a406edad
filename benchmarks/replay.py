"""Run many simulations of the planner and the gate."""

from concurrent.futures import ProcessPoolExecutor


def on_every_core(function, jobs):
    with ProcessPoolExecutor() as pool:
        return list(pool.map(function, jobs, chunksize=8))
