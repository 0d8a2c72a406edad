from statistics import fmean

import numpy as np
import pytest
from msgspec.structs import replace

from pytest_convergence.assessment import assess
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings
from tests.gate.findings import failures, finding
from tests.schedule.runs import ERRORED, VOID, at_rates, chance, drive, suite
from tests.schedule.simulation import USUAL, broken, simulate


def gated(tasks, outcome, **options):
    return drive(tasks, outcome, **{"gate": "no-regression", **options})


def found(played):
    """What confirmation found, by kind."""
    return {each.kind: each for each in played.confirmation.findings}


def moving(broken=(), fixed=()):
    """Every other task always passes."""
    return at_rates(control=lambda n: n not in fixed, candidate=lambda n: n not in broken)


def then(planned, fresh):
    """Task 0 is rerun with other outcomes than it had in the plan."""
    return lambda key: fresh(key) if key.seed > 3 and key.task == "0" else planned(key)


def flaky(salt, broken=0):
    def rate(number):
        return 1 if number < 25 else 0.6

    return at_rates(salt, control=rate, candidate=lambda n: rate(n) * (n >= broken))


def test_one_broken_task_in_fifty_blocks():
    played = gated(suite(50), moving(broken=[7]))
    assert played.result.verdict == "worse"
    assert played.confirmation.broken == ("7",)
    assert finding(played.result, "breaks").tasks == ("7",)
    assert {(t.task, t.seed) for t in played.fresh} == {("7", seed) for seed in range(4, 9)}


def test_fresh_trials_stay_out_of_the_estimates():
    confirmed, plain = (gated(suite(50), flaky(1, 1), confirm=on).result for on in (True, False))
    assert confirmed.trials.confirmation > 0 == plain.trials.confirmation
    assert confirmed.comparisons[0].metrics == plain.comparisons[0].metrics


def test_a_task_that_comes_back_is_cleared_cheaply():
    played = gated(suite(50), then(moving(broken=[0]), lambda key: True))
    assert played.result.passed
    assert (played.confirmation.suspected, played.confirmation.unconfirmed) == (("0",), ())
    assert len(played.fresh) == 8


def test_tasks_that_rose_are_rerun_only_as_a_counterweight():
    assert not gated(suite(50), moving(fixed=[1, 2])).fresh


def test_nothing_is_rerun_once_the_suite_test_has_decided():
    played = gated(suite(50), moving(broken=range(5)))
    assert (played.result.verdict, played.fresh) == ("worse", [])


def test_promote_confirms_only_on_request():
    outcome = moving(broken=[0], fixed=range(1, 20))
    assert not drive(suite(50), outcome).fresh
    assert drive(suite(50), outcome, confirm=True).passed
    assert not drive(suite(50), outcome, confirm=True, max_broken=0).passed


def test_as_many_fixed_as_broken_passes_unless_max_broken_forbids_it():
    outcome = moving(broken=[0, 1], fixed=[2, 3])
    played = gated(suite(50), outcome)
    assert played.result.passed
    assert (played.confirmation.broken, played.confirmation.fixed) == (("0", "1"), ("2", "3"))
    assert gated(suite(50), outcome, max_broken=2).passed
    assert finding(gated(suite(50), outcome, max_broken=1).result, "too_many_broken").threshold == 1


def test_tasks_that_each_fall_a_little_block_together():
    def outcome(key):
        if key.arm == "control":
            return int(key.task) not in range(8, 12) or key.seed > 3
        return int(key.task) >= 8 or key.seed % 3 == 0 or key.seed > 6

    played = gated(suite(80), outcome)
    assert (played.result.verdict, played.confirmation.broken) == ("worse", ())
    assert "pooled_loss" in found(played)


def test_one_seed_is_enough():
    assert gated(suite(50), moving(broken=[7]), seeds=1).confirmation.broken == ("7",)


@pytest.mark.parametrize("better", ["higher", "lower"])
def test_a_task_whose_primary_metric_collapses_is_confirmed(better):
    def outcome(key):
        quality = 1 if key[:2] == ("0", "candidate") else 8 + chance(key, 0.5)
        return {"passed": True, "metrics": {"own": quality if better == "higher" else 10 - quality}}

    rules = {"own": {"better": better, "range": [0, 10]}}
    played = gated(suite(200), outcome, primary="own", metrics=rules)
    assert played.confirmation.broken == ("0",)


def test_candidates_share_the_control_s_fresh_trials():
    outcome = at_rates(control=1, a=lambda n: n != 0, b=lambda n: n != 0, sound=1)
    played = gated(suite(50), outcome, run={"arms": ("control", "a", "b", "sound")})
    assert [each.verdict == "worse" for each in played.result.comparisons] == [True, True, False]
    arms = [trial.arm for trial in played.fresh]
    assert arms.count("control") == arms.count("a") == arms.count("b") == len(arms) / 3


def test_with_a_baseline_the_candidate_alone_is_rerun():
    played = gated(suite(50), moving(broken=[7]), baseline=True)
    assert played.confirmation.broken == ("7",)
    assert {trial.arm for trial in played.fresh} == {"candidate"}


@pytest.mark.parametrize("breaks", [1, 2, 3, 4])
def test_a_baseline_of_one_seed_blocks_breaks_where_the_candidate_misses_nothing_else(breaks):
    played = gated(suite(200), moving(broken=range(breaks)), baseline=True, seeds=1)
    assert (played.result.verdict, failures(played.result)) == ("worse", {"breaks"})


@pytest.mark.parametrize("traded", [1, 2, 3, 4])
def test_a_baseline_of_one_seed_blocks_no_even_trade(traded):
    outcome = moving(broken=range(traded), fixed=range(10, 10 + traded))
    assert gated(suite(50), outcome, baseline=True, seeds=1).passed


def test_a_fix_offsets_a_break_although_the_baseline_passed_it_once():
    def outcome(key):
        return moving(broken=[0], fixed=[1])(key) or key == ("1", "control", 2)

    played = gated(suite(50), lambda key: int(key.task) < 40 and outcome(key), baseline=True)
    assert (played.confirmation.broken, played.confirmation.fixed) == (("0",), ())
    assert played.result.passed


def test_the_tasks_of_a_cluster_are_one_piece_of_evidence_against_a_baseline():
    tasks = suite(60, cluster=lambda n: f"c{n // 3}")
    assert gated(tasks, moving(broken=range(3)), baseline=True, seeds=1).passed


def test_among_tasks_that_seldom_pass_a_baseline_of_one_seed_cannot_tell_and_says_so():
    outcome = at_rates(control=lambda n: n < 40, candidate=lambda n: n < 40 and n != 7)
    played = gated(suite(50), outcome, baseline=True, seeds=1)
    assert (played.confirmation.unconfirmed, len(played.fresh)) == (("7",), 7)
    assert found(played)["unconfirmed"].detail == "few_seeds"


@pytest.mark.parametrize("cap", [0, 5, 8])
def test_the_cap_holds_and_what_it_leaves_is_listed(cap):
    played = gated(suite(50), moving(broken=[7]), max_confirm_trials=cap)
    assert len(played.fresh) == cap // 2 * 2
    assert played.confirmation.unconfirmed == ("7",)
    assert found(played)["unconfirmed"].detail == "capped"


def test_the_default_cap_is_the_size_of_the_plan():
    played = gated(suite(60), moving(broken=range(20), fixed=range(20, 40)), seeds=1)
    assert len(played.fresh) == 120


@pytest.mark.parametrize(
    "fresh",
    [lambda key: VOID, lambda key: ERRORED, lambda key: key.arm == "control" or VOID],
    ids=["void", "errored", "void in the candidate"],
)
def test_a_lost_confirmation_is_not_green(fresh):
    played = gated(suite(50), then(moving(broken=[0]), fresh))
    assert played.result.verdict == "not-verified"
    assert (found(played)["unsettled"].detail, played.confirmation.lost) == ("lost", ("0",))
    assert len(played.fresh) <= 16


def test_a_few_void_seeds_are_made_up_for():
    broken = moving(broken=[0])
    played = gated(suite(50), then(broken, lambda key: VOID if key.seed in (4, 6) else broken(key)))
    assert played.confirmation.broken == ("0",)


@pytest.mark.parametrize(
    ("source", "passes"), [("compare", True), ("merge", True), ("pytest", False)]
)
def test_without_fresh_trials_suspects_are_listed(source, passes):
    trials = gated(suite(50), moving(broken=[7]), confirm=False).trials
    result = assess(trials, Settings(gate="no-regression"), Run(source=source))
    assert result.comparisons[0].confirmation.unconfirmed == ("7",)
    assert result.passed == passes


def test_a_held_out_suspect_is_not_named():
    played = gated(suite(50, heldout=lambda n: n == 7), moving(broken=[7]))
    assert played.confirmation.broken == ("a held-out task",)


def unlucky(key):
    """In the plan, the candidate misses one seed of five tasks in eight."""
    return not (key.arm == "candidate" and key.seed == 1 and int(key.task) < 5)


def test_a_fall_past_max_drop_that_does_not_repeat_is_cleared():
    assert "drop" in failures(gated(suite(8), unlucky, confirm=False).result)
    played = gated(suite(8), unlucky)
    assert played.result.passed
    assert len(played.fresh) == 100
    assert (found(played)["drop_cleared"].count, found(played)["drop_cleared"].observed) == (50, 0)


def test_a_fall_that_repeats_stands():
    played = gated(suite(8), lambda key: unlucky(key._replace(seed=key.seed % 3)))
    assert failures(played.result) == {"drop"}
    assert "drop_stands" in found(played)


def test_fewer_than_fifty_pairs_clear_nothing_and_are_not_paid_for():
    played = gated(suite(8), unlucky, max_confirm_trials=98)
    assert (played.result.passed, played.fresh) == (False, [])


def test_an_outage_clears_no_fall():
    assert not gated(suite(8), lambda key: unlucky(key) if key.seed <= 3 else ERRORED).passed


@pytest.mark.parametrize("baseline", [False, True])
def test_jobs_and_kills_change_nothing(baseline):
    options = {"tasks": suite(40), "outcome": flaky(3, broken=1), "baseline": baseline}
    whole = gated(**options)
    assert len({trial.task for trial in whole.fresh}) > 1
    for killed_after in range(238, len(whole.trials), 5):
        part = gated(**options, jobs=6, killed_after=killed_after)
        resumed = gated(**options, jobs=3, known=part.trials)
        assert resumed.ending == whole.ending
    assert resumed.result == whole.result


def test_fresh_trials_that_no_round_asks_for_still_count():
    first = gated(suite(50), moving(broken=[0]))
    strays = [replace(t, seed=t.seed + 50, passed=True, outcome="passed") for t in first.fresh[:2]]
    resumed = gated(suite(50), moving(broken=[0]), known=first.trials + strays)
    assert resumed.confirmation.broken == ("0",)
    assert len(resumed.fresh) > len(first.fresh) + 2


@pytest.mark.parametrize("baseline", [False, True])
def test_the_usual_suite_meets_its_targets(baseline):
    def measured(tasks):
        rng = np.random.default_rng(1)
        runs = [simulate(broken(USUAL, tasks), rng, baseline=baseline)[0] for _ in range(60)]
        extra = (len(run.fresh) / (150 if baseline else 300) for run in runs)
        return fmean(not run.passed for run in runs), fmean(extra)

    (false_blocks, idle_cost), (caught, cost) = measured(0), measured(1)
    assert false_blocks <= 0.05
    assert caught >= 0.95
    assert max(idle_cost, cost) <= 0.25


@pytest.mark.parametrize(
    ("tasks", "breaks", "fixes", "passes"),
    [(100, 5, 4, True), (200, 4, 2, True), (200, 5, 2, False), (100, 7, 4, False)],
    ids=["one more", "twice as many", "over twice as many", "three points lost"],
)
def test_a_trade_blocks_only_where_it_is_lopsided(tasks, breaks, fixes, passes):
    played = gated(suite(tasks), moving(broken=range(breaks), fixed=range(50, 50 + fixes)))
    assert len(played.confirmation.broken) == breaks
    assert played.result.passed == passes


@pytest.mark.parametrize(("breaks", "fixes"), [([7], []), ([7], [8]), (range(4), range(10, 14))])
@pytest.mark.parametrize("shards", [2, 7])
def test_shards_confirm_their_own_suspects_and_merge_to_the_same_decision(breaks, fixes, shards):
    outcome = moving(broken=breaks, fixed=fixes)
    parts = [gated(suite(50), outcome, run={"shard": (n + 1, shards)}) for n in range(shards)]
    trials = [trial for part in parts for trial in part.trials]
    run = Run(source="merge", arms=("control", "candidate"))
    merged, whole = assess(trials, Settings(gate="no-regression"), run), gated(suite(50), outcome)
    assert merged.passed == whole.result.passed == bool(fixes)
    assert merged.comparisons[0].confirmation.broken == whole.confirmation.broken
