"""A run under xdist: a scheduler that takes its trials from the planner, and the workers' loop."""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec
import pytest

from pytest_convergence.plugin import private
from pytest_convergence.plugin.collect.catalog import Catalog, Job, catalog_of
from pytest_convergence.plugin.collect.evals import Evals
from pytest_convergence.plugin.execute.runner import Runner
from pytest_convergence.plugin.workers.backoff import Backoff
from pytest_convergence.text import listed

if TYPE_CHECKING:
    from pytest_convergence.plugin.session.experiment import Experiment

Node = Any  # xdist's handle on a worker
_CHANNEL, _COMMAND = "convergence_channel", "convergence_run"


class XdistWorker:
    """Tells the controller what was collected, and runs what it sends."""

    def __init__(self, evals: Evals) -> None:
        self._evals = evals

    # Before xdist announces the collection, so that the controller never waits for the catalog.
    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        config: Any = session.config
        catalog = catalog_of(session.items, self._evals)
        config.workerinput[_CHANNEL].send(msgspec.json.encode(catalog))

    # xdist's own loop holds each item back until it has the next, which may depend on this one.
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        indices = {item.nodeid: index for index, item in enumerate(session.items)}
        self._link = private.XdistLink(session)
        runner = Runner(session, self._evals, in_worker=True)
        for command, arguments in self._link.commands:
            if command != _COMMAND:
                break
            job = msgspec.json.decode(arguments["job"], type=Job)
            try:
                runner.run(job._replace(index=indices[arguments["nodeid"]]))
            except pytest.exit.Exception as error:
                session.shouldstop = str(error) or "pytest.exit"
            if session.shouldfail or session.shouldstop:
                break
            self._link.done(job.index)
        runner.tear_down()
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._link.report_for(item)
        return (yield)


class Scheduler:
    """Fits xdist's `Scheduling` protocol. The run begins once a worker has said what to run."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._config = experiment, experiment.config
        self._catalog: Catalog | None = None
        self._ids: Sequence[str] = ()
        self._groups: dict[str, str | None] = {}
        self._owners: dict[str, Node] = {}
        self._waiting: dict[Node, deque[Job]] = defaultdict(deque)  # under None: for any worker
        self._running: dict[Node, tuple[Job, float]] = {}
        self._ready: list[Node] = []
        self._collected = 0
        self._started = False
        self._backoff = Backoff()
        self.nodes: list[Node] = []
        self.collection_is_completed = False

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Node) -> None:
        node.workerinput[_CHANNEL] = node.gateway.newchannel()

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_xdist_make_scheduler(self) -> Scheduler:
        return self

    @property
    def has_pending(self) -> bool:
        return bool(self._running) or any(self._waiting.values())

    @property
    def tests_finished(self) -> bool:
        # A worker that is ready and has nothing to do has asked the planner in vain.
        asked = self.collection_is_completed and any(map(self._is_free, self._ready))
        return asked and not self.has_pending

    def add_node(self, node: Node) -> None:
        self.nodes.append(node)

    def add_node_collection(
        self, node: Node, collection: Sequence[str], groups: Sequence[str | None] | None = None
    ) -> None:
        catalog = msgspec.json.decode(node.workerinput[_CHANNEL].receive(), type=Catalog)
        if self._catalog is None:
            self._catalog, self._ids = catalog, collection
            self._groups = _groups(self._config.getoption("dist"), collection, groups)
        different = set(collection) ^ set(self._ids)
        different |= {task.name for task in set(catalog.tasks) ^ set(self._catalog.tasks)}
        if different:
            raise pytest.UsageError(
                f"The workers collected different tests or tasks: {listed(sorted(different))}. "
                "Give every worker the same code, and keep chance and time out of the parameters."
            )
        self._ready.append(node)
        self._collected += 1
        self.collection_is_completed = self._collected >= node.workerinput["workercount"]

    def schedule(self) -> None:
        assert self._catalog
        if not self._started:
            self._started = True
            self._experiment.begin(self._catalog)
            slots = self._catalog.slots
            self._waiting[None].extend(Job(i) for i, slot in enumerate(slots) if slot is None)
        self._experiment.count_tests()
        for node in self._ready:
            if self._is_free(node) and (job := self._take(node)):
                self._start(node, job)

    def mark_test_complete(self, node: Node, item_index: int, duration: float = 0) -> None:
        job, _ = self._running.pop(node)
        if job.key and (coordinator := self._experiment.coordinator):
            self._backoff.note(node, errored=coordinator.has_errored(job.key))
        self.schedule()

    def mark_test_pending(self, item: str) -> None:
        self._waiting[None].appendleft(Job(self._ids.index(item)))
        self.schedule()

    def remove_node(self, node: Node) -> str | None:
        """Returns the ordinary test that the worker died in, for xdist to report."""
        if node not in self.nodes:
            return None
        self.nodes.remove(node)
        self._ready = [each for each in self._ready if each is not node]
        self._owners = {group: each for group, each in self._owners.items() if each is not node}
        self._waiting[None].extend(self._waiting.pop(node, ()))
        job, since = self._running.pop(node, (None, 0.0))
        crashed = job and self._ids[job.index]
        if job and job.key and (coordinator := self._experiment.coordinator):
            private.forgive_crash(self._config)
            coordinator.lose(job, self._ids[job.index], since, "its connection was lost")
            crashed = None
        if self.collection_is_completed:
            self.schedule()
        return crashed

    def _take(self, node: Node) -> Job | None:
        """The node's next job, leaving those of a group to the worker that began the group."""
        if self._waiting[node]:
            return self._waiting[node].popleft()
        if self._backoff.is_resting(node, self._ready):
            return None
        while job := self._next_for_anyone():
            group = self._groups.get(self._ids[job.index])
            owner = node if group is None else self._owners.setdefault(group, node)
            if owner is node:
                return job
            if self._is_free(owner) and not self._waiting[owner]:
                self._start(owner, job)
            else:
                self._waiting[owner].append(job)
        return None

    def _is_free(self, node: Node) -> bool:
        return node not in self._running and not node.shutting_down

    def _start(self, node: Node, job: Job) -> None:
        self._running[node] = job, time.monotonic()
        with suppress(OSError):  # xdist is about to report its death
            node.sendcommand(_COMMAND, nodeid=self._ids[job.index], job=msgspec.json.encode(job))

    def _next_for_anyone(self) -> Job | None:
        if self._waiting[None]:
            return self._waiting[None].popleft()
        coordinator = self._experiment.coordinator
        if not coordinator:
            return None
        # A trial that waits for its group's worker is past the budget's check.
        held_back = coordinator.folder.settings.budget is not None and any(self._waiting.values())
        return None if held_back else coordinator.take()


def _groups(
    mode: str, ids: Sequence[str], named: Sequence[str | None] | None
) -> dict[str, str | None]:
    """What `--dist` wants kept on one worker."""
    if mode == "loadfile":
        return {nodeid: nodeid.partition("::")[0] for nodeid in ids}
    if mode == "loadscope":
        return {nodeid: nodeid.partition("[")[0].rpartition("::")[0] for nodeid in ids}
    return dict(zip(ids, named, strict=True)) if named else {}
