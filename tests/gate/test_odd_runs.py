import numpy as np
import pytest

from pytest_convergence import InputError, compare
from tests.gate.findings import failures, finding
from tests.support import rows_of

VOID = {"outcome": "void"}


def always(task, seed):
    return True


def reason(result, gate):
    return next(each.reason for each in result.gates if each.name == gate)


@pytest.mark.parametrize(
    "names", [{"control": 0}, {"candidate": 1}, {"control": np.int64(0), "candidate": [1]}]
)
def test_arms_may_be_numbers(names):
    rows = rows_of({1: always, 0: lambda task, seed: False})
    assert compare(rows, **names).promoted == "1"


def test_rewards_that_cancel_do_not_make_noise_a_large_fall():
    def rewards(shift):
        return lambda task, seed: {"score": task - 9.499 + shift(task)}

    def run(shift):
        arms = {"a": rewards(lambda task: 0), "b": rewards(shift)}
        return compare(rows_of(arms, seeds=1), gate="no-regression")

    assert run(lambda task: 0.1 if task % 2 else -0.12).passed
    assert "drop" in failures(run(lambda task: -2))


def test_margins_on_a_score_are_given_in_its_own_units():
    def scores(task, seed):
        return {"score": 4 + task % 5}

    result = compare(rows_of({"a": scores, "b": scores}, tasks=100), gate="no-regression")
    assert result.summary.startswith("`b` is within 0.5 of `a`")
    assert reason(result, "max_drop[b]") == "No lasting fall of 2 or more."


def test_failing_every_task_more_cheaply_is_no_gain():
    arms = {
        "a": lambda task, seed: {"passed": False, "cost_usd": 2},
        "b": lambda task, seed: {"passed": False, "cost_usd": 1},
    }
    assert compare(rows_of(arms), primary="cost_usd").verdict == "not-verified"


@pytest.mark.parametrize("lost_in_both", [{(20, 1)}, {(20, 1), (20, 2), (20, 3)}])
def test_a_loss_that_both_arms_share_does_not_excuse_voiding_whole_tasks(lost_in_both):
    def voiding(tasks):
        return lambda task, seed: VOID if task < tasks or (task, seed) in lost_in_both else True

    def run(tasks):
        arms = {"a": voiding(0), "b": voiding(tasks)}
        return compare(rows_of(arms, tasks=40), gate="no-regression")

    assert run(0).passed
    assert finding(run(2), "never_finished").count == 2


def test_scattered_losses_in_both_arms_do_not_block():
    arms = {
        "a": lambda task, seed: VOID if task == 50 else True,
        "b": lambda task, seed: VOID if task < 4 else True,
    }
    assert compare(rows_of(arms, tasks=100, seeds=1), gate="no-regression").passed


@pytest.mark.parametrize(
    "settings",
    [{"arms": ["a", "b"]}, {"metrics": {"x": "higher"}}, {"signals": {"score_variance": 0.8}}],
)
def test_a_section_of_the_wrong_shape_gets_an_example(settings):
    with pytest.raises(InputError, match=f"Write it like `{next(iter(settings))}: "):
        compare([], **settings)


@pytest.mark.parametrize("name", ["MYSQL_PWD", "AZURE_STORAGE_CONNECTION_STRING"])
def test_database_secrets_are_masked_in_the_result(name, monkeypatch):
    monkeypatch.setenv(name, "hunter2-hunter2")
    rows = rows_of({"a": lambda task, seed: {"outcome": "errored", "message": "hunter2-hunter2"}})
    assert f"[masked {name}]" in compare(rows).summary


def test_a_metric_that_is_always_zero_has_no_margin_to_state():
    rows = rows_of({arm: lambda task, seed: {"loss": 0} for arm in "ab"})
    result = compare(rows, primary="loss", metrics={"loss": {"better": "lower"}})
    assert result.summary.startswith("`b` is level with `a`")
    assert reason(result, "max_drop[b]") == "No lasting rise."


@pytest.mark.parametrize("name", ["control", "Baseline"])
def test_an_arm_that_is_called_the_control_is_the_control_wherever_its_rows_stand(name):
    rows = rows_of({"candidate": lambda task, seed: task < 6, name: always})
    assert compare(rows).verdict == "worse"
    assert compare(rows, control="candidate").promoted == name


@pytest.mark.parametrize("control", "ab")
def test_fractions_are_not_compared_with_percentages(control):
    arms = {"a": lambda t, s: {"score": 0.8 + t / 200}, "b": lambda t, s: {"score": 40 + t}}
    assert failures(
        compare(rows_of(arms), control=control, gate="none", signals={"score_variance": False})
    ) == {"other_scale"}
    assert compare(rows_of(arms), control=control, score_range=(0, 100)).verdict != "not-verified"


def test_arms_in_alphabetical_order_do_not_make_the_new_one_the_control():
    rows = rows_of({"new": lambda task, seed: task < 6, "old": always})
    with pytest.raises(InputError, match="`old` is named like a control"):
        compare(rows)
    assert compare(rows, candidate="new").verdict == "worse"


def test_arms_whose_params_changed_no_output_are_pointed_out():
    def kinds(answer, params):
        arms = {"a": lambda task, seed: {"passed": True, "output": f"{task} {seed}"}, "b": answer}
        result = compare(rows_of(arms, tasks=4), arms={"b": params}, gate="none")
        return [found.kind for found in result.findings]

    def same(task, seed):
        return {"passed": True, "output": f"{task} {seed}"}

    assert kinds(same, {"model": "small"}) == ["same_outputs"]
    assert kinds(same, {}) == []
    assert kinds(lambda task, seed: same(task or "other", seed), {"model": "small"}) == []
