"""A run that ends without a verdict, however early, must not leave the last one's standing."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from pytest_convergence.errors import InputError
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.settings_files import project_values
from pytest_convergence.plugin.options import value_in
from pytest_convergence.store.folder import MANIFEST, REPORTS, TRIALS

_RUNS_NOTHING = {
    *("--collect-only", "--collectonly", "--co", "--setup-only", "--setup-plan", "--markers"),
    *("--fixtures", "--fixtures-per-test", "--cache-show", "--help", "-h", "--version", "-V"),
}


def withdraw_last_run(config: pytest.Config, args: Sequence[str]) -> None:
    """Before the options or the settings are checked. The last run keeps its own, under runs/."""
    if not _RUNS_NOTHING.isdisjoint(args):
        return
    out = config.rootpath / Settings().out
    with suppress(InputError, KeyError, TypeError):
        out = config.rootpath / project_values(config.rootpath)[1]["out"]
    if given := value_in(args, "out"):
        out = config.invocation_params.dir / Path(given).expanduser()
    if os.environ.get("CONVERGENCE_OUT") == str(out):  # a worker of the run that is under way
        return
    with suppress(OSError):
        if not any(out.glob(f"runs/*/{MANIFEST}")):  # the files there are not ours
            return
        _remove(out, REPORTS)
        if value_in(args, "baseline") is None:
            _remove(out, (MANIFEST, TRIALS))
        else:  # which may be this very folder
            config.add_cleanup(partial(_remove_unless_replaced, out, _manifest(out)))


def _remove_unless_replaced(out: Path, manifest: bytes) -> None:
    with suppress(OSError):
        if _manifest(out) == manifest:
            _remove(out, (MANIFEST, TRIALS))


def _manifest(out: Path) -> bytes:
    return (out / MANIFEST).read_bytes()


def _remove(out: Path, names: Sequence[str]) -> None:
    for name in names:
        (out / name).unlink(missing_ok=True)
