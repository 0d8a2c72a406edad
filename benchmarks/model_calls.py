"""What seeing and sharing model calls saves, and what it costs.

    python -m benchmarks.model_calls [series] [harmless] [overhead] [memory] [--inspect PYTHON]

`--inspect` names the Python of an environment that has inspect-ai and openai.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, nullcontext
from pathlib import Path

import httpx2

from benchmarks.common import ROOT, show, timed
from pytest_convergence.calls import Watcher
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Trial, TrialKey

EXAMPLE = ROOT / "examples" / "support_agent"
sys.path.append(str(EXAMPLE))

from model_server import ModelServer, scripted  # noqa: E402

TEAMS = ("shipping", "refunds", "billing", "account", "products")
EVERY_PROMPT = [f"prompts/{name}.md" for name in ("router", *TEAMS)]
PULL_REQUESTS = [
    ("the first: nothing is stored", ["shop.py"]),
    ("unrelated", ["shop.py"]),
    ("one prompt in five", ["prompts/refunds.md"]),
    ("unrelated", ["shop.py"]),
    ("another prompt", ["prompts/billing.md"]),
    ("every prompt", EVERY_PROMPT),
    ("unrelated", ["shop.py"]),
    ("a third prompt", ["prompts/account.md"]),
]


class Project:
    """The example in a repository, with a server and stored answers of its own."""

    def __init__(self, folder, server):
        ignored = shutil.ignore_patterns("convergence-results", "__pycache__", ".*")
        self.root = shutil.copytree(EXAMPLE, folder / "project", ignore=ignored)
        self.server, self.edits = server, 0
        self.env = {  # as for a hosted model, which is the scripted one on loopback
            **dict.fromkeys(["OPENAI_BASE_URL", "LOCAL_BASE_URL"], server.url),
            **dict.fromkeys(["OPENAI_API_KEY", "LOCAL_API_KEY"], "no-key-is-needed"),
            **dict.fromkeys(["XDG_CACHE_HOME", "XDG_DATA_HOME"], str(folder / "cache")),
            "SUPPORT_MODEL": "gpt-4o-mini",
            "CONVERGENCE_CALLS": str(folder / "calls"),
            "INSPECT_CACHE_DIR": str(folder / "inspect"),
            "INSPECT_LOG_DIR": str(folder / "logs"),
            "INSPECT_TELEMETRY": "",
            "PYTEST_ADDOPTS": "-p no:langsmith_plugin -p no:randomly",
        }
        self.replace("convergence.yaml", "8765", str(server.server_port))
        (self.root / ".gitignore").write_text("__pycache__\n")
        self.git("init", "-b", "main")
        self.commit()

    def git(self, *arguments):
        who = ("-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com")
        subprocess.run(["git", *who, *arguments], cwd=self.root, check=True, capture_output=True)

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-m", "Change")

    def replace(self, name, old, new):
        path = self.root / name
        path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")

    def edit(self, names):
        """A change that leaves the scripted model as good as it was."""
        self.edits += 1
        for name in names:
            with (self.root / name).open("a") as file:
                file.write(f"\n# Revision {self.edits}\n")

    def sent_by(self, *command, exits=(0,)):
        before = self.server.asked.total()
        run = timed(command, cwd=self.root, env=self.env)
        assert run.exit_code in exits, run.output
        return self.server.asked.total() - before

    def gate(self, *options):
        """The calls for the planned seeds, those beyond them, and the report."""
        command = (sys.executable, "-m", "pytest", "evals", "--against", "main", "--reuse")
        sent = self.sent_by(*command, *options, exits=(0, 1))
        results = self.root / "convergence-results"
        trials = map(json.loads, (results / "trials.jsonl").read_text("utf-8").splitlines())
        beyond = sum(t.get("call_counts", {}).get("sent", 0) for t in trials if "confirmation" in t)
        return sent - beyond, beyond, json.loads((results / "report.json").read_bytes())


@contextmanager
def project(answer=scripted.answer):
    with tempfile.TemporaryDirectory() as folder, ModelServer(answer) as server:
        yield Project(Path(folder), server)
        server.shutdown()


def merged_in_turn(count_calls):
    counts = []
    with project() as repository:
        for _, files in PULL_REQUESTS:
            repository.edit(files)
            counts.append(count_calls(repository))
            repository.commit()
    return counts


def series(options):
    columns = {
        "Ours": merged_in_turn(lambda p: p.gate()[:2]),
        "With --early-stop": merged_in_turn(lambda p: p.gate("--early-stop")[:2]),
    }
    if options.inspect:
        script = ROOT / "benchmarks" / "model_calls_inspect.py"
        columns["Inspect"] = merged_in_turn(lambda p: (p.sent_by(options.inspect, script), 0))
    for counts in columns.values():
        counts.append(tuple(map(sum, zip(*counts, strict=True))))
    names = [*(name for name, _ in PULL_REQUESTS), "all"]
    cells = [[f"{a} + {b}" if b else str(a) for a, b in counts] for counts in columns.values()]
    show(
        "Calls at the server for each pull request: 20 tasks, 3 seeds (+ calls to confirm)",
        ["Change", *columns],
        zip(names, *cells, strict=True),
    )


def harmless(options):
    """Each change is dropped again, so that all meet the same stored control."""
    rng, verdicts = random.Random(0), Counter()

    def flaky(request, seed):
        if rng.random() < 0.02:
            raise ConnectionError
        return scripted.answer(request, seed)

    with project(flaky) as repository:
        repository.server.handle_error = lambda *_: None
        repository.replace("agent.py", "OpenAI()", "OpenAI(max_retries=0)")
        repository.replace("evals/conftest.py", "OpenAI()", "OpenAI(max_retries=0)")
        repository.replace("convergence.yaml", "score_range", "retries: 0\nscore_range")
        repository.commit()
        for number in range(options.runs):
            every = number % 2
            repository.edit(EVERY_PROMPT if every else [f"prompts/{rng.choice(TEAMS)}.md"])
            report = repository.gate()[2]
            failed = sorted({gate["kind"] for gate in report["gates"] if not gate["passed"]})
            verdicts["every prompt" if every else "one prompt", ", ".join(failed) or "none"] += 1
            repository.git("checkout", ".")
    show(
        "Harmless changes against one stored control, 2% of live calls lost and never retried",
        ["Change", "Failed gates", "Runs"],
        [(*key, count) for key, count in sorted(verdicts.items())],
    )


def overhead(options):
    """The caller's CPU time, which the server's threads do not count towards."""
    rows = []
    with project(lambda *_: ({"content": "word " * 200}, 1000, 200)) as repository:
        os.environ["CONVERGENCE_CALLS"] = repository.env["CONVERGENCE_CALLS"]
        hosts = ("127.0.0.1",)
        watchers = {
            "not watched": None,
            "recorded": Watcher(Settings(), repository.root),
            "recorded and stored": Watcher(Settings(model_hosts=hosts), repository.root),
        }
        with httpx2.Client(base_url=repository.server.url, trust_env=False) as client:
            for turns in (2, 20, 200):
                messages = [{"role": "user", "content": f"{n} " * 150} for n in range(turns)]
                body = {"model": "gpt-4o-mini", "messages": messages}
                times = {name: [] for name in watchers}
                for seed in range(300):
                    for name, watcher in watchers.items():
                        times[name].append(_trial_ms(watcher, seed, client, body))
                plain, *watched = map(statistics.median, times.values())
                size = f"{turns} turns, {len(json.dumps(body)) / 1000:.0f} kB"
                rows.append([size, *(f"{ms - plain:.2f} ms" for ms in watched)])
    show("Added to a trial's only call (medians of 300)", ["Request", *list(watchers)[1:]], rows)


def _trial_ms(watcher, seed, client, body):
    began = time.thread_time()
    seen = watcher and watcher.trial(TrialKey("task", "control", seed))
    with seen.attempt() if seen else nullcontext():
        client.post("/chat/completions", json=body)
    if seen:
        seen.fill(Trial(task="task", arm="control", seed=seed, passed=True, outcome="passed"))
    return 1000 * (time.thread_time() - began)


LONG_EVAL = """
import agent, pytest

@pytest.mark.convergence(tasks="tickets.csv")
def test_long(task, trial):
    agent.ask(f"{trial.arm} {trial.rng.random()}", [{"role": "user", "content": "word " * %d}] * 10)
"""


def memory(options):
    rows = []
    for words in (10, 1000):
        with project(lambda *_: ({"content": "Yes."}, 1, 1)) as repository:
            repository.server.asked = _Forgetful()  # a child's peak starts from its parent's size
            (repository.root / "evals" / "test_long.py").write_text(LONG_EVAL % words)
            arguments = ["evals/test_long.py", "--arms", "control,candidate", "--seeds", "50"]
            command = [sys.executable, "-m", "pytest", *arguments]
            run = timed(command, cwd=repository.root, env=repository.env)
            assert run.exit_code == 0, run.output
            rows.append([f"{2000 * 50 * words / 1e6:.0f} MB", f"{run.peak_mb:.0f} MB"])
    show("2,000 trials", ["Text sent", "Peak memory"], rows)


class _Forgetful(Counter):
    def __setitem__(self, key, value):
        pass


def main():
    parts = {part.__name__: part for part in (memory, series, harmless, overhead)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--inspect", metavar="PYTHON")
    parser.add_argument("--runs", type=int, default=40, help="of harmless changes")
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
