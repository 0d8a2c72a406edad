"""The pages on evals and options: their examples run, and their lists are whole."""

import re
from pathlib import Path

from pytest_convergence import hooks
from pytest_convergence.cli.main import main
from pytest_convergence.model.rows import RECORDED_FIELDS

DOCS = Path(__file__).parents[2] / "docs"
EVALS, OPTIONS, FASTER = (
    (DOCS / name).read_text("utf-8")
    for name in ("reference/evals.md", "reference/options.md", "how-to/run-faster.md")
)


def test_the_example_is_promoted_by_every_command_shown(project):
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", EVALS, re.DOTALL):
        project.write(name, text)
    commands = "".join(re.findall(r"```sh\n(.*?)```", EVALS + FASTER, re.DOTALL)).splitlines()
    assert len(commands) > 5
    for command in commands:
        program, _, arguments = command.partition(" ")
        code = project.run(arguments).code if program == "pytest" else main(arguments.split())
        assert code == 0, command
    assert project.report()["promoted"] == "candidate"


def test_every_option_hook_and_field_is_described(project):
    options = set(re.findall(r"--convergence-[a-z-]+\b", project.run("--help").output))
    assert options == set(re.findall(r"^\| `(--convergence-[a-z-]+)", OPTIONS, re.MULTILINE))
    names = [name for name in dir(hooks) if name.startswith("pytest_convergence_")]
    for name in (*names, *RECORDED_FIELDS - {"output_bytes"}):
        assert f"`{name}" in EVALS
