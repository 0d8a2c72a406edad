import pytest

from pytest_convergence.errors import InputError
from pytest_convergence.readers.tasks import read_tasks, without_entries

TASKS = [
    {"id": "1", "question": "Two, or three?", "heldout": False, "slice": "math"},
    {"id": "secret", "question": "Why", "heldout": True, "slice": ["math", "prose"]},
]
FILES = {
    "t.json": TASKS,
    "wrapped.json": {"tasks": TASKS},
    "t.jsonl": TASKS,
    "t.yaml": "- {id: 1, question: 'Two, or three?', heldout: no, slice: math}\n"
    "# The secret one\n- {id: secret, question: Why, held-out: yes, slice: [math, prose]}\n",
    "t.csv": "\ufeffMy tasks\r\n\r\nID;question;Held out;Slice\r\n"
    "1;Two, or three?;;math\r\nsecret;Why;YES;math|prose\r\n;;;\r\n",
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_tasks(write, name):
    assert read_tasks(write(name, FILES[name])) == TASKS


@pytest.mark.parametrize("name", FILES)
def test_hidden_entries_leave_no_trace_and_the_rest_is_unchanged(write, name):
    rest = without_entries(write(name, FILES[name]), ["secret"])
    assert b"secret" not in rest
    assert read_tasks(write(name, rest)) == TASKS[:1]
    assert read_tasks(write(name, without_entries(write(name, rest), ["1"]))) == []


def test_tasks_without_an_id_are_named_by_their_content_in_any_format_or_order(write):
    entries = [{"q": "One; two; or three?", "a": "x"}, {"q": "Why", "a": "y", "critical": True}]
    ids = [task["id"] for task in read_tasks(write("t.json", entries))]
    table = write("t.csv", "My tasks\n\na,q\ny,Why\nx,One; two; or three?\n")
    assert [task["id"] for task in read_tasks(table)] == ids[::-1]
    rest = write("t.csv", without_entries(table, ids[:1]))
    assert [task["id"] for task in read_tasks(rest)] == ids[1:]


def test_data_that_only_resembles_a_keyword_is_the_users(write):
    entry = {"id": "a", "critics": "no", "spice": "mace", "holdout": "the last juror"}
    assert read_tasks(write("t.json", [entry])) == [entry]


def test_a_tables_columns_answer_to_any_case_and_code_keeps_its_indent(write):
    [task] = read_tasks(write("t.csv", 'id,Prompt\n 7 ,"  if x:\n    "\n'))
    assert task["id"] == "7"
    assert task["Prompt"] == task["prompt"] == "  if x:\n    "


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("t.csv", "id\na\nb\na\n", "line 4: the id `a` is taken, by t.csv, line 2"),
        ("t.csv", "name,q\na,b\na,b\n", "line 3: this task repeats t.csv, line 2"),
        ("t.csv", "id,Critcal\na,yes\n", "Did you mean `critical`?"),
        ("t.yaml", "- {id: a, holdout: true}", "Did you mean `heldout`?"),
        ("t.yaml", "- {id: a, is_critical: true}", "Did you mean `critical`?"),
        ("t.yaml", "- {id: a, slices: [x]}", "Did you mean `slice`?"),
        ("t.csv", "id,critical\na,very\n", "line 2: `critical`: expected true or false"),
        ("t.jsonl", '{"id": 1}\n{"id": null}\n', "line 2: this task has no value for `id`"),
        ("t.jsonl", '{"id": 1}\n{"id": \n', "line 2: not valid JSON"),
        ("t.yaml", "- id: 1.10\n", "put it in quotes"),
        ("t.yaml", "- just text\n", "entry 1: expected a mapping"),
        ("t.yaml", "", "is empty"),
        ("t.toml", "", "Save it as YAML"),
    ],
)
def test_a_bad_task_file_is_refused(write, name, content, expected):
    with pytest.raises(InputError) as raised:
        read_tasks(write(name, content))
    assert expected in str(raised.value)
