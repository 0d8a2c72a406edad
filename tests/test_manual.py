"""The pages that no other test covers: examples run, lists are whole, links lead."""

import doctest
import re
import shlex
import shutil
import subprocess
from importlib import import_module

import pytest

from pytest_convergence.cli.main import COMMANDS, main
from pytest_convergence.model.settings import MetricRule, Settings, SignalRule, load_settings
from pytest_convergence.model.trials import Trial
from pytest_convergence.store.resume import FREE_SETTINGS
from tests import forked
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def page(name):
    return (ROOT / name).read_text("utf-8")


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def follow(name, folder):
    """Run each command that the page shows, and expect each line that it shows below it."""
    for block in blocks(name, "console"):
        command, *shown = block.splitlines()
        program, *arguments = shlex.split(command.removeprefix("$ "))
        module = {"pytest": "pytest", "convergence": "pytest_convergence"}[program]
        ran = forked.run(module, *arguments, cwd=folder)
        assert ran.returncode == shown[0].startswith("FAILED"), ran.stdout + ran.stderr
        assert set(shown) <= set(ran.stdout.splitlines()), ran.stdout


def test_the_tutorial_can_be_followed(tmp_path):
    follow("docs/tutorial.md", tmp_path)
    assert (
        blocks("docs/tutorial.md", "python")[0] in (tmp_path / "evals/test_starter.py").read_text()
    )


def test_the_python_example_runs():
    names = {}
    exec(blocks("docs/reference/commands.md", "python")[0], names)
    assert names["result"].promoted == "new"


def test_the_settings_example_loads_and_every_key_is_described(tmp_path):
    name = "docs/reference/settings.md"
    (tmp_path / "convergence.yaml").write_text(blocks(name, "yaml")[0])
    assert load_settings(tmp_path).rule("cost_usd").max_increase == 0.5
    cells = " ".join(re.findall(r"^\| (`.*?) \|", page(name), re.MULTILINE))
    keys = {key for kind in (Settings, MetricRule, SignalRule) for key in kind.__struct_fields__}
    assert set(re.findall(r"`(\w+)`", cells)) == keys


def test_every_stored_key_is_described():
    files = page("docs/reference/files.md")
    described = files + page("docs/reference/evals.md")
    assert [key for key in Trial.__struct_fields__[:-1] if f"`{key}`" not in described] == []
    assert [key for key in FREE_SETTINGS if f"`{key}`" not in files] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_of_a_command_is_described(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    options = set(re.findall(r"(?<![\w-])--[a-z][a-z-]*[a-z]\b", capsys.readouterr().out))
    manual = "".join(map(page, PAGES))
    assert [option for option in options - {"--help"} if option not in manual] == []
    assert f"| `{command}` |" in page("docs/reference/commands.md")


@pytest.mark.parametrize("source", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(source):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page(source)):
        target = source.parent / path if path else source
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", page(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize(
    "module", ["api", "stats.intervals", "stats.multiple", "stats.rates", "stats.signflip"]
)
def test_the_examples_in_docstrings(module):
    failed, attempted = doctest.testmod(import_module(f"pytest_convergence.{module}"))
    assert attempted and not failed


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
def test_make_demo_compares_two_arms():
    shown = subprocess.run(["make", "-n", "demo"], cwd=ROOT, capture_output=True, text=True).stdout
    assert "examples/research_agent --arms control,candidate --seeds 3" in shown
