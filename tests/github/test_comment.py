import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from pytest_convergence import compare
from pytest_convergence.cli.main import main
from pytest_convergence.github.comment import marker
from tests.github.server import BOT, HEAD, TOKEN, pull_request
from tests.support import rows_of

MARKER = marker("default")


@pytest.fixture(scope="module")
def huge():
    """5,000 tasks, of which the last 60 regress and the first 1,500 are fixed."""
    arms = {"old": lambda task, _: task >= 1500, "new": lambda task, _: task < 4940}
    return compare(rows_of(arms, tasks=5000, seeds=1))


def test_one_comment_is_updated_in_place(github, comment, blocked, passed):
    assert comment(blocked) == 0
    [first] = github.bodies()
    assert first.startswith(MARKER + "\n") and blocked.headline in first
    assert HEAD[:7] in first and "/acme/app/actions/runs/42" in first
    comment(passed)
    [second] = github.bodies()
    assert passed.headline in second and github.requests.count("POST") == 1


def test_each_suite_has_its_own_comment(github, comment, passed):
    for suite in ["chat", "chat2", "a --> @b", "chat", "a --> @b"]:
        comment(replace(passed, suite=suite))
    assert len(github.bodies()) == 3
    assert all(body.partition("\n")[0].count("--") == 2 for body in github.bodies())


def test_ours_is_found_behind_250_comments_and_copies_of_its_marker(github, comment, passed):
    copies = [
        github.add("reviewer", f"{MARKER}\ncopied"),
        github.add("other-app[bot]", f"{MARKER}\ncopied"),
        github.add(BOT, f"> {MARKER}\ncopied"),
        github.add(None, f"{MARKER}\ncopied"),
    ]
    for number in range(246):
        github.add("reviewer", f"remark {number}")
    ours = github.add(BOT, f"{MARKER}\nold")
    comment(passed)
    assert passed.headline in ours["body"] and len(github.comments) == 251
    assert all(copy["body"].endswith("copied") for copy in copies)


@pytest.mark.parametrize("login", ["a-person", "an-app[bot]"])
def test_other_kinds_of_token_keep_one_comment_too(github, comment, blocked, passed, login):
    github.login = login
    comment(blocked)
    comment(passed)
    [body] = github.bodies(login)
    assert passed.headline in body


def test_two_jobs_that_race_leave_one_comment(github, comment, passed):
    comment(passed)
    github.comments.clear()
    both = threading.Barrier(2, timeout=30)
    github.faults += [("POST", lambda normal: (both.wait(), normal())[1])] * 2
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(main, [["comment"]] * 2)) == [0, 0]
    assert github.requests.count("POST") == 3 and len(github.bodies()) == 1


def test_a_comment_deleted_meanwhile_is_posted_again(github, comment, passed):
    github.add(BOT, f"{MARKER}\nold")
    github.faults.append(("PATCH", lambda normal: github.comments.clear() or normal()))
    comment(passed)
    assert passed.headline in github.bodies()[0]


def test_5000_tasks_fit_with_the_verdict_and_every_regression(github, comment, huge):
    comment(huge)
    [body] = github.bodies()
    assert 50_000 < len(body.encode()) <= 60_000 and github.requests.count("POST") == 1
    assert huge.headline in body[:400]
    assert all(f"`t{task}`" in body for task in range(4940, 5000))
    assert all(line.endswith(" |") for line in body.splitlines() if line.startswith("| "))


def test_a_422_is_answered_with_a_shorter_comment(github, comment, huge):
    github.max_characters = 20_000
    comment(huge)
    [body] = github.bodies()
    assert huge.headline in body and "`t4940`" in body


def test_a_lasting_422_is_a_warning(github, comment, huge, capsys):
    github.max_characters = 0
    assert comment(huge) == 0
    assert "422" in capsys.readouterr().err and github.requests.count("POST") <= 4


@pytest.mark.parametrize("status", [403, 429])
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_rate_limits_are_waited_out(github, comment, passed, waits, status, method):
    reset = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 30}
    github.refuse(method, status, "You have exceeded a secondary rate limit")
    github.refuse(method, status, "Slow down", {"retry-after": 7, **reset})
    github.refuse(method, status, "API rate limit exceeded", reset)
    comment(passed)
    assert waits == [60, 7, pytest.approx(25, abs=7)] and len(github.bodies()) == 1


@pytest.mark.parametrize(
    ("headers", "expected"),
    [({}, [60, 120]), ({"retry-after": 3600}, []), ({"retry-after": 0}, [0] * 4)],
)
def test_waiting_is_bounded(github, comment, passed, waits, capsys, headers, expected):
    github.refuse("POST", 429, "Slow down", headers, times=99)
    assert comment(passed) == 0
    assert waits == expected and "::warning" in capsys.readouterr().err


@pytest.mark.parametrize("failure", ["timeout", "dropped", "502"])
def test_a_post_that_landed_without_an_answer_is_not_repeated(
    github, comment, passed, monkeypatch, failure
):
    def land_then_fail(normal):
        normal()
        if failure == "timeout":
            github.closing.wait()
        return (502, None, {}) if failure == "502" else None

    monkeypatch.setattr("pytest_convergence.github.client.TIMEOUT", 0.5)
    github.faults.append(("POST", land_then_fail))
    comment(passed)
    assert github.requests.count("POST") == 1 and github.requests[-1] == "PATCH"


def test_a_commit_that_is_no_longer_the_head_is_skipped(github, comment, passed, capsys):
    newer = github.add(BOT, f"{MARKER}\nnewer")
    github.pulls = [pull_request(head="c" * 40)]
    assert comment(passed) == 0
    assert newer["body"].endswith("newer") and "no longer the head" in capsys.readouterr().out


def test_the_head_is_checked_again_after_a_wait(github, comment, passed):
    def push(_):
        github.pulls = [pull_request(head="c" * 40)]
        return 429, None, {"retry-after": 5}

    github.faults.append(("POST", push))
    comment(passed)
    assert not github.comments


def test_a_read_only_token_warns_at_once(github, comment, blocked, waits, capsys):
    github.read_only = True
    assert comment(blocked) == 0
    warning = capsys.readouterr().err
    assert warning.startswith("::warning") and "workflow_run" in warning and not waits


@pytest.mark.parametrize(("token", "cause"), [("", "no token"), ("expired-token", "401")])
def test_a_bad_token_warns(comment, passed, monkeypatch, capsys, token, cause):
    monkeypatch.setenv("GITHUB_TOKEN", token)
    assert comment(passed) == 0
    assert cause in capsys.readouterr().err


def test_secrets_of_the_commenting_step_are_masked(github, comment, passed):
    comment(replace(passed, notes=(f"Sent `{TOKEN}`.",)))
    assert TOKEN not in github.bodies()[0] and "masked" in github.bodies()[0]


def test_a_merge_queue_gets_no_comment(github, job, comment, passed):
    job.started_by("merge_group", merge_group={"base_sha": "b" * 40})
    assert comment(passed) == 0 and not github.requests


def test_a_missing_report_is_bad_input_or_replaces_an_old_pass(github, comment, passed):
    comment(passed)
    assert main(["comment", "nowhere"]) == 2
    assert passed.headline in github.bodies()[0]
    assert main(["comment", "nowhere", "--even-without-report"]) == 0
    [body] = github.bodies()
    assert "Not verified" in body and passed.headline not in body


def test_outside_a_job_the_missing_variable_is_named(capsys):
    assert main(["comment"]) == 2
    assert "GITHUB_EVENT_PATH is not set" in capsys.readouterr().err
