"""`convergence init`: write a first eval, settings and a workflow, overwriting nothing."""

from __future__ import annotations

import argparse
import shlex
from contextlib import suppress
from importlib import resources
from pathlib import Path

from pytest_convergence.cli.starter import project, starter_file
from pytest_convergence.cli.starter.installing import install_command, python_version
from pytest_convergence.cli.starter.source import for_pip, installed_source, reachable
from pytest_convergence.commits.git import ask
from pytest_convergence.errors import InputError
from pytest_convergence.model.settings import SETTINGS_FILE, load_settings
from pytest_convergence.report.escape import terminal_text

WORKFLOW = ".github/workflows/convergence.yml"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", nargs="?", type=Path, default=Path(), help="the project (the current folder)"
    )
    parser.add_argument(
        "--source",
        metavar="URL_OR_PATH",
        help="where the workflow installs pytest-convergence from (where this copy came from)",
    )
    parser.add_argument("--loop", action="store_true", help="also write a loop.yaml")


def run(args: argparse.Namespace) -> int:
    root = args.folder.resolve()
    if taken := next((path for path in (root, root / "evals") if path.is_file()), None):
        raise InputError(f"{_shown(taken)} is a file, and a folder is needed there.")
    # GitHub reads workflows only at the top of a repository.
    top = next((path for path in (root, *root.parents) if (path / ".git").exists()), root)
    load_settings(root)  # so that a mistake in them stops this before anything is written
    source = for_pip(args.source or installed_source(), top)
    evals = shlex.join(project.own_evals(root))
    files = {} if evals else _toy_project(root)
    files[top / WORKFLOW] = _workflow(root, top, source, evals or "evals")
    if args.loop:
        starter = resources.files("pytest_convergence.loop") / "starter.yaml"
        files[root / "loop.yaml"] = starter.read_text("utf-8")

    written = {path: _create(path, content) for path, content in files.items()}
    lines = [
        f"wrote {_shown(path)}" if new else f"kept  {_shown(path)} (it exists)"
        for path, new in written.items()
    ]
    lines += _first_commands(root, evals, _default_branch(top) or "main")
    lines += [] if evals else [f"\n{warning}" for warning in project.side_effects(root)]
    lines += ["", "To gate pull requests, commit these files and make `evals` a required check."]
    if written[top / WORKFLOW] and not reachable(source):
        lines += [
            f"But first set CONVERGENCE_SOURCE in {WORKFLOW} to a git URL of",
            "pytest-convergence, or to a copy inside this repository.",
            f"GitHub cannot reach {source}." if source else "It is empty now.",
        ]
    if args.loop:
        lines += ["", "For the loop, set `worker` in loop.yaml, commit, and run: convergence loop"]
    print(terminal_text("\n".join(lines)))
    return 0


def _toy_project(root: Path) -> dict[Path, str]:
    names = ["starter_agent.py", "evals/test_starter.py", "evals/starter_tasks.yaml"]
    names += [] if project.has_settings_in_pyproject(root) else [SETTINGS_FILE]
    return {root / name: starter_file(Path(name).name) for name in names}


def _create(path: Path, content: str) -> bool:
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError), path.open("x", encoding="utf-8", newline="\n") as file:
        file.write(content)
        return True
    return False


def _shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _first_commands(root: Path, own_evals: str, branch: str) -> list[str]:
    lines = [""]
    if not own_evals and not {"control", "candidate", "hasty"} <= load_settings(root).arms.keys():
        example = starter_file(SETTINGS_FILE)
        lines += ["The starter eval needs arms that your settings lack. Add these:"]
        lines += [example[example.index("arms:") :]]
    lines.append("Try it:")
    if root != Path.cwd():
        lines.append(f"  cd {shlex.quote(_shown(root))}")
    pytest = project.pytest_command(root, own_evals or "evals")
    if own_evals:
        return [*lines, f"  {pytest} --against {shlex.quote(branch)}   # is your branch worse?"]
    return [
        *lines,
        f"  {pytest} --arms control,candidate   # a better candidate: passes",
        f"  {pytest} --arms control,hasty       # a worse one: blocked",
        "Then open convergence-results/report.html, and put your own system in the eval.",
    ]


def _default_branch(top: Path) -> str | None:
    default = ask("symbolic-ref", "--short", "refs/remotes/origin/HEAD", cwd=top)
    return default and default.removeprefix("origin/")


def _workflow(root: Path, top: Path, source: str, evals: str) -> str:
    default = _default_branch(top)
    return starter_file(
        "convergence.yml",
        source=source,
        branches=[default] if default else ["main", "master"],
        checkout={"fetch-depth": 2, **project.checkout_options(top)},
        python=python_version(root, top),
        folder=root.relative_to(top).as_posix(),
        evals=evals,
        install="" if load_settings(root).install else install_command(root, top),
    )
