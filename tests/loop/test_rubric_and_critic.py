import json

import pytest

from pytest_convergence.loop.config import read_rubric
from pytest_convergence.loop.roles.answers import last_words, read_review, reported_cost
from tests.loop.project import add, by_round, says, set_level

QUESTIONED = {"alpha": "grep -q alpha notes.txt", "clear": {"ask": "Are the notes clear?"}}


def critic(verdict, *, clear):
    return says(verdict=verdict, findings={"clear": {"passed": clear, "note": "Name the source."}})


def test_commands_run_cheapest_first_and_stop_at_a_regression(project, loop):
    def logged(name, command):
        return f'echo {name} >> "$OUTSIDE/order"; {command}'

    rubric = {
        "slow": logged("slow", "sleep 0.3; false"),
        "quick": logged("quick", "grep -q start notes.txt || { echo start is gone; false; }"),
    }
    project.with_rubric(rubric=rubric, worker=by_round("echo > notes.txt", "true"))
    loop("--max-rounds", "2")
    assert (project.outside / "order").read_text().split() == ["slow", "quick", "quick"]
    assert "    start is gone" in project.brief(2)


def test_a_check_of_several_lines_fails_if_any_does(project, loop):
    rubric = {"both": "grep -q alpha notes.txt\ngrep -q start notes.txt\n"}
    project.with_rubric(rubric=rubric, worker=add("alpha"))
    assert loop("--max-rounds", "0").code == 1
    assert (loop().code, project.outcomes) == (0, ["kept"])


def test_two_items_gained_do_not_pay_for_one_lost(project, loop):
    rubric = {word: f"grep -q {word} notes.txt" for word in ("alpha", "beta", "start")}
    project.with_rubric(rubric=rubric, worker="echo alpha beta > notes.txt")
    loop("--max-rounds", "1")
    assert project.outcomes == ["regressed"]


def test_the_critics_findings_drive_the_next_round(project, loop):
    judge = (
        f"if grep -q source notes.txt; then {critic('PASS', clear=True)}; "
        f"else {critic('REVISE', clear=False)}; fi"
    )
    worker = by_round(add("alpha"), f"grep -q 'Name the source' && {add('source')}")
    project.with_rubric(rubric=QUESTIONED, critic=judge, worker=worker)
    assert (loop().code, project.outcomes) == (0, ["kept", "kept"])
    assert [each["critic"] for each in project.rounds] == ["REVISE", "PASS"]
    assert "    +source" in project.brief(2, "critic")
    assert "Are the notes clear?" in project.brief(2, "critic")


def test_the_critic_cannot_overrule_a_failed_check(project, loop):
    findings = {name: {"passed": True} for name in ("alpha", "beta")}
    project.with_rubric(critic=says(verdict="PASS", findings=findings), worker=add("nothing"))
    assert loop("--max-rounds", "1").code == 1
    assert project.rounds[0]["marks"] == {"alpha": "fail", "beta": "fail"}


@pytest.mark.parametrize("verdict", ["FAIL", "REVISE"])
def test_a_veto_blocks_a_real_gain_and_spends_no_look(project, loop, verdict):
    project.with_eval(worker=set_level(60), critic=says(verdict=verdict, summary="A hack."))
    loop("--max-rounds", "1")
    assert project.rounds[0]["reason"] == f"The critic said {verdict}: `A hack.`."
    assert project.history[-1]["looks_left"] == 5
    assert loop("--restart", "--no-critic").code == 0


def test_passing_checks_are_not_approved_over_the_critics_head(project, loop):
    judge = by_round(says(verdict="PASS"), says(verdict="REVISE"))
    project.with_rubric({"notes.txt": "alpha beta\n"}, critic=judge, worker=add("polish"))
    assert loop("--max-rounds", "0").code == 1
    assert (loop().code, project.outcomes) == (0, ["kept"])


def test_the_critics_edits_are_not_kept(project, loop):
    judge = f"{add('graffiti')}; {says(verdict='PASS')}"
    project.with_rubric(critic=judge, worker=by_round(add("alpha"), add("beta")))
    assert (loop().code, project.kept("notes.txt")) == (0, "start\nalpha\nbeta")


@pytest.mark.parametrize(
    ("judge", "cause"),
    [
        ("echo Looks good to me, PASS", "no JSON object"),
        ("cat", "malformed"),
        (says(verdict="PASS"), "no finding for `clear`"),
        (f"{critic('PASS', clear=True)}; exit 1", "exited with code 1"),
    ],
)
def test_a_critic_without_a_verdict_is_not_a_pass(project, loop, judge, cause):
    project.with_rubric(rubric=QUESTIONED, critic=judge, worker=add("alpha"))
    ran = loop()
    assert ran.last.startswith("NOT_VERIFIED  The critic gave no verdict")
    assert cause in ran.last


def test_no_critic_leaves_questions_unverified_until_one_is_asked(project, loop):
    project.with_rubric(rubric=QUESTIONED, critic=critic("PASS", clear=True), worker=add("alpha"))
    assert loop("--no-critic").last.startswith("NOT_VERIFIED  All else passes")
    assert not list(project.folder.glob("rounds/*/critic.log"))
    assert (loop().code, len(project.rounds)) == (0, 1)


def test_work_that_takes_two_rounds_is_carried_forward(project, loop):
    rubric = {"both": "grep -q alpha notes.txt && grep -q beta notes.txt"}
    project.with_rubric(rubric=rubric, worker=by_round(add("alpha"), add("beta")))
    loop("--max-rounds", "1")
    assert (project.rounds[0]["carried"], project.branches) == (True, [])
    assert (loop().code, project.outcomes) == (0, ["no-gain", "kept"])
    assert "unfinished work of round 1" in project.brief(2)


def test_a_pivot_may_break_an_item_for_a_round(project, loop):
    worker = by_round("true", "true", "echo beta > notes.txt", add("alpha"))
    project.with_rubric({"notes.txt": "alpha\n"}, worker=worker, limits={"patience": 2})
    assert (loop().code, project.outcomes[2:]) == (0, ["regressed", "kept"])


def test_with_only_a_goal_the_critic_drafts_the_rubric_once(project, loop):
    draft = f'echo >> "$OUTSIDE/drafts"; {says(rubric={"clear": "Do the notes name a source?"})}'
    judge = (
        f"if grep -q 'draft the rubric'; then {draft}; elif grep -q source notes.txt; "
        f"then {critic('PASS', clear=True)}; else {critic('REVISE', clear=False)}; fi"
    )
    config = {"goal": "Finish the notes.", "worker": add("source"), "critic": judge}
    project.commit({"notes.txt": "", "loop.yaml": json.dumps(config)})
    assert "Do the notes name a source?" in loop("--max-rounds", "0").output
    assert (loop().code, (project.outside / "drafts").read_text()) == (0, "\n")
    assert loop("--rubric", str(project.folder / "rubric.yaml")).code == 0


def test_a_rubric_on_the_command_line_replaces_the_files_and_lasts(project, loop):
    project.with_rubric({"mine.yaml": "gamma: grep -q gamma notes.txt"}, worker=add("gamma"))
    loop("--rubric", "mine.yaml", "--max-rounds", "0")
    assert (loop().code, project.rounds[0]["marks"]) == (0, {"gamma": "pass"})
    assert "there is no file `gone.yaml`" in loop("--rubric", "gone.yaml").last
    assert "only a critic can answer `item-1`" in loop("--rubric", "Is it clear?").last
    project.write({"list.md": "\ufeff# Rubric\r\n\r\n- [ ] Is it clear?\r\n2. Is it short?\r\n"})
    assert [each.ask for each in read_rubric("list.md").values()] == [
        "Is it clear?",
        "Is it short?",
    ]


def test_answers_are_found_in_prose_and_in_an_agents_json():
    said = 'Not {"verdict": "FAIL"} after all.\n```json\n{\n "verdict": "pass"\n}\n```\nDone.'
    wrapped = json.dumps({"type": "result", "result": said, "total_cost_usd": 0.25})
    assert read_review(said).verdict == read_review(wrapped).verdict == "PASS"
    terse = (
        '{"verdict": "PASS", "summary": null, "findings": {"a": {"passed": true, "note": null}}}'
    )
    assert read_review(terse).findings["a"].passed
    assert (last_words(wrapped), reported_cost(wrapped)) == ("Done.", 0.25)
    assert reported_cost('{"cost_usd": NaN} {"cost_usd": "free"}' + '{"a":' * 50_000) is None
