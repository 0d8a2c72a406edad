"""Saved trials are used only where they are known to be comparable, which is settled first."""

import os
import subprocess

import pytest

from pytest_convergence.cli.main import main
from pytest_convergence.model.settings import Settings
from pytest_convergence.project.code import changed_files, differing_files, snapshot
from pytest_convergence.project.roles import FileRoles
from tests.plugin.project import run_pytest

GRADED = """
import os, pathlib, pytest

LIMIT = 10
CASES = list(range(12))

def is_right(case):
    return case < LIMIT

@pytest.fixture
def lenient():
    return False

@pytest.mark.convergence
@pytest.mark.parametrize("case", CASES)
def test_it(case, arm, lenient):
    with open(os.environ["CALLS"], "a") as log:
        print(case, arm, file=log)
    assert not os.environ.get("OUTAGE")
    assert is_right(case) or lenient
"""
COMPARE = (
    "evals",
    "--arms",
    "main",
    "--seeds",
    "1",
    "--baseline",
    "base",
    "--gate",
    "no-regression",
)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def commit(folder):
    identity = ("-c", "user.name=t", "-c", "user.email=t@example.com")
    for arguments in (["init", "-q"], ["add", "-A"], [*identity, "commit", "-qm", "start"]):
        subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)


@pytest.fixture
def graded(project):
    files = {"evals/test_graded.py": GRADED, "evals/rubric.txt": "strict", "evals/conftest.py": ""}
    write(project.path, files | {"pytest.ini": "[pytest]"})
    return project


def save(project):
    return project.run("evals", "--arms", "main", "--seeds", "1", "--convergence-out", "base")


def assert_refused(project, result, words):
    assert (result.ret, project.calls) == (pytest.ExitCode.USAGE_ERROR, [])
    result.stderr.fnmatch_lines([f"*{words}*"])


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"evals/rubric.txt": "kind"}, "`evals/rubric.txt` changed*`eval_files`*`system_files`"),
        (
            {"evals/rubric.txt": "kind", "convergence.yaml": "eval_files: [evals/*.txt]"},
            "`evals/rubric.txt` changed*new baseline",
        ),
        ({"convergence.yaml": "eval_files: [rubric.txt]"}, "`rubric.txt`, which does not exist"),
        ({"evals/conftest.py": "KIND = True"}, "`evals/conftest.py` changed"),
        ({"evals/test_graded.py": GRADED.replace("LIMIT = 10", "LIMIT = 12")}, "12 of 12*graded"),
        ({"evals/test_graded.py": GRADED.replace("return False", "return True")}, "12 of 12"),
        ({"evals/test_graded.py": GRADED.replace("range(12)", "range(40)")}, "28 of 40"),
        ({"evals/test_graded.py": GRADED.replace("range(12)", "range(2)")}, "10 tasks*are gone"),
    ],
)
def test_a_baseline_that_may_have_been_graded_otherwise_is_refused(graded, edit, words):
    save(graded)
    write(graded.path, edit)
    assert_refused(graded, graded.run(*COMPARE), words)


def test_the_systems_files_comments_and_a_few_new_tasks_leave_a_baseline_fit(graded):
    save(graded)
    more = GRADED.replace("range(12)", "range(14)") + "# a comment\nUNUSED = 1\nimport json\n"
    settings = "system_files: [evals/rubric.txt]"
    edits = {"evals/test_graded.py": more, "evals/rubric.txt": "new", "convergence.yaml": settings}
    write(graded.path, edits | {"prompt.txt": "Be brief.", "evals/README.md": "Run them."})
    assert graded.run(*COMPARE).ret == 0
    assert graded.report()["comparisons"][0]["tasks"] == 12


@pytest.mark.parametrize("way", [(), ("--jobs", "2")])
def test_a_grader_outside_the_evals_folder_shows_in_judging(graded, way):
    judged = "    with trial.judging():\n        assert grader.accepts(case)"
    test = GRADED.replace("lenient):", "trial):").replace("import os,", "import grader, os,")
    files = {"evals/test_graded.py": test.replace("    assert is_right(case) or lenient", judged)}
    write(graded.path, files | {"grader.py": "def accepts(case): return case < 3"})
    save(graded)
    write(graded.path, {"grader.py": "def accepts(case): return True"})
    run = run_pytest(*COMPARE, *way)
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    run.stderr.fnmatch_lines(["*`grader.py` changed*trial.judging()*"])
    write(graded.path, {"convergence.yaml": "system_files: [grader.py]"})
    assert graded.run(*COMPARE).ret == 0


def test_a_run_that_was_not_verified_is_no_baseline(graded, monkeypatch):
    monkeypatch.setenv("OUTAGE", "1")
    save(graded)
    monkeypatch.delenv("OUTAGE")
    assert_refused(graded, graded.run(*COMPARE), "not verified")


def test_a_blocked_candidate_does_not_become_its_own_control(project):
    project.run("--arms", "main")
    project.set_system(skill=1)
    again = ("--arms", "main", "--baseline", "convergence-results", "--gate", "no-regression")
    assert project.run(*again).ret == 1
    assert_refused(project, project.run(*again), "the gate blocked")


def test_a_password_that_occurs_in_names_changes_no_match(project, monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    project.set_tasks({f"postgres-{level}": level for level in range(12)})
    project.run("--arms", "main", "--convergence-out", "base")
    project.set_system(skill=1)
    project.run("--arms", "main", "--baseline", "base", "--gate", "no-regression")
    report = project.report()
    assert (report["verdict"], report["comparisons"][0]["tasks"]) == ("worse", 12)


def test_merge_imports_nothing_that_a_shard_names(project, capsys):
    write(project.path, {"convergence.yaml": "plugins: [planted]", "planted.py": ""})
    project.run("--arms", "control,better", "--shard", "1/1", "--convergence-out", "shard")
    write(project.path, {"convergence.yaml": "", "planted.py": "raise SystemExit(9)"})
    assert main(["merge", "shard"]) == 2
    assert "`planted`" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("evals/qa/test_a.py", "test"),
        ("evals/qa/test_other.py", "test"),
        ("data/tasks.yaml", "test"),
        ("conftest.py", "shared"),
        ("graders/deep/judge.py", "shared"),
        ("evals/judge.py", "unclear"),
        ("evals/__pycache__/judge.pyc", "system"),
        ("evals/qa/prompts/system.md", "system"),
        ("agent.py", "system"),
        ("../library/conftest.py", "system"),
        ("evals2/judge.py", "system"),
    ],
)
def test_whose_a_file_is(tmp_path, name, role):
    settings = Settings(eval_files=("graders/",), system_files=("evals/**/prompts",))
    assert (
        FileRoles(tmp_path, settings, ["evals/qa/test_a.py"], ["data/tasks.yaml"]).of(name) == role
    )


def test_an_empty_init_file_needs_no_listing(tmp_path):
    write(tmp_path, {"evals/__init__.py": "\n", "evals/qa/__init__.py": "LIMIT = 3"})
    roles = FileRoles(tmp_path, Settings(), ["evals/qa/test_a.py"], [])
    assert [roles.of(f"{n}/__init__.py") for n in ("evals", "evals/qa")] == ["test", "unclear"]


def test_an_evals_folder_that_is_pytests_root_is_still_theirs(tmp_path):
    roles = FileRoles(tmp_path / "evals", Settings(), ["test_a.py"], [])
    assert [roles.of(name) for name in ("judge.txt", "../agent.py")] == ["unclear", "system"]


RAN = (1_000, 2_000)


def edit(file, text, when):
    file.write_text(text)
    os.utime(file, (when, when))


@pytest.fixture
def repository(tmp_path):
    root = tmp_path / "project"
    write(root, {"lib/agent.py": "1", "../shared.txt": "1"})
    commit(root / "lib")
    (root / "link.txt").symlink_to("../shared.txt")
    write(root, {".gitignore": "local/", "pyproject.toml": "[project]\nname = 'a'\n", "kept": "1"})
    commit(root)
    subprocess.run(["git", "update-index", "--assume-unchanged", "kept"], cwd=root, check=True)
    write(
        root, dict.fromkeys(["shots.jsonl", "p.mustache", ".hidden/p", "local/p.txt", "a.log"], "1")
    )
    return root


def changes(root, edits, when):
    before = snapshot(root, []).digests
    for name, text in edits.items():
        edit(root / name, text, when)
    return changed_files(before, snapshot(root, []).digests, root, RAN)


def test_an_edit_is_seen_wherever_the_file_lives(repository):
    write(repository, {"local/.env.local": "1"})
    names = [
        "local/.env.local",
        "lib/agent.py",
        "link.txt",
        "kept",
        "shots.jsonl",
        "p.mustache",
        ".hidden/p",
    ]
    edits = dict.fromkeys([*names, "local/p.txt", "new.md"], "12")
    edits["pyproject.toml"] = "[project]\nname = 'b'\n"
    assert changes(repository, edits, when=3_000) == sorted(edits)


def test_the_evals_own_output_is_no_edit_but_a_prompt_saved_meanwhile_is(repository):
    edits = dict.fromkeys(["shots.jsonl", "a.log", "local/p.txt", "new.json", "p.mustache"], "12")
    edits["pyproject.toml"] = "[project]\nname = 'a'\n[tool.convergence]\nseeds = 5"
    assert changes(repository, edits, when=1_500) == ["p.mustache"]


def test_shards_may_differ_in_their_outputs_but_not_in_a_prompt(repository):
    first = snapshot(repository, []).digests
    write(repository, dict.fromkeys(["shots.jsonl", "new.json", "p.mustache"], "2"))
    assert differing_files(first, snapshot(repository, []).digests) == ["p.mustache"]
