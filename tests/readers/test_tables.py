import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pytest_convergence.model.rows import trial_from_row
from pytest_convergence.readers.parsing import files
from pytest_convergence.readers.parsing.delimited import DelimitedFile
from tests.readers.reading import outcomes, read, refusal

CLEAN = """task,arm,seed,passed,cost_usd,tokens,slice,citations
café,control,1,true,0.25,1200,math,2
café,new,1,false,1.125,900,math,0
"""
SEMICOLONS = """task;arm;seed;passed;cost_usd;tokens;slice;citations
café;control;1;WAHR;0,25;1.200;math;2
café;new;1;FALSCH;1,125;900;math;0
"""
SAVED_AS = {
    "semicolons and decimal commas": SEMICOLONS,
    "a separator line": "sep=;\n" + SEMICOLONS,
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "other words": CLEAN.replace("true", "PASS").replace("false", "No"),
    "other header": CLEAN.replace("task,arm", "TASK,Arm ").replace("cost_usd", "Cost (USD)"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,,,,,\n  \n"),
    "title": 'Task, by "arm\n# exported today\n\n' + CLEAN,
    "spaces": CLEAN.replace(",", " , "),
    "thousands": CLEAN.replace("1200", '"1,200"').replace("0.25", "$0.25"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "separate accent": CLEAN.replace("é", "e\u0301", 1),
    "slice in other case": CLEAN.replace("math,0", "Math,0"),
    "whole numbers with a point": CLEAN.replace(",1,", ",1.0,"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_is_saved(write, form):
    clean = read(write("clean.csv", CLEAN))
    assert [(t.passed, t.cost_usd, t.tokens) for t in clean.trials] == [
        (True, 0.25, 1200),
        (False, 1.125, 900),
    ]
    assert read(write("saved.CSV", SAVED_AS[form])) == clean


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (CLEAN.replace("false", "maybe"), "line 3: `passed`: expected true or false, not `maybe`"),
        (CLEAN.replace("false", ""), "line 3: `passed` has no value"),
        (CLEAN.replace("900", "#DIV/0!"), "line 3: `tokens`: expected a number"),
        (CLEAN.replace("900", "inf"), "line 3: `tokens`: expected a number"),
        (CLEAN.replace("900", "-1"), "line 3: `tokens` cannot be"),
        (CLEAN.replace("new,1", "new,1.5"), "line 3: `seed`: expected a whole number"),
        (CLEAN.replace("new", ""), "line 3: `arm` has no value"),
        (CLEAN.replace("new", "Control"), "line 3: a duplicate of r.csv, line 2"),
        (CLEAN.replace("café,new", "other,new"), "no task in common"),
        (CLEAN.replace("0.25", "0,25"), "line 2: this row has 9 cells"),
        (CLEAN.replace("math,0", '"math,0'), "line 3: this row cannot be read"),
        (CLEAN.replace("tokens", "Passed"), "line 1: two columns are called `passed`"),
        (CLEAN.replace("task", "question"), "--column task=NAME: `question`"),
        (CLEAN.encode("cp1252"), 'Save As with the type "CSV UTF-8"'),
        ('task,passed,tokens\n1,1,"1,500"\n', "line 2: `tokens`: `1,500` may be 1500 or 1.5"),
        ("task,score\n1,4\n2,5\nTotal,9\n", "line 4: this looks like a row of totals"),
        ('task,passed,output\n1,1,"two\nlines"\n2,?,x\n', "line 4: `passed`"),
        ("task,passed\n", "holds no trials"),
        ("\n\n", "is empty"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(write, command, content, expected):
    ended = command("compare", write("r.csv", content))
    assert ended.code == 2
    assert "r.csv" in ended.err
    assert expected in ended.err


def test_columns_of_other_names_are_mapped(write):
    path = write("r.csv", "Question ID,task,model,ok\nq1,math,a,y\nq1,math,b,n\n")
    columns = {"task": "question_id", "arm": "model", "passed": "ok"}
    assert [(*t.key, t.passed) for t in read(path, columns=columns).trials] == [
        ("q1", "a", 1, True),
        ("q1", "b", 1, False),
    ]
    assert "Did you mean `model`?" in refusal(path, columns={**columns, "arm": "modle"})


def test_errors_and_skips_may_stand_under_passed(write):
    loaded = read(write("r.csv", "task,passed\na,ERROR\nb,skipped\nc,fail\nd,ok\n"))
    assert outcomes(loaded) == {"a": "errored", "b": "void", "c": "missed", "d": "passed"}


def test_a_column_with_some_text_is_no_metric_unless_the_settings_name_it(write):
    path = write("r.csv", "task,passed,Depth\na,1,3\nb,1,4\nc,1,lots\n")
    loaded = read(path)
    assert [trial.metrics for trial in loaded.trials] == [None] * 3
    assert "`Depth` is left out" in loaded.run.notes[0]
    assert "line 4: `Depth`" in refusal(path, settings={"metrics": {"depth": {"max": 5}}})


def test_blank_and_nan_are_not_measured(write):
    loaded = read(write("r.csv", "task,passed,score\na,1,NaN\nb,1,\nc,1,n/a\nd,1,0\n"))
    assert [trial.score for trial in loaded.trials] == [None, None, None, 0]


def test_a_row_without_passed_does_not_pass_among_rows_that_have_it(write):
    rows = [{"task": 1, "passed": False, "score": 1}, {"task": 2, "score": 1}]
    assert "line 2: `passed` has no value" in refusal(write("r.jsonl", rows))


@pytest.mark.parametrize("name", ["r.json", "r.jsonl", "r.log"])
@pytest.mark.parametrize(
    "content",
    [
        '{"task": 1, "passed": 1, "x": NaN}\n\n{"task": 2.0, "passed": "no"}',
        '[\n{"task": 1, "passed": true},\n{"task": "2", "passed": 0.0}\n]',
        '{"trials": [{"task": 1, "passed": true}, {"task": 2, "passed": false}]}',
    ],
)
def test_json_is_read_by_its_content(write, name, content):
    assert outcomes(read(write(name, content))) == {"1": "passed", "2": "missed"}


def test_quotes_in_a_tab_separated_file_are_text_unless_they_enclose_a_cell(write):
    path = write("r.tsv", 'id\tnote\n1\t"wide" MLP\n2\t"a ""b"""\n3\t5" disk\n')
    assert [row["note"] for _, row in DelimitedFile(path, ["id"])] == [
        '"wide" MLP',
        'a "b"',
        '5" disk',
    ]


def test_a_cell_may_be_longer_than_the_csv_modules_default(write):
    loaded = read(write("r.csv", f"task,passed,output\na,1,{'x' * 300_000}\n"))
    assert loaded.trials[0].output_bytes == 300_000


def test_endless_lines_and_nesting_are_refused(write, monkeypatch):
    assert "nested too deeply" in refusal(write("r.json", "[" * 200_000 + "]" * 200_000))
    monkeypatch.setattr(files, "MAX_LINE_CHARS", 1000)
    assert "a line of over 1,000" in refusal(write("r.csv", "x" * 2000))


def test_lone_surrogates_and_any_script_reach_the_report(write, command):
    rows = [{"task": "問\ud800", "arm": arm, "passed": True, "output": "\udc00"} for arm in "да"]
    report = command("compare", write("r.jsonl", rows), "--json").json
    assert report["comparisons"][0]["rows"][0]["task"] == "問\\ud800"


amounts = st.none() | st.floats(0, 1e9) | st.integers(0, 10**6)
rows = st.fixed_dictionaries(
    {
        "seed": st.integers(-5, 2**62),
        "passed": st.booleans(),
        "cost_usd": amounts,
        "score": amounts,
        "own": amounts,
        "critical": st.booleans(),
        "hallucination": st.none() | st.booleans(),
        "slice": st.sampled_from([None, "a", "b"]),
    }
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(rows, min_size=1, max_size=6))
def test_whole_columns_give_the_trials_that_single_rows_do(write, rows):
    rows = [{"task": f"t{number}", "arm": "a", **row} for number, row in enumerate(rows)]
    text = io.StringIO()
    csv.writer(text).writerows([rows[0], *([row[name] for name in rows[0]] for row in rows)])
    expected = list(map(trial_from_row, rows))
    assert read(write("r.csv", text.getvalue())).trials == expected
    assert read(write("r.jsonl", rows)).trials == expected


@pytest.mark.parametrize(
    "content",
    [
        "| task | score |\n|:---|---:|\n| a | 0.07 |\n| b | 0.125 |\n",
        "task,score\na,0.07\ntask,score\nb,0.125\n",
        "task;score\na;7%\nb;12,5 %\n",
    ],
)
def test_markdown_joined_files_and_percentages(write, content):
    trials = read(write("r.txt", content)).trials
    assert [(trial.task, trial.score) for trial in trials] == [("a", 0.07), ("b", 0.125)]


def test_a_pass_mark_under_another_name_is_not_left_to_gate_nothing(write):
    path = write("r.csv", "task,Success,score\na,no,3\n")
    assert "--column passed=NAME" in refusal(path)
    assert not read(path, columns={"passed": "Success"}).trials[0].passed
    assert read(path, settings={"metrics": {"success": {"better": "higher"}}}).trials[0].passed


def test_a_blank_score_is_one_unmeasured_trial(write):
    assert outcomes(read(write("r.csv", "task,score\na,1\nb,\n"))) == {"a": "passed", "b": "void"}


def test_an_output_that_is_not_text_is_kept_as_json(write):
    rows = [{"task": n, "passed": True, "output": v} for n, v in enumerate([{"a": "é"}, 4])]
    assert [trial.output for trial in read(write("r.jsonl", rows)).trials] == ['{"a": "é"}', "4"]
