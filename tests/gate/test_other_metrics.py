"""pass^k, precision, recall, F1 and preference, against independent implementations."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score, precision_recall_fscore_support

from pytest_convergence import InputError, compare
from pytest_convergence.gate.preflight import check_plan
from pytest_convergence.model.settings import Settings
from tests.gate.findings import finding
from tests.support import rows_of


def failing(result):
    """The subjects of the findings that fail a gate."""
    return {found.subject for gate in result.gates for found in gate.findings if found.fails}


def labelled(expected, **arms):
    """Each arm's predictions are an array of tasks by seeds."""
    return [
        {"task": f"t{task:03}", "arm": arm, "seed": seed, "passed": True}
        | {"expected": expected[task], "predicted": label}
        for arm, predicted in arms.items()
        for task, labels in enumerate(np.reshape(predicted, (len(expected), -1)).tolist())
        for seed, label in enumerate(labels, 1)
    ]


def guesses(expected, accuracy, rng, seeds=1):
    shape = len(expected), seeds
    wrong = rng.choice(sorted(set(expected)), shape)
    return np.where(rng.random(shape) < accuracy, np.array(expected)[:, None], wrong)


@pytest.mark.parametrize(
    ("classes", "how"),
    [
        ([True, True, False], {"average": "binary"}),
        (["ham", "ham", "spam"], {"average": "binary", "pos_label": "spam"}),
        (["a", "a", "b", "c", "d"], {"average": "macro"}),
    ],
)
def test_the_measures_are_scikit_learns(classes, how):
    rng, expected = np.random.default_rng(0), classes * 12
    arms = {"old": guesses(expected, 0.3, rng, 3), "new": guesses(expected, 0.8, rng, 3)}
    result = compare(labelled(expected, **arms), primary="f1")
    for arm, side in ("old", "control"), ("new", "candidate"):
        figures = precision_recall_fscore_support(np.repeat(expected, 3), arms[arm].ravel(), **how)
        for name, figure in zip(("precision", "recall", "f1"), figures, strict=False):
            assert getattr(result.comparisons[0].metrics[name], side) == pytest.approx(figure)
            assert result.arms[arm].metrics[name] == pytest.approx(figure)
    assert result.promoted == "new"


def macro_f1(expected, predicted):
    hit = expected == predicted
    return np.mean(
        [
            2
            * (hit & (expected == c)).sum(-1)
            / ((expected == c).sum(-1) + (predicted == c).sum(-1))
            for c in range(3)
        ],
        axis=0,
    )


def test_f1_is_tested_and_resampled_by_task():
    rng, expected = np.random.default_rng(1), np.arange(90) % 3
    old, new = (guesses(expected.tolist(), accuracy, rng).ravel() for accuracy in (0.5, 0.7))
    assert macro_f1(expected, old) == pytest.approx(f1_score(expected, old, average="macro"))
    # Three seeds that agree are no more evidence about other tasks than one is.
    rows = labelled(expected.tolist(), old=np.repeat(old, 3), new=np.repeat(new, 3))
    found = compare(rows).comparisons[0].metrics["f1"]

    swap = rng.random((20_000, 90)) < 0.5
    null = macro_f1(expected, np.where(swap, old, new)) - macro_f1(
        expected, np.where(swap, new, old)
    )
    assert found.p_value == pytest.approx(np.mean(abs(null) >= abs(found.delta) - 1e-9), abs=0.01)
    drawn = rng.integers(90, size=(20_000, 90))
    changes = macro_f1(expected[drawn], new[drawn]) - macro_f1(expected[drawn], old[drawn])
    assert found.ci == pytest.approx(np.quantile(changes, [0.025, 0.975]), abs=0.012)
    assert found.suite_p_value < found.p_value


def test_a_classifier_that_flags_nothing_is_more_accurate_and_not_promoted():
    expected = [task < 20 for task in range(200)]
    rows = labelled(expected, old=[4 <= task < 60 for task in range(200)], new=[0] * 200)
    rows = [row | {"passed": row["expected"] == row["predicted"]} for row in rows]
    assert compare(rows).promoted == "new"
    for settings in {"primary": "f1"}, {"metrics": {"recall": {"better": "higher"}}}:
        result = compare(rows, **settings)
        assert (result.passed, result.arms["new"].metrics["f1"]) == (False, 0)


@pytest.mark.parametrize("lost", [{"outcome": "errored"}, {"outcome": "void"}, None])
def test_losing_its_false_alarms_does_not_raise_a_candidates_f1(lost):
    expected = [task < 20 for task in range(200)]
    flagged = [task < 36 for task in range(200)]
    rows = []
    for row in labelled(expected, old=flagged, new=flagged):
        if row["arm"] == "old" or row["expected"] == row["predicted"]:
            rows.append(row)
        elif lost:
            rows.append({**row, "passed": False, "expected": None, "predicted": None, **lost})
    result = compare(rows, primary="f1")
    assert not result.promoted and not result.comparisons[0].metrics["f1"].delta


def test_a_metric_of_ones_own_keeps_its_name():
    rows = [row | {"recall": 0.25} for row in labelled(["x", "y"], old=["x", "y"])]
    assert compare(rows).arms["old"].metrics == {
        "passed": 1,
        "recall": 0.25,
        "precision": 1,
        "f1": 1,
    }


def test_a_rare_class_needs_more_tasks_to_rule_out_a_loss_in_f1():
    def passes(positives):
        expected = [task < positives for task in range(200)]
        rows = labelled(expected, old=expected, new=expected)
        return compare(rows, primary="f1", margin=0.05).passed

    assert passes(100) and not passes(10)


def test_pass_k_counts_every_choice_of_seeds():
    passes = np.random.default_rng(0).random((2, 14, 5)) < [[[0.6]], [[0.85]]]
    arms = {
        arm: lambda t, s, own=own: bool(own[t, s - 1])
        for arm, own in zip("ab", passes, strict=True)
    }
    metrics = {"pass^k": {}, "pass^2": {}}
    result = compare(rows_of(arms, tasks=14, seeds=5), primary="pass^3", metrics=metrics)
    for name, k in ("pass^3", 3), ("pass^2", 2), ("pass^k", 5):
        choices = list(itertools.combinations(range(5), k))
        before, after = passes[:, :, choices].all(axis=3).mean(axis=2)
        exact = stats.permutation_test(
            (after - before,), np.mean, permutation_type="samples", n_resamples=math.inf
        )
        found = result.comparisons[0].metrics[name]
        assert (found.control, found.candidate) == pytest.approx((before.mean(), after.mean()))
        assert found.p_value == found.suite_p_value == pytest.approx(exact.pvalue)
        assert found.gating


def test_a_higher_pass_rate_that_is_less_reliable_is_blocked():
    arms = {"a": lambda task, seed: task < 20, "b": lambda task, seed: seed != task % 4 + 1}
    rows = rows_of(arms, tasks=40, seeds=4)
    assert compare(rows).passed
    assert compare(rows, primary="pass^4").verdict == "worse"
    assert "pass^4" in failing(compare(rows, metrics={"pass^4": {}}))


def test_pass_k_needs_k_seeds():
    rows = rows_of(dict.fromkeys("ab", lambda task, seed: True), seeds=2)
    assert finding(compare(rows, primary="pass^3"), "metric_missing").subject == "pass^3"
    with pytest.raises(InputError, match="--seeds 4"):
        check_plan(Settings(primary="pass^4"))


def test_a_margin_on_pass_k_takes_k_seeds_as_one_try():
    def passes(primary, seeds):
        rows = rows_of(dict.fromkeys("ab", lambda task, seed: True), tasks=40, seeds=seeds)
        return compare(rows, primary=primary, margin=0.05).passed

    assert passes("passed", 3) and not passes("pass^3", 3) and passes("pass^3", 9)


def judged(values, **more):
    """As a live run records it: on the candidate's trials only."""
    arms = {
        "a": lambda task, seed: {"passed": True, "output": f"old {task}"},
        "b": lambda task, seed: (
            {"passed": True, "output": f"new {task}", "preference": values[task]}
            | {name: each[task] for name, each in more.items()}
        ),
    }
    return rows_of(arms, tasks=len(values), seeds=1)


def test_preference_is_the_sign_test_and_the_default_where_nothing_misses():
    result = compare(judged([1] * 16 + [0] * 2 + [0.5] * 2), signals={"output_size_cv": False})
    [comparison] = result.comparisons
    assert (result.primary, result.promoted) == ("preference", "b")
    found, tally = comparison.metrics["preference"], comparison.preference
    assert (found.control, found.candidate) == (0.5, 0.85)
    assert found.p_value == pytest.approx(stats.binomtest(16, 18).pvalue)
    assert 0.1 < found.ci[0] < found.ci[1] < 0.5
    assert (tally.wins, tally.losses, tally.ties, tally.differing) == (16, 2, 2, 20)


def test_preference_gates_beside_the_pass_rate():
    result = compare(judged([0] * 20, passed=[False] + [True] * 19), gate="no-regression")
    assert result.primary == "passed" and "preference" in failing(result)


@pytest.mark.parametrize(("flipped", "verified"), [(5, True), (6, False)])
def test_a_judge_that_chooses_by_position_verifies_nothing(flipped, verified):
    outputs = [f"{'new' if task < 10 else 'old'} {task}" for task in range(30)]
    flips = [task < flipped for task in range(30)]
    rows = judged([0.5] * 30, output=outputs, preference_flipped=flips)
    result = compare(rows, gate="no-regression")
    assert (result.passed, result.verdict != "not-verified") == (verified, verified)


def test_an_error_loses_for_the_candidate_and_does_not_win_for_it_in_the_control():
    rows = judged([0.5] * 20)
    for row in rows[0], rows[-1]:
        row |= {"passed": False, "outcome": "errored", "preference": None}
    found = compare(rows).comparisons[0].metrics["preference"]
    assert (found.control, found.candidate) == (0.5, 0.475)


@pytest.mark.parametrize(
    ("classes", "right", "primary", "verdict"),
    [(3, 10, "f1", "worse"), (3, 30, "passed", "inconclusive"), (30, 10, "passed", "not-verified")],
)
def test_f1_decides_where_wrong_classes_never_miss(classes, right, primary, verdict):
    expected = [f"c{task % classes}" for task in range(30)]
    new = expected[:right] + ["other"] * (30 - right)
    result = compare(labelled(expected, old=expected, new=new), gate="no-regression")
    assert (result.primary, result.verdict, result.passed) == (primary, verdict, right == 30)
