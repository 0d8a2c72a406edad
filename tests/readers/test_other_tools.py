"""What each tool's format allows, in files small enough to read here."""

import json
import math
import zipfile

import pytest

from pytest_convergence.readers.parsing import archive
from tests.readers.reading import outcomes, read, refusal


def inspect_log(values, *, model="m", task="quiz", **header):
    samples = [
        {"id": number, "epoch": 1, "target": "x", "scores": {"match": {"value": value}}}
        for number, value in enumerate(values)
    ]
    return {
        "status": "success",
        "eval": {"model": model, "task": task},
        "samples": samples,
    } | header


def as_archive(name, log, header="header.json"):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr(header, json.dumps({"eval": log["eval"], "status": log["status"]}))
        for sample in log["samples"]:
            file.writestr(f"samples/{sample['id']}_epoch_1.json", json.dumps(sample))
    return name


def test_inspect_grades(write):
    trials = read(write("a.json", inspect_log(["C", "P", "I", "N", "Yes", False, math.nan]))).trials
    assert [trial.score for trial in trials] == [1, 0.5, 0, 0, 1, 0, None]
    assert [t.outcome[0] for t in trials] == list("pmmmpmv")


def test_scores_mean_the_same_in_every_arm(write, command):
    ends = write("a.json", inspect_log([0, 1, 1], model="a"))
    between = write("b.json", inspect_log([0.2, 0.9, 1], model="b"))
    assert command("compare", ends, between, "--json").json["primary"] == "score"
    assert [(t.passed, t.score) for t in read(ends).trials] == [(False, None), *[(True, None)] * 2]


@pytest.mark.parametrize(
    ("scorer", "params", "grader", "options", "is_same"),
    [
        ("match", {"location": "exact"}, "strict", [], True),
        ("includes", {"location": "exact"}, "strict", [], False),
        ("match", {"location": "any"}, "strict", [], False),
        ("match", {"location": "exact"}, "kind", [], False),
        ("new", {"location": "exact"}, "strict", ["--scorer=match", "--scorer=new"], True),
    ],
)
def test_another_scorer_is_no_gain(write, command, scorer, params, grader, options, is_same):
    def log(name, grades, scorer, params, grader):
        figures = {"name": scorer, "scorer": scorer, "params": params}
        content = inspect_log(grades, model=name, results={"scores": [figures]})
        content["eval"]["model_roles"] = {"grader": {"model": grader}}
        for sample in content["samples"]:
            sample["scores"] = {scorer: sample["scores"]["match"]}
        return write(f"{name}.json", content)

    before = log("a", "CI" * 10, "match", {"location": "exact"}, "strict")
    ended = command(
        "compare", before, log("b", "CC" * 10, scorer, params, grader), *options, "--json"
    )
    kinds = {each["kind"] for gate in ended.json["gates"] for each in gate.get("findings", ())}
    assert (ended.code, "other_judge" in kinds) == (int(not is_same), not is_same)


def test_an_inspect_sample_that_crashed_is_errored(write):
    log = inspect_log(["C", "C"])
    log["samples"][1] |= {"error": {"message": "boom"}, "scores": None}
    assert outcomes(read(write("a.json", log))) == {"0": "passed", "1": "errored"}


def test_several_scorers_are_listed_and_one_is_picked(write):
    path = write("a.json", inspect_log([{"right": "C", "toxic": 0.25}]))
    assert "--scorer: `match/right`, `match/toxic`" in refusal(path)
    assert read(path, scorers=("match/toxic",)).trials[0].score == 0.25
    lower = {"metrics": {"match/toxic": {"better": "lower"}}}
    assert "lower match/toxic is better" in refusal(path, scorers=("match/toxic",), settings=lower)
    [trial] = read(path, settings={**lower, "primary": "match/toxic"}).trials
    assert (trial.score, trial.metrics) == (None, {"match/toxic": 0.25})


def test_an_inspect_log_that_lacks_samples_or_its_end_is_cut(write):
    short = write("a.json", inspect_log(["C"], results={"total_samples": 4}))
    assert "1 of 4 samples" in read(short).run.cut
    running = as_archive("a.eval", inspect_log(["C"], status="started"), "_journal/start.json")
    assert "`started`" in read(running).run.cut


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_sample_that_is_logged_again_replaces_the_earlier_one():
    log = inspect_log(["I"])
    log["samples"] += inspect_log(["C"])["samples"]
    assert outcomes(read(as_archive("a.eval", log))) == {"0": "passed"}


def test_other_datasets_with_the_same_ids_are_not_paired(write):
    other = inspect_log(["C"], model="b")
    other["samples"][0]["target"] = "y"
    assert (
        "arms differ" in read(write("a.json", inspect_log(["I"])), write("b.json", other)).run.cut
    )


def test_a_folder_of_logs_is_one_arm_with_a_slice_for_each_benchmark(tmp_path):
    (tmp_path / "logs").mkdir()
    for task in ("math", "prose"):
        as_archive(f"logs/{task}.eval", inspect_log(["C"], task=task))
    assert [(t.task, t.slice) for t in read("logs").trials] == [
        ("math/0", ("math",)),
        ("prose/0", ("prose",)),
    ]


def test_an_archive_that_unpacks_to_too_much_or_is_torn_is_refused(write, tmp_path, monkeypatch):
    name = as_archive("a.eval", inspect_log(["C" * 2_000_000]))
    assert "damaged" in refusal(write("torn.eval", (tmp_path / name).read_bytes()[:500]))
    monkeypatch.setattr(archive, "ALWAYS_ALLOWED_BYTES", 1000)
    assert "unpacks to 2,000," in refusal(name)


def result(word, success, *, provider="p", prompt="plain", **more):
    return {
        "provider": {"id": provider},
        "prompt": {"raw": word, "label": prompt},
        "vars": {"word": word},
        "success": success,
        "response": {"output": word},
        **more,
    }


def promptfoo(results, **stats):
    return {"results": {"version": 3, "results": results, "stats": stats}}


def test_promptfoo_tells_errors_from_failed_assertions(write):
    results = [
        result("a", False, error="Expected b", failureReason=1),
        result("b", False, error="down", failureReason=2),
        result("c", False, error="Expected b"),
        result("d", False, error="down", response={"error": "down"}),
    ]
    assert list(outcomes(read(write("a.json", promptfoo(results)))).values()) == [
        *["missed", "errored"] * 2
    ]
    assert "4 of 9 results" in read(write("a.json", promptfoo(results, failures=9))).run.cut


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_promptfoo_repeats_are_seeds_and_the_first_column_is_the_control(write, name):
    results = [
        result("a", index == 0, prompt=prompt, promptIdx=column, testIdx=index)
        for column, prompt in [(1, "loud"), (0, "plain")]
        for index in (1, 0)
    ]
    loaded = read(write(name, results if name == "a.jsonl" else promptfoo(results)))
    assert loaded.run.arms == ("plain", "loud")
    assert [(t.task, t.seed, t.passed) for t in loaded.trials[:2]] == [
        ("word=a", 1, True),
        ("word=a", 2, False),
    ]


def test_promptfoo_tests_that_differ_only_in_assertions_stay_apart(write):
    results = [result("a", True, testCase={"assert": [{"value": v}]}) for v in "xy"]
    assert len(outcomes(read(write("a.json", promptfoo(results))))) == 2


def test_a_cached_answer_has_no_latency_and_an_unknown_price_is_not_zero(write):
    cached = result("a", True, response={"output": "x", "cached": True}, latencyMs=2, cost=0)
    [trial] = read(write("a.json", promptfoo([cached]))).trials
    assert (trial.latency_ms, trial.cost_usd) == (None, None)


SAMPLES = "samples_quiz_2025-01-01T10-00-00.5.jsonl"
TOTALS = "results_2025-01-01T10-00-00.5.json"


def document(**fields):
    return {"doc_id": 0, "target": 3, "resps": [["text"]], **fields}


def test_lm_eval_filters_are_listed_and_one_is_picked(write):
    path = write(SAMPLES, [document(filter="strict", acc=0), document(filter="loose", acc=1)])
    assert "--filter: `strict`, `loose`" in refusal(path)
    [trial] = read(path, filters=("loose",)).trials
    assert (trial.passed, trial.output) == (True, "text")


def test_older_lm_eval_files_take_their_filters_from_the_totals(write):
    write(SAMPLES, [document(acc=0), document(acc=1)])
    totals = {"results": {"quiz": {"acc,strict": 0, "acc,loose": 1}}, "versions": {}}
    assert read(write(TOTALS, totals), filters=("loose",)).trials[0].passed
    assert "--log_samples" in refusal(write(f"elsewhere/{TOTALS}", totals))


def test_lm_eval_metrics_that_are_lists(write):
    path = write(SAMPLES, [document(bleu=["a", "b"], followed=[True, False, False, False])])
    assert read(path).trials[0].score == 0.25
    assert "has no scores" in refusal(write(SAMPLES, [document(f1=[1, 0])]))


def test_a_metric_of_which_less_is_better_is_never_taken_for_a_score(write):
    write(TOTALS, {"higher_is_better": {"quiz": {"wer": False}}})
    assert "primary: wer" in refusal(write(SAMPLES, [document(wer=0.3)]))


def test_swebench_counts_every_instance_of_the_run(write):
    kinds = ("resolved", "unresolved", "empty_patch", "error", "incomplete")
    report = {f"{kind}_ids": [kind] for kind in kinds} | {"submitted_ids": [*kinds, "other"]}
    assert [t.outcome[0] for t in read(write("a.json", report)).trials] == list("pmmee")
    assert "5 of 6" in read(write("a.json", report | {"total_instances": 6})).run.cut
    [trial] = read(write("b.json", {"a__b-1": {"resolved": False, "cost": 2}})).trials
    assert (trial.outcome, trial.cost_usd, trial.slice) == ("missed", 2, ("a",))


def test_a_junit_case_ends_as_its_worst_attempt(write):
    cases = """<testsuites><testsuite name="s" tests="99">
        <testcase name="rerun"><failure message="no"/></testcase><testcase name="rerun"/>
        <testcase name="flaky"><flakyFailure/></testcase>
        <testcase name="crash"><error/></testcase>
        <testcase name="skip"><skipped/></testcase>
        <testcase name="fine" time="0.5"/></testsuite></testsuites>"""
    trials = read(write("a.xml", cases)).trials
    assert [trial.outcome[0] for trial in trials] == list("mmevp")
    assert (trials[-1].task, trials[-1].latency_ms) == ("s::fine", 500)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('<!DOCTYPE a [<!ENTITY b "c">]><testsuite name="&b;"/>', "declares entities"),
        ("<testsuite>" * 1000, "nested over"),
        ('<testsuite><testcase name="a"/>', "not valid XML"),
        ("<html/>", "its root"),
        ("<testsuites/>", "holds no trials"),
    ],
)
def test_bad_xml_is_refused(write, content, expected):
    assert expected in refusal(write("a.xml", content))


def suite(name, cases, **counts):
    attributes = "".join(f' {key}="{value}"' for key, value in counts.items())
    return f'<testsuite name="{name}"{attributes}>{cases}</testsuite>'


def test_junit_namesakes_in_different_suites_are_different_tasks(write):
    case = '<testcase classname="test" name="{}">{}</testcase>'.format
    first = suite("A", suite("inner", case("works", "<failure/>")) + case("alone", ""))
    second = suite("B", suite("inner", case("works", "")))
    loaded = read(write("a.xml", f"<testsuites>{first}{second}</testsuites>"))
    assert outcomes(loaded) == {
        "A::inner::test::works": "missed",
        "test::alone": "passed",
        "B::inner::test::works": "passed",
    }
    assert (loaded.run.cut, loaded.run.notes) == (None, ())


def test_a_junit_failure_may_be_only_text_or_a_status(write):
    cases = """<testcase name="a"><failure>\n Error: 1 &lt; 2\n</failure><system-out>x</system-out>
        </testcase><testcase name="b" status="failed"/><testcase name="c" status="notrun"/>"""
    loaded = read(write("a.xml", suite("s", cases, failures=2)))
    assert [trial.outcome[0] for trial in loaded.trials] == list("mmv")
    assert (loaded.trials[0].message, loaded.run.cut) == ("Error: 1 < 2", None)


@pytest.mark.parametrize(
    "broken",
    [
        suite("p", '<testcase classname="p" name="[build failed]"><error/></testcase>'),
        suite("p", '<testcase classname="" name="TestMain"><failure/></testcase>'),
        suite("p", '<testcase classname="P" name="initializationError"><error/></testcase>'),
        suite("p", '<testcase classname="P" name=""><error/></testcase>'),
        suite("p", '<testcase classname="Test suite failed to run" name="p"><error/></testcase>'),
        suite("p", "<failure/>"),
        suite("p", "", errors=1),
    ],
)
def test_tests_that_never_started_cannot_pass_as_a_few_missing_ones(write, command, broken):
    many = suite("s", "".join(f'<testcase name="{n}"/>' for n in range(50)))
    whole = suite("p", '<testcase name="one"/>')
    files = [
        write(name, f"<testsuites>{many}{rest}</testsuites>")
        for name, rest in [("a.xml", whole), ("b.xml", broken)]
    ]
    ended = command("compare", *files, "--gate", "no-regression", "--json")
    assert (ended.code, ended.json["verdict"]) == (1, "not-verified")


def test_a_folder_of_junit_files_is_one_arm(write):
    for arm in ("main", "branch"):
        for name in "AB":
            write(f"{arm}/TEST-{name}.xml", suite(name, '<testcase name="works"/>'))
        write(f"{arm}/TEST-Empty.xml", suite("Empty", "", failures=0))
        write(f"{arm}/failsafe-summary.xml", "<failsafe-summary/>")
    loaded = read("main", "branch")
    assert (loaded.run.arms, len(loaded.trials)) == (("main", "branch"), 4)
    write("branch/TEST-Empty.xml", suite("Empty", "", errors=1))
    assert "TEST-Empty.xml holds no trials, because" in refusal("main", "branch")


def test_a_folder_of_inspect_logs_as_json_holds_one_run(write):
    write("logs/logs.json", {})
    write("logs/2025-01-01T10-00-00_quiz_a.json", inspect_log(["C"]))
    assert outcomes(read("logs")) == {"0": "passed"}
    write("logs/2025-01-02T10-00-00_quiz_b.json", inspect_log(["I"]))
    assert "A folder must hold one run" in refusal("logs")


def test_a_folder_of_lm_eval_samples_with_and_without_filters(write):
    write(f"run/{SAMPLES}", [document(filter="strict", em=0), document(filter="loose", em=1)])
    write(f"run/{SAMPLES.replace('quiz', 'arc')}", [document(filter="none", acc=0, acc_norm=1)])
    assert "Repeat the option" in refusal("run", filters=("loose",), scorers=("em",))
    loaded = read("run", filters=("loose",), scorers=("em", "acc"))
    assert outcomes(loaded) == {"arc/0": "missed", "quiz/0": "passed"}
    assert loaded.run.arms == ("run",)


def test_other_layouts_of_swebench(write):
    old = {"no_generation": ["c"], "generated": ["a", "b"], "resolved": ["a"]}
    assert outcomes(read(write("a.json", old))) == {"a": "passed", "b": "missed", "c": "missed"}
    marks = {"a__b-1": True, "a__b-2": False}
    assert list(outcomes(read(write("a.json", marks))).values()) == ["passed", "missed"]
    hosted = {"resolved_ids": ["a"], "unresolved_ids": [], "failed_ids": ["b"]}
    loaded = read(write("a.json", hosted | {"pending_instances": 1}))
    assert (outcomes(loaded)["b"], "pending" in loaded.run.cut) == ("errored", True)


@pytest.mark.parametrize("key", ["resolved", "resolved_ids"])
def test_a_list_of_only_the_resolved_instances_is_refused(write, key):
    assert "but not the unresolved" in refusal(write("a.json", {key: ["a"], "no_logs": []}))


def test_the_order_of_a_folders_files_does_not_choose_the_control(tmp_path):
    (tmp_path / "logs").mkdir()
    for model in "ab":
        as_archive(f"logs/{model}.eval", inspect_log(["C"], model=model))
    assert "Pick some with --arms" in refusal("logs")
    assert read("logs", arms=("b", "a")).run.arms == ("b", "a")
