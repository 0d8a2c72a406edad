"""One function for each step. Whatever keeps a step from its work fails the job."""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from pytest_convergence.commits.environment import Environment, InstallError
from pytest_convergence.errors import InputError
from pytest_convergence.github.action.commits import fetch_contents, had_evals
from pytest_convergence.github.action.job import Job, make_job, read_inputs, slug
from pytest_convergence.github.actions import NO_RESULT, add_summary, annotation, set_outputs
from pytest_convergence.github.event import variable
from pytest_convergence.history import history_path
from pytest_convergence.model.settings import load_settings
from pytest_convergence.report.escape import markdown_text, terminal_text
from pytest_convergence.store.folder import MANIFEST, TRIALS, RunFolder, read_result

_NO_BASE = "This event has no base commit, so one arm ran alone."
_FIRST_EVALS = (
    "These are the first evals here, and the base commit cannot run them. So nothing was compared: "
    "only signals, limits and critical tasks gate this change."
)
_IF_BROKEN = " If this change repairs a broken base, set `base` to a commit that works."
_REFUSED = 4  # pytest's exit code for a usage error


def main(step: str) -> int:
    try:
        work = Path(variable("WORK")).resolve()
        _trust_the_checkout(work)
        return _STEPS[step](work)
    except (InputError, OSError) as error:
        print("\n" + annotation("error", str(error), title="convergence: not verified"))
        add_summary(f"{NO_RESULT}\n\n{markdown_text(str(error))}")
        return 1
    except KeyboardInterrupt:
        return 130


def prepare(work: Path) -> int:
    job = make_job(read_inputs())
    (work / "job.json").write_bytes(msgspec.json.encode(job))
    if job.base:
        fetch_contents(Path(job.top), job.base)
    # The cache's folder has one name in every job, so another suite may have used it already.
    shutil.rmtree(_cached(), ignore_errors=True)
    inputs, name = job.inputs, f"convergence-{slug(job.suite)}"
    shard = f".shard-{slug(inputs.shard)}" if inputs.shard else ""
    # action.yml adds the run's number to each key, since an entry of the cache cannot be changed.
    keys = {
        "trials-key": job.trials_key and f"{name}{shard}.trials-{job.trials_key}-",
        "answers-key": job.keeps_answers and f"{name}{shard}.answers-",
        "history-key": not shard and f"{name}.history-",
    }
    set_outputs({"suite": job.suite, "artifact": name + shard, "cache": _cached()})
    set_outputs({output: key for output, key in keys.items() if key and inputs.cache})
    return 0


def install(work: Path) -> int:
    """Install the project apart from the action, since `uv sync` may delete its environment."""
    job = _job(work)
    if not job.install or job.inputs.merge:
        return 0
    environment = _environment(job, work)
    try:
        environment.build(
            job.install, Path(job.folder if job.inputs.install else job.root), os.environ
        )
    except InstallError as error:
        print(terminal_text(str(error)))
        raise InputError("The `install` command failed. Its output is above.") from None
    wheel = next((work / "wheel").glob("*.whl"))
    pip = [sys.executable, "-m", "pip", "--python", environment.python]
    if subprocess.run([*pip, "install", "--quiet", wheel]).returncode:
        raise InputError("pytest-convergence cannot be installed beside the project.")
    return 0


def gate(work: Path) -> int:
    job, results = _job(work), work / "results"
    root, inputs = Path(job.root), job.inputs
    history = history_path(load_settings(root, {"out": str(results)}), root)
    saved_history = _cached() / "history" / "history.jsonl"
    _add_lines(saved_history, history)
    if inputs.merge:
        merge = ["merge", str(work / "shards"), f"--out={results}", f"--gate={inputs.gate}"]
        code = _python(job, work, root, "pytest_convergence", *merge)
    else:
        code = _run_evals(job, work, results)
    if code == _REFUSED or not (results / (MANIFEST if inputs.shard else "report.json")).is_file():
        cure = _IF_BROKEN if job.base and code == _REFUSED else ""
        raise InputError(
            f"The run ended with exit code {code} and no result. Its log says why.{cure}"
        )
    _add_lines(history, saved_history)
    saves = {
        "trials": _keep_trials(results),
        "answers": (_cached() / "answers").is_dir(),
        "history": saved_history.is_file(),
    }
    set_outputs(saves)
    return int(code != 0)


def _run_evals(job: Job, work: Path, results: Path) -> int:
    def pytest(*options: str) -> int:
        arguments = [*job.arguments, f"--convergence-out={results}", *options]
        return _python(job, work, Path(job.folder), "pytest", *arguments)

    if not job.base:
        return pytest(*job.alone, *([f"--convergence-note={_NO_BASE}"] if job.trials_key else []))
    saved = _cached() / "trials"
    code = pytest(*job.against, *([f"--convergence-baseline={saved}"] if saved.is_dir() else []))
    if code == _REFUSED and not had_evals(Path(job.top), job.base):
        return pytest(*job.alone, f"--convergence-note={_FIRST_EVALS}")
    return code


def _python(job: Job, work: Path, folder: Path, *arguments: str) -> int:
    environment = _environment(job, work)
    variables = environment.activated(os.environ) | {
        "CONVERGENCE_CALLS": str(_cached() / "answers")
    }
    sys.stdout.flush()
    with subprocess.Popen(
        [environment.python, "-m", *arguments], cwd=folder, env=variables
    ) as process:
        try:
            return process.wait()
        except KeyboardInterrupt:
            # Cancelling a job signals this process alone.
            process.send_signal(signal.SIGINT)
            process.wait()
            raise


def _trust_the_checkout(work: Path) -> None:
    """In a `container:` job another user owns the checkout, and git would refuse to read it."""
    file = work / "gitconfig"
    own = os.environ.get("GIT_CONFIG_GLOBAL")
    others = [own] if own else ["~/.config/git/config", "~/.gitconfig"]
    if own != str(file):
        included = "".join(
            f"[include]\npath = {json.dumps(each, ensure_ascii=False)}\n" for each in others
        )
        file.write_text(f"{included}[safe]\ndirectory = *\n", "utf-8")
        os.environ["GIT_CONFIG_GLOBAL"] = str(file)


def _job(work: Path) -> Job:
    return msgspec.json.decode((work / "job.json").read_bytes(), type=Job)


def _environment(job: Job, work: Path) -> Environment:
    return Environment(work / ("project" if job.install and not job.inputs.merge else "venv"))


def _cached() -> Path:
    return Path(variable("RUNNER_TEMP"), "convergence-cache")


def _keep_trials(results: Path) -> bool:
    """Copy the run for the cache, unless it is unverified: it would displace a usable one."""
    folder, target = RunFolder.open(results), _cached() / "trials"
    with suppress(InputError):  # a shard has no verdict
        if read_result(results).verdict == "not-verified":
            return False
    target.mkdir(parents=True, exist_ok=True)
    for name in (MANIFEST, TRIALS):
        shutil.copyfile(folder.path / name, target / name)
    return not folder.run.cut


def _add_lines(source: Path, target: Path) -> None:
    """Give `target` the runs that it lacks. A history that is kept in git loses none of its own."""
    if source.is_file():
        present = target.read_bytes().splitlines() if target.is_file() else []
        lines = dict.fromkeys([*present, *source.read_bytes().splitlines()])
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(b"".join(line + b"\n" for line in lines))


_STEPS: dict[str, Callable[[Path], int]] = {"prepare": prepare, "install": install, "gate": gate}
