"""Join the shards of a run into one run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from pytest_convergence.errors import InputError
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Trial, TrialKey
from pytest_convergence.project.code import differing_files
from pytest_convergence.store.folder import MANIFEST, RunFolder
from pytest_convergence.store.resume import IGNORE_CHANGES, changed_options, changed_settings
from pytest_convergence.text import listed


def find_shards(paths: Sequence[Path], here: Settings) -> dict[tuple[int, int], RunFolder]:
    """The newest run of each shard in or below these folders. They must be shards of one run."""
    found: list[RunFolder] = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Give the results folder of each shard.")
        for out in (lock.parent.parent for lock in path.glob("**/runs/.lock")):
            if not (out / MANIFEST).exists():
                raise InputError(
                    f"The last run into {out} ended before its first trial, so the shards there "
                    f"may be of older code. Run it again, or name {out / 'runs'} to merge those."
                )
        found += map(RunFolder.open, [path] if path.is_file() else path.rglob(MANIFEST))
    found.sort(key=lambda folder: folder.run.id)
    shards = {folder.run.shard: folder for folder in found if folder.run.shard}
    if not shards:
        raise InputError(
            f"There is no shard in {listed(paths)}. Give the results folders of runs with --shard."
        )
    first, *others = shards.values()
    for other in others:
        options = changed_options(first, other.run, here)
        options = [name for name in options if name not in first.settings.ignore_changes]
        if differences := [*_differences(first, other), *options]:
            raise InputError(
                f"{first.path} and {other.path} are not shards of one run: they differ in "
                f"{listed(differences)}. Run every shard on one commit, with the same options."
                + (IGNORE_CHANGES if options else "")
            )
    return dict(sorted(shards.items()))


def merged_run(shards: dict[tuple[int, int], RunFolder]) -> Run:
    runs = [folder.run for folder in shards.values()]
    total = next(iter(shards))[1]
    missing = [f"{index}/{total}" for index in range(1, total + 1) if (index, total) not in shards]
    cuts = [
        f"in shard {i}/{n}, {shard.run.cut}" for (i, n), shard in shards.items() if shard.run.cut
    ]
    if missing:
        cuts.insert(0, f"a shard is missing: {listed(missing)}")
    stops = sorted((run.stop for run in runs if run.stop), key=lambda stop: stop.kind != "budget")
    against = runs[0].against
    if against:  # each shard finds these among its own tasks
        parts = [run.against for run in runs if run.against]
        unmatched = sorted({name for part in parts for name in part.unmatched})
        untested = sorted({name for part in parts for name in part.untested})
        against = replace(against, unmatched=tuple(unmatched), untested=tuple(untested))
    return replace(
        runs[0],
        against=against,
        source="merge",
        shard=None,
        planned=sum(run.planned or 0 for run in runs),
        cut=cuts[0] if cuts else None,
        stop=stops[0] if stops else None,
        failures=tuple(dict.fromkeys(failure for run in runs for failure in run.failures)),
        notes=tuple(dict.fromkeys(note for run in runs for note in run.notes)),
    )


def merged_trials(shards: dict[tuple[int, int], RunFolder]) -> Iterator[Trial]:
    """Each trial once: every shard carries the baseline's."""
    seen: set[TrialKey] = set()
    for shard in shards.values():
        for trial in shard.journal.trials:
            if not (trial.reused and trial.key in seen):
                seen.add(trial.key)
                yield replace(shard.reusable(trial), reused=trial.reused)


def _differences(first: RunFolder, second: RunFolder) -> list[str]:
    def facts(folder: RunFolder) -> dict[str, object]:
        run = folder.run
        return {
            "the number of shards": run.shard and run.shard[1],
            "commit": run.commit,
            "arms": run.arms,
            "tasks": run.fingerprint,
            "seeds": folder.settings.seeds,
            "gate": (folder.settings.gate, folder.settings.shadow),
            "the control's commit": run.against and run.against.commit,
            "margin": folder.settings.margin,
            "baseline": run.baseline and run.baseline.run_id,
        }

    return [
        *(name for name, value in facts(first).items() if value != facts(second)[name]),
        *changed_settings(first.settings, second.settings, first.run.arms),
        *differing_files(first.run.code, second.run.code),
    ]
