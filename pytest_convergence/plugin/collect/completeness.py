"""Refuse a collection from which tasks, or the settings meant for them, would silently drop out."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterable
from pathlib import Path

import pytest

from pytest_convergence.errors import InputError
from pytest_convergence.model.settings_files import refuse_unread_settings
from pytest_convergence.plugin import private
from pytest_convergence.plugin.collect.slots import SLOT, Template
from pytest_convergence.plugin.configuration import as_usage_error
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.text import listed, quoted

# The marker, or a test that takes an eval's fixtures from a marker that stands elsewhere.
_SIGN_OF_EVALS = re.compile(rb"\.convergence\b|def test\w*\([^)]*\b(arm|trial)\b")


class Completeness:
    """Registered under --arms."""

    def __init__(self) -> None:
        self._skipped: dict[str, str] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if report.skipped and _may_hold_evals(collector.path):
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "skipped"
            self._skipped[collector.nodeid] = reason
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        config = session.config
        slots = (item.stash[SLOT] for item in session.items if SLOT in item.stash)
        templates = list({id(slot.template): slot.template for slot in slots}.values())
        with as_usage_error():
            self._refuse_skipped()
            _refuse_namesakes(templates)
            _refuse_empty(templates)
            _refuse_secret_names(templates)
            for folder in {template.item.path.parent for template in templates}:
                refuse_unread_settings(config.rootpath, folder, config.invocation_params.dir)

    def _refuse_skipped(self) -> None:
        if self._skipped:
            reason = Secrets().mask(next(iter(self._skipped.values())))
            raise InputError(
                f"The evals in {listed(list(self._skipped))} were skipped at collection "
                f"({quoted(reason, 200)}), so the gate would pass without them. Fix the cause, or "
                "leave them out on purpose with --ignore."
            )


def _may_hold_evals(path: Path) -> bool:
    files = path.rglob("*.py") if path.is_dir() else [path]
    return any(_SIGN_OF_EVALS.search(file.read_bytes()) for file in files if file.is_file())


def _refuse_namesakes(templates: Iterable[Template]) -> None:
    named: dict[str, Template] = {}
    for template in templates:
        task = template.task
        other = named.setdefault(task.name, template).task
        if other.module != task.module:
            raise InputError(
                f"Tasks in {listed([other.module, task.module])} have one name, "
                f"{quoted(task.name)}, because those files are outside pytest's root. Give "
                "--rootdir a folder that holds them all."
            )
        if other.fingerprint != task.fingerprint:
            raise InputError(
                f"Two tasks are named {quoted(task.name)}. Give each an id of its own."
            )


def _refuse_empty(templates: Iterable[Template]) -> None:
    for template in templates:
        if private.has_empty_parameter(template.item):
            raise InputError(
                f"{template.item.originalname} in {template.task.module} has no tasks: it is "
                "parametrized with an empty list. Check where they are read from, or deselect it."
            )


def _refuse_secret_names(templates: Iterable[Template]) -> None:
    """Names are matched across runs, so they cannot be masked."""
    secrets = Secrets()
    for template in templates:
        if variable := secrets.key_in(template.task.name):
            raise InputError(
                f"A task of {template.item.originalname} has the value of {variable} in its name, "
                "and would be saved with it. Give that parameter an id, or pass it in a fixture."
            )
