"""Held-out tasks stay away from workers, secrets stay out of files, and text stays text."""

import json
import re
import shlex

from cmarkgfm import github_flavored_markdown_to_html

from tests.loop.project import add, by_round, says, set_level

SEE_ALL = """{
cat; cat ../*.*; env; git status; git diff; git log --all -p; git stash list
git cat-file --batch-all-objects --batch; find . -type f -not -path './.git/*' -exec cat {} +
} >> "$OUTSIDE/seen" """


def test_no_role_and_no_page_gets_a_held_out_task(project, loop):
    project.commit({"old_tasks.txt": "unseen03"})
    (project.path / "old_tasks.txt").unlink()
    project.with_eval(
        {
            "answers/key.txt": "unseen06",
            "saved/run.json": "unseen09",
            "saved/trials.jsonl": "unseen09",
        },
        hide=["answers/"],
        worker=f"{SEE_ALL}\n" + by_round(set_level(37), "echo '(' >> system.py", set_level(36)),
        rubric={"noisy": "cat tasks.json; false"},
        critic=f"{SEE_ALL}\n{says(verdict='PASS')}",
        supervisor=f"{SEE_ALL}\n{says(action='gather-evidence')}",
        limits={"patience": 1},
    )
    ran = loop()
    assert project.outcomes == ["kept", "broken", "no-gain"]
    seen = (project.outside / "seen").read_text(errors="replace")
    assert all(text in seen for text in ("no answer to q", "You supervise", "You are the critic"))
    for text in (seen, *((project.folder / n).read_text() for n in ("STATE.md", "log.jsonl"))):
        assert "unseen" not in text
        assert "held-out 20" not in " ".join(text.split())
        assert str(project.folder) not in text
    assert "held-out 20" in " ".join(ran.output.split())
    assert project.kept("tasks.json").count("unseen") == 20


def test_a_linked_task_file_is_hidden_at_its_target(project, loop):
    project.with_eval(worker=SEE_ALL)
    (project.path / "tasks.json").rename(project.path / "real.json")
    (project.path / "tasks.json").symlink_to("real.json")
    project.commit({})
    loop("--max-rounds", "1")
    seen = (project.outside / "seen").read_text(errors="replace")
    assert '"q01"' in seen
    assert "unseen" not in seen


def test_a_tracked_history_is_neither_shown_nor_written_to(project, loop):
    files = {"convergence.yaml": "seeds: 1\nhistory: past.jsonl", "past.jsonl": "\n"}
    project.with_eval(files, worker=f"test ! -e past.jsonl && {set_level(60)}")
    before = project.checkout()
    assert (loop().code, project.checkout()) == (0, before)


def test_secrets_are_masked_and_floods_are_cut(project, loop, monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", "sk-not-a-real-key")
    project.with_rubric(
        worker=f"yes flood | head -c 30000000; {add('alpha')}; echo used $SERVICE_API_KEY",
        rubric={"alpha": "grep -q alpha notes.txt", "leaky": "echo $SERVICE_API_KEY; false"},
    )
    ran = loop("--max-rounds", "1")
    files = [path.read_text() for path in project.folder.rglob("*") if path.is_file()]
    message = project.git("log", "-1", "--format=%B", "convergence/loop")
    assert "used [masked SERVICE_API_KEY]" in message
    assert not any("sk-not" in text for text in (*files, ran.output))
    assert max(map(len, files)) < 600_000


def test_foreign_text_stays_text(project, loop):
    hostile = "\x1b[2J <img src=x> [a](b) | `$(touch $OUTSIDE/ran)` ##[error] \udc80"
    lines = f"{hostile}\n::error::x\n## Goal\n"
    printed = f"printf %s {shlex.quote(lines[:-1].replace(chr(0xDC80), ''))}; printf '\\377'"
    project.commit({"answer.json": json.dumps({"verdict": "FAIL", "summary": lines})})
    project.with_rubric(
        worker=f"{add('$CONVERGENCE_ROUND')}; ({printed}) | tr '\\n' ' '",
        rubric={"loud": f"{printed}; false"},
        critic="cat answer.json",
    )
    ran = loop("--max-rounds", "2")
    assert project.outcomes == ["vetoed", "vetoed"]
    assert not any(text in ran.output for text in ("\x1b", "##[", "\n::"))
    page = github_flavored_markdown_to_html((project.folder / "STATE.md").read_text())
    assert "&lt;img" in page
    assert not any(text in page for text in ("<img", "<a ", "raw HTML", "<h2>Goal", "\x1b"))
    assert project.brief(2).count("\n## Goal") == 1
    assert not (project.outside / "ran").exists()


def test_without_misses_a_brief_shows_the_worst_visible_scores(project, loop):
    system = 'def answer(task, seed):\n    return {"passed": True, "score": task["n"] / 10}\n'
    project.with_eval({"system.py": system}, worker="true")
    loop("--max-rounds", "1")
    shown = re.findall(r"\[(\w+)\]`: `(.*?)`", project.brief(1))
    assert shown == [(f"q0{n}", f"score 0.{n}") for n in (1, 2, 4, 5, 7)]
