"""Kills, second loops, the user's own use of git, and the stored state."""

import json
import shutil
import signal
import sys
import tarfile
from contextlib import suppress
from pathlib import Path
from types import ModuleType

import pytest

from pytest_convergence.loop.running.folder import LoopFolder
from tests import forked
from tests.loop.project import PYTEST, PYTEST_EVAL, add, by_round, running, set_level, wait_for

TWO_STEPS = by_round(add("alpha"), add("beta"))
HANG_ONCE = 'test -e "$OUTSIDE/pid" || { sleep 600 & echo $! > "$OUTSIDE/pid"; wait; }'


@pytest.fixture
def hanging_loop(project):
    """Starts a real loop, and gives it back once a command of its hangs, with that command's id."""
    started = []

    def start():
        started.append(forked.Process("pytest_convergence", "loop"))
        pid = project.outside / "pid"
        wait_for(lambda: pid.exists() and pid.read_text().endswith("\n"))
        return started[0], int(pid.read_text())

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGTERM])
def test_a_kill_in_mid_round_loses_nothing_that_was_kept(project, loop, hanging_loop, sent):
    worker = by_round(add("alpha"), f"{add('beta')}; {HANG_ONCE}")
    project.with_rubric(worker={"run": worker, "cost_usd": 1})
    project.write({"notes.txt": "staged\n", "untracked.txt": "mine"})
    project.git("add", "notes.txt")
    project.write({"notes.txt": "unstaged\n"})
    before = project.checkout()

    process, child = hanging_loop()
    assert "Another loop is using" in loop().last
    process.send_signal(sent)
    process.wait()
    wait_for(lambda: not running(child))
    assert project.checkout() == before
    first = project.git("rev-parse", "convergence/loop")

    assert (loop().code, project.outcomes) == (0, ["kept", "kept"])
    assert project.git("rev-parse", "convergence/loop^") == first
    assert project.kept("notes.txt") == "start\nalpha\nbeta"
    assert project.state["spent_usd"] == 3
    assert project.checkout() == before
    assert not list((project.outside / "scratch").iterdir())


def test_an_interrupt_ends_every_worker_that_runs_beside_another(project, loop, hanging_loop):
    project.with_rubric(worker=by_round(add("alpha"), f"{HANG_ONCE}; true"), workers=2)
    process, child = hanging_loop()
    process.send_signal(signal.SIGTERM)
    process.wait(60)
    wait_for(lambda: not running(child))
    assert (project.rounds, list((project.outside / "scratch").iterdir())) == ([], [])
    loop("--max-rounds", "2")
    assert project.outcomes == ["kept", "empty"]


def test_a_kill_during_the_eval_keeps_the_champion_and_the_bill(project, loop, hanging_loop):
    run = f'eval_() {{ {PYTEST} "$@"; test $CONVERGENCE_ROUND != 1 || {HANG_ONCE}; }}; eval_'
    test = PYTEST_EVAL.replace("seed):", "seed, trial):\n    trial.record(cost_usd=1)")
    project.with_eval({"test_system.py": test}, eval=run, worker=set_level(60))
    process, _ = hanging_loop()
    process.kill()
    process.wait()
    assert project.state["spent_usd"] == 60
    loop("--max-rounds", "0")
    assert project.state["spent_usd"] == 60 + 2 * 40


def test_a_look_that_is_on_record_is_not_paid_again_after_a_kill(project, loop, monkeypatch):
    def killed(result):
        if result.promoted:
            raise KeyboardInterrupt

    module = ModuleType("killer")
    module.pytest_convergence_result = killed
    monkeypatch.setitem(sys.modules, "killer", module)
    monkeypatch.setattr(sys, "path", list(sys.path))
    project.with_eval({"convergence.yaml": "seeds: 1\nplugins: [killer]"}, worker=set_level(60))
    with suppress(KeyboardInterrupt):
        loop()
    assert (project.looks, project.branches) == ([], ["convergence/loop-unconfirmed"])
    del module.pytest_convergence_result
    runs = len(project.evals)
    assert (loop().code, project.looks, len(project.evals)) == (0, [(1, True)], runs)
    assert (project.history[-1]["looks_left"], project.branches) == (4, ["convergence/loop"])


def test_a_branch_called_convergence_is_no_obstacle(project, loop):
    project.with_rubric(worker=TWO_STEPS)
    project.git("switch", "-qc", "convergence")
    assert (loop().code, project.state["branch"]) == (0, "convergence-loop")


def test_the_branch_catches_up_with_the_state(project, loop):
    project.with_rubric(worker=TWO_STEPS)
    loop()
    project.git("branch", "-f", "convergence/loop", "convergence/loop^")
    project.git("gc", "-q", "--prune=now")
    assert (loop().code, project.kept("notes.txt")) == (0, "start\nalpha\nbeta")


@pytest.mark.parametrize("added_to", [False, True])
def test_a_branch_that_the_user_took_over_is_left_alone(project, loop, added_to):
    project.with_rubric(worker=TWO_STEPS)
    loop("--max-rounds", "1")
    project.git("switch", "-q", "convergence/loop")
    if added_to:
        project.commit({"mine.txt": ""})
        project.git("switch", "-q", "main")
    tip = project.git("rev-parse", "convergence/loop")
    assert loop().code == 0
    assert project.git("rev-parse", "convergence/loop") == tip
    assert project.state["branch"] == "convergence/loop-2"


def test_a_restart_keeps_the_old_branch_and_log(project, loop):
    project.with_rubric(worker=TWO_STEPS)
    loop()
    loop("--restart", "--max-rounds", "1")
    assert project.git("show", "convergence/loop:notes.txt").endswith("beta")
    assert project.kept("notes.txt").endswith("alpha")
    assert len(list(project.folder.parent.glob("*/log.jsonl"))) == 2


def test_an_edited_loop_file_needs_the_users_word(project, loop):
    project.with_rubric(worker=TWO_STEPS, limits={"rounds": 1})
    loop()
    project.with_rubric(worker=TWO_STEPS, limits={"rounds": 2})
    assert "--accept-changes" in loop().last
    assert (loop("--accept-changes").code, len(project.rounds)) == (0, 2)
    project.with_rubric(worker=TWO_STEPS, eval="pytest")
    assert "The eval in loop.yaml has changed" in loop("--accept-changes").last


def test_a_loop_in_a_subfolder_of_a_linked_worktree(project, loop, monkeypatch):
    config = "goal: g\npaths: [., ../notes.txt]\nrubric: {a: grep a ../notes.txt own}\nworker: "
    project.commit({"sub/tune.yaml": config + "echo a | tee own > ../notes.txt", "notes.txt": ""})
    project.git("worktree", "add", "-q", "../linked")
    monkeypatch.setenv("GIT_DIR", "nowhere")
    assert loop("../linked/sub/tune.yaml").code == 0
    monkeypatch.delenv("GIT_DIR")
    changed = project.git("diff", "--name-only", "main", "convergence/tune")
    assert changed.split() == ["notes.txt", "sub/own"]


def test_a_newer_or_damaged_state_is_refused_and_left_alone(project, loop):
    project.with_rubric(worker=TWO_STEPS)
    loop("--max-rounds", "1")
    file = project.folder / "state.json"
    for content, message in (
        (json.dumps(project.state | {"format": 3}), "has format 3"),
        ('{"format": 1, "rou', "is damaged"),
    ):
        file.write_text(content)
        ran = loop()
        assert (ran.code, message in ran.last, file.read_text()) == (2, True, content)
    assert loop("--restart").code == 0


def test_the_saved_sample_still_opens(tmp_path):
    folder = LoopFolder(tmp_path, Path("loop.yaml"))
    folder.path.mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("state-format-1.json"), folder.state)
    state = folder.load()
    assert (state.status, state.rounds[0].outcome) == ("APPROVED", "kept")
    folder.save(state)
    assert folder.load() == state


def test_the_sample_of_format_2_opens_whole(tmp_path):
    sample = Path(__file__).with_name("state-format-2.json").read_text()
    folder = LoopFolder(tmp_path, Path("loop.yaml"))
    folder.write(folder.state, sample)
    folder.save(folder.load())
    assert json.loads(folder.state.read_text()) == json.loads(sample)


def test_a_gain_that_format_1_threw_away_may_be_made_again(project, loop):
    project.with_eval(worker=set_level(21))
    loop("--max-rounds", "1")
    old = project.state | {"format": 1, "champion": {"commit": project.state["base"]}, "looks": []}
    old["rounds"][0]["outcome"] = "no-gain"
    (project.folder / "state.json").write_text(json.dumps(old))
    loop("--max-rounds", "2")
    assert project.outcomes == ["no-gain", "kept"]


def test_a_loop_that_the_last_release_saved_midway_resumes(project, loop):
    """It had promoted round 1 and dropped round 2, with 30% of 100 tasks held out."""
    shutil.rmtree(project.path / ".git")
    with tarfile.open(Path(__file__).with_name("midway-format-1.tar.xz")) as saved:
        saved.extraction_filter = getattr(tarfile, "data_filter", None)
        saved.extractall(project.path)
    rounds, promoted = project.rounds, project.git("rev-parse", "convergence/loop")
    ran = loop()
    assert (ran.code, project.looks) == (0, [(1, True), (3, True)]), ran.output
    assert project.rounds[:2] == rounds
    assert project.git("rev-parse", "convergence/loop^") == promoted
    assert project.history[-1]["looks_left"] == 3
    assert "held-out 33 " in " ".join(ran.output.split())
