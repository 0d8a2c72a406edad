"""One function for each step. Whatever keeps a step from its work fails the job."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from pytest_convergence.errors import InputError
from pytest_convergence.github.action.base import is_sound, run_base
from pytest_convergence.github.action.environment import Environment
from pytest_convergence.github.action.plan import Plan, make_plan, read_inputs, slug
from pytest_convergence.github.actions import NO_RESULT, add_summary, annotation, set_outputs
from pytest_convergence.github.event import variable
from pytest_convergence.history import history_path
from pytest_convergence.model.settings import load_settings
from pytest_convergence.report.escape import markdown_text
from pytest_convergence.store.baseline import open_baseline
from pytest_convergence.store.folder import MANIFEST, TRIALS, RunFolder

_NO_BASE = "This event has no base commit, so one arm ran alone."
_FIRST_EVALS = (
    "These are the first evals here, and the base commit cannot run them. So nothing was compared: "
    "only signals, limits and critical tasks gate this change."
)


def main(step: str) -> int:
    try:
        return _STEPS[step](Path(variable("WORK")).resolve())
    except (InputError, OSError) as error:
        print("\n" + annotation("error", str(error), title="convergence: not verified"))
        add_summary(f"{NO_RESULT}\n\n{markdown_text(str(error))}")
        return 1
    except KeyboardInterrupt:
        return 130


def plan_job(work: Path) -> int:
    plan = make_plan(read_inputs())
    (work / "plan.json").write_bytes(msgspec.json.encode(plan))
    # The cache's folder has one name in every job, so another suite may have used it already.
    shutil.rmtree(_cached(), ignore_errors=True)
    inputs, name = plan.inputs, f"convergence-{slug(plan.suite)}"
    keeps_baseline, keeps_history = (
        inputs.cache and plan.baseline_key,
        inputs.cache and not inputs.shard,
    )
    set_outputs(
        {
            "suite": plan.suite,
            "base": plan.base or "",
            "artifact": f"{name}.shard-{slug(inputs.shard)}" if inputs.shard else name,
            "cache": _cached(),
            "baseline-key": f"{name}.baseline-{plan.baseline_key}" if keeps_baseline else "",
            "history-key": f"{name}.history-" if keeps_history else "",
        }
    )
    return 0


def install(work: Path) -> int:
    plan = _plan(work)
    if plan.inputs.install.strip():
        _head(plan, work).install(plan.inputs.install)
    return 0


def get_baseline(work: Path) -> int:
    """Leave the base commit's run in the cache's folder."""
    plan, baseline = _plan(work), _cached() / "baseline"
    assert plan.base and plan.changes
    with suppress(InputError):
        if open_baseline(baseline, plan.seeds).run.commit == plan.base:
            print(f"Using the saved run of the base commit {plan.base[:7]}.")
            return 0
    shutil.rmtree(baseline, ignore_errors=True)
    try:
        folder = run_base(plan, plan.base, plan.changes, work)
    except InputError:
        if plan.changes.base_has_evals:
            raise
        return 0
    sound = is_sound(folder.path)
    if sound or plan.changes.base_has_evals:
        _keep(folder, baseline)
    set_outputs({"save": sound})
    return 0


def gate(work: Path) -> int:
    plan, results = _plan(work), work / "results"
    root, inputs = Path(plan.top, plan.root), plan.inputs
    history = history_path(load_settings(root, {"out": str(results)}), root)
    saved_history = _cached() / "history" / "history.jsonl"
    _add_lines(saved_history, history)
    if inputs.merge:
        merge = ["merge", str(work / "shards"), f"--out={results}", f"--gate={inputs.gate}"]
        code = Environment(work, work / "venv", root).python("pytest_convergence", *merge)
    else:
        arguments = plan.pytest(Path(plan.top), results, plan.arms)
        code = _head(plan, work).python("pytest", *arguments, *_gate_options(plan))
    if not (results / (MANIFEST if inputs.shard else "report.json")).is_file():
        raise InputError(f"The run ended with exit code {code} and no result. Its log says why.")

    _add_lines(history, saved_history)
    is_baseline = bool(plan.baseline_key) and not plan.base and is_sound(results)
    if is_baseline:
        _keep(RunFolder.open(results), _cached() / "baseline")
    set_outputs({"save": is_baseline, "history": saved_history.is_file()})
    return int(code != 0)


def _gate_options(plan: Plan) -> list[str]:
    options = [f"--convergence-gate={plan.inputs.gate}"]
    notes: list[str] = []
    if plan.inputs.shard:
        options.append(f"--convergence-shard={plan.inputs.shard}")
    elif plan.changes and (plan.changes.base_has_evals or (_cached() / "baseline").is_dir()):
        options.append(f"--convergence-baseline={_cached() / 'baseline'}")
        notes += plan.changes.notes()
    elif len(plan.arms) == 1:
        notes.append(_FIRST_EVALS if plan.base else _NO_BASE)
    return options + [f"--convergence-note={note}" for note in notes]


def _plan(work: Path) -> Plan:
    return msgspec.json.decode((work / "plan.json").read_bytes(), type=Plan)


def _head(plan: Plan, work: Path) -> Environment:
    return Environment(work, work / "venv", Path(plan.top, plan.folder))


def _cached() -> Path:
    return Path(variable("RUNNER_TEMP"), "convergence-cache")


def _keep(folder: RunFolder, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for name in (MANIFEST, TRIALS):
        shutil.copyfile(folder.path / name, target / name)


def _add_lines(source: Path, target: Path) -> None:
    """Give `target` the runs that it lacks. A history that is kept in git loses none of its own."""
    if source.is_file():
        present = target.read_bytes().splitlines() if target.is_file() else []
        lines = dict.fromkeys([*present, *source.read_bytes().splitlines()])
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(b"".join(line + b"\n" for line in lines))


_STEPS: dict[str, Callable[[Path], int]] = {
    "plan": plan_job,
    "install": install,
    "base": get_baseline,
    "gate": gate,
}
