"""Each tool's results as their author meant them, and against the file's own figures."""

import copy
import math
from pathlib import Path

import pytest

from tests.readers.reading import outcomes, read, refusal
from tests.readers.test_other_tools import (
    SAMPLES,
    TOTALS,
    document,
    inspect_log,
    promptfoo,
    result,
    suite,
)


def terminal_bench(*attempts, **totals):
    """An attempt is whether it resolved the task `job`, or the way in which it failed."""
    trials = [
        {
            "task_id": "job",
            "trial_name": f"job.{number}-of-{len(attempts)}.run",
            "is_resolved": attempt if type(attempt) is bool else None,
            "failure_mode": "unset" if type(attempt) is bool else attempt,
        }
        for number, attempt in enumerate(attempts, 1)
    ]
    return {"results": trials[::-1], "resolved_ids": ["job"], "unresolved_ids": ["job"], **totals}


def harbor(rewards, exceptions=(), **figures):
    stats = {"reward_stats": {"reward": rewards}, "exception_stats": dict(exceptions), **figures}
    names = {name for group in (rewards, dict(exceptions)) for n in group.values() for name in n}
    return {"n_total_trials": len(names), "stats": {"evals": {"agent__model__set": stats}}}


def deepeval(*metrics, **totals):
    cases = [
        {
            "name": f"test_case_{number}",
            "input": f"q{number}",
            "success": all(metric.get("success") for metric in own),
            "metricsData": [{"name": "Tone", "threshold": 0.5, **metric} for metric in own],
        }
        for number, own in enumerate(metrics)
    ]
    return {"testCases": cases, **totals}


def case(name, holds=True, **fields):
    assertions = {"Equals": {"value": holds, "source": {"name": "Equals"}}}
    return {"name": name, "inputs": name[:1], "assertions": assertions, "scores": {}, **fields}


def accuracy(value, **more):
    return {"scores": [{"name": "match", "metrics": {"accuracy": {"value": value}}, **more}]}


RIGHT, WRONG, BROKEN = {"success": True}, {"success": False}, {"success": False, "error": "503"}
# For each reader, a file of one pass and one miss that says `passes` of them passed.
STATING = {
    "inspect": lambda passes: inspect_log(["C", "I"], results=accuracy(passes / 2)),
    "promptfoo": lambda passes: promptfoo(
        [result("a", True), result("b", False)], successes=passes, failures=2 - passes
    ),
    "swebench": lambda passes: {
        "resolved_ids": ["a"],
        "unresolved_ids": ["b"],
        "resolved_instances": passes,
    },
    "terminal-bench": lambda passes: terminal_bench(True, False, accuracy=passes / 2),
    "harbor": lambda passes: harbor(
        {"1.0": ["a__x"], "0.0": ["b__x"]}, metrics=[{"mean": passes / 2}]
    ),
    "deepeval": lambda passes: deepeval([RIGHT], [WRONG], testPassed=passes, testFailed=2 - passes),
    "pydantic-evals": lambda passes: {
        "cases": [case(f"a [{n}/{3 - passes}]", n == 1, source_case_name="a") for n in (1, 2)]
    },
    "junit": lambda passes: suite(
        "s", '<testcase name="a"/><testcase name="b"><failure/></testcase>', failures=2 - passes
    ),
    "rows": lambda passes: {
        "summary": {"pass_rate": 50 * passes},
        "results": [{"task": "a", "passed": True}, {"task": "b", "passed": False}],
    },
}


@pytest.mark.parametrize("tool", STATING)
def test_a_file_that_contradicts_its_own_figure_is_refused(write, tool):
    loaded = read(write("a.out", STATING[tool](1)))
    assert ([trial.outcome for trial in loaded.trials], loaded.run.cut) == (
        ["passed", "missed"],
        None,
    )
    assert "contradicts itself" in refusal(write("a.out", STATING[tool](2)))


def test_lm_eval_is_held_to_its_summary_under_any_name(write):
    write(SAMPLES, [document(filter="none", acc=1), document(filter="none", acc=0, doc_id=1)])
    name = TOTALS.replace("results", "run")
    summary = {"results": {"quiz": {"acc,none": 0.5}}, "configs": {"quiz": {}}}
    assert len(read(write(name, summary)).trials) == 2
    assert "`maps`" in read(write(name, summary | {"configs": {"quiz": {}, "maps": {}}})).run.cut
    assert read(SAMPLES).run.cut is None
    write(name, summary | {"higher_is_better": {"quiz": {"acc": False}}})
    assert "a lower acc is better" in refusal(SAMPLES)
    summary["results"]["quiz"]["acc,none"] = 0.9
    assert "contradicts itself" in refusal(write(name, summary))
    summary["configs"]["quiz"]["metric_list"] = [{"metric": "acc", "aggregation": "median"}]
    assert read(write(name, summary)).trials


def test_terminal_bench_attempts_are_seeds_and_its_own_failures_are_errors(write):
    run = terminal_bench(True, False, "agent_timeout", "parse_error", n_resolved=1, n_unresolved=3)
    trials = read(write("run/results.json", run).parent).trials
    assert [(t.seed, t.outcome[0]) for t in trials] == [(1, "p"), (2, "m"), (3, "m"), (4, "e")]
    write("run/run_metadata.json", {"dataset_size": 2, "n_attempts": 4})
    assert "4 of 8 trials" in read("run").run.cut
    del run["results"]
    assert "more than once" in refusal(write("summary.json", run))


def test_harbor_tells_the_agents_failures_from_those_of_others(write):
    rewards = {"1.0": ["a__x"], "0.0": ["a__y", "slow__x", "limited__x"]}
    kinds = {"AgentTimeoutError": ["slow__x"], "ApiRateLimitError": ["limited__x"]}
    job = harbor(rewards, kinds | {"VerifierTimeoutError": ["v__x"], "OSError": ["o__x"]})
    write("job/o__x/result.json", {"task_name": "org/o-in-full"})
    trials = read(write("job/result.json", job).parent).trials
    assert [(t.task, t.seed, t.outcome, t.judge_failed) for t in trials] == [
        ("a", 1, "passed", False),
        ("a", 2, "missed", False),
        ("limited", 1, "errored", False),
        ("o-in-full", 1, "errored", False),
        ("slow", 1, "missed", False),
        ("v", 1, "void", True),
    ]
    assert "6 of 9" in read(write("a.json", job | {"n_total_trials": 9})).run.cut


def test_an_agent_that_exits_is_errored_and_an_unjudged_attempt_is_no_miss(write):
    job = harbor({"0.0": ["a__x"]}, {"NonZeroAgentExitCodeError": ["a__x"]})
    assert outcomes(read(write("a.json", job))) == {"a": "errored"}
    trials = read(write("b.json", terminal_bench(True, "unset"))).trials
    assert [trial.outcome for trial in trials] == ["passed", "errored"]


def as_terminal_bench(endings):
    results = [terminal_bench(end)["results"][0] for end in endings]
    return {"results": [r | {"task_id": str(n), "trial_name": ""} for n, r in enumerate(results)]}


def as_rows(endings):
    errors = [end if type(end) is str else None for end in endings]
    return [{"task": n, "passed": endings[n] is True, "error": e} for n, e in enumerate(errors)]


@pytest.mark.parametrize("form", [as_terminal_bench, as_rows])
def test_an_outage_in_the_control_promotes_nothing(write, command, form):
    def compared(ending):
        old = write("old.json", form([ending] * 9 + [True] * 90 + [False]))
        return command(
            "compare", old, write("new.json", form([True] * 99 + [False])), "--json"
        ).json

    outage = compared("agent_installation_failed")
    assert (compared(False)["passed"], outage["passed"]) == (True, False)
    assert outage["arms"]["old"]["metrics"]["passed"] == pytest.approx(0.9)


def test_no_option_or_named_score_is_dropped_silently(write):
    scored = promptfoo([result("a", True, namedScores={"hallucination": 0.9})])
    loaded = read(write("a.json", scored), scorers=("tone",))
    assert loaded.trials[0].metrics == {"metrics.hallucination": 0.9}
    assert "--scorer has no effect" in loaded.run.notes[0]
    cases = write("a.xml", suite("s", '<testcase classname="api" name="a"/>'))
    assert read(cases, columns={"slice": "classname"}).trials[0].slice == ("api",)
    assert "no result has" in refusal(write("b.json", {"a__b": True}), columns={"slice": "x"})


def test_a_rounded_percentage_is_the_files_own_figure(write):
    rows = [{"task": n, "passed": n < 2} for n in range(3)]
    assert len(read(write("a.json", {"accuracy": 66.7, "results": rows})).trials) == 3
    rows = [{"task": n, "passed": n < 1} for n in range(3)]
    assert len(read(write("a.json", {"accuracy": 33.3, "results": rows})).trials) == 3


def test_a_judges_failure_is_no_miss_unless_another_check_failed(write):
    def graded(*checks):
        return result(str(checks), False, gradingResult={"componentResults": list(checks)})

    down, wrong = {"pass": False, "metadata": {"graderError": True}}, {"pass": False}
    failures = [{"error_message": "503"}]
    ungraded = inspect_log(["I", "I"])
    ungraded["samples"][0]["scores"]["match"]["explanation"] = "Grade not found in model output: ?"
    for content in (
        promptfoo([graded({"componentResults": [down]}), graded(down, wrong)]),
        {"testRunData": deepeval([RIGHT, BROKEN], [WRONG, BROKEN])},
        {"cases": [case(name, name == "a", evaluator_failures=failures) for name in "ab"]},
        ungraded,
    ):
        trials = read(write("a.json", content)).trials
        assert [(t.outcome, t.judge_failed) for t in trials] == [("void", True), ("missed", False)]


def test_a_kinder_check_is_not_verified(write):
    def with_threshold(value):
        test = {"description": "d", "assert": [{"type": "llm-rubric", "threshold": value}]}
        judge = {"Judge": {"value": True, "source": {"arguments": [value]}}}
        return (
            promptfoo([result("a", True, testCase=test)]),
            deepeval([RIGHT | {"threshold": value}]),
            {"cases": [case("a", assertions=judge)]},
        )

    for strict, kind in zip(with_threshold(0.8), with_threshold(0.2), strict=True):
        assert read(write("a.json", strict), write("b.json", strict)).run.cut is None
        assert "arms differ" in read("a.json", write("b.json", kind)).run.cut


def test_pydantic_evals_without_assertions_is_judged_by_a_score(write):
    cases = [case("a", assertions={}, scores={"Judge": {"value": 0.4}})]
    crashed = {"name": "b", "inputs": "b", "error_message": "boom"}
    trials = read(write("a.json", {"cases": cases, "failures": [crashed]})).trials
    assert [(t.outcome, t.score) for t in trials] == [("passed", 0.4), ("errored", None)]


def asked(questions, grades, **header):
    log = inspect_log(grades, **header)
    for sample, question in zip(log["samples"], questions, strict=True):
        sample |= {"input": question, "metadata": {"topic": question.upper()}}
    return log


def test_inspect_samples_are_paired_by_what_they_ask(write):
    old = write("old.json", asked("abc", "CIC"))
    new = write("new.json", asked("xcab", "CICI"))
    loaded = read(old, new, columns={"slice": "topic"})
    pairs = {(t.task, t.input, t.slice) for t in loaded.trials if t.input != "x"}
    assert pairs == {("0", "a", ("A",)), ("1", "b", ("B",)), ("2", "c", ("C",))}
    assert (len({t.task for t in loaded.trials}), loaded.run.cut) == (4, None)
    assert "no result has a field `subject`" in refusal(old, columns={"slice": "subject"})


def test_inspect_counts_a_score_that_is_no_number_as_wrong(write):
    log = inspect_log(["C", "maybe", math.nan], results=accuracy(0.5))
    assert list(outcomes(read(write("a.json", log))).values()) == ["passed", "missed", "void"]


def with_epochs(reducers, *samples):
    log = inspect_log([])
    log["eval"]["config"] = {"epochs_reducer": reducers}
    for number, grades in enumerate(samples):
        for epoch, sample in enumerate(inspect_log(grades)["samples"], 1):
            ending = {"error": "boom", "scores": None} if grades[epoch - 1] == "!" else {}
            log["samples"].append(sample | {"id": number, "epoch": epoch, **ending})
    return log


def test_the_logs_own_reducer_gates(write):
    loaded = read(write("a.json", with_epochs(["pass_k_3", "mean"], "CCI")))
    assert (len(loaded.trials), loaded.settings.primary) == (3, "pass^3")
    log = with_epochs(["at_least_2", "max"], "CCI", "CII", "CC!", "CI!")
    loaded = read(write("a.json", log))
    assert [trial.outcome[0] for trial in loaded.trials] == list("pmpe")
    assert loaded.settings.gates_on("epochs_max")
    assert loaded.trials[1].metrics == {"epochs_max": 1}
    other = copy.deepcopy(log)
    other["eval"]["config"]["epochs_reducer"] = ["max"]
    assert "arms differ" in read("a.json", write("b.json", other)).run.cut


def test_junit_repeats_are_seeds_where_the_whole_suite_ran_again(write):
    twice = '<testcase name="a"/><testcase name="a"><failure/></testcase>'
    counted = read(write("a.xml", suite("s", twice, tests=2, failures=1)))
    assert [(t.seed, t.passed) for t in counted.trials] == [(1, True), (2, False)]
    retried = read(write("a.xml", suite("s", twice, tests=1, failures=1)))
    assert [(t.seed, t.passed) for t in retried.trials] == [(1, False)]


def ran(name, tests):
    """A file of pytest with a test for each letter. Those in upper case failed."""
    ends = {False: "", True: "<failure/>"}
    cases = (f'<testcase name="{t.lower()}">{ends[t.isupper()]}</testcase>' for t in tests)
    Path(name).write_text(suite("pytest", "".join(cases)))
    return name


@pytest.mark.parametrize(
    ("old", "new", "stopped"),
    [
        ("abcd", "abC", True),
        ("abcd", "AbC", True),  # --maxfail=2
        ("abcd", "abX", True),  # at a new test
        ("abcd", "daC", True),  # in another order
        ("abC", "abcD", True),
        ("abC", "aB", True),
        ("abC", "abC", False),
        ("abC", "abc", False),
        ("abc", "abC", False),
        ("abC", "baC", False),
        ("abC", "aXbC", False),  # a test was added
        ("abC", "aC", False),  # or removed
        ("abC", "abcd", False),
    ],
)
def test_the_other_arm_shows_whether_pytest_stopped_at_a_failure(old, new, stopped):
    assert bool(read(ran("a.xml", old), ran("b.xml", new)).run.cut) == stopped


def test_a_control_that_stopped_long_before_its_end_is_not_verified(command):
    files = ran("a.xml", "aB"), ran("b.xml", "abc")
    assert command("compare", *files, "--json").json["verdict"] == "not-verified"


def test_a_limit_on_the_pass_rate_needs_a_run_that_went_past_its_first_failure():
    limit = {"metrics": {"passed": {"min": 0.5}}}
    assert read(ran("a.xml", "abC")).run.cut is None
    assert "pytest -x" in read("a.xml", settings=limit).run.cut
    assert read(ran("b.xml", "abc"), "a.xml", settings=limit).run.cut is None
    assert read(ran("a.xml", "AbC"), settings=limit).run.cut is None


def test_junit_of_real_pytest_runs(pytester):
    pytester.makepyfile(
        """
        def test_wrong():
            assert False

        def test_zz_interrupted():
            raise KeyboardInterrupt
        """
    )
    pytester.runpytest("--junitxml", "cut.xml", "-p", "no:randomly", no_reraise_ctrlc=True)
    pytester.runpytest(
        "--junitxml", "retried.xml", "-k", "wrong", "-p", "rerunfailures", "--reruns", "2"
    )
    cut, retried = read("cut.xml"), read("retried.xml")
    assert "interrupted" in cut.run.cut
    assert [t.outcome for t in cut.trials] == [t.outcome for t in retried.trials] == ["missed"]
