"""The results folder: `runs/<id>/` for every run, and the newest run's files beside it."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timezone
from functools import cached_property
from pathlib import Path

import msgspec
from filelock import FileLock
from msgspec.structs import replace

from pytest_convergence.errors import InputError
from pytest_convergence.model.behaviour import behaviour_of
from pytest_convergence.model.result import FORMAT as RESULT_FORMAT
from pytest_convergence.model.result import Result, with_gate_kinds
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Task, Trial
from pytest_convergence.project.code import changed_files
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.store.files import decode_stored, write_whole
from pytest_convergence.store.journal import Journal

FORMAT = 2
MANIFEST = "run.json"
TRIALS = "trials.jsonl"
REPORTS = ("report.json", "report.md", "report.html")
_CLOCK_SLACK = 0.02  # seconds: files are stamped by a coarser clock
MAX_REPORT_BYTES = 200_000_000


class _Manifest(msgspec.Struct):
    format: int
    run: Run
    settings: Settings
    tasks: tuple[Task, ...] = ()


class RunFolder:
    """One saved run: its facts and settings, its trials, and its reports."""

    def __init__(self, path: Path, run: Run, settings: Settings, tasks: Sequence[Task]) -> None:
        self.path = path
        self.run = run
        self.settings = settings
        self.format = FORMAT
        self.tasks = tuple(tasks)  # those that pytest collected; none for results from files

    @classmethod
    def create(
        cls,
        out: Path,
        run: Run,
        settings: Settings,
        tasks: Sequence[Task] = (),
        *,
        trials: Iterable[Trial] = (),
    ) -> RunFolder:
        """Start a run in the results folder `out`, giving it its id and time."""
        now = datetime.now(timezone.utc)
        run_id = f"{now:%Y%m%d-%H%M%S-%f}-{os.urandom(2).hex()}"
        run = replace(run, id=run_id, started=now.isoformat(timespec="milliseconds"))
        folder = cls(out / "runs" / run_id, run, settings, tasks)
        with writing_to(out):
            claim(out)
            folder.path.mkdir(parents=True)
            (folder.path / TRIALS).touch()
            folder.journal.extend(trials)
            # Only now is it a run, so a kill while copying leaves the earlier one to resume.
            folder.save(run)
            folder.show_as_newest()
        return folder

    @classmethod
    def open(cls, path: Path) -> RunFolder:
        """A saved run, given its folder, a file in it, or a results folder for its newest run."""
        folder = path.parent if path.is_file() else path
        file = folder / MANIFEST
        if not file.is_file():
            raise InputError(
                f"{path} is not a saved run: there is no {MANIFEST} in it. "
                "Give a results folder, or one of the folders under its runs/."
            )
        manifest = decode_stored(file.read_bytes(), _Manifest, newest=FORMAT, source=file)
        own = folder / "runs" / Path(manifest.run.id).name
        if (own / MANIFEST).is_file():
            return cls.open(own)
        saved = cls(folder, manifest.run, manifest.settings, manifest.tasks)
        saved.format = manifest.format
        return saved

    @cached_property
    def journal(self) -> Journal:
        return Journal(
            self.path / TRIALS,
            format_1=self.format == 1,
            withhold_transcripts=self.run.withhold_transcripts,
        )

    def changes_since(self, code: Mapping[str, str], root: Path) -> list[str]:
        """The files that differ in this later snapshot of the project."""
        started = datetime.fromisoformat(self.run.started).timestamp() if self.run.started else 0
        ended = max((self.path / name).stat().st_mtime for name in (TRIALS, MANIFEST))
        return changed_files(self.run.code, code, root, (started - _CLOCK_SLACK, ended))

    def reusable(self, trial: Trial) -> Trial:
        """The whole trial, fit to stand beside those of a new run."""
        trial = replace(self.journal.load(trial), reused=True)
        whole = trial.output is not None and trial.output_bytes == len(trial.output.encode())
        if self.format == 1 and whole and not trial.tool_calls:  # its digest folded white space
            trial.behaviour = behaviour_of(trial)
        return trial

    def save(self, run: Run) -> None:
        self.run = run
        encoded = Secrets().encode(_Manifest(self.format, run, self.settings, self.tasks))
        write_whole(self.path / MANIFEST, msgspec.json.format(encoded) + b"\n")

    def show_as_newest(self) -> None:
        """Put this run's files directly in the results folder, and take any other run's away."""
        out = self.path.parent.parent
        with FileLock(out / "runs" / ".lock"):
            for name in (*REPORTS, TRIALS, MANIFEST):
                (out / name).unlink(missing_ok=True)
            for name in (MANIFEST, TRIALS, *REPORTS):
                if (self.path / name).exists():
                    _link(self.path / name, out / name)


def read_result(path: Path) -> Result:
    """The result in a report.json, given the file or its folder. The file may be untrusted."""
    file = path / "report.json" if path.is_dir() else path
    if not file.is_file():
        raise InputError(
            f"There is no report at {file}. Run the evals first, or give their folder."
        )
    if file.stat().st_size > MAX_REPORT_BYTES:
        raise InputError(f"{file} is over {MAX_REPORT_BYTES:,} bytes, which no report of ours is.")
    return with_gate_kinds(
        decode_stored(file.read_bytes(), Result, newest=RESULT_FORMAT, source=file)
    )


@contextmanager
def writing_to(out: Path) -> Iterator[None]:
    """Turn a full disk or a read-only folder into a message."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write results to {out}: {error.strerror or error}. "
            "Free some space, or choose another folder with the `out` setting."
        ) from None


def claim(out: Path) -> None:
    """Make the results folder, without replacing or hiding anything of the user's."""
    out.mkdir(parents=True, exist_ok=True)
    present = {entry.name for entry in out.iterdir()}
    ours = ".gitignore" in present and (out / ".gitignore").read_bytes() == b"*\n"
    taken = sorted(present & {MANIFEST, TRIALS, *REPORTS})
    if taken and not ours and not any(out.glob(f"runs/*/{MANIFEST}")):
        raise InputError(
            f"{out} already holds a {taken[0]} that this run would replace. "
            "Move it, or choose another results folder."
        )
    if present <= {"runs", "loop", "history.jsonl", *taken}:
        (out / ".gitignore").write_bytes(b"*\n")


def _link(source: Path, target: Path) -> None:
    """A hard link shows each trial as it is written; a copy serves where links do not exist."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
