import difflib
import statistics

import pytest
from scipy.stats import chi2

from pytest_convergence.model.rows import trial_from_row
from pytest_convergence.model.settings import Settings, SignalRule
from pytest_convergence.signals import measure_signals
from pytest_convergence.signals.reading import chi_squared_cdf


def signals_of(rows, **settings):
    trials = [
        trial_from_row({"task": f"t{index}", "arm": "a", "passed": True, **row})
        for index, row in enumerate(rows)
    ]
    return measure_signals({"a": trials}, Settings(**settings))["a"]


def test_too_few_values_are_unknown_and_say_what_to_record():
    signals = signals_of([{"score": 3, "search_rounds": 1}, {"score": 9, "output": "x"}])
    assert {signal.status for signal in signals.values()} == {"unknown"}
    assert all("Record" in signal.diagnosis and signal.value is None for signal in signals.values())


def test_score_variance_uses_final_scores_and_reports_revisions():
    signal = signals_of([{"scores": [4, 8]}, {"scores": [5, 6, 7]}, {"score": 9}])["score_variance"]
    assert signal.value == pytest.approx(statistics.stdev([8, 7, 9]))
    assert signal.details == {"mean": 8, "revision_gain": 3}


@pytest.mark.parametrize(("top", "threshold"), [(0.9, 0.05), (9, 0.5), (90, 5)])
def test_the_score_threshold_follows_the_range(top, threshold):
    rows = [{"score": top * share} for share in (0.2, 0.5, 1)]
    assert signals_of(rows)["score_variance"].threshold == pytest.approx(threshold)


@pytest.mark.parametrize("freedom", [1, 2, 7, 18])
def test_the_chi_squared_distribution_agrees_with_scipy(freedom):
    for x in (0, 1e-6, 0.3, freedom):
        assert chi_squared_cdf(x, freedom) == pytest.approx(chi2.cdf(x, freedom), rel=1e-9)


def test_pass_marks_are_no_judges_scale():
    assert signals_of([{"score": n % 2} for n in range(9)])["score_variance"].status == "unknown"


def test_size_counts_bytes_and_leaves_out_short_task_types():
    rows = [{"output": "é" * n} for n in (10, 20, 60)] + [
        {"output": "x", "task_type": "email_draft"}
    ]
    signal = signals_of(rows)["output_size_cv"]
    assert (signal.n, signal.details["mean_bytes"]) == (3, 60)
    assert signal.value == pytest.approx(statistics.stdev([20, 40, 120]) / 60)


def test_search_rounds_come_from_the_best_source():
    rows = [
        {"search_rounds": 9, "tool_calls": ["web_search"]},
        {"tool_calls": [{"tool": "web_search"}, {"name": "web_search"}, "read"]},
        {"tool_calls": ["read"], "total_search_chars": 5_500},
        {"total_search_chars": 10},
        {"search_rounds": 0, "orchestrated": True},
    ]
    signal = signals_of(rows)["search_utilization"]
    assert signal.value == pytest.approx((1 + 0.4 + 0.6 + 0.2) / 4)
    assert signal.details == {"least": 0.2, "most": 1}


def test_search_is_unknown_where_nothing_searched():
    assert signals_of([{"tool_calls": ["read"]}] * 5)["search_utilization"].status == "unknown"


def test_similarity_is_indel_or_difflib_on_request():
    rows = [{"output": "kitten"}, {"output": "sitting"}, {"output": "sitting"}]
    signal = signals_of(rows)["content_similarity"]
    assert signal.value == pytest.approx((8 / 13 + 1) / 2)
    assert signal.details["most_alike"] == "t1 and t2"
    first, second = "the tide went out " * 20, "then tides go south " * 20
    rule = {"content_similarity": SignalRule(method="difflib")}
    signal = signals_of([{"output": first}, {"output": second}], signals=rule)["content_similarity"]
    assert signal.value == difflib.SequenceMatcher(None, first, second).ratio()


def test_a_size_and_tool_calls_are_no_text():
    logged = {"output_bytes": 900, "tool_calls": ["web_search"]}
    assert signals_of([logged] * 20)["content_similarity"].status == "unknown"
    mixed = [row for text in ("abc", "xyz", "123") for row in (logged, logged, {"output": text})]
    signal = signals_of(mixed)["content_similarity"]
    assert (signal.value, signal.n) == (0, 2)
