"""Each command in a process of its own, where no preloading hides a lazy import's fault."""

import json
import subprocess
import sys

from pytest_convergence.cli.main import COMMANDS


def test_every_command_runs(tmp_path):
    used = set()

    def run(program, *arguments, code=0):
        used.add(arguments[0])
        command = [sys.executable, "-m", program, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stderr

    def convergence(*arguments, code=0):
        run("pytest_convergence", *arguments, code=code)

    convergence("init", "--loop")
    run("pytest", "evals", "--arms", "control,candidate", "--seeds", "1", "--shard", "1/1")
    convergence("merge", "convergence-results")
    convergence("compare", "convergence-results")
    convergence("report")
    convergence("plan")
    convergence("history")
    convergence("controller")
    runs = ({"score": 3 + n % 6, "output_bytes": 500 * (1 + n % 5)} for n in range(20))
    (tmp_path / "runs.jsonl").write_text("".join(json.dumps(each) + "\n" for each in runs))
    convergence("supervise")
    convergence("comment", code=2)  # outside GitHub
    (tmp_path / "loop.yaml").write_text("goal: none")
    convergence("loop", code=2)  # it has no worker
    assert used >= COMMANDS.keys()
