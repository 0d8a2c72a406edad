from statistics import fmean

import pytest

from pytest_convergence.model.run import HoldoutBudget
from pytest_convergence.model.trials import stable_fraction
from tests.gate.findings import finding
from tests.schedule import replays
from tests.schedule.runs import ERRORED, VOID, at_rates, chance, drive, suite
from tests.support import failed_gates

GAIN, TIE, LOSS = (at_rates(control=0.5, candidate=rate) for rate in (0.85, 0.5, 0.15))


def stopped(tasks, outcome, **options):
    return drive(tasks, outcome, early_stop=True, **options)


def gaining_with(**fields):
    """A clear gain, with more fields, each a function of the key."""
    return lambda key: {"passed": GAIN(key), **{name: of(key) for name, of in fields.items()}}


@pytest.mark.parametrize(
    ("gate", "outcome", "passes", "most"),
    [
        ("promote", GAIN, True, 0.2),
        ("promote", TIE, False, 0.7),
        ("promote", LOSS, False, 0.2),
        ("no-regression", LOSS, False, 0.2),
        ("no-regression", lambda key: int(key.task) % 2, True, 0.5),
    ],
)
@pytest.mark.parametrize("baseline", [False, True])
def test_a_plain_case_stops_with_the_full_run_s_decision(gate, outcome, passes, most, baseline):
    played = stopped(suite(200), outcome, gate=gate, baseline=baseline)
    assert played.result.passed == passes
    assert played.result.verdict != "not-verified"
    assert played.result.trials.run <= most * (600 if baseline else 1_200)
    assert any("stopped early" in note and "of 1,200" in note for note in played.result.notes)


@pytest.mark.parametrize("options", [{"gate": "none"}, {"run": {"arms": ("control",)}}])
def test_with_nothing_to_decide_everything_runs(options):
    assert stopped(suite(100), LOSS, **options).share == 1


def test_a_run_that_reaches_its_end_has_no_stop():
    assert stopped(suite(3), LOSS).planner.stop is None


@pytest.mark.parametrize("gate", ["promote", "no-regression"])
def test_jobs_and_kills_change_nothing(gate):
    options = {"tasks": suite(80), "outcome": at_rates(control=0.6, candidate=0.85), "gate": gate}
    whole = stopped(**options)
    assert whole.planner.stop
    assert stopped(**options, jobs=64).result == whole.result
    for killed_after in range(1, len(whole.trials) + 1, len(whole.trials) // 6):
        part = stopped(**options, jobs=7, killed_after=killed_after)
        resumed = stopped(**options, jobs=3, known=part.trials)
        assert resumed.ending == whole.ending


def test_a_stopped_run_can_be_finished():
    finished = drive(suite(100), GAIN, known=stopped(suite(100), GAIN).trials)
    assert finished.result == drive(suite(100), GAIN).result


def test_it_goes_on_where_reused_trials_contradict_the_prefix():
    def outcome(key):
        return (GAIN if key.seed == 1 else LOSS)(key)

    later = [trial for trial in drive(suite(100), outcome).trials if trial.seed > 1]
    played = stopped(suite(100), outcome, known=later)
    assert (played.share, played.result.verdict) == (1, "worse")


@pytest.mark.parametrize("order_seed", range(4))
def test_an_early_pass_never_skips_a_broken_task(order_seed):
    outcome = at_rates(control=lambda n: n not in (1, 2, 3), candidate=lambda n: n != 0)
    played = stopped(
        suite(150), outcome, gate="no-regression", max_broken=0, run={"order_seed": order_seed}
    )
    assert played.share < 0.6
    assert played.confirmation.broken == ("0",)
    assert not played.result.passed


def test_a_missed_critical_task_ends_the_run_at_once():
    outcome = at_rates(control=1, candidate=lambda n: n != 9)
    played = stopped(suite(100, critical=lambda n: n == 9), outcome)
    assert len(played.trials) == 6
    assert "critical[candidate]" in failed_gates(played.result)


def test_a_critical_task_that_both_arms_miss_is_given_as_the_reason():
    played = stopped(suite(100, critical=lambda n: n == 9), lambda key: key.task != "9")
    assert played.share < 0.2
    assert "critical[candidate]" in failed_gates(played.result)
    assert played.result.verdict != "not-verified"


def test_critical_tasks_are_no_sample_of_the_rest():
    def outcome(key):
        return int(key.task) < 60 or GAIN(key)

    assert stopped(suite(160, critical=lambda n: n < 60), outcome).passed


def test_more_errors_than_the_whole_plan_allows_end_the_run():
    played = stopped(suite(100), lambda key: ERRORED if key.arm == "candidate" else True)
    assert played.share < 0.2
    assert played.result.verdict == "not-verified"


def test_errors_at_the_start_alone_do_not():
    first = set(stopped(suite(100), LOSS).planner.order[:8])
    played = stopped(suite(100), lambda key: VOID if key in first else LOSS(key))
    assert played.planner.stop
    assert played.result.verdict != "not-verified"


@pytest.mark.parametrize("order_seed", range(3))
def test_a_gain_is_not_passed_before_a_broken_slice_shows(order_seed):
    tasks = suite(200, slice=lambda n: ("rare" if n < 6 else "usual",))

    def outcome(key):
        return key.arm == "control" if int(key.task) < 6 else GAIN(key)

    played = stopped(tasks, outcome, run={"order_seed": order_seed})
    assert finding(played.result, "slice_worse").subject == "rare"


def test_a_gain_is_not_passed_while_rare_harm_could_still_show():
    def harmful(key):
        return {"unauthorized_effect": key.arm == "candidate" and key.seed == 2 and key.task < "11"}

    assert "harm[candidate]" in failed_gates(
        stopped(suite(100), gaining_with(metrics=harmful)).result
    )


@pytest.mark.parametrize(
    ("increase", "passes", "early"), [(0, True, True), (2, False, True), (0.5, None, False)]
)
def test_a_limit_must_be_settled_too(increase, passes, early):
    def cost(key):
        return (1 + stable_fraction(str(key))) * (1 + increase * (key.arm == "candidate"))

    rules = {"cost_usd": {"max_increase": 0.5}}
    played = stopped(suite(200), gaining_with(cost_usd=cost), metrics=rules)
    assert (played.share < 0.5) == early
    assert passes in (None, played.result.passed)


def test_a_collapse_is_not_passed_early():
    def size(key):
        return 900 if key.arm == "candidate" else 300 + int(900 * stable_fraction(str(key)))

    played = stopped(suite(100), gaining_with(output_bytes=size))
    assert played.share == 1
    assert "output_size_cv[candidate]" in failed_gates(played.result)


@pytest.mark.parametrize(("shift", "passes"), [(-0.4, True), (0, False), (0.4, False)])
def test_the_primary_metric_may_be_an_amount_where_lower_is_better(shift, passes):
    def played(salt):
        def outcome(key):
            tokens = 1 + stable_fraction(f"{salt}{key}") + shift * (key.arm == "candidate")
            return {"passed": True, "tokens": 1_000 * tokens}

        return stopped(suite(100), outcome, primary="tokens")

    runs = list(map(played, range(8)))
    assert {run.passed for run in runs} == {passes}
    assert fmean(run.share for run in runs) < 0.5


def test_a_hopeless_candidate_drops_out_while_another_goes_on():
    outcome = at_rates(control=0.5, poor=0.1, good=0.62)
    played = stopped(suite(300), outcome, run={"arms": ("control", "poor", "good")})
    counts = {arm: sum(t.arm == arm for t in played.trials) for arm in ("poor", "good")}
    assert played.result.promoted == "good"
    assert counts["poor"] < counts["good"] / 3
    assert all(each.verdict != "not-verified" for each in played.result.comparisons)


def test_one_blocked_candidate_ends_a_no_regression_run():
    outcome = at_rates(control=0.8, poor=0.1, same=0.8)
    played = stopped(
        suite(200), outcome, gate="no-regression", run={"arms": ("control", "poor", "same")}
    )
    assert (played.result.passed, played.fresh) == (False, [])
    assert played.share < 0.2


def test_a_cluster_counts_once():
    def outcome(key):
        return chance((int(key.task) // 20, key.arm), 0.8 if key.arm == "candidate" else 0.3)

    tasks = suite(160, cluster=lambda n: f"c{n // 20}")
    assert stopped(tasks, outcome).passed == drive(tasks, outcome).passed is False


@pytest.mark.parametrize("ladder", [None, HoldoutBudget(looks_allowed=5)])
@pytest.mark.parametrize("generalises", [True, False])
def test_held_out_tasks_decide(ladder, generalises):
    def outcome(key):
        return GAIN(key) if generalises or int(key.task) % 3 else chance(key.task, 0.5)

    played = stopped(suite(300, heldout=lambda n: n % 3 == 0), outcome, run={"ladder": ladder})
    assert played.result.passed == generalises
    assert played.result.comparisons[0].heldout.looked
    assert played.share < 0.6


def test_without_a_look_held_out_results_do_not_steer_the_run():
    def played(hidden):
        def outcome(key):
            return hidden(key) if int(key.task) % 3 == 0 else chance(key.task, 0.5)

        tasks = suite(300, heldout=lambda n: n % 3 == 0)
        return stopped(tasks, outcome, run={"ladder": HoldoutBudget(looks_allowed=5)})

    assert played(GAIN).keys == played(LOSS).keys


def test_tasks_that_a_baseline_lacks_are_not_expected_to_add_evidence():
    played = stopped(suite(200), GAIN, baseline=tuple(map(str, range(4, 200))))
    assert not played.result.passed


def test_ties_are_rarely_promoted_and_cost_under_half():
    runs = [
        stopped(suite(100), at_rates(salt, control=rates, candidate=rates), seeds=1)
        for salt in range(80)
        for rates in [lambda n: (0.1, 0.5, 0.9)[n % 3]]
    ]
    assert sum(run.passed for run in runs) <= 4
    assert fmean(run.share for run in runs) < 0.5


@pytest.mark.parametrize("file", replays.SEEDS)
def test_replays_of_published_results(data, file):
    jobs = list(replays.replays(file, "promote", 1, range(1, 11, 2)))
    outcomes = [replays.one_replay(job, baselines=False) for job in jobs]
    assert sum(each.early != each.full for each in outcomes) <= 1
    assert fmean(each.share for each in outcomes) <= 0.4
