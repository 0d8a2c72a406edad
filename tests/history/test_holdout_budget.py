import numpy as np
import pytest
from scipy.stats import binomtest

from pytest_convergence import compare
from pytest_convergence.history.standings import champions
from pytest_convergence.model.run import Rival, Stop
from tests.history.project import is_pinned, none_pinned, strong, tuned, weak
from tests.history.searches import REAL, rates, search
from tests.support import failed_gates, rows_of

WINNER = {"control": weak, "candidate": strong}


def split(result, index=0):
    return result.comparisons[index].heldout


def test_a_gain_on_both_splits_is_promoted_and_spends_one_look(project):
    result = project.run(WINNER)
    assert result.promoted == "candidate"
    assert (split(result).looked, split(result).looks_left, split(result).tasks) == (True, 4, 20)
    assert split(result).heldout.p_value == pytest.approx(binomtest(15, 15).pvalue)


def test_a_gain_on_visible_tasks_alone_is_not_promoted_and_shows_the_gap(project):
    result = project.run({"control": weak, "candidate": tuned})
    assert not result.passed
    assert split(result).gap == pytest.approx(0.75)
    assert "overfitting" in split(result).sentence


def test_a_look_is_earned_on_the_visible_tasks(project):
    result = project.run({"control": weak, "candidate": lambda n: weak(n) or is_pinned(n)})
    assert not result.passed
    assert (split(result).looked, split(result).heldout, split(result).looks_left) == (
        False,
        None,
        5,
    )


@pytest.mark.parametrize(
    ("fixed", "looks", "promoted"), [(6, 5, False), (7, 5, True), (6, 1, True)]
)
def test_the_looks_share_one_error_budget(project, fixed, looks, promoted):
    better = [n for n in range(60) if is_pinned(n) and not weak(n)][:fixed]
    result = project.run({"control": weak, "b": lambda n: tuned(n) or n in better}, looks=looks)
    assert result.passed is promoted


def test_the_noise_floor_holds_on_the_held_out_tasks(project):
    result = project.run(WINNER, min_sigma=8)
    assert "noise floor" in failed_gates(result)["promotion[candidate]"]
    assert not champions(project.entries)


def test_no_promotion_once_the_looks_are_spent(project):
    project.spend_looks(5)
    result = project.run(WINNER)
    assert split(result).heldout is None
    assert "Add new tasks" in failed_gates(result)["promotion[candidate]"]


def test_the_last_look_goes_to_the_best_on_the_visible_tasks(project):
    project.spend_looks(4)
    result = project.run({"control": weak, "fair": lambda n: n % 4 < 3, "best": strong})
    assert [split(result, index).looked for index in (0, 1)] == [False, True]
    assert project.entries[-1].looks_left == 0


@pytest.mark.parametrize(
    "change",
    [
        {"source": "v2"},
        {"looks": 50},
        {"tasks": range(90)},
        {"tasks": range(45), "facts": {"subset": True}},
        {"holdout": 0.6},
    ],
    ids=lambda change: next(iter(change)),
)
def test_small_changes_hand_out_no_fresh_looks(project, change):
    project.spend_looks(5)
    project.run({"control": weak}, **change)
    result = project.run(WINNER, **change)
    assert result.run.promotion_veto is None
    assert "looks are spent" in failed_gates(result)["promotion[candidate]"]


@pytest.mark.parametrize("change", [{"tasks": range(150)}, {"suite": "other"}], ids=str)
def test_mostly_new_tasks_or_another_suite_have_fresh_looks(project, change):
    project.spend_looks(5)
    project.run({"control": weak}, **change)
    assert split(project.run(WINNER, **change)).looks_left == 4


def test_judging_the_same_results_again_is_free(project):
    project.spend_looks(4)
    results = [project.run(WINNER) for _ in range(3)]
    assert [(result.passed, split(result).looks_left) for result in results] == [(True, 0)] * 3


def test_a_rerun_with_other_results_is_another_look(project):
    project.run(WINNER)
    assert split(project.run({"control": weak, "candidate": lambda n: n != 3})).looks_left == 3


@pytest.mark.parametrize(
    ("candidate", "facts"),
    [
        (strong, {"cut": "the run was interrupted"}),
        (strong, {"planned": 500}),
        (strong, {"stop": Stop(kind="budget", reason="The budget is spent.")}),
        (lambda n: {"passed": False, "outcome": "errored"} if n % 5 == 1 else True, {}),
    ],
)
def test_a_run_that_cannot_promote_spends_no_look(project, candidate, facts):
    result = project.run({"control": weak, "candidate": candidate}, facts=facts)
    assert (result.verdict, split(result).heldout, split(result).looks_left) == (
        "not-verified",
        None,
        5,
    )


def test_too_few_held_out_tasks_are_not_looked_at(project):
    result = project.run(WINNER, pinned=lambda n: n == 1)
    assert split(result).heldout is None
    assert "too few" in failed_gates(result)["promotion[candidate]"]


def test_a_holdout_that_catches_no_task_cannot_promote():
    rows = rows_of({"a": lambda task, seed: False, "b": lambda task, seed: True}, tasks=10)
    assert "too few" in failed_gates(compare(rows, holdout=1e-9))["promotion[b]"]


def test_a_selection_without_the_held_out_tasks_cannot_promote(project):
    project.run({"control": weak})
    visible = [n for n in range(60) if not is_pinned(n)]
    result = project.run(WINNER, tasks=visible, facts={"subset": True})
    assert "Run the whole eval" in failed_gates(result)["promotion[candidate]"]


@pytest.mark.parametrize("gate", ["no-regression", "none"])
def test_other_gates_give_no_free_look(project, gate):
    lucky, plain = (project.run({"control": weak, "b": b}, gate=gate) for b in (strong, tuned))
    assert lucky.passed
    assert (lucky.comparisons, lucky.arms) == (plain.comparisons, plain.arms)
    assert lucky.gates == plain.gates


def test_without_a_look_nothing_shown_depends_on_the_held_out_results(project):
    def shown(held_out_passes):
        def candidate(n):
            passed = held_out_passes if is_pinned(n) else weak(n)
            return {"passed": passed, "message": f"task {n}"}

        project.path.unlink(missing_ok=True)
        result = project.run({"control": weak, "b": candidate}, facts={"id": "same"})
        return result.to_dict(), project.path.read_text()

    assert shown(True) == shown(False)


def test_a_look_does_not_tell_which_held_out_tasks_passed(project):
    def shown(missed):
        project.path.unlink(missing_ok=True)
        arms = {"control": weak, "b": lambda n: n != missed}
        return project.run(arms, facts={"id": "same"}).to_dict()

    assert shown(3) == shown(6)


def test_a_regression_on_held_out_tasks_still_blocks(project):
    result = project.run({"control": strong, "b": lambda n: not is_pinned(n)}, gate="no-regression")
    assert (result.verdict, result.passed) == ("worse", False)


def test_optimism_grows_with_the_candidates_tried(project):
    arms = {"control": weak, "candidate": lambda n: n % 4 == 1}
    luck = [split(project.run(arms)).optimism for _ in range(4)]
    error = np.std([(n % 4 == 1) - weak(n) for n in range(60) if n % 3], ddof=1) / 40**0.5
    assert luck[0] is None
    # The expected maxima of two, three and four standard normal values.
    assert luck[1:] == pytest.approx([0.564 * error, 0.846 * error, 1.029 * error], rel=0.05)


def test_the_champion_changes_only_when_it_is_the_one_beaten(project):
    params = {"base": {"k": 1}, "mid": {"k": 2}, "top": {"k": 3}}
    options = {"params": params, "pinned": none_pinned}
    project.run({"base": weak, "mid": lambda n: n % 2 == 0}, **options)
    project.run({"base": weak, "top": strong}, **options)
    assert [entry.champion for entry in champions(project.entries)] == ["mid"]

    params["base"] = params["mid"]
    project.run({"base": lambda n: n % 2 == 0, "top": strong}, **options)
    assert [entry.champion for entry in champions(project.entries)] == ["mid", "top"]


@pytest.mark.parametrize("params", [{}, {"k": 1}], ids=["no params", "the same params"])
def test_against_one_old_control_the_champion_changes_only_by_a_rival(project, params):
    def crowned(percent, rival=None):
        arms = {"first": lambda n: n < 20, f"at-{percent}": lambda n: n < percent}
        options = {"params": dict.fromkeys(arms, params), "facts": {"rival": rival}}
        assert project.run(arms, tasks=range(100), pinned=none_pinned, **options).promoted
        return project.entries[-1].champion

    assert crowned(60) == "at-60"
    assert crowned(40) is None
    assert crowned(50, Rival(run="run-1", beaten=False)) is None
    assert crowned(55, Rival(run="run-2", beaten=True)) is None
    assert crowned(90, Rival(run="run-1", beaten=True)) == "at-90"
    assert [entry.champion for entry in champions(project.entries)] == ["at-60", "at-90"]


def test_searches_of_worthless_candidates_rarely_promote():
    assert rates(40, 60, held_out=True)[0] <= 0.05
    assert rates(20, 60, held_out=False)[0] >= 0.2


def test_a_search_finds_a_real_gain():
    assert search(np.random.default_rng(0), 600, held_out=True, real=True) == [REAL]
