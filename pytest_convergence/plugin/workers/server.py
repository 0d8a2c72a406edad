"""In a worker: run the jobs that the parent sends."""

from __future__ import annotations

import os
import signal
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec
import pytest

from pytest_convergence.commits import graders, servers
from pytest_convergence.plugin import private
from pytest_convergence.plugin.collect.catalog import Catalog, Job
from pytest_convergence.plugin.execute.runner import Runner
from pytest_convergence.plugin.workers import forking
from pytest_convergence.plugin.workers.messages import Channel, Outbox, Role, receive


class Server:
    """Made once before forking, so that each worker starts with little left to do."""

    def __init__(self, session: pytest.Session, runner: Runner, catalog: Catalog) -> None:
        self._session, self._runner = session, runner
        self._indices = catalog.indices()
        self._files = forking.files_to_reopen(session.config)
        self._outbox = Outbox(session.config)
        self._divert = private.diversion(session.config, self._outbox)
        runner.limit_time(expendable=True)
        runner.warm_up()

    def serve(self, parent: Channel, role: Role) -> None:
        """Run jobs until there are no more, and finish their fixtures."""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        self._divert()
        option = self._session.config.option
        if option.convergence_against is not None:
            folder = Path(os.environ[graders.VARIABLE])
            servers.note_connections(folder, is_control=option.convergence_in_commit)
        outbox = self._outbox
        outbox.events = []  # pytest told it of the warnings so far
        try:
            self._run_jobs(parent, role)
        except (pytest.exit.Exception, KeyboardInterrupt) as error:
            outbox.events = [("stop", str(error) or "a trial was interrupted")]
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            self._runner.tear_down()
        outbox.send(parent)

    def fork(self, parent: Channel, group: int, others: Iterable[Channel] = ()) -> int:
        """Start a worker, and return its process id. `others` are not for it to hold open."""
        if not (pid := forking.fork()):
            self._live_as_fork(parent, group, others)
        return pid

    def _live_as_fork(self, parent: Channel, group: int, others: Iterable[Channel]) -> NoReturn:
        """It never returns into pytest's exit, which is the parent's."""
        status = 1
        try:
            os.setpgid(0, group)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for channel in others:
                channel.close()
            for fd in self._files:
                forking.reopen(fd)
            _reseed()
            role = receive(parent, Role)
            temporary = Path(role.temporary) if role.temporary else None
            private.detach_from_parent(self._session.config, temporary)
            self.serve(parent, role)
            _save_coverage()
            status = 0
        except (KeyboardInterrupt, ConnectionError, EOFError):
            pass
        except BaseException:
            traceback.print_exc()
        finally:
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):
                    stream.flush()
            os._exit(status)

    def _run_jobs(self, parent: Channel, role: Role) -> None:
        session, runner, outbox = self._session, self._runner, self._outbox

        def done(job: Job) -> None:
            outbox.events.append(("done", job.key))
            if reason := session.shouldfail or session.shouldstop:
                outbox.events.append(("stop", reason))
            outbox.send(parent)

        if role.kind == "overlap":
            from pytest_convergence.plugin.execute.overlap import run_overlapping

            run_overlapping(runner, self._jobs(parent), done)
            return
        for job in self._jobs(parent):
            runner.run(runner.prepare(job))
            done(job)

    def _jobs(self, parent: Channel) -> Iterator[Job]:
        decode = msgspec.json.Decoder(Job | None).decode
        with suppress(EOFError, OSError):  # the parent is gone
            while job := decode(parent.recv_bytes()):
                yield job._replace(index=self._indices[job.collected])


def _reseed() -> None:
    """Python reseeds `random` after a fork. These would repeat one stream in every worker."""
    for name in ("numpy.random", "torch"):
        if module := sys.modules.get(name):
            module.seed()


def _save_coverage() -> None:
    module = sys.modules.get("coverage")
    if measuring := module and module.Coverage.current():
        measuring.stop()
        measuring.save()
