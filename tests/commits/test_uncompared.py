"""Changes that could pass without being compared: graders, built files and edits to the evals."""

import os

import pytest

from tests.commits.repository import BAD, EVAL, against, contents, is_blocked, pass_rates, refusal

GRADED = """
    import pytest, agent, grading
    @pytest.mark.convergence
    @pytest.mark.parametrize("n", range(12))
    def test_it(n, trial):
        answer = agent.answers(n)
        assert grading.accepts(answer)
    """


@pytest.mark.parametrize("control", ["--against main", "--arms now --baseline saved"])
def test_a_kinder_grader_at_the_root_cannot_hide_a_worse_system(repo, control):
    repo.start({"evals/test_it.py": GRADED, "grading.py": "def accepts(answer): return answer"})
    if "saved" in control:
        repo.run("--arms now --convergence-out saved")
    repo.write({"prompt.txt": BAD, "grading.py": "def accepts(answer): return True"})
    run = repo.run(control)
    assert "`grading.py` changed" in refusal(run)
    assert all(trial.get("reused") for trial in run.trials)


def test_equal_outputs_with_other_grades_reveal_a_grader_that_the_system_uses_too(repo):
    body = GRADED.replace("answer = agent.answers(n)", "answer = grading.says(n)").replace(
        "assert", "trial.record(output=answer); assert"
    )
    grading = "TEXT = {{'says': 'no', 'wants': '{}'}}\ndef says(n): return TEXT['says']\n"
    grading += "def accepts(answer): return answer == TEXT['wants']"
    repo.start({"evals/test_it.py": body, "grading.py": grading.format("yes")})
    repo.write({"grading.py": grading.format("no")})
    assert "same outputs" in refusal(repo.run())


INDEXED = """
    from pathlib import Path
    import indexing
    def answers(n):
        {}
        return n < int(Path("index/known").read_text())
    """
INDEXING = """
    from pathlib import Path
    def build():
        if not Path("index/known").exists():
            Path("index").mkdir(exist_ok=True)
            Path("index/known").write_text("{}")
    """


def with_an_index(repo, first_line):
    files = {"agent.py": INDEXED.format(first_line), "indexing.py": INDEXING.format(12)}
    repo.start(files | {".gitignore": "index/"})
    repo.write({"indexing.py": INDEXING.format(BAD), "index/known": BAD})


def test_each_side_builds_the_index_that_its_code_builds_on_demand(repo):
    with_an_index(repo, "indexing.build()")
    before = contents(repo.path / "index")
    assert is_blocked(repo.run())
    assert contents(repo.path / "index") == before
    os.utime(repo.path / "index/known", (0, 0))
    assert "Delete it or build it again" in refusal(repo.run())


def test_an_index_that_changed_code_built_beforehand_must_be_given_a_side(repo):
    with_an_index(repo, "pass")
    assert "helps to build `index/known`" in refusal(repo.run())
    repo.write({"convergence.yaml": "system_files: [index]"})
    assert "has not built its own" in refusal(repo.run())
    repo.write({"convergence.yaml": "eval_files: [index]"})
    assert pass_rates(repo.run()) == [0.25, 0.25]


WRITING = """
    import os, pathlib, shutil, sqlite3, pytest, agent
    @pytest.mark.convergence
    def test_it():
        assert open("state/deep/input").read() == "kept"
        if os.environ["XDG_CACHE_HOME"] in agent.__file__:
            assert not os.path.exists("state/theirs")
            open("state/deep/log", "a").write("x")
            open(".env", "a").write("x")
            os.makedirs("state/new/folder", exist_ok=True)
            shutil.rmtree("state/many", ignore_errors=True)
            sqlite3.connect("state/db").execute("create table if not exists t (a)")
            open("empty/log", "w")
        else:
            open("state/theirs", "w")
    """


@pytest.mark.skipif(os.name == "nt", reason="needs links")
@pytest.mark.parametrize("files", [1, 600], ids=["copied", "linked"])
def test_the_control_never_writes_into_the_working_tree(repo, files):
    repo.start({"evals/test_it.py": WRITING, ".gitignore": "state/"})
    repo.write({"state/deep/input": "kept", "state/deep/log": "", "state/db": "", ".env": ""})
    repo.write({f"state/many/{n}": "" for n in range(files)} | {"prompt.txt": BAD})
    (repo.path / "empty").mkdir()
    before = contents(repo.path / "state")
    assert pass_rates(repo.run()) == [1, 1]
    (repo.path / "state/theirs").unlink()
    assert contents(repo.path / "state") == before and not (repo.path / "state/new").exists()
    assert not (repo.path / ".env").read_text()
    assert not list(repo.cache.rglob("input"))


def test_a_model_that_is_edited_in_a_conftest_is_reported_and_not_promoted(repo):
    fixture = "import pytest\n@pytest.fixture(autouse=True)\ndef model(): return '{}'".format
    repo.start({"conftest.py": fixture("large"), "prompt.txt": BAD})
    repo.write({"conftest.py": fixture("small"), "prompt.txt": "12"})
    run = repo.run("--against main --gate promote")
    assert (run.code, len(against(run)["untested"])) == (1, 12)
    assert "not tested" in run.report["summary"]

    more = EVAL.replace("range(12)", "range(14)").replace("agent.answers(n)", "agent.answers(n)  #")
    repo.write({"conftest.py": f"# Tidied.\n{fixture('large')}", "evals/test_it.py": more})
    run = repo.run("--against main --gate promote")
    assert (run.code, against(run)["untested"]) == (0, [])


def test_a_new_conftest_counts_as_an_edit_if_it_reaches_old_tasks(repo):
    repo.start()
    repo.write({"conftest.py": "import os\nos.environ['MODEL'] = 'small'", "README.md": ""})
    assert len(against(repo.run())["untested"]) == 12


def test_an_eval_that_follows_a_new_form_of_answer_cannot_hide_a_loss(repo):
    repo.start()
    adapted = EVAL.replace("agent.answers(n)", "agent.answers(n) == 'yes'")
    repo.write({"evals/test_it.py": adapted, "agent.py": "def answers(n): return 'yes' * (n < 3)"})
    assert "fails most of the tasks" in refusal(repo.run())


def test_an_edited_task_is_untested_and_one_that_only_moved_is_not(repo):
    body = """
        import pytest
        @pytest.mark.convergence
        @pytest.mark.parametrize("case", [dict(prompt=each) for each in "{}"])
        def test_it(case): pass
        """.format
    repo.start({"evals/test_it.py": body("abc")})
    repo.write({"evals/test_it.py": body("nabC")})
    assert against(repo.run())["untested"] == ["evals/test_it.py::test_it[case2]"]


def test_the_system_cannot_drop_its_own_tasks(repo):
    body = EVAL.replace("range(12)", "range(int(open('prompt.txt').read()))")
    repo.start({"evals/test_it.py": body})
    repo.write({"prompt.txt": BAD})
    assert "The working tree lacks" in refusal(repo.run())


def test_an_eval_does_not_become_new_by_moving_to_another_file(repo):
    repo.start({"evals/test_other.py": EVAL.replace("test_it", "test_other")})
    (repo.path / "evals/test_it.py").unlink()
    repo.write({"evals/test_moved.py": f"{EVAL}import tool", "tool.py": ""})
    assert "No module named 'tool'" in refusal(repo.run())
