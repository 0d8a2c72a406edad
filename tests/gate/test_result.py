"""What a result names, and what it keeps to itself."""

import msgspec
import pytest
from msgspec.structs import replace

from pytest_convergence import compare
from pytest_convergence.model.result import with_gate_kinds
from pytest_convergence.model.run import Against, Failure
from tests.gate.findings import failures
from tests.schedule.runs import ERRORED, VOID, drive, suite
from tests.support import rows_of


@pytest.mark.parametrize("fault", [{"passed": False}, VOID, ERRORED])
@pytest.mark.parametrize("options", [{"gate": "no-regression"}, {"margin": 0.1}, {}])
@pytest.mark.parametrize("broken", [1, 12])
def test_no_held_out_name_or_message_is_in_a_result(fault, options, broken):
    tasks = [
        replace(task, name=f"SECRET{task.name}", heldout=True, critical=index == 0)
        if index < 15
        else task
        for index, task in enumerate(suite(40))
    ]
    hidden = [task.name for task in tasks[:15]]
    against = Against(
        ref="main",
        commit="abc",
        unmatched=("SECRET14", "39"),
        deleted=("SECRET99",),
        untested=("SECRET2",),
    )
    teardown = Failure(kind="teardown", name="a.py::test[SECRET3-s1]", message="KeyError: 'SECRET'")

    def outcome(key):
        lost = key.task in hidden[:broken] and key.arm == "candidate"
        return {**fault, "message": "SECRET"} if lost else True

    result = drive(
        tasks,
        outcome,
        run={"against": against, "failures": (teardown,), "notes": ("Left out: `SECRET4`, `17`.",)},
        **options,
    ).result
    assert b"SECRET" not in msgspec.json.encode(result)
    assert result.run.against.unmatched == ("a held-out task", "39")
    assert result.notes[0] == "Left out: a held-out task, `17`."
    assert result.run.failures == (Failure(kind="teardown", name="a.py::test", message="KeyError"),)


@pytest.mark.parametrize("gate", ["promote", "no-regression", "none"])
def test_a_failure_outside_the_trials_fails_the_run(gate):
    run = {"failures": (Failure(kind="test", name="test_unit"),)}
    result = drive(suite(20), lambda key: key.arm == "candidate", gate=gate, run=run).result
    assert (failures(result), result.promoted) == ({"failures"}, None)
    assert result.headline == "An ordinary test failed"


def test_without_a_history_held_out_tasks_still_need_a_win_on_the_visible_ones():
    def arm(better):
        return lambda t, s: {"passed": better if t < 12 else t % 2 == 0, "heldout": t < 12}

    result = compare(rows_of({"a": arm(False), "b": arm(True)}, tasks=40, seeds=1))
    assert not result.passed
    assert result.comparisons[0].heldout.heldout is None


def test_the_gates_of_an_old_report_gain_their_kind_and_arm():
    result = compare(rows_of({arm: lambda t, s: True for arm in ("a", "b]", "x[b]")}))
    old = replace(result, gates=tuple(replace(gate, kind="", arm="") for gate in result.gates))
    assert with_gate_kinds(old) == result


@pytest.mark.parametrize("tasks", [1, 4, 20])
@pytest.mark.parametrize("gate", [{"gate": "no-regression"}, {"margin": 0.9}])
@pytest.mark.parametrize("misses", [False, True])
def test_a_pass_opens_with_the_metrics_that_moved_and_were_not_judged(tasks, gate, misses):
    def arm(own):
        return lambda t, s: {"passed": s > misses, "own": own, "steady": 3, "cost_usd": 1 / own}

    result = compare(rows_of({"a": arm(9), "b": arm(2)}, tasks=tasks, seeds=5), **gate)
    assert result.passed
    assert not_judged(result) == ["own"]
    assert "`own` went from 9 to 2, but it has no direction" in result.summary
    assert ("`own` moved" in result.headline) != misses
    assert "`better: higher`" in result.next_step


def test_a_metric_is_not_judged_only_where_no_rule_reads_it_and_it_may_be_worse():
    def arm(right):
        fields = {"own": 9 + right, "search_rounds": 3 + right, "expected": True}
        return lambda t, s: fields | {"passed": t > 0, "predicted": right or t < 5}

    rows = rows_of({"a": arm(True), "b": arm(False)})
    assert not_judged(compare(rows, gate="no-regression")) == ["own", "recall", "f1"]
    assert not_judged(compare(rows, gate="no-regression", control="b")) == ["own"]
    limited = compare(rows, gate="no-regression", metrics={"own": {"min": 1}})
    assert not_judged(limited) == ["recall", "f1"]


def not_judged(result):
    return [found.subject for found in result.comparisons[0].findings if found.kind == "not_judged"]


@pytest.mark.parametrize("passes", [True, False])
def test_the_summary_says_that_an_edit_to_the_evals_was_not_tested(passes):
    against = Against(
        ref="main", commit="abc", changed=("bot.py",), changed_evals=("e.py",), untested=("1",)
    )
    run = {"against": against}
    result = drive(suite(8), lambda key: passes or key.arm == "control", run=run).result
    assert result.summary.endswith("The edit to `e.py` reached both sides, and was not tested.")
