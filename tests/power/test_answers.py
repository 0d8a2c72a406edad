import random
import re
from pathlib import Path

import numpy as np
import pytest

from pytest_convergence.cli.main import main
from pytest_convergence.model.rows import trial_from_row
from pytest_convergence.model.settings import Settings
from pytest_convergence.power.assumptions import Stated
from pytest_convergence.power.pilot import Pilot
from pytest_convergence.power.plan import LOOP_HOLDOUT, certifiable_gain, make_plan
from tests.stats import margins
from tests.support import ROOT, rows_of

STATED = "--tasks 60 --pass-rate 50%"


def mixed_pilot(**more):
    """Ten tasks that always pass, ten that never do, four that are fixed, and six flaky ones."""

    def arm(fixed):
        def behave(task, seed):
            flaky = task >= 24 and (task + seed + fixed) % 3 == 0
            return {"passed": task < 10 or (fixed and 20 <= task < 24) or flaky, **more}

        return behave

    return rows_of({"old": arm(False), "new": arm(True)}, tasks=30)


def test_lists_flaky_tasks_and_those_that_never_differ(plan, pilot):
    found = plan(pilot(mixed_pilot()))
    assert found["flaky"] == [{"task": f"t{n:03}", "passes": 1, "runs": 3} for n in range(24, 30)]
    assert found["never_differ"] == {
        "always_pass": [f"t{n:03}" for n in range(10)],
        "never_pass": [f"t{n:03}" for n in range(10, 20)],
    }


def test_sizes_a_run_for_the_gain_that_the_pilot_saw_and_prices_it(plan, pilot):
    found = plan(pilot(mixed_pilot(cost_usd=0.02, tokens=100)))
    [target] = found["targets"]
    assert (target["goal"], target["change"]) == ("gain", pytest.approx(4 / 30))
    assert target["chance_range"][0] <= target["chance"] <= target["chance_range"][1]
    assert [size["seeds"] for size in target["sizes"]] == [1, 2, 3, 5, 10]
    for size in (found["size"], *target["sizes"]):
        assert size["trials"] == 2 * size["tasks"] * size["seeds"]
        assert size["cost_usd"] == pytest.approx(0.02 * size["trials"])
        assert size["tokens"] == 100 * size["trials"]


def test_an_unknown_cost_is_not_zero(plan, shown):
    assert plan(STATED)["size"]["cost_usd"] is None
    assert "$" not in shown(STATED)
    assert "(360 trials, $3.60)" in shown(f"{STATED} --cost $0.01")


@pytest.mark.parametrize("goal", ["gain", "fall"])
def test_the_smallest_change_and_the_size_for_it_agree(plan, goal):
    smallest = plan(STATED)[f"smallest_{goal}"]
    [target] = plan(f"{STATED} --{goal} {smallest}")["targets"]
    assert target["chance"] == pytest.approx(0.8, abs=0.02)
    assert [s["tasks"] for s in target["sizes"] if s["seeds"] == 3] == [pytest.approx(60, abs=3)]


def test_five_tasks_promote_nothing(plan, shown):
    assert plan("--tasks 5 --pass-rate 0")["smallest_gain"] is None
    assert plan("--tasks 6 --pass-rate 0")["smallest_gain"] > 0.9
    assert "no gain, however large" in shown("--tasks 5 --pass-rate 0")


@pytest.mark.parametrize("rate", ["0", "100%"])
def test_a_control_at_either_end_leaves_room_one_way(plan, rate):
    found = plan(f"--tasks 50 --pass-rate {rate}")
    assert (found["smallest_gain"] is None) == (rate == "100%")
    assert (found["smallest_fall"] is None) == (rate == "0")


@pytest.mark.parametrize(
    ("stated", "choice"),
    [
        ("--flaky 0", "tasks"),
        ("--flaky 0 --cost 0.01 --task-cost 5", "tasks"),
        ("--flaky 20%", "tasks"),
        ("--flaky 80% --seeds 1 --cost 0.01 --task-cost 5", "seeds"),
        ("--flaky 50% --fall 5%", "seeds"),
    ],
)
def test_says_where_the_next_dollar_goes(plan, stated, choice):
    assert plan(f"{STATED} {stated}")["next_step"]["spend_on"] == choice


def test_one_seed_of_two_arms_says_nothing_about_more_seeds(plan, pilot):
    name = pilot([row for row in mixed_pilot() if row["seed"] == 1])
    found = plan(name)
    assert found["next_step"] is None and found["flaky"] is None
    assert [size["seeds"] for size in found["targets"][0]["sizes"]] == [1]
    assert plan(f"{name} --flaky 20%")["next_step"]


def test_one_arm_names_its_assumption(plan, pilot):
    name = pilot([row for row in mixed_pilot() if row["arm"] == "old"])
    found = plan(name)
    assert found["never_differ"] is None
    assert any("breaks none" in note for note in found["notes"])
    assert plan(f"{name} --differ 60%")["smallest_gain"] > found["smallest_gain"]


@pytest.mark.parametrize("setting", ["holdout: 0.5", "min_sigma: 4", "arms: {a: , b: , c: , d: }"])
def test_a_stricter_gate_needs_a_larger_gain(plan, setting):
    usual = plan(STATED)["smallest_gain"]
    Path("convergence.yaml").write_text(setting)
    assert plan(STATED)["smallest_gain"] > 1.1 * usual


def test_held_out_tasks_are_neither_named_nor_looked_at(plan, pilot):
    def with_hidden(passes):
        hidden = {"old": lambda *_: False, "new": lambda *_: passes}
        rows = [row | {"task": "secret" + row["task"], "heldout": True} for row in rows_of(hidden)]
        return plan(pilot(mixed_pilot() + rows))

    assert with_hidden(True) == with_hidden(False)
    assert "secret" not in str(with_hidden(False))


def test_a_score_is_planned_in_its_own_units(plan, shown, pilot):
    rng = random.Random(0)
    arms = dict.fromkeys("ab", lambda task, seed: {"score": 3 + task % 5 + rng.uniform(-2, 2)})
    name = pilot(rows_of(arms, tasks=40))
    found = plan(name)
    assert (found["primary"], found["broken_tasks"]) == ("score", None)
    assert 0.3 < found["smallest_gain"] < 0.6
    assert "A gain of 0.2 in `score`" in shown(f"{name} --gain 0.2")


def test_takes_the_newest_saved_run_by_default(plan, pilot, capsys):
    name = pilot(mixed_pilot())
    main(["compare", name])
    capsys.readouterr()
    assert plan("") == plan("convergence-results") == plan(name)


def test_task_names_stay_text_and_secrets_are_masked(shown, pilot, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "not-a-real-token-123")
    nasty = "x" * 9 + " ::error::a \x1b[2J ##[error]b not-a-real-token-123"
    rows = [row | {"task": row["task"] + nasty} for row in mixed_pilot()]
    text = shown(pilot(rows))
    assert "t000" in text
    assert not any(bad in text for bad in ("\x1b", "##[", "not-a-real"))
    assert not any(line.lstrip().startswith("::") for line in text.splitlines())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "There is no saved run"),
        ("--pass-rate 0.5", "--tasks 50 --pass-rate 60%"),
        (f"{STATED} --gain 5", "Write 5 points as 5% or 0.05"),
        ("--tasks 9 --pass-rate 90% --flaky 50%", "at most 20% of the tasks"),
        (f"{STATED} --task-cost 2", "Give --cost"),
        ("pilot.csv --pass-rate 0.5", "Leave out --pass-rate"),
        ("absent.csv", "absent.csv"),
    ],
)
def test_bad_input_is_named(pilot, capsys, arguments, message):
    pilot(mixed_pilot())
    assert main(["plan", *arguments.split()]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("option", ["--pass-rate 60", "--gain nan", "--tasks 0", "--seeds 2.5"])
def test_a_value_out_of_range_is_a_usage_error(capsys, option):
    with pytest.raises(SystemExit, match="2"):
        main(["plan", *STATED.split(), *option.split()])
    assert f"argument {option.split()[0]}: expected" in capsys.readouterr().err


def test_the_published_stall_experiment_needs_tasks_not_seeds(plan, data):
    found = plan(str(data / "stall_recovery.csv"))
    [target] = found["targets"]
    # Six tasks must be fixed, and at one in four that takes 31 tasks four times in five.
    assert {size["tasks"] for size in target["sizes"]} == {31}
    assert target["same_tasks"] is None and found["next_step"]["spend_on"] == "tasks"


def test_clusters_count_as_one_each(plan, pilot):
    rows = mixed_pilot()
    alone = plan(f"{pilot(rows)} --tasks 120")["smallest_gain"]
    name = pilot([row | {"cluster": f"c{int(row['task'][1:]) // 4}"} for row in rows])
    assert plan(f"{name} --tasks 120")["smallest_gain"] > 1.5 * alone
    assert plan(f"{name} --tasks 1")["smallest_gain"] is None


def test_confirmation_finds_a_single_break_unless_it_is_off(plan):
    found = plan(STATED)
    assert found["broken_tasks"] == 1 and found["broken_tasks_unconfirmed"] > 4
    for setting in ("confirm: false", "max_confirm_trials: 4"):
        Path("convergence.yaml").write_text(setting)
        assert plan(STATED)["broken_tasks"] == found["broken_tasks_unconfirmed"]


def test_the_page_shows_real_output(shown):
    page = (ROOT / "docs/how-to/plan.md").read_text("utf-8")
    arguments, printed = re.search(r"\$ convergence plan (.*?)\n(.*?)```", page, re.S).groups()
    # NumPy may change its random streams, which would move the last digit of a figure.
    assert re.sub(r"[\d.,\s]+", " ", shown(arguments)) == re.sub(r"[\d.,\s]+", " ", printed)


def test_a_gain_is_explained_where_less_is_better():
    rows = [{"task": n, "arm": "a", "passed": True, "cost_usd": n} for n in range(5)]
    settings = Settings(primary="cost_usd")
    pilot = Pilot.of(list(map(trial_from_row, rows)), ["a"], settings)
    assert any("a gain lowers it" in note for note in make_plan(pilot, Stated(), settings).notes)


def test_a_margin_is_priced_as_runs_turn_out(plan):
    assert plan(STATED)["margin"] is None
    found = plan("--tasks 50 --pass-rate 65% --flaky 30% --cost 0.01 --margin 5%")["margin"]
    rng, rates = np.random.default_rng(0), np.repeat([1, 0.5, 0], [25, 15, 10])
    seeds = [margins.run(rates, rates, rates >= 0, rng)[1] for _ in range(100)]
    assert found["typical"]["seeds"] == pytest.approx(np.mean(seeds), rel=0.2)
    assert max(seeds) <= found["most"]["seeds"] == pytest.approx(found["most"]["cost_usd"])


def test_the_loop_is_promised_the_gain_that_the_plan_shows(plan, pilot):
    rows = rows_of(dict.fromkeys("ab", lambda task, seed: task % 2 == 0), tasks=100)
    control = [trial_from_row(row) for row in rows if row["arm"] == "a"]
    gain = certifiable_gain(control, Settings(holdout=LOOP_HOLDOUT))
    assert plan(pilot(rows))["loop"] == {"holdout": 0.4, "gain": gain}
    assert gain > certifiable_gain(control, Settings(holdout=LOOP_HOLDOUT, looks=1))
    Path("convergence.yaml").write_text("holdout: 0")
    assert plan("pilot.csv")["loop"] is None
