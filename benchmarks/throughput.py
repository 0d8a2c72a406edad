"""600 trials that mostly wait: the time, and the memory of the whole process tree.

In "sleeps" each trial waits 100 ms. In "calls" each asks a server on loopback, through the openai
package, and gets its answer after half a second. No two requests are equal, so none is shared.

Memory is the peak sum of proportional set sizes, so pages that forked workers share count once.
It is sampled in a run of its own, since sampling takes processor time.
"""

import argparse
import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, suppress
from importlib.util import find_spec
from pathlib import Path

import psutil

from benchmarks.common import show, timed
from benchmarks.overhead import ALONE, ARMS, EVAL, PLAIN, PYTEST, WITH_PLUGIN, with_bytecode

TASKS, WAIT = 100, "__import__('time').sleep(0.1)"
WORKERS = (8, 12, 16, 20, 24, 32)
JOBS = (30, 40, 50, 60)
NO_TELEMETRY = {"LOGFIRE_SEND_TO_LOGFIRE": "false", "INSPECT_TELEMETRY": "", "DO_NOT_TRACK": "1"}

PYDANTIC_EVALS = """
import asyncio
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected
async def answer(n):
    await asyncio.sleep(0.1)
    return n
cases = [Case(name=str(n), inputs=n, expected_output=n) for n in range(600)]
dataset = Dataset(name="waits", cases=cases, evaluators=[EqualsExpected()])
assert len(dataset.evaluate_sync(answer, max_concurrency=64, progress=False).cases) == 600
"""
INSPECT_AI = """
import asyncio
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import exact
from inspect_ai.solver import solver
@solver
def answer():
    async def solve(state, generate):
        await asyncio.sleep(0.1)
        state.output = ModelOutput.from_content("none", state.input_text)
        return state
    return solve
samples = [Sample(input=str(n), target=str(n)) for n in range(600)]
task = Task(dataset=samples, solver=answer(), scorer=exact())
(log,) = eval(task, model="mockllm/model", max_samples=64, display="none", log_dir="logs")
assert log.results.completed_samples == 600
"""


ANSWER = {
    "id": "1",
    "object": "chat.completion",
    "created": 0,
    "model": "gpt-4o-mini",
    "choices": [
        {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "yes"}}
    ],
    "usage": {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10},
}
ASK = """
import openai
client = openai.{client}(base_url="{url}", api_key="made-up")
{define} ask(text):
    messages = [{{"role": "user", "content": text}}]
    reply = {wait} client.chat.completions.create(model="gpt-4o-mini", messages=messages)
    return reply.choices[0].message.content
"""
OUR_CALLS = """
import pytest
@pytest.mark.convergence
@pytest.mark.parametrize("n", range(100))
{define} test_it(n, arm, seed):
    assert {wait} ask(f"{{n}} {{arm}} {{seed}}") == "yes"
"""
THEIR_CALLS = """
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected
cases = [Case(name=str(n), inputs=str(n), expected_output="yes") for n in range(600)]
dataset = Dataset(name="calls", cases=cases, evaluators=[EqualsExpected()])
assert len(dataset.evaluate_sync(ask, max_concurrency={at_once}, progress=False).cases) == 600
"""
# The workers start as they do on macOS and Windows.
NO_FORK = WITH_PLUGIN | {"CONVERGENCE_NO_FORK": "1"}


def serve_model():
    """Start a model that answers after half a second, and return its address."""
    body = json.dumps(ANSWER).encode()
    head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"

    async def answer(reader, writer):
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while request := (await reader.readuntil(b"\r\n\r\n")).lower():
                await reader.readexactly(int(re.search(rb"content-length: (\d+)", request)[1]))
                await asyncio.sleep(0.5)
                writer.write(head % len(body) + body)

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(answer, "127.0.0.1", 0, backlog=1024))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


def tree_megabytes(pid):
    total = 0
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total / 2**20


def peak_megabytes(command, folder, environment):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, cwd=folder, env=os.environ | environment, **quiet)
    peak = 0
    while process.poll() is None:
        peak = max(peak, tree_megabytes(process.pid))
        time.sleep(0.05)
    return peak


def measure(name, command, folder, environment, repeats):
    environment = with_bytecode(environment, folder.parent)
    memory = peak_megabytes(command, folder, environment)  # this also writes the bytecode
    timing = timed(command, cwd=folder, env=environment, repeats=repeats)
    assert timing.exit_code == 0, timing.output[-2_000:]
    assert command[:3] != PYTEST[:3] or re.search(r"\b60\d passed", timing.output), timing.output
    return name, f"{timing.seconds:.2f} s", f"{timing.cpu_seconds:.1f} s", f"{memory:.0f} MB"


def project(root, source):
    folder = Path(tempfile.mkdtemp(dir=root))
    (folder / "test_it.py").write_text(source)
    return folder


def peer(name, at_once, source, root, python):
    check = [python, "-c", f"import importlib.metadata as m; print(m.version({name!r}))"]
    if version := subprocess.run(check, capture_output=True, text=True).stdout.strip():
        folder = project(root, source)
        environment = NO_TELEMETRY | {"XDG_DATA_HOME": str(folder), "XDG_CACHE_HOME": str(folder)}
        yield f"{name} {version}, {at_once} at once", [python, "test_it.py"], folder, environment
    else:
        print(f"Skipping {name}: give a Python that has it as --peers.")


def ours(option, source, root, note="", environment=WITH_PLUGIN):
    command, folder = [*PYTEST, *ARMS, *option.split()], project(root, source)
    return f"{option}{note}", command, folder, environment | {"XDG_CACHE_HOME": str(folder)}


def sleeps(root, peers):
    plain = project(root, PLAIN.format(tasks=TASKS, body=WAIT))
    for workers in WORKERS:
        command = [*PYTEST, "-p", "xdist.plugin", "-n", str(workers)]
        yield f"plain pytest -n {workers}", command, plain, ALONE
    for option in (*(f"--jobs {jobs}" for jobs in JOBS), "--overlap 64"):
        yield ours(option, EVAL.format(tasks=TASKS, body=WAIT), root)
    yield from peer("pydantic-evals", 64, PYDANTIC_EVALS, root, peers)
    yield from peer("inspect-ai", 64, INSPECT_AI, root, peers)


def calls(root, peers):
    if not find_spec("openai"):
        print("Skipping the calls: install the `clients` extra.")
        return
    url, source = serve_model(), ASK + OUR_CALLS
    tasks = {"url": url, "client": "AsyncOpenAI", "define": "async def", "wait": "await"}
    threads = {"url": url, "client": "OpenAI", "define": "def", "wait": ""}
    for at_once in (40, 256):
        theirs = (ASK + THEIR_CALLS).format(at_once=at_once, **tasks)
        yield from peer("pydantic-evals", at_once, theirs, root, peers)
        option = f"--overlap {at_once}"
        yield ours(option, source.format(**tasks), root, ", async")
        yield ours(option, source.format(**tasks), root, ", async, without forking", NO_FORK)
        yield ours(option, source.format(**threads), root, ", threads")
    yield ours("--jobs 40", source.format(**threads), root)


def main(arguments=None):
    works = {"sleeps": sleeps, "calls": calls}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=works)
    parser.add_argument("--peers", default=sys.executable, help="a Python that has the peers")
    parser.add_argument("--repeats", type=int, default=2)
    args = parser.parse_args(arguments)
    if sys.platform != "linux":
        print("Skipping the throughput benchmark: only Linux tells proportional set sizes.")
        return
    for work in [args.only] if args.only else works:
        with tempfile.TemporaryDirectory() as scratch:
            contenders = works[work](Path(scratch), args.peers)
            rows = [measure(*each, args.repeats) for each in contenders]
        show(f"600 {work}", ["Runner", "Time", "Processor time", "Memory"], rows)


if __name__ == "__main__":
    main()
