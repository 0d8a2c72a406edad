"""A run with --arms: the planner's loop replaces pytest's, and the gates come after it."""

from __future__ import annotations

import os
from collections.abc import Generator
from tempfile import TemporaryDirectory
from typing import Any

import pytest

from pytest_convergence.calls import store_folder
from pytest_convergence.commits import graders
from pytest_convergence.model.run import Against, Failure
from pytest_convergence.plugin import private, reports
from pytest_convergence.plugin.collect.catalog import Catalog
from pytest_convergence.plugin.collect.evals import Evals
from pytest_convergence.plugin.configuration import as_usage_error, is_debugging
from pytest_convergence.plugin.coordinator import Coordinator
from pytest_convergence.plugin.execute.timeouts import can_interrupt
from pytest_convergence.plugin.launch import Launch
from pytest_convergence.plugin.session.notices import BudgetWatch, announce
from pytest_convergence.plugin.session.serial import SerialRun
from pytest_convergence.plugin.session.terminal import Progress, Terminal
from pytest_convergence.plugin.session.verdict import give_verdict, guard_exit_code
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.text import clip, counted, encodable, one_line

_MAX_ERRORS_SHOWN = 3
_MAX_FAILURE_CHARS = 300


class Experiment:
    """Lives in the process that the user started. Trials reach it on their reports."""

    def __init__(self, evals: Evals) -> None:
        self.evals, self.config = evals, evals.config
        self.terminal = Terminal(self.config)
        self.coordinator: Coordinator | None = None
        self.hint: str | None = None
        self._summary: list[str] = []  # empty until there is a verdict
        self._found_no_eval = False
        self._budget = BudgetWatch(self.terminal)
        self._progress = Progress(self.config)
        self._collection_errors = self._ordinary = 0
        self._errors: dict[str, tuple[str, str]] = {}  # by its frames: a trial's id and message
        self._selection_problem = _chosen_by_failures(self.config)
        guard_exit_code(self.config, self._earned_exit_code)
        variables = {
            "CONVERGENCE_RUN": os.urandom(8).hex(),
            "CONVERGENCE_OUT": str(self.config.rootpath / evals.settings.out),
            "CONVERGENCE_CALLS": str(store_folder(self.config.rootpath)),
            graders.VARIABLE: "",
            "CONVERGENCE_AGAINST": "" if self.config.option.convergence_against is None else "1",
        }
        if self.config.option.convergence_baseline is not None:
            scratch = TemporaryDirectory(prefix="convergence-")
            self.config.add_cleanup(scratch.cleanup)
            variables[graders.VARIABLE] = scratch.name
        Launch.of(self.config).export(self.config, variables)

    def begin(self, catalog: Catalog, against: Against | None = None) -> Coordinator | None:
        """Start the run, once it is known what was collected. None if there is no eval."""
        self.require_collection()
        if not catalog.tasks:
            self._found_no_eval = True
            return None
        private.load_conftests(self.config, (self.config.rootpath / p for p in catalog.conftests))
        with as_usage_error(), Launch.of(self.config).opening_own_files():
            coordinator = self.coordinator = Coordinator(self.evals, catalog, against)
            announce(coordinator, self.terminal)
        if self._selection_problem:
            self.terminal.warn(f"No verdict will be given, because {self._selection_problem}.")
        self._progress.start(coordinator)
        self._ordinary = catalog.slots.count(None)
        self.count_tests()
        return coordinator

    def require_collection(self) -> None:
        if self._collection_errors and not self.config.option.continue_on_collection_errors:
            errors = counted(self._collection_errors, "error")
            raise self.session.Interrupted(f"{errors} during collection")

    def count_tests(self) -> None:
        """Keep pytest's percentage right as the plan shrinks and grows."""
        if coordinator := self.coordinator:
            trials = coordinator.ended + coordinator.planner.remaining
            self.session.testscollected = self._ordinary + trials

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """Choose where the trials run."""
        self.session, config, settings = session, self.config, self.evals.settings
        # Without an alarm, as on Windows, only a worker can be stopped.
        must_stop = settings.timeout and not can_interrupt()
        wants_workers = must_stop or max(settings.jobs, settings.overlap) > 1
        if config.pluginmanager.has_plugin("dsession"):
            if settings.overlap > 1:
                self.terminal.warn("Under -n the trials do not overlap. Drop -n to let them.")
        elif config.option.convergence_against or (wants_workers and not is_debugging(config)):
            from pytest_convergence.plugin.session.parallel import ParallelRun

            with as_usage_error():
                config.pluginmanager.register(ParallelRun(self))
        else:
            config.pluginmanager.register(SerialRun(self))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._collection_errors += report.failed

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_xdist_setupnodes(self) -> None:
        from pytest_convergence.plugin.workers.xdist import Scheduler

        self.config.pluginmanager.register(Scheduler(self))

    # Inside the terminal's wrapper, so that the gates come before its last percentage.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            done = yield
        except pytest.UsageError:
            self._progress.stop()
            raise
        except BaseException as error:
            self._finish(_cut_by(error))
            raise
        self._finish(None)
        return done

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not self.coordinator:
            return
        if report.failed and not report.nodeid.startswith(reports.GATE_PREFIX):
            with as_usage_error():
                self.coordinator.fail(_failure(report))
        if not (ended := reports.unload(report)):
            return
        trial = ended.trial
        with as_usage_error():
            self.coordinator.finish(trial)
        self.count_tests()
        if self.evals.settings.budget is not None:
            self._budget.note(trial)
        if ended.frames and len(self._errors) < _MAX_ERRORS_SHOWN:
            self._errors.setdefault(ended.frames, (report.nodeid, trial.message or ""))

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Any:
        return reports.status_of(report)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._errors:
            terminalreporter.section("where trials errored", red=True)
            for frames, (nodeid, message) in self._errors.items():
                self.terminal.show_error(nodeid, frames, message)
        if self._summary:
            terminalreporter.section("convergence")
            self.terminal.write([*self._summary, *filter(None, [self.hint])])
        elif self._found_no_eval:
            self.terminal.warn(
                "--arms found no eval. Mark a test with @pytest.mark.convergence, and check that "
                "it is selected."
            )

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # `pytest.exit(returncode=0)` in an eval would otherwise pass a run that it cut short.
        if session.exitstatus == pytest.ExitCode.OK:
            code = self._earned_exit_code()
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED if code is None else code

    def _earned_exit_code(self) -> pytest.ExitCode | None:
        if not self._summary:
            return None
        return pytest.ExitCode.TESTS_FAILED if self.session.testsfailed else pytest.ExitCode.OK

    def _finish(self, cut: str | None) -> None:
        self._progress.stop()
        if not self.coordinator:
            return
        if self._collection_errors:
            cut = cut or "some tests could not be collected"
        with as_usage_error():
            self.coordinator.close(cut or self._selection_problem)
            folder, color = self.coordinator.folder, self.terminal.has_color
            self._summary = give_verdict(folder, self.session, color=color)


def _failure(report: pytest.TestReport) -> Failure:
    lines = report.longreprtext.strip().splitlines() or [""]
    raised = [line[1:] for line in lines if line.startswith("E ")]
    is_teardown = report.when == "teardown"
    return Failure(
        kind="teardown" if is_teardown else "test",
        # A wider fixture's teardown is reported on whichever trial came last.
        name=encodable(report.nodeid.partition("[")[0] if is_teardown else report.nodeid),
        message=one_line(clip(Secrets().mask((raised or lines)[0]), _MAX_FAILURE_CHARS)),
    )


def _cut_by(error: BaseException) -> str:
    if type(error) is KeyboardInterrupt:
        return "the run was interrupted"
    return f"the run was cut short ({error or type(error).__name__})"


def _chosen_by_failures(config: pytest.Config) -> str | None:
    """Where only gates failed last time, --lf finds no test to pick, and runs everything."""
    if not config.getoption("lf", False):
        return None
    failed = config.cache.get("cache/lastfailed", {})
    if all(nodeid.startswith(reports.GATE_PREFIX) for nodeid in failed):
        return None
    return "--lf chose the tests by earlier failures; to go on with a run, use --resume"
