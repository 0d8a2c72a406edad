"""Loops whose eval is a real run of pytest."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.calls.provider import Provider
from tests.loop.project import PYTEST, PYTEST_EVAL, SYSTEM, set_level
from tests.loop.quick_eval import FORKED_PYTEST

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_example_ends_with_a_gain_on_the_held_out_tasks(project, loop, monkeypatch):
    for name in ("loop", "research_agent"):
        junk = shutil.ignore_patterns("convergence-results", "__pycache__", ".*")
        shutil.copytree(EXAMPLES / name, project.path / name, ignore=junk)
    settings = (project.path / "loop" / "convergence.yaml").read_text()
    project.commit({"loop/convergence.yaml": settings + "seeds: 1\n"})
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    before = project.checkout()
    ran = loop("loop/loop.yaml", "--max-rounds", "1")
    held_out = re.search(r"^held-out +\d+ +([\d.]+)% +([\d.]+)% .* better$", ran.output, re.M)
    assert held_out, ran.output
    assert float(held_out[2]) > float(held_out[1]) + 20
    assert project.checkout() == before


def test_an_ordinary_test_that_fails_in_the_eval_blocks_a_gain(project, loop):
    ordinary = "import system\n\ndef test_modest():\n    assert system.LEVEL < 50\n"
    project.with_eval({"test_plain.py": ordinary}, eval=FORKED_PYTEST, worker=set_level(60))
    loop("--max-rounds", "1")
    assert project.outcomes == ["broken"]
    assert "test_modest" in project.rounds[0]["reason"]


def test_the_eval_is_stopped_at_what_is_left_of_the_budget(project, loop):
    paid = "def test_answer(task, seed, trial):\n    trial.record(cost_usd=0.01)"
    project.with_eval(eval=FORKED_PYTEST, worker=set_level(60))
    test = (project.path / "test_system.py").read_text()
    project.commit({"test_system.py": test.replace("def test_answer(task, seed):", paid)})
    assert loop("--budget", "0.8").last.startswith("BUDGET_SPENT")
    assert project.state["spent_usd"] == pytest.approx(0.8, abs=0.011)


def test_each_version_runs_its_own_code_on_fresh_seeds_despite_an_editable_install(project, loop):
    noted = """seed, trial):
    if task["n"] == 1:
        import os
        print(system.LEVEL, seed, trial.seed, file=open(os.environ["OUTSIDE"] + "/seen", "a"))"""
    files = {"lib/system.py": SYSTEM, "test_system.py": PYTEST_EVAL.replace("seed):", noted)}
    run = f'PYTHONPATH="$PYTHONPATH:{project.path / "lib"}" {PYTEST}'
    project.with_eval(files, paths=["lib"], worker=f"cd lib; {set_level(60)}", eval=run)
    project.git("rm", "-q", "system.py")
    project.commit({})
    assert loop().code == 0
    seen = sorted((project.outside / "seen").read_text().splitlines())
    assert seen == ["15 1 1", *(f"{level} {n} {n}" for level in (15, 60) for n in (1, 2, 3))]


def test_the_two_versions_share_their_model_calls(project, loop):
    provider = Provider()
    call = f"""seed):
    import httpx2
    body = dict(model="gpt-4o", messages=[dict(role="user", content=task["id"])])
    with httpx2.Client(trust_env=False, verify=False) as client:
        client.post("{provider.url}/v1/chat/completions", json=body).raise_for_status()"""
    settings = f"seeds: 1\nmodel_hosts: ['{provider.host}']"
    files = {"test_system.py": PYTEST_EVAL.replace("seed):", call), "convergence.yaml": settings}
    project.with_eval(files, eval=FORKED_PYTEST, worker="echo '# idle' >> system.py")
    ran = loop("--max-rounds", "1")
    provider.shutdown()
    provider.server_close()
    assert (project.outcomes, len(provider.requests)) == (["no-gain"], 60 + 40), ran.output
    assert project.state["spent_usd"] == pytest.approx(100 * (1000 * 2.5 + 100 * 10) / 1e6)


def test_a_preference_can_drive_a_loop_whose_tasks_are_hidden_with_their_module(project, loop):
    test = """\
import pytest
import system


def longer(input, first, second):
    return "first" if len(first) > len(second) else "second"


@pytest.mark.convergence(prefer=longer)
@pytest.mark.parametrize("n", range(30))
def test_answer(n, trial):
    trial.record(output=f"q{n:02}" * (system.LEVEL + 2 * n))
"""
    settings = "seeds: 1\nsignals: {content_similarity: false}"
    files = {"test_system.py": test, "convergence.yaml": settings}
    worker = f"test ! -e test_system.py && {set_level(60)}"
    project.with_eval(files, eval={"run": FORKED_PYTEST, "target": 0.9}, worker=worker)
    ran = loop()
    assert (ran.code, project.looks) == (0, [(1, True)]), ran.output
    assert "Workers and checks do not get `test_system.py`" in ran.output
