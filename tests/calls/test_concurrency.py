"""Calls from many threads, tasks and processes: whose they are, and how long they count."""

import asyncio
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from pytest_convergence.model.settings import MetricRule
from tests.calls.provider import chat, said

CALL_MS = 150


@pytest.fixture
def slow(provider):
    provider.before = lambda body: time.sleep(CALL_MS / 1000)


@pytest.fixture(scope="module")
def tls():
    return httpx2.create_ssl_context()


@pytest.fixture
def gather(provider, tls):
    """Sends each group of texts at once, and the groups one after another."""

    async def send(groups):
        async with httpx2.AsyncClient(trust_env=False, verify=tls) as client:
            for group in groups:
                await asyncio.gather(*(client.request(**chat(provider, text)) for text in group))

    return lambda *groups: asyncio.run(send(groups))


def in_threads(*functions):
    with ThreadPoolExecutor(len(functions)) as pool:
        return [future.result(10) for future in [pool.submit(f) for f in functions]]


def test_an_arm_waits_for_the_call_that_another_is_making(new_run, ask, provider, slow):
    run = new_run(overlap=4)
    trials = in_threads(*(lambda arm=arm: run.trial(ask, arm) for arm in "abcd"))
    assert {trial.output for trial in trials} == {"answer 1"}
    assert sum(trial.call_counts.sent for trial in trials) == len(provider.requests) == 1


def test_overlapping_trials_keep_the_calls_of_their_threads_and_tasks(new_run, ask, gather):
    run, all_started = new_run(overlap=3), threading.Barrier(3)

    def trial(name, pool):
        def body():
            all_started.wait(5)
            thread = threading.Thread(target=ask, args=[name])
            thread.start()
            pool.submit(ask, name).result()
            gather([name, name])
            thread.join()
            all_started.wait(5)

        return run.trial(body, task=name)

    with ThreadPoolExecutor(1) as pool:
        trials = in_threads(*(lambda name=name: trial(name, pool) for name in "abc"))
    for each in trials:
        assert each.call_counts.sent == 4
        assert each.transcript[0].messages[0].content == each.task
        assert [call.repeats for call in each.transcript] == [0, 1, 1, 1]


def test_a_thread_that_outlives_trials_works_for_the_running_one(new_run, ask):
    run, asked, answered = new_run(), threading.Event(), threading.Event()
    worker = threading.Thread(target=lambda: asked.wait(5) and ask() and answered.set())
    assert run.trial(worker.start).call_counts is None
    later = run.trial(lambda: asked.set() or str(answered.wait(5)), seed=2)
    assert later.call_counts.sent == 1


def calls_long(run, arm, body):
    """For how many of the server's calls the trial's latency counts."""
    seen, began = run.start(arm), time.perf_counter()
    with seen.attempt():
        body()
    took = 1000 * (time.perf_counter() - began) + seen.latency_offset_ms
    durations = [call.duration_ms for call in run.finish(seen).transcript]
    return round(took * len(durations) / sum(durations))


def test_shared_calls_count_their_duration_and_overlapping_ones_once(new_run, ask, gather, slow):
    run = new_run()
    run.trial(lambda: gather("abc"))
    assert calls_long(run, "in turn", lambda: [ask(text) for text in "abc"]) == 3
    assert calls_long(run, "tasks", lambda: gather("abc")) == 1
    assert calls_long(run, "threads", lambda: in_threads(lambda: ask("a"), lambda: ask("b"))) == 1
    assert calls_long(run, "two rounds", lambda: gather("ab", "c")) == 2
    assert calls_long(run, "one is new", lambda: gather("abd")) == 1


def test_under_a_rule_on_latency_a_shared_answer_takes_its_time(new_run, ask, slow):
    run = new_run(metrics={"latency_ms": MetricRule(max_increase=0.5)})
    run.trial(ask)
    began = time.perf_counter()
    assert run.trial(ask, "candidate").call_counts.shared == 1
    assert time.perf_counter() - began >= CALL_MS / 1000


def test_arms_that_open_streams_in_opposite_orders_do_not_deadlock(
    new_run, client, provider, monkeypatch
):
    monkeypatch.setattr("pytest_convergence.calls.call._STALLED_AFTER", 0.05)
    run, both_open = new_run(overlap=2), threading.Barrier(2)

    def read(first, second):
        with client.stream(**chat(provider, first, stream=True, timeout=60)) as one:
            both_open.wait(5)
            with client.stream(**chat(provider, second, stream=True, timeout=60)) as other:
                return (one.read() + other.read()).decode()

    trials = in_threads(
        lambda: run.trial(lambda: read("a", "b")),
        lambda: run.trial(lambda: read("b", "a"), "candidate"),
    )
    assert [trial.output.count("[DONE]") for trial in trials] == [2, 2]


def test_a_blocking_call_does_not_wait_for_a_task_of_its_own_loop(new_run, client, provider, tls):
    run, request = new_run(overlap=2), chat(provider, timeout=600)

    async def control():
        async with httpx2.AsyncClient(trust_env=False, verify=tls) as other:
            with run.start().attempt():
                return said(await other.request(**request))

    async def candidate():
        return run.trial(lambda: said(client.request(**request)), "candidate").output

    async def both():
        return await asyncio.gather(control(), candidate())

    assert sorted(in_threads(lambda: asyncio.run(both()))[0]) == ["answer 1", "answer 2"]


def test_a_stream_left_open_holds_nobody_up_after_its_trial(new_run, client, provider):
    run = new_run()
    request = client.build_request(**chat(provider, stream=True, timeout=600))
    seen = run.start()
    with seen.attempt():
        forgotten = client.send(request, stream=True)
    (candidate,) = in_threads(lambda: run.trial(lambda: client.send(request).text, "candidate"))
    forgotten.close()
    assert candidate.call_counts.sent == run.finish(seen).call_counts.sent == 1


WORKER = """
import pathlib, sys
from pytest_convergence.calls import Watcher
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import TrialKey

watcher = Watcher(Settings(model_hosts=({host!r},)), pathlib.Path())
watcher.warm_up()
with watcher.trial(TrialKey("t", "control", 1)).attempt():
    heavy = {{"httpx2", "httpx", "genai_prices", "filelock", "urllib3", "aiohttp", "asyncio"}}
    assert not heavy & sys.modules.keys(), heavy & sys.modules.keys()
    import httpx2
    httpx2.request(**{request!r}, trust_env=False)
"""


def test_a_worker_that_dies_in_mid_call_leaves_the_call_to_the_next(
    new_run, ask, provider, monkeypatch
):
    monkeypatch.setenv("CONVERGENCE_RUN", "one run")
    run, arrived, killed = new_run(), threading.Event(), threading.Event()
    provider.before = lambda body: arrived.set() or killed.wait(10)
    script = WORKER.format(host=provider.host, request=chat(provider, timeout=600))
    with subprocess.Popen([sys.executable, "-c", script]) as worker, ThreadPoolExecutor() as pool:
        assert arrived.wait(20)
        candidate = pool.submit(run.trial, lambda: ask(timeout=600), "candidate")
        time.sleep(0.2)
        sent_meanwhile = len(provider.requests)
        worker.kill()
        killed.set()
        assert (sent_meanwhile, candidate.result(10).output) == (1, "answer 2")
