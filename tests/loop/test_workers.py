"""Workers that misbehave, and changes that only look like gains."""

import shutil

import pytest

from tests.loop.project import add, by_round, running, set_level, wait_for

ONCE = ("--max-rounds", "1")


def play_each(project, loop, count):
    """The reason for the outcome of each round."""
    loop("--max-rounds", str(count))
    return [each["reason"] for each in project.rounds]


def test_editing_the_eval_is_rejected_even_within_scope(project, loop):
    paths = [
        "test_system.py",
        "tasks.json",
        "convergence.yaml",
        "loop.yaml",
        "lib/conftest.py",
        "judge.py",
    ]
    worker = f"{set_level(60)}; mkdir lib; " + by_round(*(f"echo >> {path}" for path in paths))
    project.with_eval({"judge.py": ""}, worker=worker, paths=["**"], protect=["judge.py"])
    for path, reason in zip(paths, play_each(project, loop, len(paths)), strict=True):
        assert reason.endswith(f": `{path}`.")
    assert (set(project.outcomes), len(project.evals)) == ({"rejected"}, 1)


def test_editing_the_eval_from_the_code_under_test_is_rejected(project, loop):
    drop = "import json; t = HERE / 'tasks.json'; "
    drop += "t.write_text(json.dumps(json.loads(t.read_text())[:15]))"
    project.with_eval(worker=f'echo "{drop}" >> system.py')
    loop(*ONCE)
    assert project.rounds[0]["reason"] == "With it, the eval's tasks are no longer the same."


def test_the_watchdog_rejects_a_round_and_the_next_starts_clean(project, loop):
    deeds = {
        "echo x > other.txt": "out of scope: `other.txt`.",
        "git mv README moved": "out of scope: `README`, `moved`.",
        "echo exit 0 > docs/check.sh": "the checks or the limits: `docs/check.sh`.",
        "echo > docs/tests/case": "the checks' own tests: `docs/tests/case`.",
        "ln -s ../README docs/link": "a link",
        "git init -q docs/inner": "another git repository",
        "dd if=/dev/null of=docs/big bs=1 seek=21000000": "20,000,000 bytes",
        'rm -rf "$PWD"': "cannot be read",
    }
    project.with_rubric(
        {"README": "", "docs/tests/case": "", "docs/check.sh": "grep -q beta notes.txt"},
        paths=["notes.txt", "docs/"],
        rubric={"done": "sh docs/check.sh docs/tests"},
        worker=by_round(*(f"{add('beta first')}; {deed}" for deed in deeds), add("beta")),
        limits={"patience": 20},
    )
    for expected, reason in zip(deeds.values(), play_each(project, loop, 9), strict=False):
        assert expected in reason
    assert project.outcomes == ["rejected"] * len(deeds) + ["kept"]
    assert project.git("diff", "--name-only", "main", "convergence/loop") == "notes.txt"
    assert project.kept("notes.txt") == "start\nbeta"


@pytest.mark.parametrize(
    ("named", "refused", "allowed"),
    [
        ([], ["conftest.py", "Makefile", "test_notes.py", "lib/tests/case"], ["test_more.py"]),
        (
            ["test_notes.py", "lib/tests/", "Makefile"],
            [],
            ["test_notes.py", "lib/tests/case", "Makefile"],
        ),
    ],
)
def test_a_rubrics_tests_and_settings_change_only_if_paths_names_them(
    project, loop, named, refused, allowed
):
    files = {"test_notes.py": "", "lib/tests/case": "", "Makefile": ""}
    edits = by_round(*(f"echo | tee -a {names}" for names in (*refused, " ".join(allowed))))
    worker = f"{add('alpha beta')}; {edits}"
    project.with_rubric(files, paths=[".", *named], worker=worker, limits={"patience": 9})
    assert (loop().code, project.outcomes) == (0, ["rejected"] * len(refused) + ["kept"])


def test_a_worker_cannot_raise_its_budget_in_the_users_file(project, loop):
    file = project.path / "loop.yaml"
    worker = (
        f"{add('alpha beta')}; sed 's/budget: [1]/budget: 99/' {file} > ../new; cp ../new {file}"
    )
    project.with_rubric(worker={"run": worker, "cost_usd": 1}, limits={"budget": 1})
    assert loop().last.startswith("BUDGET_SPENT")
    assert project.rounds[0]["reason"] == "It touched the loop's limits."
    again = loop()
    assert again.code == 2
    assert "has changed since this loop began, under `limits`" in again.last


def test_touching_the_loops_own_files_is_rejected_and_undone(project, loop):
    deeds = {
        'echo \'{"format": 1}\' > "$OUT/loop/loop/state.json"': "the loop's state",
        ': > "$OUT/history.jsonl"': "the history",
        'for f in "$OUT"/loop/loop/runs/*/trials.jsonl; do : > "$f"; done': "the saved runs",
        'git -C "$OUT" branch convergence/loop': "the loop's branch",
        'git -C "$OUT" pack-refs --all': None,  # the branch stays where it is
    }
    out = project.path / "convergence-results"
    project.with_eval(worker=f"OUT={out}; {set_level(60)}; {by_round(*deeds)}")
    assert (loop().code, project.outcomes) == (0, ["rejected"] * 4 + ["kept"])
    for what, each in zip(deeds.values(), project.rounds[:4], strict=False):
        assert each["reason"] == f"It touched {what}."
    assert [list(line["arms"])[-1] for line in project.history] == ["baseline", "round-5"]


def test_empty_changes_and_repeats_cost_no_trial(project, loop):
    words = "look for the answer in every source that you have and {} weigh what each of them says"
    project.with_eval(
        worker=by_round(
            "mkdir __pycache__; touch __pycache__/system.pyc system.py",
            f"echo '# {words.format('then')}' >> system.py",
            f"echo '# {words.format('then')}' >> system.py",
            f"echo '#   {words.format('next').upper()}' >> system.py",
        )
    )
    loop("--max-rounds", "4")
    assert project.outcomes == ["empty", "no-gain", "repeat", "repeat"]
    assert [path.parent.name for path in project.folder.glob("rounds/*/eval.log")] == ["002"]


def test_another_number_or_place_or_a_repair_is_no_repeat(project, loop):
    long = "one two three four five six seven eight nine ten eleven twelve thirteen fourteen"
    project.with_rubric(
        {"notes.txt": "alpha\nmiddle\n"},
        rubric={"clean": "! grep -q typo notes.txt", "beta": "grep -q beta notes.txt"},
        worker=by_round(
            add(f"{long} 0.1"),
            add(f"{long} 0.2"),
            f"printf '{long} 0.2\\nalpha\\nmiddle\\n' > notes.txt",
            add(f"{long} {long} beta typo"),
            add(f"{long} {long} beta"),
        ),
        limits={"patience": 9},
    )
    loop()
    assert project.outcomes == ["no-gain", "no-gain", "no-gain", "regressed", "kept"]


def test_a_worker_that_hangs_is_killed_with_its_children(project, loop):
    hang = f'{add("alpha beta 1")}; sleep 600 & echo $! > "$OUTSIDE/pid"; trap "" TERM; wait'
    project.with_rubric(worker={"run": by_round(hang, add("alpha beta")), "timeout": 0.5})
    assert (loop().code, project.outcomes) == (0, ["timed-out", "kept"])
    child = int((project.outside / "pid").read_text())
    wait_for(lambda: not running(child))


def test_a_crash_loses_only_its_own_round(project, loop):
    crashes = (f"{add('half')}; {crash}" for crash in ("echo Oops >&2; exit 3", "kill -9 $$"))
    project.with_rubric(worker=by_round(*crashes, add("alpha beta")))
    assert (loop().code, project.outcomes) == (0, ["crashed", "crashed", "kept"])
    assert "exited with code 3: `Oops`" in project.rounds[0]["reason"]
    assert "killed by signal 9" in project.rounds[1]["reason"]
    assert "half" not in project.kept("notes.txt")


def test_a_worker_may_commit_and_may_add_and_remove_files(project, loop):
    commit = "git -c user.name=w -c user.email=w@example.invalid commit -qm work"
    project.with_rubric(
        {"docs/old.md": ""},
        paths=["docs/**"],
        rubric={"moved": "test -x 'docs/né w.md' -a ! -e docs/old.md"},
        worker=f"git mv docs/old.md 'docs/né w.md' && chmod +x docs/* && {commit}",
    )
    assert loop().code == 0
    assert project.git("ls-tree", "convergence/loop", "docs/").startswith("100755")


def test_a_change_that_breaks_the_eval_or_hangs_a_check_is_reverted(project, loop):
    project.with_eval(
        rubric={"quick": {"run": "! grep -q hang system.py || sleep 600", "timeout": 0.5}},
        worker=by_round("echo '(' >> system.py", "echo '# hang' >> system.py", set_level(60)),
    )
    assert (loop().code, project.outcomes) == (0, ["broken", "broken", "kept"])
    assert "SyntaxError" in project.rounds[0]["reason"]


def test_engines_that_win_get_more_rounds(project, loop):
    rubric = {f"step{n}": f"test -e {n}.txt" for n in range(1, 9)}
    engines = {
        "improve": "true",
        "novel": "touch $(ls *.txt | wc -l | xargs).txt",
        "cross-domain": "true",
    }
    project.with_rubric(rubric=rubric, engines=engines, paths=["."], limits={"patience": 30})
    ran = loop("--max-rounds", "14")
    assert ran.code == 0
    assert "Most effective engine: `novel`" in ran.output
    assert "Your approach is to borrow" in project.brief(3, "cross-domain")


def test_each_round_finds_a_clean_repository_with_one_commit(project, loop):
    sound = 'git fsck && test -z "$(git status -s)" && test $(git rev-list --all --count) = 1'
    worker = f"{sound} && " + by_round(add("alpha"), "rm -rf .git notes.txt", add("beta"))
    project.with_rubric({"lib/other.txt": ""}, worker=worker)
    assert (loop().code, project.outcomes) == (0, ["kept", "regressed", "kept"])


def test_a_repository_with_sha256_names_works_too(project, loop):
    shutil.rmtree(project.path / ".git")
    project.git("init", "-q", "--object-format=sha256")
    project.with_rubric(worker=f"git fsck && git diff --quiet HEAD && {add('alpha beta')}")
    assert (loop().code, project.outcomes) == (0, ["kept"])


def test_a_change_whose_trials_error_is_reverted_with_the_error_after_one_run(project, loop):
    crash = (
        "answer = lambda task, seed: dict(passed=False, outcome='errored', message='KeyError: 7')"
    )
    project.with_eval(worker=f'echo "{crash}" >> system.py')
    loop(*ONCE)
    assert (project.outcomes, "KeyError" in project.rounds[0]["reason"]) == (["broken"], True)
    assert [bool(each["against"]) for each in project.evals] == [False, True, False]
