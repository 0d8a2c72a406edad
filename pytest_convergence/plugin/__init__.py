"""The pytest plugin. This module loads in every pytest run, so the rest waits for an eval.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import sys
from collections.abc import Generator
from contextlib import nullcontext
from typing import TYPE_CHECKING

import pytest

from pytest_convergence import hooks
from pytest_convergence.plugin import options
from pytest_convergence.plugin.launch import Launch

if TYPE_CHECKING:
    from pytest_convergence.plugin.execute.recorder import TrialRecorder

MARKER = "convergence"
# Here, since pytester reloads the other modules between runs and a key must exist only once.
RECORDER: pytest.StashKey[TrialRecorder] = pytest.StashKey()

_RESTART = pytest.StashKey[tuple[list[str], str]]()


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hooks)


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add_options(parser)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None]:
    if restart := options.misread_arguments(early_config, args):
        early_config.stash[_RESTART] = restart
        args[:] = ["--noconftest", "-s"]
        early_config.known_args_namespace = parser.parse_known_args(args)
    is_parent = options.compares(args) and options.value_in(args, "worker") is None
    launch = Launch.of(early_config) if options.compares(args) else None
    if is_parent:
        _load_quickly(early_config)
        from pytest_convergence.plugin.stale import withdraw_last_run

        withdraw_last_run(early_config, args)
    if short_forms := options.uses_short_forms(args):
        # With the value of a short form among the test paths, pytest would ignore `testpaths`.
        early = parser.parse_known_args(options.with_values_attached(args))
        early_config.known_args_namespace.file_or_dir = early.file_or_dir
    with launch.loading() if launch else nullcontext():
        yield  # the conftests are imported, and add their options
    if is_parent:
        Launch.of(early_config).note_options(early_config, parser, args)
    if short_forms:
        args[:] = options.lengthened(args, parser)


# After pytest has begun to capture the output, and before the first conftest.
@pytest.hookimpl(tryfirst=True, specname="pytest_load_initial_conftests")
def pytest_note_captured_streams(early_config: pytest.Config, args: list[str]) -> None:
    if options.compares(args):
        Launch.of(early_config).note_inherited_files()


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    if _RESTART not in config.stash:
        return None
    for path in map(str, config.getini("pythonpath")):  # of the wrong root
        if path in sys.path:
            sys.path.remove(path)
    args, addopts = config.stash[_RESTART]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTEST_ADDOPTS", addopts)
        return pytest.main(args, config.invocation_params.plugins)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"{MARKER}(tasks=None, slice=(), cluster=None, critical=False, heldout=False): an eval. "
        "It can take `arm`, `seed`, `trial` and `task`, and --arms runs it in each arm and seed.",
    )
    option = config.option
    compares = option.convergence_arms is not None or option.convergence_against is not None
    if compares and not option.help:
        _load_quickly(config)
        from pytest_convergence.plugin.activation import take_over

        take_over(config)
    elif given := options.needing_arms(config):
        raise pytest.UsageError(f"--{given[0]} needs --arms or --against. Say what to compare.")


# Innermost, so that --lf sees the trials rather than the evals that they replace.
@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if any(map(is_eval, report.result)):
        from pytest_convergence.plugin.activation import evals_of

        report.result = evals_of(collector.config).expand(report.result)
    return report


def _load_quickly(config: pytest.Config) -> None:
    from pytest_convergence.plugin.private import skip_assertion_rewriting

    skip_assertion_rewriting(config)


def is_eval(node: object) -> bool:
    return isinstance(node, pytest.Function) and node.get_closest_marker(MARKER) is not None
