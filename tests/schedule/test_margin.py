from statistics import fmean

import numpy as np
import pytest

from pytest_convergence import InputError, compare
from pytest_convergence.assessment import assess, plan_warnings
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import settings_from
from tests.gate.findings import failures, finding
from tests.schedule.runs import ERRORED, VOID, at_rates, chance, drive, suite
from tests.schedule.simulation import USUAL, Change, simulate
from tests.support import rows_of

FLAKY = at_rates(control=lambda n: USUAL[n], candidate=lambda n: USUAL[n])


def breaking(count):
    return at_rates(control=1, candidate=lambda n: n >= count)


def within(tasks, outcome, **options):
    return drive(tasks, outcome, **{"margin": "5%", **options})


def test_seeds_are_added_for_every_task_in_both_arms_until_the_loss_is_ruled_out():
    played = within(suite(10), breaking(0))
    assert played.result.passed
    assert played.result.headline == "Not worse by more than 5 points"
    assert {trial.purpose for trial in played.fresh} == {"margin"}
    assert len(played.fresh) == 20 * len({trial.seed for trial in played.fresh})
    assert len(played.trials) >= 2 * 59  # fewer pairs cannot rule out 5% at the 5% level
    assert played.result.comparisons[0].margin.trials == len(played.fresh)
    assert len(played.fresh) <= played.planner.most_further_trials


def test_a_break_that_is_shown_to_be_smaller_is_listed_and_passes():
    result = within(suite(100), breaking(2)).result
    assert (result.passed, result.verdict) == (True, "tie")
    assert result.comparisons[0].confirmation.broken == ("0", "1")
    assert "broken: `0`, `1`" in result.summary
    assert failures(within(suite(100), breaking(2), max_broken=1).result) == {"too_many_broken"}
    critical = suite(100, critical=lambda n: n == 0)
    played = within(critical, breaking(2))
    assert "critical_missed" in failures(played.result)
    assert not [trial for trial in played.fresh if trial.purpose]


def test_a_failure_says_whether_the_loss_is_shown_or_the_cap_is_in_the_way():
    assert failures(within(suite(50), breaking(15)).result) == {"beyond_margin"}
    played = within(suite(10), breaking(0), max_seeds=4)
    assert failures(played.result) == {"margin_out_of_reach"}
    assert max(trial.seed for trial in played.trials) <= 4
    assert "max_seeds" in played.result.next_step


def test_files_are_judged_on_the_trials_that_they_have():
    def scores(shift):
        return lambda t, s: {"score": 0.7 + t % 10 / 50 - shift, "slice": f"s{t % 2}"}

    rows = rows_of({"a": scores(0), "b": scores(0.002)}, tasks=40, seeds=1)
    assert not compare(rows, gate="no-regression").passed
    assert compare(rows, margin="10%").passed
    result = compare(rows, margin=0.02)
    assert failures(result) == {"margin_open"}
    assert "too few" in result.summary


def test_a_merged_run_is_judged_as_the_run_itself_was():
    played = within(suite(50), FLAKY)
    merged = assess(played.trials, settings_from({"margin": 0.05}, ""), Run(source="merge"))
    assert played.fresh
    assert merged.passed == played.result.passed is True


def test_the_score_inherits_the_margin_and_a_metric_may_have_its_own():
    def outcome(key):
        less = 0.08 * (key.arm == "candidate")
        value = 0.3 + int(key.task) % 7 / 10 - less
        return {"passed": key.task != "0", "score": value, "metrics": {"own": value}}

    assert finding(within(suite(100), outcome).result, "beyond_margin").subject == "score"
    rules = {"score": {"margin": "15%"}, "own": {"better": "higher", "range": [0, 1]}}
    assert failures(within(suite(100), outcome, metrics=rules).result) == {"metric_worse"}
    rules["own"]["margin"] = 0.15
    assert within(suite(100), outcome, metrics=rules).passed


def test_a_cheaper_candidate_is_promoted_once_its_quality_is_within_the_margin():
    def outcome(key):
        return {"passed": True, "cost_usd": 1 + (key.arm == "control") + chance(key, 0.5) / 10}

    played = drive(suite(10), outcome, primary="cost_usd", metrics={"passed": {"margin": 0.05}})
    assert played.result.promoted == "candidate"
    assert played.fresh


def test_a_margin_needs_a_range():
    with pytest.raises(InputError, match="range"):
        plan_warnings(suite(9), 1, settings_from({"metrics": {"tokens": {"margin": 0.1}}}, ""))
    rows = rows_of({arm: lambda t, s: {"passed": True, "own": 40 + t} for arm in "ab"})
    result = compare(
        rows, gate="no-regression", metrics={"own": {"better": "higher", "margin": 0.1}}
    )
    assert failures(result) == {"margin_needs_range"}


@pytest.mark.parametrize("fault", [VOID, ERRORED], ids=["void", "errored"])
def test_an_outage_on_the_further_seeds_rules_out_nothing(fault):
    played = within(suite(10), lambda key: key.seed <= 3 or fault)
    assert failures(played.result) == {"too_many_lost"}
    assert len(played.fresh) == 20


def test_a_budget_that_ends_the_further_seeds_leaves_the_run_undecided():
    played = within(suite(10), lambda key: {"passed": True, "cost_usd": 1}, budget=70)
    assert (len(played.trials), failures(played.result)) == (70, {"out_of_budget"})


def test_a_baseline_cannot_be_given_more_seeds():
    played = within(suite(10), breaking(0), baseline=True)
    assert (played.fresh, played.planner.most_further_trials) == ([], 0)
    assert failures(played.result) == {"margin_open"}


def test_an_early_stop_waits_for_the_margin():
    played = within(suite(300), breaking(0), early_stop=True)
    assert played.result.passed
    assert played.share < 0.5


def test_clusters_and_several_candidates():
    outcome = at_rates(control=1, same=1, poor=0.5)
    tasks = suite(24, cluster=lambda n: f"c{n // 3}")
    played = within(tasks, outcome, run={"arms": ("control", "same", "poor")})
    assert [each.passed for each in played.result.comparisons] == [True, False]


def test_jobs_and_kills_change_nothing():
    whole = within(suite(50), FLAKY)
    assert within(suite(50), FLAKY, jobs=9).result == whole.result
    for killed_after in range(290, len(whole.trials), 130):
        part = within(suite(50), FLAKY, jobs=6, killed_after=killed_after)
        assert within(suite(50), FLAKY, jobs=3, known=part.trials).ending == whole.ending


def test_a_loss_of_the_margin_seldom_passes_and_no_loss_usually_does():
    def passed(candidate):
        rng = np.random.default_rng(0)
        change = Change(np.ones(20), np.full(20, candidate), np.zeros(20, dtype=bool))
        return fmean(simulate(change, rng, margin=0.05)[0].passed for _ in range(40))

    assert passed(0.95) <= 0.125  # 5%, plus sampling error
    assert passed(1) == 1


def test_a_plain_pass_says_how_large_a_loss_is_still_possible():
    (comparison,) = drive(suite(50), FLAKY, gate="no-regression").result.comparisons
    assert comparison.possible_loss == -comparison.metrics["passed"].ci[0] > 0


def test_a_run_that_gates_nothing_pays_for_no_further_seeds():
    assert not within(suite(10), breaking(0), gate="none").fresh
