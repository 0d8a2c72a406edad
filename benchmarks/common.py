"""What the benchmarks share: the published results, timing a process, and printing a table."""

import os
import subprocess
import tempfile
import time
from typing import NamedTuple

from tabulate import tabulate

from tests.published import DATA as DATA
from tests.published import published as _published
from tests.support import ROOT as ROOT


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float  # of the largest single process
    exit_code: int
    output: str


def published(name):
    """The rows of one published result, or None, saying why, where the data is absent."""
    if (rows := _published(name)) is None:
        print(f"Skipping what needs {name}: it is not in ../shared/data.")
    return rows


def timed(command, *, cwd=None, env=None, repeats=1):
    """The quickest of `repeats` runs of a command. `env` adds to the environment."""
    return min(_run_once(command, cwd, {**os.environ, **(env or {})}) for _ in range(repeats))


def show(title, headers, rows):
    print(
        f"\n### {title}\n\n{tabulate(rows, headers, 'github', disable_numparse=True)}", flush=True
    )


def _run_once(command, cwd, env):
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=cwd, env=env, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        output = log.read().decode(errors="replace")
    cpu = usage.ru_utime + usage.ru_stime
    return Timing(seconds, cpu, usage.ru_maxrss / 1024, process.returncode, output)
