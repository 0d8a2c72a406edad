"""What holds whatever the suite, the settings and the outcomes."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_convergence.model.run import HoldoutBudget
from pytest_convergence.model.trials import stable_fraction
from tests.schedule.runs import ERRORED, VOID, chance, drive, suite

RATES = st.sampled_from([0, 0.3, 0.7, 1])
RARE = st.sampled_from([0, 0, 0.03, 0.5])
MARKS = {
    "critical": lambda n: n == 2,
    "heldout": lambda n: n % 2 == 1,
    "cluster": lambda n: f"c{n // 3}" if n % 7 else None,
    "slice": lambda n: (f"s{n % 3}", "all") if n % 5 else (),
}
OPTIONS = st.fixed_dictionaries(
    {
        "gate": st.sampled_from(["promote", "no-regression", "none"]),
        "seeds": st.integers(1, 4),
        "early_stop": st.sampled_from([True, True, False]),
        "baseline": st.sampled_from([False, False, True, ("0", "1")]),
    },
    optional={
        "confirm": st.booleans(),
        "reuse": st.just(True),
        "scope": st.just("suite"),
        "primary": st.sampled_from(["score", "cost_usd"]),
        "holdout": st.just(0.3),
        "max_confirm_trials": st.integers(0, 30),
        "metrics": st.sampled_from(
            [{"cost_usd": {"max_increase": 0.5, "max": 2}}, {"passed": {"margin": 0.2}}]
        ),
    },
)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=120)
@given(
    count=st.sampled_from([1, 4, 12, 45]),
    marks=st.sets(st.sampled_from(sorted(MARKS))),
    rates=st.lists(RATES, min_size=2, max_size=3),
    lost=st.tuples(RARE, RARE, RARE),
    ladder=st.sampled_from([None, HoldoutBudget(looks_allowed=2)]),
    options=OPTIONS,
    killed=st.floats(0, 1),
)
def test_jobs_and_a_kill_change_nothing(count, marks, rates, lost, ladder, options, killed):
    arms = ("control", "a", "b")[: len(rates)]

    def outcome(key):
        if chance(key, lost[0], "void") or chance(key, lost[1], "error"):
            return VOID if chance(key, lost[0], "void") else ERRORED
        passed = chance(key, rates[arms.index(key.arm)])
        score = (
            None if chance(key, lost[2], "judge") else 7 * passed + 3 * stable_fraction(str(key))
        )
        replayed = "reuse" in options and key.seed <= options["seeds"] and key.arm == "control"
        return {"passed": passed, "score": score, "cost_usd": 1.0, "replayed": replayed}

    tasks = suite(count, **{mark: MARKS[mark] for mark in marks})
    options = {**options, "run": {"arms": arms, "ladder": ladder}}
    whole = drive(tasks, outcome, **options)
    part = drive(tasks, outcome, **options, jobs=5, killed_after=int(killed * len(whole.trials)))
    resumed = drive(tasks, outcome, **options, jobs=2, known=part.trials)

    assert len(whole.keys) == len(whole.trials) == len(resumed.trials)
    assert resumed.result == whole.result
    assert whole.passed == whole.result.passed
    assert (whole.share == 1) == (whole.planner.stop is None)
    assert all((t.seed > options["seeds"]) == t.confirmation for t in whole.trials)
    confirming = sum(not trial.purpose for trial in whole.fresh)
    assert confirming <= options.get("max_confirm_trials", max(200, whole.planner.planned))
    assert "did not run" not in whole.result.summary
