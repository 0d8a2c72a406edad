"""`convergence init`: write a first eval, settings and a workflow, overwriting nothing."""

from __future__ import annotations

import argparse
import shlex
import sys
from contextlib import suppress
from pathlib import Path

from pytest_convergence.cli.starter import project, starter_file
from pytest_convergence.cli.starter.source import for_pip, installed_source, reachable
from pytest_convergence.errors import InputError
from pytest_convergence.github.action.git import git
from pytest_convergence.loop.scaffold import starter_files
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
    files = {
        root / "starter_agent.py": starter_file("starter_agent.py"),
        root / "evals/test_starter.py": starter_file("test_starter.py"),
        root / "evals/starter_tasks.yaml": starter_file("starter_tasks.yaml"),
        root / SETTINGS_FILE: starter_file(SETTINGS_FILE),
        top / WORKFLOW: _workflow(root, top, source),
    }
    if project.has_settings_in_pyproject(root):
        del files[root / SETTINGS_FILE]
    if args.loop:
        files |= {root / name: content for name, content in starter_files().items()}

    written = {path: _create(path, content) for path, content in files.items()}
    lines = [
        f"wrote {_shown(path)}" if new else f"kept  {_shown(path)} (it exists)"
        for path, new in written.items()
    ]
    lines += _first_commands(root)
    lines += [f"\n{warning}" for warning in project.side_effects(root)]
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


def _create(path: Path, content: str) -> bool:
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError), path.open("x", encoding="utf-8", newline="\n") as file:
        file.write(content)
        return True
    return False


def _shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _first_commands(root: Path) -> list[str]:
    lines = [""]
    if not {"current", "prefixes", "hasty"} <= load_settings(root).arms.keys():
        example = starter_file(SETTINGS_FILE)
        lines += ["The starter eval needs arms that your settings lack. Add these:"]
        lines += [example[example.index("arms:") :]]
    lines.append("Try it:")
    if root != Path.cwd():
        lines.append(f"  cd {shlex.quote(_shown(root))}")
    pytest = project.pytest_command(root)
    return [
        *lines,
        f"  {pytest} --arms current,prefixes   # a better candidate: passes",
        f"  {pytest} --arms current,hasty      # a worse one: blocked",
        "Then open convergence-results/report.html, and put your own system in the eval.",
    ]


def _workflow(root: Path, top: Path, source: str) -> str:
    default = ""
    if (top / ".git").exists():
        default = git(top, "symbolic-ref", "--short", "refs/remotes/origin/HEAD", may_fail=True)
    return starter_file(
        "convergence.yml",
        source=source,
        branches=[default.removeprefix("origin/")] if default else ["main", "master"],
        python=f"{sys.version_info.major}.{sys.version_info.minor}",
        folder=root.relative_to(top).as_posix(),
        install=project.install_command(root),
    )
