"""The workers of one run: they get the coordinator's jobs, and their reports are replayed here."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import wait

import pytest

from pytest_convergence.model.run import Failure
from pytest_convergence.model.trials import TrialKey
from pytest_convergence.plugin import private
from pytest_convergence.plugin.collect.catalog import Job
from pytest_convergence.plugin.coordinator import Coordinator
from pytest_convergence.plugin.workers.backoff import Backoff
from pytest_convergence.plugin.workers.messages import Role, replay, send
from pytest_convergence.plugin.workers.processes import Process
from pytest_convergence.plugin.workers.starting import EXIT_SECONDS, Forker, Spawner

_POLL_SECONDS = 0.5
_CLEANUP_SECONDS = 3.0  # for fixtures to finish after an interrupt
_SPARE_FILES = 64


@dataclass(eq=False)
class Group:
    """Workers that are alike: up to `size` of them, each with `capacity` trials in flight."""

    starter: Forker | Spawner
    size: int
    capacity: int = 1
    apart: Group | None = None  # runs one at a time the trials that were in a worker that died
    workers: list[_Worker] = field(default_factory=list)
    waiting: deque[Job] = field(default_factory=deque)


@dataclass(eq=False)
class _Worker:
    process: Process
    group: Group
    role: Role
    jobs: dict[TrialKey | None, tuple[Job, float]] = field(default_factory=dict)  # with their start
    has_finished: bool = False  # its fixtures


class Pool:
    """Keeps `limit` trials in flight. `group_for` says which workers can run a job."""

    def __init__(
        self,
        session: pytest.Session,
        coordinator: Coordinator,
        group_for: Callable[[Job], Group],
        limit: int,
    ) -> None:
        self._session, self._coordinator, self._group_for = session, coordinator, group_for
        self._limit = limit
        self._temporary = private.temporary_folder(session.config)
        self._workers: dict[object, _Worker] = {}  # by channel
        self._backoff = Backoff()
        self._in_flight = self._started = 0
        self._checked = time.monotonic()

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            self._dismiss(interrupt=failure is not None)
        finally:
            for worker in list(self._workers.values()):
                self._remove(worker)

    @property
    def pids(self) -> list[int]:
        return [worker.process.pid for worker in self._workers.values()]

    def start(self) -> None:
        """Start what can be started."""
        resting = sum(map(self._is_resting, self._workers.values()))
        # Workers are forked in one go: each keeps a copy of what the parent writes before the next.
        while self._in_flight < max(1, self._limit - resting) and (job := self._coordinator.take()):
            self._in_flight += 1
            group = self._group_for(job)
            group.waiting.append(job)
            self._hand_out(group)

    def step(self) -> bool:
        """Start more trials, and take in what has ended. False once all is done."""
        self.start()
        if not self._in_flight:
            return False
        for worker in self._ready():
            self._receive(worker)
            self._hand_out(worker.group)
        return True

    def _hand_out(self, group: Group) -> None:
        while group.waiting and (worker := self._worker_with_room(group)):
            job = group.waiting.popleft()
            worker.jobs[job.key] = job, time.monotonic()
            self._send(worker, job)

    def _worker_with_room(self, group: Group) -> _Worker | None:
        for worker in group.workers:
            if len(worker.jobs) < group.capacity and not self._is_resting(worker):
                return worker
        has_files = not group.workers or len(self._workers) < _most_workers()
        return self._start(group) if len(group.workers) < group.size and has_files else None

    def _is_resting(self, worker: _Worker) -> bool:
        return self._backoff.is_resting(worker, worker.group.workers)

    def _start(self, group: Group) -> _Worker:
        self._started += 1
        temporary = str(self._temporary / f"worker{self._started}") if self._temporary else None
        role = Role("overlap" if group.capacity > 1 else "serial", temporary)
        worker = _Worker(group.starter.start(), group, role)
        group.workers.append(worker)
        self._workers[worker.process.channel] = worker
        self._send(worker, role)
        return worker

    def _send(self, worker: _Worker, message: Role | Job | None) -> None:
        if not worker.process.is_collecting:  # or each could wait for the other to read
            with suppress(OSError):  # its death shows when it is next read
                send(worker.process.channel, message)

    def _ready(self) -> Iterator[_Worker]:
        """The workers that have spoken or died."""
        channels = [worker.process.channel for worker in self._workers.values()]
        ready = set(wait(channels, _POLL_SECONDS))
        if time.monotonic() - self._checked > _POLL_SECONDS:
            self._checked = time.monotonic()
            ready |= {each for each in channels if self._workers[each].process.has_exited()}
        return (self._workers[each] for each in channels if each in ready)

    def _receive(self, worker: _Worker) -> None:
        if worker.process.is_collecting:
            assert isinstance(worker.group.starter, Spawner)
            worker.group.starter.greet(worker.process)
            self._send(worker, worker.role)
            for job, _ in list(worker.jobs.values()):
                worker.jobs[job.key] = job, time.monotonic()
                self._send(worker, job)
        elif message := worker.process.read():
            if key := replay(self._session, message):
                del worker.jobs[key]
                self._in_flight -= 1
                self._backoff.note(worker, errored=key in self._coordinator.errored)
        else:
            cause, apart = self._remove(worker), worker.group.apart
            if apart and len(worker.jobs) > 1:  # it is not known which of them is to blame
                apart.waiting.extend(job for job, _ in worker.jobs.values())
                self._hand_out(apart)
                return
            for job, since in worker.jobs.values():
                self._in_flight -= 1
                nodeid = self._session.items[job.index].nodeid
                self._coordinator.lose(job, nodeid, time.monotonic() - since, cause)

    def _dismiss(self, *, interrupt: bool) -> None:
        """Let the workers tear down their fixtures, and take in what they still have to say."""
        deadline = time.monotonic() + _CLEANUP_SECONDS if interrupt else float("inf")
        for worker in list(self._workers.values()):
            if worker.process.is_collecting:
                self._remove(worker)
                continue
            if worker.jobs:
                worker.process.interrupt()
            self._send(worker, None)
        while time.monotonic() < deadline and not all(
            worker.has_finished for worker in self._workers.values()
        ):
            for worker in self._ready():
                if message := worker.process.read():
                    worker.has_finished = not replay(self._session, message, stopping=True)
                    continue
                cause = self._remove(worker)
                if not worker.has_finished and not interrupt:
                    what = f"It died while it finished its fixtures: {cause}"
                    self._coordinator.fail(Failure(kind="teardown", name="a worker", message=what))
        for worker in list(self._workers.values()):
            self._remove(worker)

    def _remove(self, worker: _Worker) -> str:
        """End the worker, and say how it ended."""
        del self._workers[worker.process.channel]
        worker.group.workers.remove(worker)
        return worker.process.end(EXIT_SECONDS if worker.has_finished else 0)


def _most_workers() -> int:
    """Each takes a descriptor. Windows can wait on 63 handles."""
    return os.sysconf("SC_OPEN_MAX") - _SPARE_FILES if hasattr(os, "sysconf") else 60
