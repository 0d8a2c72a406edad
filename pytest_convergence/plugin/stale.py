"""A run that ends without a verdict, however early, must not leave the last one's standing."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pytest

from pytest_convergence.errors import InputError
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.settings_files import project_values
from pytest_convergence.plugin.options import value_in
from pytest_convergence.store.folder import MANIFEST, REPORTS

_RUNS_NOTHING = {
    *("--collect-only", "--collectonly", "--co", "--setup-only", "--setup-plan", "--markers"),
    *("--fixtures", "--fixtures-per-test", "--cache-show", "--help", "-h", "--version", "-V"),
}


def withdraw_reports(config: pytest.Config, args: Sequence[str]) -> None:
    """Before the options or the settings are checked. The last run keeps its own, under runs/."""
    if not _RUNS_NOTHING.isdisjoint(args):
        return
    out = config.rootpath / Settings().out
    with suppress(InputError, KeyError, TypeError):
        out = config.rootpath / project_values(config.rootpath)[1]["out"]
    if given := value_in(args, "out"):
        out = config.invocation_params.dir / Path(given).expanduser()
    with suppress(OSError):
        if any(out.glob(f"runs/*/{MANIFEST}")):
            for name in REPORTS:
                (out / name).unlink(missing_ok=True)
