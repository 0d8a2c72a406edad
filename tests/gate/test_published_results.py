import pytest

from pytest_convergence import compare
from tests.published import published


@pytest.fixture
def stall(data):
    return published("stall_recovery.csv")


def test_stall_recovery_has_its_published_figures(stall):
    (comparison,) = compare(stall).to_dict()["comparisons"]
    metrics = comparison["metrics"]
    passed = metrics["passed"]
    assert (passed["control"], passed["candidate"], passed["delta"]) == (0.375, 0.625, 0.25)
    assert (passed["p_value"], passed["suite_p_value"]) == (0.5, 0.03125)
    assert passed["ci"] == pytest.approx([-0.10, 0.57], abs=0.01)
    assert (comparison["tasks"], comparison["fixed"], comparison["regressed"]) == (8, 2, 0)
    changes = [
        round(100 * metrics[name]["relative"]) for name in ("latency_ms", "cost_usd", "tokens")
    ]
    assert changes == [33, 43, 41]
    assert metrics["supervisor_consults"]["candidate"] == 0.75
    assert "-14" in comparison["cost"]["sentence"]


def test_stall_recovery_is_repeatable_but_not_general(stall):
    result = compare(stall)
    assert (result.verdict, result.passed) == ("inconclusive", False)
    assert "repeatable on this suite" in result.headline
    assert "add tasks, not seeds" in result.comparisons[0].advice
    on_suite = compare(stall, scope="suite")
    assert (on_suite.headline, on_suite.promoted) == ("Better results, at higher cost", "flagOn")
    assert compare(stall, control="flagOn").verdict == "worse"


def test_tau_bench_pass_k(data):
    (arm,) = compare(published("tau_bench_airline.csv")).arms.values()
    assert arm.pass_k == pytest.approx((0.420, 0.273, 0.220, 0.200), abs=0.0005)


def test_cruxeval_pass_rate(data):
    (arm,) = compare(published("cruxeval_samples.jsonl")).arms.values()
    assert arm.metrics["passed"] == pytest.approx(0.342125)
