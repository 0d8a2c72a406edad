"""Passes and blocks under default settings that would mislead."""

import pytest

from pytest_convergence import InputError, compare

LABELS = ["billing", "I think technical support", "account team", "Sales."]


def rows(control, candidate, names=("a", "b")):
    arms = zip(names, (control, candidate), strict=True)
    return [{"task": n, "arm": arm, **fields(n)} for arm, fields in arms for n in range(30)]


def failures(result):
    return {found.kind for gate in result.gates for found in gate.findings if found.fails}


def passing(count):
    return lambda n: {"passed": n < count}


def test_a_result_is_true_only_if_it_passed():
    assert compare(rows(passing(10), passing(27)))
    assert not compare(rows(passing(27), passing(10)))


GRADES = {
    "correct": lambda n, right: {"correct": right},
    "accuracy": lambda n, right: {"accuracy": 0.9 if right else 0.2},
    "free labels": lambda n, right: {"expected": str(n), "predicted": str(n) if right else "?"},
}


@pytest.mark.parametrize("grade", GRADES.values(), ids=GRADES)
@pytest.mark.parametrize("gate", [{"gate": "no-regression"}, {"margin": 0.5}])
def test_a_grade_that_fell_where_nothing_else_is_checked_does_not_pass(grade, gate):
    def arm(count, misses=0, **more):
        return lambda n: {"passed": n >= misses, **grade(n, n < count), **more}

    assert failures(compare(rows(arm(27), arm(10)), **gate)) == {"nothing_judged"}
    assert compare(rows(arm(27), arm(10)), primary="passed", **gate).passed
    assert compare(rows(arm(27, misses=1), arm(10, misses=1)), **gate).passed
    assert compare(rows(arm(27, score=1), arm(10, score=1)), **gate).passed
    assert compare(rows(arm(27), arm(24)), **gate).passed
    assert compare(rows(arm(10), arm(27)), **gate).passed


def answering(form, count=29):
    return lambda n: {"passed": n < count, "output": form.replace("_", LABELS[n % 4][:8])}


@pytest.mark.parametrize(
    "form", ['{"classification": "_"}', "{'classification': '_'}", '```json\n[{"team": "_"}]\n```']
)
@pytest.mark.parametrize("gate", ["promote", "no-regression"])
def test_putting_short_answers_in_json_is_no_collapse(form, gate):
    result = compare(rows(answering("_", 15), answering(form)), gate=gate)
    assert result.signals["b"]["content_similarity"].status == "warn"
    assert result.passed


@pytest.mark.parametrize(
    "form", ['{"error": "I cannot help with that"}', "Thank you for asking: _"]
)
def test_a_refusal_in_json_and_a_template_in_prose_still_fail(form):
    assert failures(compare(rows(answering("_", 15), answering(form)))) == {"signal"}


@pytest.mark.parametrize(
    "names", [("v10", "v9"), ("prompt-v1.10", "prompt-v1.9"), ("run10", "run2")]
)
def test_versions_in_the_order_of_the_alphabet_are_not_taken_as_given(names):
    with pytest.raises(InputError, match="control="):
        compare(rows(passing(10), passing(27), names))
    assert compare(rows(passing(10), passing(27), names), control=names[0]).passed


@pytest.mark.parametrize("names", [("v9", "v10"), ("v2", "v1"), ("llama-70b", "llama-8b")])
def test_other_numbered_arms_keep_their_order(names):
    assert compare(rows(passing(10), passing(27), names)).promoted == names[1]
