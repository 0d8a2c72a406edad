import pytest

AGAINST = ("--baseline", "base", "--gate", "no-regression")


@pytest.fixture
def based(project):
    assert project.run("--arms", "main", "--convergence-out", "base").ret == 0
    return project


@pytest.mark.parametrize("arms", ["main", "main,change", "control,change"])
def test_a_pull_request_pays_for_one_arm(based, arms):
    result = based.run("--arms", arms, *AGAINST)
    assert result.ret == 0
    assert {arm for _, arm, _ in based.calls} == {arms.split(",")[-1]}
    assert based.report()["trials"]["reused"] == len(based.calls) == 36
    result.stdout.fnmatch_lines(["* s old*"])


def test_a_regression_against_the_baseline_blocks_and_another_model_is_flagged(based):
    based.set_system(skill=1, model="tiny")
    assert based.run("--arms", "main", *AGAINST).ret == 1
    report = based.report()
    assert report["verdict"] == "worse"
    assert any("`small`" in note and "`tiny`" in note for note in report["notes"])


def test_new_and_changed_tasks_are_listed_and_not_lost(based):
    based.set_tasks({f"t{level}": level for level in range(12)} | {"t0": 50, "t1": 50, "new": 0})
    assert based.run("--arms", "main", *AGAINST).ret == 0
    report = based.report()
    assert (report["comparisons"][0]["tasks"], report["comparisons"][0]["regressed"]) == (10, 0)
    assert any("`new`, `t0`, `t1`" in note for note in report["notes"])


def test_with_no_task_left_no_trial_is_paid_for(based):
    based.set_tasks({"other": 0})
    assert (based.run("--arms", "main", *AGAINST).ret, based.calls) == (4, [])


@pytest.mark.parametrize(
    ("saving", "cause"),
    [
        (None, "not a saved run"),
        (["--seeds", "2"], "has 2 seeds"),
        (["--shard", "1/2"], "one shard"),
        (["--budget", "0.05"], "stopped before"),
    ],
)
def test_a_missing_or_unfit_baseline_is_never_replaced(project, saving, cause):
    if saving:
        project.run("--arms", "main", "--convergence-out", "base", *saving)
    result = project.run("--arms", "main,change", *AGAINST)
    assert (result.ret, project.calls) == (pytest.ExitCode.USAGE_ERROR, [])
    result.stderr.fnmatch_lines([f"*{cause}*"])
