"""Files that git ignores and the project's code builds: each side must use its own."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from pytest_convergence.commits.ignored import IgnoredFiles
from pytest_convergence.commits.source.builders import built_by_changed_code
from pytest_convergence.commits.source.revision import Revision
from pytest_convergence.errors import InputError
from pytest_convergence.model.settings import SETTINGS_FILE, Settings
from pytest_convergence.model.trials import Trial
from pytest_convergence.project.listing import relative
from pytest_convergence.project.roles import is_listed
from pytest_convergence.text import listed, quoted

_OWN_OR_SHARED = (
    f"For each side to have its own, list it under `system_files` in {SETTINGS_FILE}, and build it "
    "in a fixture or with `install`. To give the control yours, list it under `eval_files`."
)


class BuiltFiles:
    def __init__(self, ignored: IgnoredFiles, root: Path, settings: Settings) -> None:
        self._ignored, self._root, self._settings = ignored, root, settings
        # An entry for a folder above, such as `src/`, is about the code in that folder.
        entries = (relative(root / entry, ignored.top) for entry in settings.system_files)
        self.withheld = {entry for entry in entries if _is_within(entry, ignored.inputs)}
        self._causes: dict[str, str] = {}  # a changed file that helps to build each

    def withhold_stale(self, revision: Revision, changed: Collection[str]) -> bool:
        """Keep from the control what changed code builds. Returns whether there is any."""
        ignored, stale = self._ignored, set()
        for built in built_by_changed_code(revision, ignored.inputs & ignored.given, changed):
            name = relative(ignored.top / built.pattern, self._root)
            if is_listed(name, self._settings.eval_files):
                continue
            if not built.by_the_evals and not is_listed(name, self._settings.system_files):
                raise InputError(
                    f"{quoted(built.cause)} changed, and helps to build {quoted(name)}. Git "
                    "ignores that, so both sides would get yours, and the change would not be "
                    f"compared. {_OWN_OR_SHARED}"
                )
            self._causes[built.pattern] = built.cause
            if not _is_within(built.pattern, self.withheld):
                stale.add(built.pattern)
        self.withheld |= stale
        ignored.withhold(stale)
        return bool(stale)

    def check_control(self, trial: Trial) -> None:
        """It may have failed for want of something that was kept from it."""
        if trial.passed:
            return
        lacking = [each for each in self.withheld if not self._ignored.is_built(each)]
        if (trial.message or "").startswith("FileNotFoundError"):
            path = str(trial.message).replace(str(self._ignored.checkout.path), "")
            lacking += [name for name in self._ignored.caches if name in path]
        if lacking:
            raise InputError(
                f"The control does not get your {listed(sorted(lacking))}, and has not built its "
                f"own. {_OWN_OR_SHARED}"
            )

    def check_working_tree(self) -> None:
        """Code that builds a file only where it is missing goes on using the old one."""
        top = self._ignored.top
        for pattern, cause in self._causes.items():
            files = (file for found in top.glob(pattern) for file in (found, *found.glob("*")))
            made = max((file.lstat().st_mtime for file in files), default=float("inf"))
            is_old = (top / cause).exists() and made < (top / cause).stat().st_mtime
            if is_old and self._ignored.is_built(pattern):
                raise InputError(
                    f"Your {quoted(pattern)} is older than {quoted(cause)}, which helps to build "
                    "it, so that change would not be tested. Delete it or build it again."
                )


def _is_within(name: str, folders: Collection[str]) -> bool:
    return f"{name}/".startswith(tuple(f"{folder}/" for folder in folders))
