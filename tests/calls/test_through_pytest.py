"""Whole runs against a server on loopback that counts calls."""

import json
import shutil
import subprocess

import pytest

from tests.calls.provider import KEY
from tests.plugin.project import run_pytest

BOT = """
import genai_prices.data, httpx2  # the prices once, rather than in each worker

headers = {{"api-key": {key!r}}}
client = httpx2.Client(base_url={url!r}, headers=headers, trust_env=False, verify=False)

def ask(*turns):
    messages = [{{"role": "user", "content": turn}} for turn in turns]
    answer = client.post("/chat/completions", json={{"model": "gpt-4o-mini", "messages": messages}})
    return answer.raise_for_status().json()["choices"][0]["message"]["content"]
"""
EVAL = """
import bot, prompts, pytest

@pytest.mark.convergence(tasks="tasks.json")
def test_reply(task, trial):
    changed = trial.arm == "changed" and task["n"] == 0
    answer = bot.ask("Be kind." if changed else prompts.OF[task["n"]], f"question-{task['n']}")
    with trial.judging():
        trial.record(reason=bot.ask("Grade it.", answer))
"""


@pytest.fixture
def project(pytester, provider, monkeypatch):
    pytester.makeini("[pytest]\npythonpath = .")
    pytester.makepyfile(bot=BOT.format(url=provider.url, key=KEY), **{"evals/test_bot": EVAL})
    pytester.makepyfile(prompts="OF = dict.fromkeys(range(5), 'Be brief.')")
    tasks = [{"id": f"t{n}", "n": n, "heldout": n == 4} for n in range(5)]
    pytester.makefile(".json", **{"evals/tasks": json.dumps(tasks)})
    settings = {"model_hosts": [provider.host], "gate": "no-regression", "seeds": 2}
    pytester.makefile(".yaml", convergence=json.dumps(settings))
    return pytester


def run(project, provider, *options):
    """The calls that the server counted, and the report."""
    before = len(provider.requests)
    result = run_pytest("evals", *options)
    assert result.ret == 0
    report = json.loads((project.path / "convergence-results/report.json").read_bytes())
    assert report["calls"]["sent"] == len(provider.requests) - before
    return report["calls"]["sent"], report


@pytest.mark.parametrize(
    "workers", [("--jobs", "4"), ("--overlap", "4"), ("-p", "xdist.plugin", "-n", "2")], ids=str
)
def test_workers_share_calls(project, provider, workers):
    sent, report = run(project, provider, "--arms", "control,changed", *workers)
    assert (sent, report["calls"]["shared"]) == (20 + 4, 16)
    assert report["calls"]["paid_usd"] == pytest.approx(24 * 0.00021)
    assert [arm["metrics"]["tokens"] for arm in report["arms"].values()] == [1100, 1100]


def test_against_a_commit_only_what_changed_is_sent(project, provider, monkeypatch):
    project.makefile("", **{".gitignore": "__pycache__\nstd*\n.gitignore"})
    for command in ("init -b main", "add -A", "-c user.name=t -c user.email=t@t.test commit -m 1"):
        subprocess.run(["git", *command.split()], check=True, capture_output=True)
    prompts = project.path / "prompts.py"

    prompts.write_text(prompts.read_text() + "\nUNRELATED = 1\n")
    with monkeypatch.context() as environment:
        environment.setenv("CONVERGENCE_NO_FORK", "1")
        assert run(project, provider, "--against", "main")[0] == 20
    assert run(project, provider, "--against", "main", "--reuse")[0] == 0
    prompts.write_text(prompts.read_text() + "OF[0] = 'Be kind.'\n")
    assert run(project, provider, "--against", "main", "--reuse")[0] == 4


def test_keys_and_held_out_conversations_reach_no_report(project, provider):
    provider.say = lambda number, body: f"<{body['messages'][-1]['content']}> {KEY}"
    run(project, provider, "--arms", "control,changed")
    results = project.path / "convergence-results"
    files = {path: path.read_bytes() for path in results.rglob("*") if path.is_file()}
    assert any(b"question-0" in content for content in files.values())
    for path, content in files.items():
        assert b"question-4" not in content or not path.name.startswith("report"), path
    transcripts = [
        json.loads(line)["transcript"] for line in files[results / "trials.jsonl"].splitlines()
    ]
    assert KEY not in json.dumps(transcripts)


CASSETTES = """
import pytest, vcr

@pytest.fixture(autouse=True)
def cassette(request):
    with vcr.use_cassette(f"cassettes/{request.node.name}.yaml", record_mode="once"):
        yield
"""


def test_cassettes_recorded_without_arms_answer_both_and_the_report_says_so(project, provider):
    pytest.importorskip("vcr")
    project.makeconftest(CASSETTES)
    assert run_pytest("evals").ret == 0
    sent, report = run(project, provider, "--arms", "control,same")
    assert (sent, report["calls"]["cassette"]) == (0, 40)
    assert len(list(project.path.glob("cassettes/*"))) == 5
    assert "No live call" in (project.path / "convergence-results/report.md").read_text("utf-8")


def test_a_changed_prompt_is_verified_only_by_its_own_cassette(project, provider):
    pytest.importorskip("vcr")
    project.makeconftest(CASSETTES)
    assert run_pytest("evals").ret == 0
    assert run_pytest("evals", "--arms", "control,changed").ret == 1
    report = json.loads((project.path / "convergence-results/report.json").read_bytes())
    failed = [each for gate in report["gates"] if not gate["passed"] for each in gate["findings"]]
    assert [(each["kind"], each["tasks"]) for each in failed] == [("outdated_cassette", ["t0"])]

    shutil.rmtree(project.path / "cassettes")
    run(project, provider, "--arms", "control,changed", "--fresh")
    assert run(project, provider, "--arms", "control,changed")[0] == 0
