"""Run the checkout's evals against the base commit's code."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pytest_convergence.errors import InputError
from pytest_convergence.github.action.environment import BaseEnvironment
from pytest_convergence.github.action.evals import Changes
from pytest_convergence.github.action.git import check_out, git
from pytest_convergence.github.action.plan import Plan, first_arm
from pytest_convergence.model.settings import Settings, load_settings
from pytest_convergence.store.baseline import open_baseline
from pytest_convergence.store.folder import RunFolder, read_result

_INTERRUPTED = 2  # pytest's exit code when a file cannot be collected
_IF_BROKEN = "If this change repairs a broken base, set `base` to a commit that works."


def run_base(plan: Plan, commit: str, changes: Changes, work: Path) -> RunFolder:
    checkout, top, out = Path(plan.top), work / "base", work / "base-results"
    base = BaseEnvironment(work, work / "base-venv", top / plan.folder, top, checkout)
    check_out(checkout, commit, top)
    try:
        new = [top / name for name in changes.added if name.endswith(".py")]
        # A new folder goes whole, since pytest would load its conftest.py.
        new += [path.parent for path in new if not path.parent.exists()]
        for name in [*changes.removed, *changes.edited]:
            (top / name).unlink(missing_ok=True)
        for name in [*changes.edited, *changes.added]:
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(checkout / name, top / name, follow_symlinks=False)
        base.folder.mkdir(parents=True, exist_ok=True)
        # An arm's params are part of the system, so the base keeps its own.
        settings = _settings(top / plan.root, commit)
        known = plan.inputs.arms and plan.arms[0] in (settings.arms or plan.arms)
        arguments = plan.pytest(top, out, plan.arms if known else [first_arm(settings)])
        with _folded(f"The base commit, {commit[:7]}"):
            base.create()
            base.install(plan.inputs.install)
            code = base.python("pytest", *arguments, "--convergence-gate=none")
            if code == _INTERRUPTED and new:
                # A new eval of new code has no control. The report lists its tasks as not compared.
                ignored = (f"--ignore={path}" for path in new)
                base.python("pytest", *arguments, "--convergence-gate=none", *ignored)
    finally:
        git(checkout, "worktree", "remove", "--force", str(top), may_fail=True)
    try:
        return open_baseline(out, plan.seeds)
    except InputError:
        raise InputError(
            f"The evals did not run to their end on the base commit {commit[:7]}, so there is "
            "nothing to compare with; this step's log says why. If they need a package, add it to "
            "`install`; if a changed helper, to `eval-files`; if code that only this change has, "
            f"put those evals in a new file. {_IF_BROKEN}"
        ) from None


def _settings(root: Path, commit: str) -> Settings:
    try:
        return load_settings(root)
    except InputError as error:
        raise InputError(f"In the base commit {commit[:7]}, {error} {_IF_BROKEN}") from None


def is_sound(results: Path) -> bool:
    """Whether a run is worth keeping as a baseline. One that met an outage would block for days."""
    try:
        open_baseline(results, 1)
        return read_result(results).verdict != "not-verified"
    except InputError:
        return False


@contextmanager
def _folded(title: str) -> Iterator[None]:
    """Fold the log away, and keep the base's failed gates from annotating the pull request."""
    token = os.urandom(16).hex()
    print(f"::group::{title}\n::stop-commands::{token}")
    try:
        yield
    finally:
        print(f"\n::{token}::\n::endgroup::")
