from collections import Counter

import pytest

from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings
from pytest_convergence.schedule import Planner
from tests.schedule.runs import at_rates, drive, suite

EVEN = at_rates(control=0.5, candidate=0.5)


def order(tasks, *, arms=("a", "b"), early_stop=False, seeds=3, **run):
    return Planner(tasks, Settings(early_stop=early_stop, seeds=seeds), Run(arms=arms, **run)).order


@pytest.mark.parametrize("early_stop", [False, True])
@pytest.mark.parametrize("seeds", [1, 2, 3])
@pytest.mark.parametrize("arms", [("a", "b"), ("a", "b", "c")])
def test_arms_are_adjacent_and_take_turns_at_going_first(arms, seeds, early_stop):
    keys = order(suite(12), arms=arms, seeds=seeds, early_stop=early_stop)
    groups = [keys[start : start + len(arms)] for start in range(0, len(keys), len(arms))]
    assert len(set(keys)) == len(keys) == 12 * seeds * len(arms)
    assert all(len({(key.task, key.seed) for key in group}) == 1 for group in groups)
    assert Counter(group[0].arm for group in groups) == dict.fromkeys(arms, 12 * seeds / len(arms))


@pytest.mark.parametrize("early_stop", [False, True])
def test_critical_tasks_run_first_on_all_their_seeds(early_stop):
    keys = order(suite(20, critical=lambda n: n in (7, 15)), early_stop=early_stop)
    assert {key.task for key in keys[:12]} == {"7", "15"}


def test_tasks_keep_their_collected_order_unless_the_run_may_stop():
    assert list(dict.fromkeys(key.task for key in order(suite(20)))) == list(map(str, range(20)))


def test_the_shuffle_depends_on_its_seed_and_not_on_the_collected_order():
    tasks = suite(30)
    first = order(tasks, early_stop=True, order_seed=1)
    assert first == order(tasks[::-1], early_stop=True, order_seed=1)
    assert first != order(tasks, early_stop=True, order_seed=2)


def test_a_short_prefix_has_its_share_of_each_slice_and_whole_clusters():
    tasks = suite(
        200, slice=lambda n: ("rare" if n < 20 else "usual",), cluster=lambda n: f"c{n // 2}"
    )
    prefix = {int(key.task) for key in order(tasks, early_stop=True)[:80]}
    assert sum(number < 20 for number in prefix) == 4
    assert prefix == {number ^ 1 for number in prefix}


def test_shards_split_whole_tasks_evenly_whatever_the_collected_order():
    tasks = suite(23)
    shards = [order(tasks, shard=(index, 4)) for index in (1, 2, 3, 4)]
    assert sorted(key for shard in shards for key in shard) == sorted(order(tasks))
    assert sorted(len({key.task for key in shard}) for shard in shards) == [5, 6, 6, 6]
    assert sorted(shards[1]) == sorted(order(tasks[::-1], shard=(2, 4)))


def test_shards_plans_add_up_with_a_baseline_that_lacks_a_task():
    def planned(shard):
        return drive(suite(10), EVEN, baseline=("3",), run={"shard": shard}).planner.planned

    assert planned((1, 3)) + planned((2, 3)) + planned((3, 3)) == planned(None) == 57


def test_a_shard_does_not_stop_early():
    ruined = at_rates(control=1, candidate=0)
    played = drive(suite(90), ruined, run={"shard": (1, 2)}, gate="no-regression", early_stop=True)
    assert (played.share, played.planner.stop) == (1, None)


def test_a_shard_may_be_empty():
    planner = Planner(suite(1), Settings(), Run(arms=("a", "b"), shard=(2, 2)))
    assert (planner.planned, planner.next(), planner.remaining) == (0, None, 0)


def test_more_seeds_run_only_the_new_ones():
    before = drive(suite(5), EVEN)
    after = drive(suite(5), EVEN, known=before.trials, seeds=5)
    assert {key.seed for key in after.planner.order} == {4, 5}
    assert len(after.trials) == after.planner.planned == 50


def test_a_baseline_s_control_is_never_run():
    played = drive(suite(5), EVEN, baseline=True)
    assert {trial.arm for trial in played.trials if not trial.reused} == {"candidate"}


@pytest.mark.parametrize("jobs", [1, 8])
def test_a_candidate_that_is_judged_against_the_control_s_output_waits_for_it(jobs):
    tasks = suite(6, prefers=lambda n: True)
    played = drive(tasks, lambda key: True, jobs=jobs, run={"arms": ("control", "a", "b")})
    ended = [trial.key for trial in played.trials]
    assert len(set(ended)) == 54
    assert all(ended.index(key._replace(arm="control")) <= n for n, key in enumerate(ended))
