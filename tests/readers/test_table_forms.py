"""Tables in other shapes than one numbered row for each trial."""

import csv
import io
import sys

import pytest

from tests.readers.reading import outcomes, read, refusal

ARMS = ("old", "new")
FORMS = {
    "long": [
        ["task", "arm", "passed", "score", "error"],
        [1, "old", True, 0.5, None],
        [1, "new", False, 1.125, "timed out, twice"],
    ],
    "wide": [["task", "old", "new"], [1, True, False], [2, False, None]],
    "wide scores": [["task", "old", "new"], [1, 0.25, 1.125], [2, 3, 0.5]],
    "winners": [["task", "winner"], [1, "new"], [2, "tie"], [3, "old"], [4, None]],
    "repeats": [["task", "arm", "run", "passed"]]
    + [[1, arm, run, run == 1] for arm in ARMS for run in (2, 1)],
}


def as_csv(rows, separator=",", cell=str):
    text = io.StringIO()
    cells = [["" if value is None else cell(value) for value in row] for row in rows]
    csv.writer(text, delimiter=separator).writerows(cells)
    return text.getvalue()


def in_german(value):
    return {"True": "WAHR", "False": "FALSCH"}.get(str(value), str(value).replace(".", ","))


def as_workbook(name, **sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(name)
    return name


def as_parquet(name, rows):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    columns = dict(zip(rows[0], map(list, zip(*rows[1:], strict=True)), strict=True))
    parquet.write_table(pyarrow.table(columns), name)
    return name


@pytest.mark.parametrize("form", FORMS)
def test_a_form_reads_the_same_however_a_spreadsheet_saved_it(write, form):
    rows = FORMS[form]
    titled = [["Our results"], [], [title.title() for title in rows[0]], *rows[1:]]
    clean = read(write("clean.csv", as_csv(rows)), arms=ARMS)
    for path in (
        write("german.csv", as_csv(titled, ";", in_german).encode("utf-8-sig")),
        write("unicode.txt", as_csv(rows, "\t").encode("utf-16")),
        write("digits.csv", as_csv(rows, cell=lambda v: int(v) if type(v) is bool else v)),
        write("rows.jsonl", [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]),
        as_workbook("r.xlsx", results=[[None, *row] for row in titled]),
        as_parquet("r.parquet", rows),
    ):
        assert read(path, arms=ARMS).trials == clean.trials, path


def test_a_column_for_each_arm(write):
    path = write("r.csv", "task,slice,control,candidate\na,x,1,0\nb,y,error,\n")
    assert [(t.arm, t.slice, t.outcome) for t in read(path).trials] == [
        ("control", ("x",), "passed"),
        ("control", ("y",), "errored"),
        ("candidate", ("x",), "missed"),
        ("candidate", ("y",), "void"),
    ]
    assert "Did you mean `candidate`?" in refusal(path, arms=("control", "candidat"))


def preferences(loaded):
    return [(t.metrics or {}).get("preference") for t in loaded.trials if t.arm == "new"]


def test_a_column_of_winners(write):
    path = write("r.csv", as_csv(FORMS["winners"]))
    assert preferences(read(path, arms=ARMS)) == [1, 0.5, 0, None]
    assert "--arms, the control first: `new`, `old`" in refusal(path)
    assert "line 2: the winner `new` is none of" in refusal(path, arms=("old", "nwe"))
    votes = "task,model_a,model_b,winner\n1,old,new,model_a\n1,new,old,model_a\n2,x,new,tie\n"
    assert preferences(read(write("r.csv", votes), arms=ARMS)) == [0, 1]


@pytest.mark.parametrize(
    ("title", "cells", "expected"),
    [
        ("error", ["", "429 from the registry", "none", "AssertionError: 1 != 2"], "memm"),
        ("Error message", ["ok", "failed", "0", "1"], "meme"),
        ("judge_error", ["", "503", "", "TRUE"], "mvmv"),
        ("status", ["done", "timeout", "failed", "Error"], "meme"),
        ("termination_reason", ["user_stop", "api_error", "AssertionError", "timed out"], "meme"),
        ("error", ["0", "1", "0.25", "3"], "mmmm"),
    ],
)
def test_a_row_with_an_error_is_no_wrong_answer(write, title, cells, expected):
    path = write(
        "r.csv", as_csv([["task", "passed", title], *([n, 0, c] for n, c in enumerate(cells))])
    )
    assert "".join(trial.outcome[0] for trial in read(path).trials) == expected
    assert set(outcomes(read(path, columns={"message": title})).values()) == {"missed"}


def test_errors_that_are_nested_renamed_or_of_one_arm(write):
    rows = [
        {"task": "a", "passed": False, "info": {"error": "429"}},
        {"task": "b", "passed": False, "bug": {"error": "KeyError"}, "oops": "503"},
    ]
    assert outcomes(read(write("r.jsonl", rows))) == {"a": "errored", "b": "missed"}
    assert outcomes(read("r.jsonl", columns={"judge_error": "oops"}))["b"] == "void"
    wide = write("r.csv", "task,old,new,Old error,error\na,0,0,down,\nb,0,1,,down\n")
    assert "".join(trial.outcome[0] for trial in read(wide, arms=ARMS).trials) == "eemp"


def test_repeats_in_a_table_with_the_errors_of_one_arm(write):
    path = write("r.csv", "task,old,new,old_error\na,0,1,down\na,1,1,\nb,0,0,\nb,0,0,\n")
    assert "".join(trial.outcome[0] for trial in read(path, arms=ARMS).trials) == "epmmppmm"


def test_a_column_is_judged_by_all_of_its_rows_and_not_the_first(write):
    early = [{"task": n, "passed": False, "error": None} for n in range(600)]
    late = {"task": "last", "passed": False, "error": 0.25, "topic": "maths"}
    last = read(write("r.jsonl", [*early, late]), columns={"slice": "topic"}).trials[-1]
    assert (last.outcome, last.metrics, last.slice) == ("missed", {"error": 0.25}, ("maths",))
    exit_codes = write("r.csv", "task,passed,error\na,0,137\nb,0,no space left\n")
    assert set(outcomes(read(exit_codes)).values()) == {"errored"}


@pytest.mark.parametrize("kept", [str, lambda text: {"turns": [text]}])
def test_a_long_cell_that_is_left_out_still_tells_a_repeat_from_a_copy(write, kept):
    def rows(ends):
        logs = [(task, kept("x" * 500 + task + end)) for task in "ab" for end in ends]
        return [{"task": task, "passed": True, "log": log} for task, log in logs]

    assert [trial.seed for trial in read(write("r.jsonl", rows("12"))).trials] == [1, 2, 1, 2]
    assert "a duplicate" in refusal(write("r.jsonl", rows("11")))


def test_a_metric_with_a_dot_may_be_absent_from_repeats(write):
    rows = [{"task": "a", "passed": True, "run_id": run} for run in "xy"]
    loaded = read(write("r.jsonl", rows), settings={"metrics": {"a.b": {"better": "higher"}}})
    assert [trial.seed for trial in loaded.trials] == [1, 2]


def test_advice_on_repeats_works_as_it_is_typed(write):
    path = write("r.csv", "task,old,new,the day\na,1,1,1\na,0,1,2\nb,1,0,1\nb,1,1,2\n")
    advice = refusal(path, arms=ARMS)
    assert ("--column 'seed=the day'" in advice, "arm=" in advice) == (True, False)
    assert len(read(path, arms=ARMS, columns={"seed": "the day"}).trials) == 8


def test_columns_that_are_left_out_are_named(write):
    rows = [{"task": 1, "passed": True, "note": "hi", "purpose": "chat", "extra": {"a": 1}, "n": 2}]
    assert "`note`, `purpose`, `extra`." in read(write("r.jsonl", rows)).run.notes[0]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("task,passed,run_id\na,1,y\na,1,x\nb,0,z\n", [2, 1, 1]),
        ("task,passed\na,1\na,0\nb,1\nb,1\n", [1, 2, 1, 2]),
        ("task,passed,run_id\na,1,x\na,1,y\na,1,x\n", "a duplicate"),
        ("task,passed\na,1\nb,0\na,1\nb,0\n", "a duplicate"),
        ("task,passed\na,0\nb,0\na,1\n", "a duplicate"),
        ("task,passed,model,run_id\na,1,big,1\na,0,small,2\n", "--column arm=model"),
        ("task,passed,heat\na,1,0\na,0,0.7\nb,1,0\nb,1,0.7\n", "--column arm=heat"),
    ],
)
def test_repeats_are_seeds_and_copies_are_refused(write, content, expected):
    path = write("r.csv", content)
    if isinstance(expected, str):
        assert expected in refusal(path)
    else:
        assert [trial.seed for trial in read(path).trials] == expected


def test_any_column_may_be_given_as_the_seed(write):
    path = write("r.csv", "task,passed,day\na,1,tue\na,0,mon\nb,1,tue\nb,1,mon\n")
    assert "--column seed=day" in refusal(path)
    assert [t.seed for t in read(path, columns={"seed": "day"}).trials] == [2, 1, 2, 1]


def test_an_input_pairs_the_rows_unless_it_is_the_prompt_under_test(write):
    old = write("old.csv", "task,input,passed\n1,a,1\n2,b,0\n")
    shuffled = read(old, write("new.csv", "task,input,passed\n1,b,0\n2,a,1\n"))
    assert {(t.task, t.input) for t in shuffled.trials} == {("1", "a"), ("2", "b")}
    assert read(old, write("new.csv", "task,input,passed\n1,a,1\n2,easy,1\n")).run.cut
    assert not read(old, write("new.csv", "task,input,passed\n1,Say a,1\n2,Say b,1\n")).run.cut


def test_tasks_with_one_input_are_paired_in_the_order_of_their_files(write):
    old, new = (
        write(f"{arm}.jsonl", [{"task": f"{arm}{n}", "input": "q", "score": n} for n in range(9)])
        for arm in ARMS
    )
    assert {(t.task, t.score) for t in read(old, new).trials} == {(f"old{n}", n) for n in range(9)}


def test_the_advice_on_nested_json_leads_to_a_result(write):
    rows = [{"id": "a", "trial": 0, "info": {"ok": True, "grade": 0.7, "why": "fine"}}]
    path = write("r.json", {"name": "x", "run": {"cases": rows, "tags": ["t"]}})
    assert "not a format that I read" in refusal(path)
    assert "--rows: `run.cases`." in refusal(path)
    assert "--column task=NAME: `id`" in refusal(path, rows="run.cases")
    advice = refusal(path, rows="run.cases", columns={"task": "id"})
    assert "passed=NAME: `info.ok`. For a score, give --column score=NAME: `info.grade`." in advice
    [trial] = read(path, rows="run.cases", columns={"task": "id", "score": "info.grade"}).trials
    assert (trial.task, trial.score) == ("a", 0.7)
    rows = [{"trial": 0, "key": number, "reward": number / 2} for number in range(2)]
    assert "task=NAME: `key`." in refusal(write("r.json", rows))
    assert "--" not in refusal(write("r.json", {"accuracy": 0.5}))
    assert "--" not in refusal(write("r.csv", "task,note\na,hello\n"))


@pytest.mark.filterwarnings("error")
def test_a_workbook_with_a_merged_title_is_read_without_a_warning():
    book = pytest.importorskip("openpyxl").Workbook()
    for row in (["Our results"], *FORMS["long"]):
        book.active.append(row)
    book.active.merge_cells("A1:E1")
    book.save("r.xlsx")
    assert [trial.outcome for trial in read("r.xlsx").trials] == ["passed", "errored"]


def test_a_workbook_needs_its_sheet_named_and_its_library(write, monkeypatch):
    path = as_workbook("r.xlsx", notes=[["hello"]], results=FORMS["long"])
    assert "--rows: `notes`, `results`" in refusal(path)
    assert len(read(path, rows="results").trials) == 2
    for name in ("torn.xlsx", "torn.parquet"):
        assert "cannot be read" in refusal(write(name, "PK"))
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    assert "pytest-convergence[tables]" in refusal(path)
