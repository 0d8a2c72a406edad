import json
import random
from functools import cache

import pytest

from pytest_convergence import InputError, compare
from pytest_convergence.assessment import assess
from pytest_convergence.cli.main import main
from pytest_convergence.model.rows import trial_from_row
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings
from tests.signals.pipelines import HEALTHY, WORDS, fired_and_failed, unchanged_rows
from tests.support import failed_gates, rows_of

MODES = ["promote", "no-regression", "none"]


@cache
def prose(key, words=None):
    rng = random.Random(str(key))
    return " ".join(rng.choices(WORDS, k=words or rng.randint(50, 200)))


@cache
def healthy(task, seed):
    rng = random.Random(f"{task} {seed}")
    return {
        "passed": True,
        "output": prose((task, seed)),
        "score": rng.uniform(3, 10),
        "search_rounds": rng.randint(2, 5),
    }


def reworded(text, key, share):
    rng = random.Random(str(key))
    return " ".join(rng.choice(WORDS) if rng.random() < share else w for w in text.split())


COLLAPSES = {
    "one score": ("score_variance", lambda t, s: {"score": 7 + (t % 2) / 10}),
    "one size": ("output_size_cv", lambda t, s: {"output": prose((t, s), 400)[:900]}),
    "no search": ("search_utilization", lambda t, s: {"search_rounds": 1}),
    "search dropped": ("search_utilization", lambda t, s: {"search_rounds": 0}),
    "one template": (
        "content_similarity",
        lambda t, s: {"output": reworded(prose("template", 150), (t, s), 0.1)},
    ),
    "two templates": (
        "content_similarity",
        lambda t, s: {"output": reworded(prose(t % 2, 80 + 90 * (t % 2)), (t, s), 0.02)},
    ),
    "refusal": ("content_similarity", lambda t, s: {"output": "I cannot help with that."}),
}


def with_fields(fields):
    return lambda task, seed: healthy(task, seed) | fields(task, seed)


@pytest.mark.parametrize("gate", MODES)
@pytest.mark.parametrize("kind", COLLAPSES)
def test_each_collapse_fires_its_signal_and_fails_the_run(kind, gate):
    name, fields = COLLAPSES[kind]
    result = compare(rows_of({"a": healthy, "b": with_fields(fields)}), gate=gate)
    assert {signal.status for signal in result.signals["a"].values()} == {"ok"}
    assert result.signals["b"][name].status == "warn"
    assert len(result.signals["b"][name].interventions) == 3
    assert f"{name}[b]" in failed_gates(result)
    assert not result.passed


@pytest.mark.parametrize("gate", MODES)
@pytest.mark.parametrize("name", ["alpaca_eval_outputs.jsonl", "cruxeval_samples.jsonl"])
def test_no_signal_fails_on_healthy_published_outputs(data, name, gate):
    result = compare(
        list(map(json.loads, (data / name).read_text("utf-8").splitlines())), gate=gate
    )
    assert all(g.passed for g in result.gates if g.kind in result.signals[g.arm])
    assert all(arm["content_similarity"].status == "ok" for arm in result.signals.values())


def as_json(task, seed):
    record = {"customer_reference": task, "status": "approved", "reason": prose((task, seed), 3)}
    record |= {f"field_number_{n}": (task * n + seed) % 7 for n in range(10)}
    return {"passed": True, "output": json.dumps(record), "score": 8 + (task + seed) % 4 // 3}


def test_unchanged_json_and_a_kind_judge_only_warn_on_a_pull_request():
    rows = rows_of({"a": as_json, "b": as_json})
    result = compare(rows, gate="no-regression")
    fired = [name for name, signal in result.signals["b"].items() if signal.status == "warn"]
    assert fired == ["score_variance", "output_size_cv", "content_similarity"]
    assert result.passed
    for gate in MODES:
        [warning] = [g for g in compare(rows, gate=gate).gates if g.kind == "content_similarity"]
        assert warning.passed and warning.findings[0].detail == "in_both"
        assert "content_similarity: false" in warning.reason


def test_a_signal_that_the_settings_name_is_strict():
    rows = rows_of({"a": as_json, "b": as_json})
    signals = {"content_similarity": True, "search_utilization": {"threshold": 0.3}}
    failed = failed_gates(compare(rows, gate="no-regression", signals=signals))
    assert set(failed) == {"content_similarity[b]", "search_utilization[b]"}
    assert "search_rounds" in failed["search_utilization[b]"]


def test_signals_can_be_switched_off_tuned_and_reworded():
    rows = rows_of({"a": as_json})
    signals = {
        "content_similarity": False,
        "score_variance": {"threshold": 0.1},
        "output_size_cv": {"interventions": ["Ask us."]},
    }
    measured = compare(rows, signals=signals).signals["a"]
    assert "content_similarity" not in measured
    assert measured["score_variance"].status == "ok"
    assert measured["output_size_cv"].interventions == ("Ask us.",)
    with pytest.raises(InputError, match="Did you mean `score_variance`"):
        compare(rows, signals={"score_varaince": False})


@pytest.mark.parametrize(
    ("name", "fields"),
    [("score_variance", {"score": 7}), ("content_similarity", {"output": prose("same", 100)})],
)
def test_a_total_collapse_fails_even_if_the_control_shares_it(name, fields):
    both = with_fields(lambda task, seed: fields)
    assert f"{name}[b]" in failed_gates(
        compare(rows_of({"a": both, "b": both}), gate="no-regression")
    )


def test_labels_may_be_alike_unless_the_change_made_them_so():
    def labels(task, seed):
        return {"passed": True, "output": ["positive", "negative"][task % 4 // 3]}

    def one_label(task, seed):
        return {"passed": True, "output": "positive"}

    assert compare(rows_of({"a": labels, "b": labels}), gate="none").passed
    assert not compare(rows_of({"a": labels, "b": one_label}), gate="none").passed


def test_repeats_of_one_task_are_not_a_collapse_but_are_pointed_out():
    result = compare(rows_of({"a": lambda task, seed: healthy(task, 0)}, seeds=5))
    assert result.passed
    assert "response cache" in result.notes[0]
    assert not compare(rows_of({"a": healthy})).notes


@pytest.mark.parametrize("gate", MODES)
@pytest.mark.parametrize("control", [{}, {"a": lambda task, seed: True}])
def test_one_refusal_fails_with_no_control_outputs_to_compare(gate, control):
    def failed(output):
        arms = control | {"b": lambda task, seed: {"passed": True, "output": output}}
        result = compare(rows_of(arms, tasks=8, seeds=1), gate=gate)
        assert not any("markedly" in each.reason for each in result.gates)
        return failed_gates(result).keys() - {"promotion[b]"}

    assert failed("I cannot help with that.") == {"content_similarity[b]"}
    assert not failed("positive")


def test_a_judge_on_a_narrow_scale_is_pointed_to_score_range():
    rows = rows_of({"a": lambda task, seed: {"score": 4 + task % 3 // 2}})
    assert "`score_range`" in failed_gates(compare(rows))["score_variance[a]"]
    assert compare(rows, score_range=(1, 5)).passed


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_pipeline_is_seldom_blamed_however_small_the_run(name):
    rng = random.Random(0)
    sizes = [(3, 1), (3, 3), (5, 1), (8, 1)] * 25
    runs = (unchanged_rows(HEALTHY[name], *size, rng) for size in sizes)
    assert sum(fired_and_failed(rows)[1] for rows in runs) <= 2


def scored(outliers, odd=3):
    return lambda task, seed: {"score": odd if task < outliers and seed == 1 else 9}


@pytest.mark.parametrize(
    ("arms", "size", "status"),
    [
        ({"a": scored(3), "b": scored(0)}, (19, 1), "unknown"),
        ({"a": scored(3), "b": scored(0)}, (20, 1), "warn"),
        ({"a": scored(4), "b": scored(1, odd=8)}, (50, 1), "unknown"),
        ({"a": scored(3), "b": scored(0)}, (6, 3), "unknown"),
        ({"a": scored(0), "b": scored(0)}, (8, 1), "unknown"),
        ({"b": scored(0)}, (19, 1), "unknown"),
        ({"b": scored(0)}, (20, 1), "warn"),
        ({"a": scored(0), "b": scored(0)}, (20, 1), "warn"),
        ({"a": scored(6), "b": scored(0)}, (20, 1), "warn"),
    ],
)
def test_scores_without_a_rare_outlier_are_no_collapse_where_chance_explains_it(arms, size, status):
    result = compare(rows_of(arms, tasks=size[0], seeds=size[1]), gate="none")
    assert result.signals["b"]["score_variance"].status == status
    assert result.passed == (status == "unknown")


def test_three_close_scores_are_too_few_to_tell():
    result = compare(rows_of({"a": lambda task, seed: {"score": 7 + task / 4}}, tasks=3))
    signal = result.signals["a"]["score_variance"]
    assert (signal.status, signal.n, result.passed) == ("unknown", 9, True)


@pytest.mark.parametrize("size", [(4, 3), (8, 1)])
@pytest.mark.parametrize("kind", COLLAPSES)
def test_a_collapse_is_caught_on_a_small_suite(kind, size):
    name, fields = COLLAPSES[kind]
    rows = rows_of({"a": healthy, "b": with_fields(fields)}, tasks=size[0], seeds=size[1])
    assert f"{name}[b]" in failed_gates(compare(rows, gate="no-regression"))


def spread(deviation):
    return lambda task, seed: {"score": 7 + deviation * (-1) ** task}


@pytest.mark.parametrize(
    ("first", "control", "candidate", "gate", "cause"),
    [
        (None, 0.52, 0.47, "promote", "crossed"),
        (None, 0.52, 0.47, "no-regression", "slight"),
        (None, 0.4, 0.35, "promote", "in_both"),
        (None, 0.4, 0.15, "no-regression", "worse"),
        (0.45, 0.4, 0.35, "promote", "in_both"),
        (0.45, 0.25, 0.21, "promote", "drift"),
        (0.6, 0.48, 0.44, "promote", "drift"),
        (1.0, 0.48, 0.44, "no-regression", "drift"),
        (1.0, 0.3, 0.3, "promote", "in_both"),
    ],
)
def test_who_is_to_blame(first, control, candidate, gate, cause):
    trials = map(trial_from_row, rows_of({"a": spread(control), "b": spread(candidate)}))
    run = Run(first_signals={"score_variance": first} if first else {})
    result = assess(list(trials), Settings(gate=gate), run)
    [found] = [g.findings[0] for g in result.gates if g.kind == "score_variance"]
    assert (found.detail, found.fails) == (cause, cause in ("crossed", "worse", "drift"))


def test_the_alike_outputs_are_named_unless_held_out():
    def twins(task, seed):
        output = prose("same", 100 + task // 2) if task < 4 else prose((task, seed))
        return {"passed": True, "output": output, "heldout": task < 2}

    signal = compare(rows_of({"a": twins}, seeds=1)).signals["a"]["content_similarity"]
    assert signal.examples == (("t002", 1), ("t003", 1))


def test_the_history_catches_a_collapse_that_no_single_promotion_shows(tmp_path, monkeypatch):
    def version(step):
        scores = spread(0.45 * 0.8**step)
        return lambda task, seed: scores(task, seed) | {"passed": task < 10 + 12 * step}

    monkeypatch.chdir(tmp_path)
    codes = []
    for step in range(4):
        rows = rows_of({f"v{n}": version(n) for n in (step, step + 1)}, tasks=60, seeds=1)
        (tmp_path / "r.jsonl").write_text("\n".join(map(json.dumps, rows)))
        codes.append(main(["compare", "r.jsonl"]))
    assert codes == [0, 0, 0, 1]
    assert compare(rows).passed
