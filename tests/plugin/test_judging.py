"""`trial.judging()`, `prefer`, and the fields that explain a trial."""

import json

import pytest

from tests.plugin.project import LOG

ONCE = "--arms a --seeds 1"


@pytest.mark.parametrize(
    ("inside", "outcome", "by_judge"),
    [
        ("assert False", "missed", False),
        ("pytest.fail('rude')", "missed", False),
        ("trial.void('no judge')", "void", False),
        ("{}['score']", "void", True),
        ("raise ConnectionError", "void", True),
        ("await asyncio.sleep(60)", "void", True),
        ("time.sleep(60)", "void", True),
        ("pass", "errored", False),
    ],
)
def test_only_an_assertion_in_the_judge_is_the_arm_s(project, waits, inside, outcome, by_judge):
    body = f"with trial.judging():\n    {inside}\nraise KeyError"
    project.eval(body, tasks=1, head="import asyncio", kind="async def")
    limit = "--convergence-timeout 0.2" if "sleep" in inside else ""
    (trial,) = project.run(f"{ONCE} {limit}").trials
    assert (trial["outcome"], trial.get("judge_failed", False)) == (outcome, by_judge)
    assert "retries" not in trial


def test_the_judge_s_time_and_cost_are_paid_for_but_are_not_the_arm_s(project, waits):
    head = """
        clock, tries = [0.0], []
        @pytest.fixture(autouse=True)
        def still(monkeypatch): monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
        """
    body = """
        clock[0] += 1
        trial.record(cost_usd=1, tokens=10)
        with trial.judging():
            clock[0] += 5
            trial.record(cost_usd=4, tokens=99, score=7, reason="Polite.")
            tries.append(1)
            if len(tries) == 1: raise ConnectionError
        """
    project.eval(body, tasks=1, head=head)
    (trial,) = project.run(ONCE).trials
    names = "latency_ms", "cost_usd", "tokens", "score", "reason"
    assert [trial[name] for name in names] == [1000, 1, 10, 7, "Polite."]
    assert trial["call_counts"]["paid_usd"] == 10


def test_without_arms_a_judge_s_error_fails_as_usual(project):
    project.eval("with trial.judging(): 1 / n", tasks=2)
    assert project.run("").counts == {"failed": 1, "passed": 1}


def test_the_entry_is_the_input_unless_the_eval_records_one(project):
    project.write("tasks.yaml", "[{id: a, text: Hi}, {id: b, text: Bye}]")
    project.write(
        "test_eval.py",
        """
        import pytest
        @pytest.mark.convergence(tasks="tasks.yaml")
        def test_it(task, trial):
            if task.pop("id") == "b":
                trial.record(input=task["text"], url="https://example.com/trace")
                trial.record(messages=[{"role": "user", "content": "Bye"}])
        """,
    )
    first, second = project.run(ONCE).trials
    assert json.loads(first["input"]) == {"id": "a", "text": "Hi"}
    assert (second["input"], second["messages"][0]["content"]) == ("Bye", "Bye")


@pytest.mark.parametrize("way", ["", "--overlap 4"])
def test_prefer_sees_each_pair_in_both_orders_and_each_output_is_made_once(project, way):
    head = LOG + (
        "tries = []\n"
        "class Busy(ConnectionError): headers = {'retry-after': 0}\n"
        "async def better(given, first, second):\n"
        "    log('judge', n := given['n'])\n"
        "    if n == 2: return 'first'\n"
        "    if n == 4: return 'the longer one'\n"
        "    if n == 5 and not tries: tries.append(1); raise Busy\n"
        "    return 'first' if len(first) > len(second) else 'second'\n"
        "pytestmark = pytest.mark.convergence(prefer=better)"
    )
    body = """
        log("eval", n)
        trial.record(output="same" if arm == "a" else ["longer", "no", "x", "same", "x", "x"][n])
        assert n != 1
        """
    project.eval(body, tasks=6, head=head)
    trials = project.run(
        f"--arms a,b --seeds 1 --convergence-no-confirm {way}", process=bool(way)
    ).trials
    ours = sorted((t for t in trials if t["arm"] == "b"), key=lambda trial: trial["task"])
    assert [trial.get("preference") for trial in ours] == [1, 0, 0.5, 0.5, None, 0]
    assert [n for n, trial in enumerate(ours) if trial.get("preference_flipped")] == [2]
    assert ours[4]["judge_failed"] and '"tie"' in ours[4]["message"]
    assert [project.log().count(f"eval {n}") for n in range(6)] == [2] * 6
    assert [project.log().count(f"judge {n}") for n in range(6)] == [2, 2, 2, 0, 1, 3]
