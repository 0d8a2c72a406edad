"""The support agent, on the real openai package and the server that the example starts."""

import json
import re
import shutil
import socket
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.plugin.project import run_pytest
from tests.support import ROOT

README = (ROOT / "README.md").read_text("utf-8")

pytestmark = pytest.mark.skipif(not find_spec("openai"), reason="needs the openai package")


@pytest.fixture
def port():
    """One that is taken until the test closes it."""
    with socket.create_server(("127.0.0.1", 0)) as taken:
        yield taken


@pytest.fixture
def example(pytester, port, monkeypatch):
    ignored = shutil.ignore_patterns("convergence-results", "__pycache__", ".*")
    folder = shutil.copytree(ROOT / "examples/support_agent", pytester.path / "x", ignore=ignored)
    for path in (folder / "convergence.yaml", folder / "evals/conftest.py"):
        path.write_text(path.read_text("utf-8").replace("8765", str(port.getsockname()[1])))
    monkeypatch.delenv("SUPPORT_MODEL", raising=False)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return lambda *options: run_pytest("evals", *options)


def test_the_shorter_prompt_is_blocked_and_the_other_teams_calls_are_shared(
    example, port, pytester
):
    port.close()
    assert example("--arms", "control,candidate").ret == 1
    results = pytester.path / "x/convergence-results"
    assert not json.loads((results / "report.json").read_bytes())["passed"]
    trials = [json.loads(line) for line in (results / "trials.jsonl").read_bytes().splitlines()]
    billing = [trial for trial in trials if "charged-twice" in trial["task"] and trial["seed"] == 1]
    assert sorted(trial["call_counts"]["sent"] for trial in billing) == [0, 4]
    assert billing[0]["cost_usd"] == billing[1]["cost_usd"] > 0
    assert billing[0]["transcript"][1]["messages"][-1]["tool_calls"][0]["name"] == "find_order"


def test_the_readme_shows_its_real_output_against_main(example, port):
    port.close()
    for command in ("init -b main", "add -A", "-c user.name=t -c user.email=t@t.test commit -m 1"):
        subprocess.run(["git", *command.split()], check=True, capture_output=True)
    shutil.copy("prompts/refunds-short.md", "prompts/refunds.md")
    result = example("--against", "main")
    report = json.loads(Path("convergence-results/report.json").read_bytes())
    assert (result.ret, report["verdict"]) == (1, "worse") and report["calls"]["shared"] > 100

    code, console = re.findall(r"```(?:python|console)\n(.*?)```", README, re.DOTALL)
    assert code in Path("evals/test_support.py").read_text("utf-8")
    assert set(console.splitlines()[1:]) <= set(result.outlines)


def test_it_sends_nothing_to_another_program_on_its_port(example):
    result = example("--arms", "control,candidate")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*port * to be free*"])


def test_the_page_shows_the_eval():
    source = (ROOT / "examples/support_agent/evals/test_support.py").read_text("utf-8")
    page = (ROOT / "docs/how-to/model-calls.md").read_text("utf-8")
    assert source[source.index("@pytest") :] in page
