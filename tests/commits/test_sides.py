"""What belongs to which side: evals, graders, installed code and dependencies."""

import json
import os
import shutil
import site
import socket
import venv

import pytest

from pytest_convergence.cli.main import main
from tests.commits.environments import make_environments_quickly
from tests.commits.repository import AGENT, BAD, EVAL, GOOD, is_blocked, pass_rates, refusal
from tests.plugin.project import read_report

GRADED = """
    import pytest, agent
    grader = __import__('grad' + 'er')  # which the source does not show
    @pytest.mark.convergence
    @pytest.mark.parametrize("n", range(12))
    def test_it(n, trial):
        answer = agent.answers(n)
        with trial.judging():
            assert grader.accepts(answer)
    """
STRICT, KIND = "def accepts(answer): return answer", "def accepts(answer): return True"
IN_SRC = {"src/agent/__init__.py": AGENT, "src/agent/prompt.txt": GOOD, "evals/test_it.py": EVAL}


def test_a_changed_file_beside_the_evals_must_be_given_a_side(repo):
    repo.start({"evals/test_it.py": GRADED, "evals/grader.py": STRICT, "prompt.txt": BAD})
    repo.write({"evals/grader.py": KIND})
    run = repo.run()
    assert ("evals/grader.py" in refusal(run), run.trials) == (True, [])
    repo.write({"convergence.yaml": "eval_files: [evals/grader.py]"})
    run = repo.run()
    assert pass_rates(run) == [1, 1]
    assert run.report["run"]["against"]["changed_evals"] == ["evals/grader.py"]


def test_a_changed_file_that_a_judge_calls_or_reads_stops_the_run(repo):
    grader = "def accepts(answer): return {} or open('rubric').read()".format
    files = {"grader.py": grader("answer"), "rubric": ""}
    repo.start({"evals/test_it.py": GRADED, "prompt.txt": BAD, **files})
    repo.write({"grader.py": grader("bool(answer)"), "rubric": "x"})
    assert "`grader.py` changed" in refusal(repo.run())
    repo.write({"convergence.yaml": "system_files: [grader.py]"})
    assert "`rubric` changed" in refusal(repo.run())
    repo.write({"convergence.yaml": "system_files: [grader.py, rubric]"})
    assert pass_rates(repo.run()) == [0.25, 1]


def test_new_evals_that_the_commit_cannot_import_and_deleted_tasks_are_listed(repo):
    from_file = """
        import pytest
        @pytest.mark.convergence(tasks="{}")
        def test_file(task): pass
        """.format
    repo.start(
        {"evals/test_file.py": from_file("old.yaml"), "evals/old.yaml": "[{id: a}, {id: b}]"}
    )
    (repo.path / "evals/old.yaml").unlink()
    repo.write(
        {"evals/test_file.py": from_file("new.yaml"), "evals/new.yaml": "[{id: a}, {id: c}]"}
    )
    new = "import pytest, tool\n@pytest.mark.convergence\ndef test_new(): pass"
    repo.write({"tool.py": "", "evals/test_new.py": new})
    run = repo.run()
    against = run.report["run"]["against"]
    assert against["unmatched"] == ["evals/test_new.py::test_new"]
    assert against["deleted"] == ["evals/test_file.py::test_file[b]"]
    assert (run.code, run.comparison["pairs"]) == (0, 2 * 14)


def test_new_evals_that_fail_on_the_commit_for_want_of_their_code_are_no_gain(repo):
    repo.start()
    new = EVAL.replace("range(12)", "range(6)").replace("agent.answers(n)", "agent.summarizes()")
    more = AGENT + "def summarizes(): return True"
    repo.write({"agent.py": more, "evals/test_new.py": new})
    for arguments in ("", "--resume"):
        run = repo.run(f"--against main {arguments}")
        assert (run.code, run.comparison["tasks"]) == (0, 12)
        assert len(run.report["run"]["against"]["unmatched"]) == 6

    repo.write({"prompt.txt": "11"})
    for shard in "12":
        repo.run(f"--against main --jobs 2 --shard {shard}/2 --convergence-out shards/{shard}")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(repo.path)
        assert main(["merge", "shards"]) == 1
    report = read_report(repo.path / "convergence-results")
    assert (report["verdict"], len(report["run"]["against"]["unmatched"])) == ("worse", 6)
    assert report["run"]["against"]["changed"] == ["agent.py", "prompt.txt"]


def test_an_old_eval_must_keep_its_control(repo):
    repo.start({"evals/test_other.py": EVAL})
    repo.write({"tool.py": "", "evals/test_it.py": f"{EVAL}import tool"})
    assert "No module named 'tool'" in refusal(repo.run())
    repo.write({"evals/test_it.py": f"{EVAL}pytest.importorskip('tool')"})
    assert "does not collect them" in refusal(repo.run())
    repo.write({"evals/conftest.py": "import tool"})
    assert "put those evals in a new file" in refusal(repo.run("evals --against main"))


def test_tasks_that_come_from_a_changed_file_of_the_system_stop_the_run(repo):
    body = """
        import pytest
        @pytest.mark.convergence
        @pytest.mark.parametrize("expected", [open("expected").read()], ids=["one"])
        def test_it(expected): assert expected == "easy"
        """
    repo.start({"evals/test_it.py": body, "expected": "hard"})
    repo.write({"expected": "easy"})
    assert "eval_files" in refusal(repo.run())


@pytest.fixture
def python(tmp_path):
    """An environment into which a test installs, and which borrows this one's packages."""
    venv.create(tmp_path, symlinks=os.name != "nt")
    (packages,) = tmp_path.glob("[Ll]ib/**/site-packages")
    borrowing = (f"import site; site.addsitedir({path!r})" for path in site.getsitepackages())
    (packages / "_borrowed.pth").write_text("\n".join(borrowing))
    return tmp_path / ("Scripts" if os.name == "nt" else "bin") / "python", packages


FINDER = """
import sys
from importlib.util import spec_from_file_location
class Finder:
    def find_spec(self, name, path=None, target=None):
        return spec_from_file_location(name, {!r}) if name == "by_finder" else None
sys.meta_path.append(Finder())
"""
IN_SUBPROCESS = """
    import subprocess, sys, pytest, by_pth, by_finder, by_variable
    def knows(agent):
        code = f"import {agent.__name__} as agent; print(sum(map(agent.answers, range(12))))"
        return int(subprocess.check_output([sys.executable, "-c", code]))
    AGENTS = [(agent, knows(agent)) for agent in (by_pth, by_finder, by_variable)]
    @pytest.mark.convergence
    @pytest.mark.parametrize("n", range(12))
    def test_it(n):
        agent, known = AGENTS[n % 3]
        assert agent.answers(n) and n < known
    """


def test_each_kind_of_editable_install_leads_to_the_commit_in_subprocesses_too(repo, python):
    executable, packages = python
    folders = ["pth/by_pth", "finder/by_finder", "variable/by_variable"]
    for folder in folders:
        repo.write({f"{folder}/__init__.py": AGENT, f"{folder}/prompt.txt": GOOD})
    repo.commit({"evals/test_it.py": IN_SUBPROCESS})
    repo.write({f"{folder}/prompt.txt": BAD for folder in folders})
    finder = FINDER.format(str(repo.path / "finder/by_finder/__init__.py"))
    (packages / "finder.py").write_text(finder)
    (packages / "agents.pth").write_text(f"{repo.path / 'pth'}\nimport finder")
    assert is_blocked(repo.run(python=executable, PYTHONPATH=str(repo.path / "variable")))


def test_a_copy_of_the_working_tree_in_the_environment_is_refused(repo, python):
    executable, packages = python
    repo.commit(IN_SRC)
    repo.write({"src/agent/prompt.txt": BAD})
    shutil.copytree(repo.path / "src/agent", packages / "agent")
    (record := packages / "agent-1.dist-info").mkdir()
    (record / "RECORD").write_text("agent/__init__.py,,\nagent/prompt.txt,,\n")
    (record / "direct_url.json").write_text(json.dumps({"url": repo.path.as_uri(), "dir_info": {}}))
    assert "pip install -e" in refusal(repo.run(python=executable))


def test_a_control_that_reaches_into_the_working_tree_fails_even_if_it_hides_the_error(repo):
    agent = f"""
        def answers(n):
            try: return n < int(open({str(repo.path / "prompt.txt")!r}).read())
            except OSError: return False
        """
    repo.start({"agent.py": agent})
    repo.write({"prompt.txt": BAD})
    run = repo.run()
    assert str(repo.path / "prompt.txt") in refusal(run)
    assert "main" not in {trial["arm"] for trial in run.trials}


@pytest.mark.skipif(not shutil.which("bash"), reason="the install command is a shell script")
def test_other_dependencies_get_an_environment_that_is_kept(repo, tmp_path, monkeypatch):
    make_environments_quickly(tmp_path, monkeypatch)
    (tmp_path / "library.py").write_text(f"KNOWS = {BAD}")
    installer = f"""
        import pathlib, site
        knows = open("requirements.txt").read()
        pathlib.Path(site.getsitepackages()[0], "library.py").write_text(f"KNOWS = {{knows}}")
        open("generated", "w")
        open({str(tmp_path / "installs")!r}, "a").write("x")
        """
    agent = f"""
        import sys; sys.path.append({str(tmp_path)!r})
        import library
        def answers(n): return open("generated") and n < library.KNOWS
        """
    files = {"requirements.txt": GOOD, "install.py": installer, ".gitignore": "generated"}
    repo.start({"agent.py": agent, **files})
    repo.write({"requirements.txt": BAD, "generated": "the user's"})
    assert "Set `install`" in refusal(repo.run())
    repo.write({"convergence.yaml": "install: python install.py"})
    assert is_blocked(repo.run()) and is_blocked(repo.run())
    assert (tmp_path / "installs").read_text() == "x"
    assert (repo.path / "generated").read_text() == "the user's"


SERVED = """
    import contextlib, os, socket, pytest
    @pytest.fixture(scope="session")
    def port():
        port = int(os.environ["PORT"])
        with contextlib.suppress(OSError):  # as a server in a subprocess fails, unseen
            server = socket.create_server(("127.0.0.1", port))
            port = server.getsockname()[1]
        yield port
    @pytest.mark.convergence
    def test_it(port): socket.create_connection(("127.0.0.1", port)).close()
    """


def test_the_sides_must_not_share_a_server_that_one_of_them_started(repo):
    """The sides are told apart by the variables that their processes started with."""
    repo.start({"evals/test_it.py": SERVED})
    repo.write({"prompt.txt": BAD})
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    assert f"on port {port}" in refusal(repo.run(PORT=port, fresh=True))
    assert repo.run(PORT="0", fresh=True).code == 0


def test_each_side_has_its_own_cache_and_the_working_tree_s_selection(repo):
    caching = """
        from pathlib import Path
        def answers(n):
            file = Path(__file__).parent / ".cache" / str(n)
            if not file.exists():
                file.write_text("y" * (n < int(Path("prompt.txt").read_text())))
            return file.read_text()
        """
    ini = "[pytest]\npythonpath = ."
    files = {"agent.py": caching, ".gitignore": ".cache/", ".cache/11": ""}
    repo.start(files | {"pytest.ini": f"{ini}\naddopts = -k nothing"})
    repo.write({"prompt.txt": BAD, "pytest.ini": ini})
    assert is_blocked(repo.run("--against main --no-confirm"))


def test_a_changed_file_that_a_parameter_points_to_must_be_given_a_side(repo):
    body = """
        import pathlib, pytest
        CASES = sorted((pathlib.Path(__file__).parents[2] / "cases").iterdir())
        @pytest.mark.convergence
        @pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
        def test_it(case): assert case.read_text() == "easy"
        """
    repo.start({"app/pytest.ini": "", "app/evals/test_it.py": body, "cases/a": "hard"})
    repo.write({"cases/a": "easy"})
    assert "`../cases/a` changed" in refusal(repo.run(cwd=repo.path / "app"))
    repo.write({"app/convergence.yaml": "eval_files: [../cases]"})
    assert pass_rates(repo.run(cwd=repo.path / "app")) == [1, 1]
