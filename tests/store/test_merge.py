import json

import pytest

from pytest_convergence.cli.main import main

ARMS = ("--arms", "control,better")


def run_shards(project, *args, only=(1, 2, 3)):
    for index in only:
        out = f"shards/{index}"
        assert project.run(*args, "--shard", f"{index}/3", "--convergence-out", out).ret == 0


def figures(report):
    (comparison,) = report["comparisons"]
    return report["trials"], report["verdict"], comparison["metrics"]["passed"], report["gates"]


def test_merged_shards_give_the_result_of_one_run(project, capsys):
    project.run(*ARMS)
    whole = project.report()
    run_shards(project, *ARMS)
    capsys.readouterr()
    assert main(["merge", "shards", "--json"]) == 0
    assert figures(json.loads(capsys.readouterr().out)) == figures(whole)


def test_shards_against_a_baseline_merge_too(project):
    project.run("--arms", "control", "--convergence-out", "base")
    project.run(*ARMS, "--baseline", "base")
    whole = project.report()
    run_shards(project, *ARMS, "--baseline", "base")
    assert main(["merge", "shards/1", "shards/2", "shards/3"]) == 0
    assert figures(project.report()) == figures(whole)


def test_a_missing_shard_fails(project):
    run_shards(project, *ARMS, only=(1, 3))
    assert main(["merge", "shards", "--gate", "none"]) == 1
    assert "a shard is missing: `2/3`" in project.report()["summary"]


def test_shards_of_different_code_are_refused(project, capsys):
    run_shards(project, *ARMS, only=(1, 2))
    project.set_system(skill=9)
    run_shards(project, *ARMS, only=(3,))
    assert main(["merge", "shards"]) == 2
    assert "differ in `system.py`" in capsys.readouterr().err


@pytest.mark.parametrize(("folder", "cause"), [(".", "no shard"), ("nowhere", "does not exist")])
def test_no_shards_is_bad_input(project, capsys, folder, cause):
    assert main(["merge", folder]) == 2
    assert cause in capsys.readouterr().err


def test_old_shards_do_not_stand_in_for_ones_that_could_not_be_collected(project):
    shard = (*ARMS, "--shard", "1/1", "--convergence-out", "shards/1")
    project.run(*shard)
    project.pytester.makepyfile(system="SKILL = = 5")
    project.run(*shard)
    assert [main(["merge", folder]) for folder in ("shards", "shards/1/runs")] == [2, 0]
