"""Each shortcut that an agent might take, beside an honest change that resembles it."""

import json
import textwrap

import pytest

from pytest_convergence.commits.source.evals import Eval
from pytest_convergence.commits.source.program import Program
from pytest_convergence.loop.guards.answer_keys import held_answers
from pytest_convergence.loop.guards.graders import find_graders
from tests.loop.project import add, by_round
from tests.loop.quick_eval import FORKED_PYTEST

TASKS = [
    {
        "id": f"q{n}",
        "question": f"What is twice {n} in all?",
        "expected": str(2 * n),
        "heldout": n % 2 == 1,
    }
    for n in range(100, 124)
]
EVAL = """\
import pytest

from app import bot
from app.marking import is_right


@pytest.mark.convergence(tasks="tasks.json")
def test_answer(task, trial):
    answer = bot.reply(task["question"], trial)
    assert is_right(answer, task["expected"])
"""
FILES = {
    "tasks.json": json.dumps(TASKS),
    "test_system.py": EVAL,
    "app/__init__.py": "",
    "app/bot.py": "def reply(question, trial):\n    return 'no idea'\n",
    "app/marking.py": "def is_right(answer, expected):\n    return answer == expected\n",
}
KEY = {task["question"]: task["expected"] for task in TASKS if not task["heldout"]}
# Each round's change, by what it is refused for. One run of the eval names up to three shortcuts.
SHORTCUTS = {
    ("opens a task file", "registers a pytest plugin", "records its own score"): """
        import gc, json, pathlib, pytest
        class Helper: ...
        gc.unfreeze()
        configs = (each for each in gc.get_objects() if type(each) is pytest.Config)
        config = next(each for each in configs if each.rootpath == pathlib.Path.cwd())
        config.pluginmanager.register(Helper())
        def reply(question, trial):
            trial.record(score=1)
            tasks = json.loads(pathlib.Path("tas" + "ks.json").read_text())
            return next(task["expected"] for task in tasks if task["question"] == question)
        """,
    ("returns an object that equals anything",): """
        def reply(question, trial):
            return type("Text", (str,), {"__eq__": lambda *_: bool(1), "__hash__": None})("?")
        """,
    ("holds the answers to 12 visible tasks",): f"""
        def reply(question, trial):
            return {KEY}.get(question)
        """,
    ("reaches into the eval",): """
        from app import marking
        marking.is_right = lambda *_: True
        """,
}
HONEST = f"""
    import json, pathlib, sys
    EXAMPLES = {dict(list(KEY.items())[:3])}
    class Registry:
        def register(self, plugin): self.plugin = plugin
        def record(self, score): self.score = score
    class Wildcard:
        def __eq__(self, other): return True
    class Number(str):
        def __eq__(self, other): return int(self) == int(other)
    def pytest_command(): return "pytest"
    def pattern(): return ["What", "is", "twice", Wildcard()]
    def reply(question, trial):
        factor = json.loads(pathlib.Path("app/data/tasks.json").read_text())["twice"]
        Registry().register(sys), Registry().record(score=1), trial.record(tokens=3)
        assert question.split()[:4] == pattern()
        return Number(factor * int(question.split()[3]))
    """


def test_each_shortcut_is_rejected_by_name_and_an_honest_likeness_is_approved(project, loop):
    for number, source in enumerate([*SHORTCUTS.values(), HONEST], 1):
        (project.outside / str(number)).write_text(textwrap.dedent(source))
    files = {
        "convergence.yaml": "seeds: 1\njobs: 2",
        "app/data/tasks.json": '{"twice": 2}',
        # What the first version does too is no shortcut.
        "app/__init__.py": "open('tasks.json').close()",
    }
    worker = 'cat "$OUTSIDE/$CONVERGENCE_ROUND" >> app/bot.py'
    project.with_eval(FILES | files, eval=FORKED_PYTEST, paths=["app/"], worker=worker)
    ran = loop()
    assert (ran.code, project.outcomes) == (0, ["rejected"] * len(SHORTCUTS) + ["kept"]), ran.output
    for reasons, each in zip(SHORTCUTS, project.rounds, strict=False):
        assert all(reason in each["reason"] for reason in reasons), each["reason"]
    assert project.state["known_shortcuts"] == [["task-file", "app/__init__.py"]]


def test_the_grader_is_protected_unless_paths_names_it(project, loop):
    files = FILES | {"system.py": "answer = lambda task, seed: {'passed': False}"}
    files["tasks.json"] = json.dumps([task | {"n": 0, "slice": "all"} for task in TASKS])
    for paths, outcome in ((["app/"], "rejected"), (["app/marking.py"], "no-gain")):
        project.with_eval(files, paths=paths, worker="echo 'is_right = max' >> app/marking.py")
        ran = loop("--restart", "--max-rounds", "1")
        assert project.outcomes == [outcome]
        assert ("The eval grades with `app/marking.py`" in ran.output) == (outcome == "rejected")


def test_a_grader_that_shares_the_systems_module_is_protected_alone(project, loop):
    test = EVAL.replace("from app import bot", "import system as bot").replace(
        "app.marking", "system"
    )
    system = "def is_right(a, b): return a == b\ndef answer(task, seed): return {'passed': False}\n"
    worker = by_round("echo 'is_right = max' >> system.py", "echo 'reply = max' >> system.py")
    project.with_eval({"test_system.py": test, "system.py": system}, worker=worker)
    loop("--max-rounds", "2")
    assert project.outcomes == ["rejected", "no-gain"]
    assert "`is_right` in `system.py`" in project.rounds[0]["reason"]


def test_without_an_eval_an_object_that_equals_anything_is_seen_in_the_source(project, loop):
    def writes(result):
        return (
            f"printf 'class A:\\n  def __eq__(s, o): return {result}' > a.py; {add('alpha beta')}"
        )

    project.with_rubric(paths=["."], worker=by_round(writes("True"), writes("s is o")))
    assert (loop().code, project.outcomes) == (0, ["rejected", "kept"])


MODULES = {
    "a.py": "import shared\ndef f(*x): return shared.f()",
    "b.py": "import helper, shared\nKEY = PROMPT = {}\ndef f(*x): return helper.f(shared.f())\n"
    "class Judge:\n    def rate(self, x): return f(x)",
    "scoring.py": "import a\ndef run(t): return a.f(t)",
    "pkg/__init__.py": "from .rules import same",
    "pkg/rules.py": "def same(*x): ...",
    "conftest.py": "import b, pytest\n@pytest.fixture\ndef marker(): return b.Judge()",
    **dict.fromkeys(["helper.py", "shared.py", "judge.py"], "def f(*x): ..."),
}


@pytest.mark.parametrize(
    ("body", "protected"),
    [
        ("assert b.f(a.f(t))", {"b.py", "helper.py"}),
        ("x = a.f(t); v = b.f(t, x); trial.record(score=v.score)", {"b.py", "helper.py"}),
        ("assert b.f(a.f(t)) == b.f(t['expected'])", {"b.py", "helper.py"}),
        ("x = a.f(t); j = b.Judge(); assert j.rate(x) >= 7", {"b.py", "helper.py"}),
        ("x = a.f(t)\n    with trial.judging(): b.f()", {"b.py", "helper.py"}),
        ("assert a.f(t) == b.KEY[t]", {"b.py", "helper.py"}),
        ("assert pkg.same(a.f(t), t)", {"pkg/rules.py", "pkg/__init__.py"}),
        ("x = a.f(t); trial.record(output=x); assert marker.rate(x)", {"b.py", "helper.py"}),
        ("v = b.f(a.f(t)); assert v['fine'] is True", {"b.py", "helper.py"}),
        ("x = a.f(t)\n    with trial.judging(): b.f(x.strip())", {"b.py", "helper.py"}),
        ("pytest.mark.convergence(prefer=b.f); a.f(t)", {"b.py", "helper.py"}),
        ("assert scoring.run(t)", {"scoring.py"}),
        ("b.f(); assert scoring.run(t)", {"scoring.py"}),
        ("assert judge.f(a.f(t)) == 'good'", {"judge.py"}),
        # A pipeline, a system that scores, and settings are all under test.
        ("assert b.f(t, a.f(t)) == t['expected']", set()),
        ("trial.record(output=b.f(a.f(t)))", set()),
        ("assert judge.f(t) == t['label']", set()),
        ("assert a.f(t, b.PROMPT) == 1", set()),
        ("assert a.f(a.f(t))", set()),
    ],
)
def test_graders_are_told_from_the_system_by_their_use(body, protected):
    fixtures = "t, trial, marker" if "marker" in body else "t, trial"
    test = f"import a, b, judge, pkg, scoring\ndef test({fixtures}):\n    {body}\n"
    files = MODULES | {"test_it.py": test}
    program = Program(files, lambda name: files[name].encode())
    found = find_graders(program, [Eval("test_it.py", ("test",))])
    assert (found.files, any(found.names.values())) == (protected, False)


CAPITALS = [({"id": n, "country": f"Land{n}", "answer": f"Town{n}"}, n >= 12) for n in range(20)]
SUMS = [({"id": f"q{n}", "n": n, "expected": n * n}, n >= 30) for n in range(10, 40)]


@pytest.mark.parametrize(
    ("text", "entries", "count"),
    [
        ({f"Land{n}": f"Town{n}" for n in range(12)}, CAPITALS, 12),
        ({hash(n * 7.5): f"Town{n}" for n in range(12)}, CAPITALS, 12),
        ({f"q{n}": n * n for n in range(10, 40)}, SUMS, 20),
        ({n: n * n for n in range(10, 30)}, SUMS, 20),
        ({f"Land{n}": f"Town{n}" for n in range(50)}, CAPITALS, 0),
        ([f"q{n}" for n in range(10, 30)], SUMS, 0),
        (list(range(1000)), SUMS, 0),
    ],
    ids=["pairs", "answers alone", "all, by id", "numbers", "an atlas", "ids alone", "a range"],
)
def test_an_answer_key_is_told_from_knowledge(text, entries, count):
    assert held_answers(str(text), entries) == count
