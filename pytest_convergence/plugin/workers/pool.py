"""The workers of one run: they get the coordinator's jobs, and their reports are replayed here."""

from __future__ import annotations

import math
import os
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import wait

import pytest

from pytest_convergence.model.run import Failure
from pytest_convergence.model.trials import TrialKey
from pytest_convergence.plugin.collect.catalog import Job
from pytest_convergence.plugin.coordinator import Coordinator
from pytest_convergence.plugin.workers.backoff import Backoff
from pytest_convergence.plugin.workers.messages import News, replay
from pytest_convergence.plugin.workers.processes import EXIT_SECONDS, POLL_SECONDS, Process

_CLEANUP_SECONDS = 3.0  # for fixtures to finish after an interrupt
# Each worker takes a descriptor, and Windows can wait on 63 handles.
_MOST_WORKERS = os.sysconf("SC_OPEN_MAX") - 64 if hasattr(os, "sysconf") else 60


@dataclass(eq=False)
class Group:
    """Workers that are alike: up to `size` of them, each with `capacity` trials in flight."""

    start: Callable[[], Process]
    size: int
    capacity: int = 1
    apart: Group | None = None  # runs one at a time the trials that were in a worker that died
    workers: list[_Worker] = field(default_factory=list)
    waiting: deque[Job] = field(default_factory=deque)


@dataclass(eq=False)
class _Worker:
    process: Process
    group: Group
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
        self.workers: list[_Worker] = []
        self._backoff = Backoff()
        self._checked = time.monotonic()

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            self._dismiss(interrupt=failure is not None)
        finally:
            for worker in list(self.workers):
                self._remove(worker)

    def fill(self) -> bool:
        """Start what can be started. False once nothing is in flight, and so all is done."""
        coordinator, resting = self._coordinator, sum(map(self._is_resting, self.workers))
        # Workers are forked in one go: each keeps a copy of what the parent writes before the next.
        while coordinator.in_flight < max(1, self._limit - resting) and (job := coordinator.take()):
            group = self._group_for(job)
            group.waiting.append(job)
            self._hand_out(group)
        return coordinator.in_flight > 0

    def receive(self) -> None:
        """Wait briefly for the workers, and take in what has ended."""
        for worker in self._speaking():
            if news := self._read(worker):
                if news.stop:
                    self._session.shouldstop = news.stop
            else:
                self._bury(worker)
            self._hand_out(worker.group)

    def _hand_out(self, group: Group) -> None:
        while group.waiting:
            with_room = (each for each in group.workers if len(each.jobs) < group.capacity)
            free = [each for each in with_room if not self._is_resting(each)]
            has_files = not group.workers or len(self.workers) < _MOST_WORKERS
            may_grow = has_files and len(group.workers) < group.size
            if worker := next((each for each in free if each.process.is_ready), None):
                job = group.waiting.popleft()
                worker.jobs[job.key] = job, time.monotonic()
                worker.process.send(job)
            elif may_grow and len(group.waiting) > len(free) * group.capacity:
                worker = _Worker(group.start(), group)
                group.workers.append(worker)
                self.workers.append(worker)
                worker.process.send("overlap" if group.capacity > 1 else "serial")
            else:
                return

    def _is_resting(self, worker: _Worker) -> bool:
        return self._backoff.is_resting(worker, worker.group.workers)

    def _speaking(self) -> list[_Worker]:
        """The workers that have a message, or have died."""
        ready = set(wait([worker.process.channel for worker in self.workers], POLL_SECONDS))
        if time.monotonic() - self._checked > POLL_SECONDS:
            self._checked = time.monotonic()
            ready |= {each.process.channel for each in self.workers if each.process.close_if_dead()}
        return [worker for worker in self.workers if worker.process.channel in ready]

    def _read(self, worker: _Worker) -> News | None:
        """Take in the worker's next message. None if it has died."""
        news: News | None = worker.process.read()
        if news:
            replay(self._session.config, news)
            worker.has_finished = news.is_last
            if news.done:
                del worker.jobs[news.done]
                self._backoff.note(worker, errored=self._coordinator.has_errored(news.done))
        return news

    def _bury(self, worker: _Worker) -> None:
        cause, apart = self._remove(worker), worker.group.apart
        if apart and len(worker.jobs) > 1:  # it is not known which of them is to blame
            apart.waiting.extend(job for job, _ in worker.jobs.values())
            self._hand_out(apart)
            return
        for job, since in worker.jobs.values():
            self._coordinator.lose(job, self._session.items[job.index].nodeid, since, cause)

    def _dismiss(self, *, interrupt: bool) -> None:
        """Let the workers tear down their fixtures, and take in what they still have to say."""
        deadline = time.monotonic() + (_CLEANUP_SECONDS if interrupt else math.inf)
        for worker in list(self.workers):
            if not worker.process.is_ready:
                self._remove(worker)
                continue
            if worker.jobs and not worker.has_finished:
                worker.process.interrupt()
            worker.process.send(None)
        while time.monotonic() < deadline and not all(w.has_finished for w in self.workers):
            for worker in self._speaking():
                if self._read(worker):
                    continue
                cause = self._remove(worker)
                if not worker.has_finished and not interrupt:
                    what = f"It died while it finished its fixtures: {cause}"
                    self._coordinator.fail(Failure(kind="teardown", name="a worker", message=what))

    def _remove(self, worker: _Worker) -> str:
        """End the worker, and say how it ended."""
        self.workers.remove(worker)
        worker.group.workers.remove(worker)
        return worker.process.end(EXIT_SECONDS if worker.has_finished else 0)
