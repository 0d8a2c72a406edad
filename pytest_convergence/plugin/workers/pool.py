"""--jobs: workers forked after collection, each given one trial at a time."""

from __future__ import annotations

import json
import os
import selectors
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from typing import Any

import pytest

from pytest_convergence.plugin import private
from pytest_convergence.plugin.collect.catalog import Job
from pytest_convergence.plugin.coordinator import Coordinator
from pytest_convergence.plugin.execute.runner import Runner
from pytest_convergence.plugin.workers.fork_safety import fork
from pytest_convergence.plugin.workers.forked_worker import Server, replay

_POLL_SECONDS = 0.5
_CLEANUP_SECONDS = 3.0  # for fixtures to finish after an interrupt
_SPARE_FILES = 64


@dataclass(eq=False)
class _Worker:
    pid: int
    connection: Connection[Any, Any]
    job: Job | None = None
    since: float = 0.0


class Pool:
    """The workers, and whatever their trials start, share one process group with a keeper.

    The keeper kills that group as soon as pytest is gone, however it went.
    """

    def __init__(
        self, session: pytest.Session, runner: Runner, coordinator: Coordinator, size: int
    ) -> None:
        self._session, self._coordinator = session, coordinator
        self._server = Server(session, runner)
        self._size = max(1, min(size, os.sysconf("SC_OPEN_MAX") - _SPARE_FILES))
        self._temporary = private.temporary_folder(session.config)
        self._workers: list[_Worker] = []
        self._idle: list[_Worker] = []
        self._started = 0
        self._checked = time.monotonic()

    def __enter__(self) -> Pool:
        watched, self._lifeline = os.pipe()
        self._group = fork()
        if not self._group:
            _keep(watched, self._lifeline)
        os.setpgid(self._group, self._group)
        os.close(watched)
        self._selector = selectors.PollSelector()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            self._dismiss(interrupt=failure is not None)
        finally:
            os.killpg(self._group, signal.SIGKILL)
            os.close(self._lifeline)
            for worker in list(self._workers):
                self._remove(worker)
            os.waitpid(self._group, 0)

    def step(self) -> bool:
        """Start what can be started, and take in what has ended. False once all is done."""
        # Workers are forked in one go: each keeps a copy of what the parent writes before the next.
        while (self._idle or len(self._workers) < self._size) and (job := self._coordinator.take()):
            self._assign(self._idle.pop() if self._idle else self._spawn(), job)
        if len(self._idle) == len(self._workers):
            return False
        for worker in self._ready(_POLL_SECONDS):
            self._receive(worker)
        return True

    def _spawn(self) -> _Worker:
        self._started += 1
        ours, theirs = Pipe()
        sys.stdout.flush()
        sys.stderr.flush()
        if not (pid := fork()):
            os.setpgid(0, self._group)
            os.close(self._lifeline)
            for connection in (ours, *(worker.connection for worker in self._workers)):
                connection.close()
            temporary = self._temporary and self._temporary / f"worker{self._started}"
            self._server.serve(theirs, temporary)
        theirs.close()
        worker = _Worker(pid, ours)
        self._workers.append(worker)
        self._selector.register(ours, selectors.EVENT_READ, worker)
        return worker

    def _assign(self, worker: _Worker, job: Job | None) -> None:
        worker.job, worker.since = job, time.monotonic()
        with suppress(OSError):  # its death shows when it is next read
            worker.connection.send_bytes(json.dumps(job).encode())

    def _ready(self, timeout: float) -> list[_Worker]:
        """The workers that have spoken or died."""
        ready = [key.data for key, _ in self._selector.select(timeout)]
        if time.monotonic() - self._checked > _POLL_SECONDS:
            # A process that a trial forked keeps the connection of a dead worker open.
            self._checked = time.monotonic()
            ready += [each for each in self._workers if each not in ready and _has_exited(each.pid)]
        return ready

    def _receive(self, worker: _Worker) -> None:
        job, worker.job = worker.job, None
        if message := _read(worker):
            self._idle.append(worker)
            replay(self._session, message)
            return
        cause = self._remove(worker)
        if job:
            nodeid = self._session.items[job.index].nodeid
            self._coordinator.lose(job, nodeid, time.monotonic() - worker.since, cause)

    def _dismiss(self, *, interrupt: bool) -> None:
        """Let the workers tear down their fixtures, and take in what they still have to say."""
        deadline = time.monotonic() + _CLEANUP_SECONDS if interrupt else float("inf")
        for worker in self._workers:
            if worker.job:
                os.kill(worker.pid, signal.SIGINT)
            self._assign(worker, None)
        while self._workers and time.monotonic() < deadline:
            for worker in self._ready(_POLL_SECONDS):
                if message := _read(worker):
                    replay(self._session, message, stopping=True)
                else:
                    self._remove(worker)

    def _remove(self, worker: _Worker) -> str:
        """End the worker, and say how it ended."""
        self._workers.remove(worker)
        if worker in self._idle:
            self._idle.remove(worker)
        self._selector.unregister(worker.connection)
        worker.connection.close()
        os.kill(worker.pid, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(worker.pid, 0)[1])
        return f"exit code {code}" if code >= 0 else f"signal {-code}, {signal.strsignal(-code)}"


def _read(worker: _Worker) -> bytes | None:
    with suppress(EOFError, OSError):
        if not _has_exited(worker.pid) or worker.connection.poll():
            return worker.connection.recv_bytes()
    return None


def _has_exited(pid: int) -> bool:
    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def _keep(watched: int, lifeline: int) -> None:
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        os.setpgid(0, 0)
        os.close(lifeline)
        os.read(watched, 1)
        os.killpg(os.getpid(), signal.SIGKILL)
    finally:
        os._exit(1)
