import pytest

from pytest_convergence import InputError, compare
from pytest_convergence.assessment import plan_warnings
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Task
from tests.gate.findings import failures, finding
from tests.support import failed_gates, rows_of


def first(count, **fields):
    """An arm that passes the first `count` tasks."""
    return lambda task, seed: {"passed": task < count, **fields}


def scored(factor):
    return lambda task, seed: {"score": factor * (4 + task % 5 + seed / 10)}


@pytest.mark.parametrize(
    ("passes", "tasks", "verdict", "passing_modes"),
    [
        (18, 20, "better", {"promote", "no-regression", "none"}),
        (12, 20, "inconclusive", {"no-regression", "none"}),
        (10, 200, "tie", {"no-regression", "none"}),
        (8, 20, "worse", {"none"}),
    ],
)
def test_each_mode_passes_the_right_verdicts(passes, tasks, verdict, passing_modes):
    rows = rows_of({"a": first(10), "b": first(passes)}, tasks=tasks)
    results = {gate: compare(rows, gate=gate) for gate in ("promote", "no-regression", "none")}
    assert {result.verdict for result in results.values()} == {verdict}
    assert {gate for gate, result in results.items() if result.passed} == passing_modes


def test_shadow_decides_but_does_not_block():
    result = compare(rows_of({"a": first(10), "b": first(2)}), shadow=True)
    assert (result.passed, result.blocks) == (False, False)


def test_a_failed_promotion_says_what_would_decide():
    result = compare(rows_of({"a": first(10), "b": first(12)}))
    assert "--gate no-regression" in failed_gates(result)["promotion[b]"]
    assert "more tasks" in result.comparisons[0].advice


def test_a_significant_gain_within_the_noise_floor_is_not_promoted():
    rows = rows_of({"a": first(200), "b": first(207)}, tasks=400, seeds=1)
    assert compare(rows).verdict == "better"
    assert failures(compare(rows)) == {"within_noise"}
    assert compare(rows, min_sigma=0.5).passed


def test_related_tasks_count_as_one():
    def clustered(count):
        return lambda task, seed: {"passed": task < count, "cluster": task // 4}

    result = compare(rows_of({"a": clustered(8), "b": clustered(16)}))
    (comparison,) = result.comparisons
    assert (comparison.tasks, comparison.clusters, result.verdict) == (20, 5, "inconclusive")
    assert (comparison.metrics["passed"].p_value, comparison.metrics["passed"].suite_p_value) == (
        0.5,
        0.03125,
    )


def test_several_candidates_share_the_error_budget():
    assert compare(rows_of({"a": first(5), "b": first(11)})).passed
    assert not compare(rows_of({"a": first(5), "b": first(11), "c": first(5)})).passed


def test_promote_needs_one_candidate_and_no_regression_needs_all():
    rows = rows_of({"a": first(5), "bad": first(1), "good": first(15), "best": first(19)})
    result = compare(rows)
    assert (result.passed, result.promoted) == (True, "best")
    assert not [gate for gate in result.gates if gate.blocking and not gate.passed]
    result = compare(rows, gate="no-regression")
    assert (result.passed, result.verdict) == (False, "worse")


def test_a_score_is_primary_where_nothing_misses():
    result = compare(rows_of({"a": scored(1), "b": scored(1.15)}))
    assert (result.primary, result.verdict, result.score_range) == ("score", "better", (0, 10))
    assert compare(rows_of({"a": scored(1), "b": scored(0.5)})).verdict == "worse"


def test_lower_can_be_better():
    def loss(factor):
        return lambda task, seed: {"loss": factor * (1 + task / 40)}

    settings = {"primary": "loss", "metrics": {"loss": {"better": "lower"}}}
    assert compare(rows_of({"a": loss(1), "b": loss(0.8)}), **settings).promoted == "b"
    assert compare(rows_of({"a": loss(1), "b": loss(1.1)}), **settings).verdict == "worse"


def test_a_fall_in_the_pass_rate_gates_under_another_primary():
    def candidate(task, seed):
        return scored(1.15)(task, seed) | {"passed": task > 2}

    result = compare(rows_of({"a": scored(1), "b": candidate}), primary="score")
    assert result.verdict == "better"
    assert failures(result) == {"metric_worse"}


def test_a_worse_slice_blocks_a_better_total():
    def arm(passes):
        return lambda task, seed: {"passed": passes(task), "slice": "rare" if task < 4 else "usual"}

    result = compare(rows_of({"a": arm(lambda t: t < 10), "b": arm(lambda t: t >= 4)}, tasks=40))
    assert result.verdict == "better"
    assert failures(result) == {"slice_worse"}
    assert result.headline == "Slice `rare` got worse"
    assert result.summary.endswith("does not pass. Slice `rare` got worse, from 100% to 0%.")


def test_own_metrics_gate_only_once_they_have_a_direction():
    rows = rows_of({"a": first(10, citations=5), "b": first(10, citations=2)})
    assert compare(rows, gate="no-regression").passed
    assert not compare(
        rows, gate="no-regression", metrics={"citations": {"better": "higher"}}
    ).passed


@pytest.mark.parametrize(("events", "passed"), [(2, True), (3, False)])
def test_three_new_harmful_events_block(events, passed):
    def candidate(task, seed):
        return {"passed": task < 10, "unauthorized_effect": task < events and seed == 1}

    rows = rows_of({"a": first(10, unauthorized_effect=False), "b": candidate})
    assert compare(rows, gate="no-regression").passed is passed


def test_a_large_drop_blocks_a_run_too_small_to_tell():
    result = compare(
        rows_of({"a": first(5), "b": first(4)}, tasks=5, seeds=1), gate="no-regression"
    )
    assert "too small to tell" in failed_gates(result)["max_drop[b]"]


@pytest.mark.parametrize(
    ("rule", "passed"),
    [
        ({"max": 0.03}, True),
        ({"max": 0.029}, False),
        ({"min": 0.031}, False),
        ({"max_increase": 0.5}, True),
        ({"max_increase": 0.49}, False),
    ],
)
def test_limits(rule, passed):
    rows = rows_of({"a": first(10, cost_usd=0.02), "b": first(10, cost_usd=0.03)})
    assert compare(rows, gate="no-regression", metrics={"cost_usd": rule}).passed is passed


def test_one_miss_on_a_critical_task_blocks_even_one_arm():
    def arm(task, seed):
        return {"passed": (task, seed) != (3, 2), "critical": task == 3}

    result = compare(rows_of({"a": arm}))
    assert (result.verdict, result.comparisons) == (None, ())
    assert finding(result, "critical_missed").tasks == ("t003",)


def test_higher_cost_is_justified_only_by_cost_per_success():
    def sentence(cost):
        rows = rows_of({"a": first(10, cost_usd=1), "b": first(20, cost_usd=cost)})
        return compare(rows).comparisons[0].cost.sentence

    assert "justified" in sentence(2)
    assert "Each extra success costs $4.00" in sentence(3)
    assert "justified" not in sentence(3)


def test_arms_with_different_seed_numbers_are_paired_in_order():
    rows = rows_of({"a": first(5), "b": first(15)})
    rows = [row | {"seed": row["seed"] + 40 * (row["arm"] == "b")} for row in rows]
    assert compare(rows).comparisons[0].pairs == 60


def test_task_rows_put_regressions_first_and_show_changed_behaviour():
    def control(task, seed):
        return {"passed": task != 1, "output": f"answer {task}"}

    def candidate(task, seed):
        return {"passed": task != 2, "output": "other" if task == seed == 1 else f"answer {task}"}

    rows = compare(rows_of({"a": control, "b": candidate}, tasks=3)).comparisons[0].rows
    assert [(row.label, row.status, row.changed) for row in rows] == [
        ("t002", "regressed", (0, 3)),
        ("t001", "fixed", (1, 3)),
        ("t000", "same", (0, 3)),
    ]


def test_misses_are_bucketed_by_alike_messages():
    def arm(task, seed):
        message = f"assert 'fact {task}' in 'reply {seed}'" if task < 6 else "the tool timed out"
        return {"passed": task >= 8, "message": None if task >= 8 else message}

    buckets = compare(rows_of({"a": arm})).arms["a"].buckets
    assert [(bucket.misses, bucket.share) for bucket in buckets] == [(18, 0.75), (6, 0.25)]


def test_too_few_tasks_to_promote_are_pointed_out_beforehand():
    tasks = [Task(name=f"t{n}") for n in range(6)]
    assert plan_warnings(tasks, 1, Settings()) == []
    assert "at least 6" in plan_warnings(tasks[:5], 1, Settings())[0]
    assert plan_warnings(tasks[:5], 1, Settings(gate="no-regression")) == []


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ([{"task": 1, "arm": "a", "passed": True}] * 2, {}, "occurs twice"),
        ([{"task": 1, "arm": "a", "passed": "maybe"}], {}, "Row 1: `passed` cannot be `maybe`"),
        ([{"task": 1, "arm": "a", "correct": 1}], {}, "`passed` has no value"),
        ([{"task": 1, "passed": 1}], {}, "`arm`"),
        ([{"task": 1, "arm": "a", "score": 11}], {"score_range": (0, 10)}, "declared range"),
        (["task"], {}, "not a mapping"),
        ([], {"gaet": "none"}, "Did you mean `gate`"),
    ],
)
def test_bad_input_names_its_cause(rows, settings, message):
    with pytest.raises(InputError, match=message):
        compare(rows, **settings)


@pytest.mark.parametrize(
    ("tasks", "labels"),
    [
        (["a.py::test[x]", "a.py::test[\\u4f60]"], ["x", "你"]),
        (["a.py::one[x]", "b.py::two"], ["one[x]", "two"]),
        (["a.py::one", "b.py::one"], ["a.py::one", "b.py::one"]),
    ],
)
def test_labels_are_short_readable_and_distinct(tasks, labels):
    rows = [{"task": task, "arm": arm, "passed": True} for task in tasks for arm in "ab"]
    assert {row.label for row in compare(rows).comparisons[0].rows} == set(labels)
