"""A run with --arms: the planner's loop replaces pytest's, and the gates come after it."""

from __future__ import annotations

import gc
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
from pytest_convergence.plugin.configuration import as_usage_error
from pytest_convergence.plugin.coordinator import Coordinator
from pytest_convergence.plugin.launch import Launch
from pytest_convergence.plugin.session.notices import BudgetWatch, announce
from pytest_convergence.plugin.session.terminal import Progress, Terminal
from pytest_convergence.plugin.session.verdict import Verdict, give_verdict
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
        self._found_no_eval = False
        self._budget: BudgetWatch | None = None
        self._collection_errors = 0
        self._errors: dict[str, tuple[str, str, str]] = {}
        self._progress: Progress | None = None
        self._verdict: Verdict | None = None
        self._ordinary = 0
        self._selection_problem = _chosen_by_failures(self.config)
        # Undoes a local run's freeze. Added early, it comes after pytest's last collections.
        self.config.add_cleanup(gc.unfreeze)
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
        if self.evals.settings.budget is not None:
            self._budget = BudgetWatch(self.terminal)
        if self._selection_problem:
            self.terminal.warn(f"No verdict will be given, because {self._selection_problem}.")
        if self.terminal.is_live():
            width = self.config.get_terminal_writer().fullwidth
            self._progress = Progress(coordinator, width)
            self.config.pluginmanager.register(self._progress)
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

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self.session = session

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._collection_errors += report.failed

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_xdist_setupnodes(self) -> None:
        from pytest_convergence.plugin.workers.xdist_scheduler import Scheduler

        self.config.pluginmanager.register(Scheduler(self))

    # Inside the terminal's wrapper, so that the gates come before its last percentage.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            done = yield
        except pytest.UsageError:
            self._stop_progress()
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
        if self._budget:
            self._budget.note(trial)
        if ended.frames and len(self._errors) < _MAX_ERRORS_SHOWN:
            error = report.nodeid, ended.frames, trial.message or ""
            self._errors.setdefault(ended.frames, error)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Any:
        return reports.status_of(report)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._errors:
            terminalreporter.section("where trials errored", red=True)
            self.terminal.show_errors(self._errors.values())
        if self._verdict:
            terminalreporter.section("convergence")
            color = self.config.get_terminal_writer().hasmarkup
            self.terminal.write(self._verdict.lines(color=color))
            self.terminal.write(filter(None, [self.hint]))
        elif self._found_no_eval:
            self.terminal.warn(
                "--arms found no eval. Mark a test with @pytest.mark.convergence, and check that "
                "it is selected."
            )

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # `pytest.exit(returncode=0)` in an eval would otherwise pass a run that it cut short.
        if session.exitstatus == pytest.ExitCode.OK:
            if self._verdict and self._verdict.blocks:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
            elif not self._verdict:
                session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED

    def _finish(self, cut: str | None) -> None:
        self._stop_progress()
        if not self.coordinator:
            return
        if self._collection_errors:
            cut = cut or "some tests could not be collected"
        with as_usage_error():
            self.coordinator.close(cut or self._selection_problem)
            verdict = self._verdict = give_verdict(self.coordinator.folder, self.config)
        self.session.testscollected += len(verdict.gates)
        reports.log_gates(self.config, verdict.gates, shadow=verdict.shadow)

    def _stop_progress(self) -> None:
        if self._progress:
            self._progress.erase()
            self.config.pluginmanager.unregister(self._progress)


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
