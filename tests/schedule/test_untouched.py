"""Under `--early-stop`, tasks whose arms share every call take no further seeds."""

from collections import Counter

import pytest

from pytest_convergence.model.trials import CallCounts, ModelCall, stable_fraction
from tests.schedule.runs import VOID, chance, drive, suite
from tests.schedule.simulation import SENT, SHARED

TASKS = suite(30)


def first_six(key):
    return int(key.task) < 6


def sharing(passes, reaches=first_six, **fields):
    """A trial that `reaches` the change sends its own call. Each field is a function of a key."""

    def outcome(key):
        own = reaches(key)
        return {
            "passed": passes(key) if own else True,
            "call_counts": SENT if own or key.arm == "control" else SHARED,
            **{name: of(key) for name, of in fields.items()},
        }

    return outcome


def noisy(key):
    """Too near a loss to pass on one seed, and level in the end."""
    if key.arm == "candidate":
        return key.seed > 1 or int(key.task) > 2
    return key.seed == 1 or int(key.task) != key.seed - 2


def losing(key):
    return key.arm == "control" or (key.seed, key.task) < (1, "4")


def stopped(outcome, tasks=TASKS, **options):
    return drive(tasks, outcome, **{"gate": "no-regression", "early_stop": True, **options})


def seeds(played):
    return Counter(int(t.task) for t in played.trials if t.arm == "control" and not t.confirmation)


def test_only_the_tasks_that_differ_and_critical_ones_take_further_seeds():
    tasks = suite(30, critical=lambda n: n == 29)
    played, full = (stopped(sharing(noisy), tasks, early_stop=stop) for stop in (True, False))
    assert played.result.passed
    assert played.planner.stop
    assert [seeds(played)[n] for n in (0, 1, 2, 29)] == [3] * 4
    assert {seeds(played)[n] for n in range(6, 29)} == {1}
    assert full.result.passed


def test_a_loss_is_blocked_without_them():
    played = stopped(sharing(losing))
    assert played.result.verdict == "worse"
    assert {seeds(played)[n] for n in range(6, 30)} == {1}


@pytest.mark.parametrize("order_seed", range(3))
def test_a_change_that_tasks_reach_on_some_seeds_only_is_not_missed(order_seed):
    outcome = sharing(lambda key: key.arm == "control", lambda key: int(key.task) // 3 == key.seed)
    assert stopped(outcome, run={"order_seed": order_seed}).result.verdict == "worse"


def test_stored_answers_to_different_requests_are_not_one_call():
    def played(request):
        return stopped(
            sharing(
                noisy,
                replayed=lambda key: True,
                call_counts=lambda key: CallCounts(shared=1),
                transcript=lambda key: (ModelCall(request=request(key), source="stored"),),
            )
        )

    assert seeds(played(lambda key: key.arm if first_six(key) else ""))[20] == 1
    assert min(seeds(played(lambda key: key.arm)).values()) > 1


def test_stored_answers_to_different_requests_pass_no_sooner_than_live_ones():
    """Taken for shared calls, they passed 6 of 100 such runs early that the whole plan blocks."""

    def early_pass(salt, calls):
        def outcome(key):
            return {"passed": key.arm == "control" or chance(key, 0.92, salt)} | calls(key)

        played = stopped(outcome, run={"order_seed": salt})
        return played.share < 1 and played.passed

    def stored(key):
        transcript = (ModelCall(request=key.arm, source="stored"),)
        return {"replayed": key.seed <= 3, "call_counts": SHARED, "transcript": transcript}

    live = [early_pass(salt, lambda key: {"call_counts": SENT}) for salt in range(12)]
    assert [early_pass(salt, stored) for salt in range(12)] == live


def test_a_lost_pair_is_no_sign_that_a_task_is_untouched():
    def outcome(key):
        return sharing(losing)(key) | (VOID if (key.task, key.seed) == ("20", 1) else {})

    taken = seeds(stopped(outcome))
    assert taken[20] > taken[21] == 1


def test_a_limit_that_one_seed_leaves_open_gets_every_task_s_seeds():
    def cost(key):
        return stable_fraction(key.task) + 0.3 * (key.seed > 1 and not first_six(key))

    limit = sum(stable_fraction(task.name) for task in TASKS) / len(TASKS) + 0.02
    played = stopped(sharing(noisy, cost_usd=cost), metrics={"cost_usd": {"max": limit}})
    assert [gate.kind for gate in played.result.gates if not gate.passed] == ["limits"]


@pytest.mark.parametrize(
    "options", [{"margin": 0.05}, {"tasks": suite(30, heldout=lambda n: n % 3 == 0)}]
)
def test_a_margin_and_held_out_tasks_keep_whole_sweeps(options):
    assert min(seeds(stopped(sharing(noisy), **options)).values()) > 1


def test_jobs_and_kills_change_nothing():
    whole = stopped(sharing(noisy))
    for killed_after in range(50, len(whole.trials), 7):
        part = stopped(sharing(noisy), jobs=7, killed_after=killed_after)
        assert stopped(sharing(noisy), jobs=3, known=part.trials).ending == whole.ending
    finished = stopped(sharing(noisy), early_stop=False, known=whole.trials)
    assert finished.result == stopped(sharing(noisy), early_stop=False).result
