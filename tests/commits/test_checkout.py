"""The commit's files and their folders, without a run of pytest."""

import hashlib
import os
import py_compile
import time

import pytest

from pytest_convergence.commits.base import merge_base
from pytest_convergence.commits.cache import KEPT_DAYS, KEPT_PER_PROJECT, WHOLE, Lease
from pytest_convergence.commits.changes import changes_since
from pytest_convergence.commits.checkout import Checkout
from pytest_convergence.commits.dependencies import changed_dependencies
from pytest_convergence.commits.judges import judged_differently
from pytest_convergence.errors import InputError
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import ModelCall, Trial
from pytest_convergence.project.roles import FileRoles
from tests.commits.repository import git

LOCK = """
[[package]]
version = "{}"
source.editable = "."
[[package]]
version = "{}"
"""


def checked_out(repo, commit, folder):
    checkout = Checkout(folder.resolve(), changes_since(repo.path, commit))
    checkout.restore()
    return checkout


def test_changes_are_those_of_content_and_leave_out_what_tools_make(repo):
    commit = repo.commit({"same": "1", "undone": "1", "gone": "1", ".gitignore": "data/"})
    repo.commit({"undone": "2", "naïve name": "1"})
    repo.write({"same": "1", "undone": "1", "new/a.py": "", "data/x": "", "out/report.md": ""})
    repo.write({"env/pyvenv.cfg": "", "env/lib/x.py": "", "__pycache__/a.pyc": "", "run.log": ""})
    (repo.path / "gone").unlink()
    changes = changes_since(repo.path, commit, [repo.path / "out"])
    assert changes.changed == {"gone", "naïve name", "new/a.py"}
    assert (changes.uncommitted, changes.ignored) == ({"gone", "new/a.py"}, {"data", "run.log"})


def test_a_branch_that_is_rebased_on_the_upstream_is_not_compared_with_a_stale_ref(repo):
    stale = repo.start()
    newer = repo.commit({"theirs": ""})
    repo.git("branch", "upstream")
    repo.commit({"mine": ""})
    assert merge_base(repo.path, "main") == stale
    repo.git("branch", "--set-upstream-to=upstream", "main")
    assert merge_base(repo.path, "main") == newer


def test_what_an_uncommitted_merge_brings_in_is_not_this_change(repo):
    repo.start()
    mine = repo.commit({"mine": ""})
    repo.git("checkout", "main")
    newer = repo.commit({"theirs": ""})
    repo.git("checkout", "change")
    repo.git("merge", "--no-commit", "main")
    assert [merge_base(repo.path, ref) for ref in ("main", "HEAD")] == [newer, mine]


def test_a_file_that_is_swapped_loses_its_bytecode(repo, tmp_path):
    commit = repo.commit({"edited.py": "x = 1", "same.py": ""})
    repo.write({"edited.py": "x = 2"})
    checkout = checked_out(repo, commit, tmp_path)
    for swap in (lambda: checkout.take(["edited.py"]), checkout.restore):
        compiled = [py_compile.compile(checkout.path / name) for name in ("edited.py", "same.py")]
        swap()
        assert list(map(os.path.exists, compiled)) == [False, True]


def test_a_used_or_half_made_checkout_becomes_the_commit_again(repo, tmp_path):
    commit = repo.commit({"a": "1", "b/c": "2"})
    path = checked_out(repo, commit, tmp_path).path
    for was_killed in (False, True):
        (path / "a").write_text("spoilt")
        (path / "b/c").rename(path / "b/d")
        if was_killed:
            (tmp_path / WHOLE).unlink()
            (path / ".git/index.lock").touch()
        checked_out(repo, commit, tmp_path)
        assert (git(path, "status", "--short"), git(path, "rev-parse", "HEAD")) == ("", commit)


def test_links_out_of_the_repository_still_lead_there_and_nothing_is_written_through_one(
    repo, tmp_path
):
    (repo.path.parent / "outside").mkdir()
    (repo.path.parent / "outside/x").write_text("kept")
    (repo.path / "data").symlink_to("../outside")
    commit = repo.commit()
    (repo.path / "data").unlink()
    repo.write({"data/x": "new"})
    checkout = checked_out(repo, commit, tmp_path)
    checkout.take(["data/x"])
    assert (checkout.path / "data/x").read_text() == "kept"


def test_files_of_git_lfs_come_from_the_user_s_objects(repo, tmp_path):
    digest = hashlib.sha256(b"old").hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize 3\n"
    commit = repo.commit({".gitattributes": "*.bin filter=lfs", "a.bin": pointer, "b.bin": pointer})
    repo.git("config", "filter.lfs.smudge", "echo downloaded")
    repo.write({"a.bin": "new"})
    with pytest.raises(InputError, match="git lfs fetch"):
        checked_out(repo, commit, tmp_path)
    repo.write({f".git/lfs/objects/{digest[:2]}/{digest[2:4]}/{digest}": "old"})
    path = checked_out(repo, commit, tmp_path).path
    assert [(path / name).read_text() for name in ("a.bin", "b.bin")] == ["old", pointer]


def test_runs_at_once_get_a_folder_each_and_folders_do_not_pile_up(repo, tmp_path):
    def folders():
        return {folder for folder in repo.cache.iterdir() if folder.is_dir()}

    held = [Lease(repo.path, "a" * 40) for _ in range(KEPT_PER_PROJECT + 1)]
    assert len(folders()) == len(held)
    for lease in held:
        lease.release()
    (gone := tmp_path / "gone").mkdir()
    Lease(gone, "b" * 40).release()
    gone.rmdir()
    for digit in "12345":
        Lease(repo.path, digit * 40).release()
    assert len(folders()) == KEPT_PER_PROJECT
    for file in repo.cache.glob("*/used-by"):
        os.utime(file, (0, time.time() - 86_400 * (KEPT_DAYS + 1)))
    assert {Lease(tmp_path, "c" * 40).folder} == folders()


@pytest.mark.parametrize(
    ("name", "text", "counts"),
    [
        ("bot/uv.lock", "x", True),
        ("uv.lock", LOCK.format("0.2", "1"), False),
        ("uv.lock", LOCK.format("0.1", "2"), True),
        ("poetry.lock", "x", True),
        ("bot/requirements/dev.txt", "x", True),
        ("bot/pyproject.toml", "[project]\ndependencies = ['openai>=2']", True),
        (
            "bot/pyproject.toml",
            "[project]\ndependencies = ['openai']\n[tool.ruff]\nfix = true",
            False,
        ),
        ("bot/setup.cfg", "[flake8]", False),
        ("bot/requirements.txt", "# For the agent.\r\nopenai  # its client\r\n\r\n", False),
        ("bot/requirements.txt", "openai>=2", True),
        ("bot/docs/requirements.txt", "x", False),
        ("library/setup.py", "x", True),
        ("website/package-lock.json", "x", False),
    ],
)
def test_which_changes_bear_on_the_environment(repo, name, text, counts):
    repo.write({"bot/requirements.txt": "openai", "uv.lock": LOCK.format("0.1", "1")})
    commit = repo.commit({"bot/pyproject.toml": "[project]\ndependencies = ['openai']"})
    repo.write({name: text})
    changes, imported = changes_since(repo.path, commit), [str(repo.path / "library/src")]
    assert changed_dependencies(changes, repo.path / "bot", imported) == [name] * counts


@pytest.mark.parametrize(
    ("first", "second", "same_output", "reveals"),
    [
        ("a", "b", True, True),
        ("a", "b", False, False),
        ("a", "A", True, False),
        ("a b", "A c", True, True),
        ("a b", "a c", True, False),
        ("a", "A prefer", True, False),
    ],
)
def test_judges_requests_reveal_a_grader(first, second, same_output, reveals):
    def trial(requests, behaviour):
        """A capital stands for a call that was shared."""
        calls = tuple(
            ModelCall(request=r.lower(), judging=True, source="shared" if r.isupper() else "sent")
            for r in requests.split()
        )
        facts = {"task": "t", "arm": "a", "seed": 1, "passed": True, "outcome": "passed"}
        return Trial(**facts, behaviour=behaviour, transcript=calls)

    pair = trial(first, "x"), trial(second, "x" if same_output else "y")
    assert judged_differently(*pair) is reveals


def test_a_folder_under_system_files_does_not_take_the_evals_with_it(tmp_path):
    system = ("evals", "evals/test_own.py")
    settings = Settings(eval_files=("evals/judge.py", "*.yaml"), system_files=system)
    roles = FileRoles(tmp_path, settings, ["evals/test_a.py", "evals/test_own.py"], [])
    names = ["test_a.py", "conftest.py", "judge.py", "prompt.txt", "test_own.py"]
    assert [roles.of(f"evals/{name}") for name in names] == [
        "test",
        "shared",
        "shared",
        "system",
        "system",
    ]
    assert roles.of("convergence.yaml") == "system"
