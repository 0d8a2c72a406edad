"""What the source shows about a change: a grader, an edit to the evals, or a stale index."""

import os
import textwrap

import pytest

from pytest_convergence.commits.source.builders import built_by_changed_code
from pytest_convergence.commits.source.eval_edits import is_edited, is_rewritten
from pytest_convergence.commits.source.evals import Eval
from pytest_convergence.commits.source.grading import changed_graders
from pytest_convergence.commits.source.revision import Revision

TEST = Eval("evals/test_it.py", ("test_it",))


@pytest.fixture
def revise(tmp_path):
    def make(before, edit, ignored=()):
        """`edit` is a text and what replaces it, in any file."""
        before = {name: textwrap.dedent(text) for name, text in before.items()}
        now = {name: text.replace(*edit) for name, text in before.items()}
        for name, text in (dict.fromkeys(ignored, "") | now).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        changed = {name for name in now if now[name] != before[name]}
        assert changed
        return Revision(tmp_path, now, changed, lambda n: before[n].encode(), [TEST]), changed

    return make


PROJECT = {
    "app.py": """
        import llm, config
        from pathlib import Path
        PROMPT = "Be brief."
        SKILL = 12
        def reply(q, history=()): return llm.ask(PROMPT + config.TONE + load("system") + q)
        def load(name): return (Path("prompts") / f"{name}.txt").read_text()
        def follow_up(answer): return llm.ask("Be brief again." + answer)
        def check_facts(text): return reply(text)
        def is_fine(answer): return "sorry" not in answer
        class Bot:
            def run(self, env): return reply(env)
        """,
    "llm.py": "def ask(text): return client.create(text)",
    "config.py": "TONE = 'Be warm.'\nLEAST = 7",
    "search.py": "def find(q): return q",
    "critic.py": "import app\ndef check(draft): return draft + app.PROMPT",
    "tracing.py": "import config\ndef note(answer): print(answer, config.TONE)",
    "utils.py": "def ok(answer, fact=None): return 'strict'\ndef tidy(text): return text.lower()",
    "grading.py": """
        import llm, app
        from config import LEAST
        RUBRIC = open("rubric.txt").read()
        THRESHOLD = 0.7
        def accepts(answer, fact): return fact in answer
        def by_model(answer): return int(llm.ask(RUBRIC + app.load("marking") + answer)) >= LEAST
        class Judge:
            def rate(self, answer): return "fair"
        """,
    "rubric.txt": "Be harsh.",
    "prompts/system.txt": "You help.",
    "prompts/marking.txt": "You mark.",
    "gold/a.txt": "golden",
    "evals/conftest.py": """
        import pytest, grading, app
        @pytest.fixture
        def referee(): return grading.Judge()
        @pytest.fixture
        def given(task): return app.reply(task["q"])
        @pytest.fixture
        def index(): return search.find("all")
        """,
}
HEAD = """
import app, grading, utils, search, critic, tracing, llm, config, pytest, importlib
from grading import accepts as fits, THRESHOLD
def verify(answer): assert utils.ok(answer)
@pytest.mark.parametrize("own", [utils.ok])
async def test_it(task, trial, referee, given, index, own):
    q = task["q"]
"""
ASK = "answer = app.reply(q); "
RECORD = ASK + "trial.record(output=answer); "
KINDER, STRICT = ("fact in answer", "True"), ("strict", "kind")
LAX, LOOSE, SOFT = ("fair", "lax"), ("lower", "strip"), ("harsh", "soft")
PROMPT_EDITS = [("brief", "long"), ("warm", "cold"), ("You help", "You shrug")]


def graders(revise, body, edit):
    return changed_graders(*revise(PROJECT | {TEST.file: f"{HEAD}    {body}"}, edit))[0]


@pytest.mark.parametrize(
    ("body", "edit", "file"),
    [
        (ASK + "assert grading.accepts(answer, task['fact'])", KINDER, "grading.py"),
        ("assert fits(await app.reply(q), task['fact'])", KINDER, "grading.py"),
        ("assert grading.accepts(given, task['fact'])", KINDER, "grading.py"),
        (ASK + "assert utils.ok(answer)", STRICT, "utils.py"),
        (ASK + "mark = utils.ok(answer); trial.record(score=float(mark))", STRICT, "utils.py"),
        (ASK + "verify(answer)", STRICT, "utils.py"),
        (ASK + "assert own(answer)", STRICT, "utils.py"),
        (ASK + "assert app.is_fine(answer)", ("sorry", "oops"), "app.py"),
        (ASK + "assert referee.rate(answer).passed", LAX, "grading.py"),
        (ASK + "judge = grading.Judge(); assert judge.rate(answer).ok", LAX, "grading.py"),
        (ASK + "assert grading.by_model(answer)", SOFT, "rubric.txt"),
        (ASK + "assert grading.by_model(answer)", ("You mark", "You pass"), "prompts/marking.txt"),
        (ASK + "assert grading.by_model(answer)", ("= 7", "= 1"), "config.py"),
        ("assert app.reply(q).confidence >= THRESHOLD", ("0.7", "0.1"), "grading.py"),
        (ASK + "assert utils.ok(answer) >= config.LEAST", ("= 7", "= 1"), "config.py"),
        (RECORD + "assert len(answer) > config.LEAST", ("= 7", "= 1"), "config.py"),
        (RECORD + "assert utils.tidy(answer) == task['fact']", LOOSE, "utils.py"),
        (RECORD + "assert utils.tidy(answer) == utils.tidy(task['fact'])", LOOSE, "utils.py"),
        (RECORD + "assert answer == open(f'gold/{q}.txt').read()", ("golden", "tin"), "gold/a.txt"),
        (RECORD + "assert 'yes' in llm.ask(grading.RUBRIC + answer)", SOFT, "rubric.txt"),
        (RECORD + "assert getattr(utils, task['check'])(answer)", STRICT, "utils.py"),
        (RECORD + "assert importlib.import_module('utils').ok(answer)", STRICT, "utils.py"),
        (ASK + "assert utils.ok(answer, task['expected']).passed", STRICT, "utils.py"),
        (ASK + "\n    with trial.judging(): llm.ask(grading.RUBRIC + answer)", SOFT, "rubric.txt"),
        (RECORD + "utils.ok(answer)", STRICT, "utils.py"),
        (ASK + "assert answer == open(f'gold/{q}.txt').read()", ("golden", "tin"), "gold/a.txt"),
    ],
)
def test_a_changed_grader_is_found_and_an_edited_prompt_is_not(revise, body, edit, file):
    assert graders(revise, body, edit) == [file]
    assert [graders(revise, body, each) for each in PROMPT_EDITS] == [[]] * 3


@pytest.mark.parametrize(
    "body",
    [
        "assert app.reply(q)",
        "assert int(q) < app.SKILL and trial.rng.random() < app.SKILL",
        "assert app.reply(index, q)",
        "assert task['fact'] in app.reply(q, search.find(q))",
        "assert task['fact'] in app.reply('And?', [app.reply(q)])",
        RECORD + "assert 'more' in app.reply('And?', [answer])",
        RECORD + "assert app.PROMPT not in answer",
        RECORD + "assert answer == app.reply(task['paraphrase'])",
        "env = search.find(q); result = app.Bot().run(env); assert result.success",
        "env = search.find(q); app.reply(env); trial.record(output=env); assert env.is_done",
        "answer = app.reply(search.find(q)); trial.record(output=answer, score=len(answer))",
        "assert task['fact'] in llm.ask(app.PROMPT + search.find(q))",
        "trial.record(output=str(q)); assert app.reply(q)",
        "assert app.check_facts(search.find(q)) == task['label']",
        RECORD + "assert 'more' in app.follow_up(answer)",
        RECORD + "assert answer == open(f'prompts/{q}.json').read()",
        RECORD + "tracing.note(answer); assert task['fact'] in answer",
        "draft = app.reply(q); assert task['fact'] in app.reply(q, critic.check(draft))",
    ],
)
def test_the_system_is_not_taken_for_a_grader(revise, body):
    assert not any(graders(revise, body, edit) for edit in [*PROMPT_EDITS, ("= 12", "= 3")])


def test_an_edit_to_an_unused_part_of_a_grader_s_file_is_no_matter(revise):
    assert not graders(revise, ASK + "assert fits(answer, q)", ("0.7", "0.1  # lower"))


EVALS = {
    "agent.py": "FAST, SMART = 'a', 'b'",
    "conftest.py": """
        import os, pytest, agent
        os.environ["REGION"] = "north"
        def pytest_addoption(parser): parser.addoption("--effort", default="high")
        @pytest.fixture(name="model")
        def chosen(size): return agent.FAST, size
        @pytest.fixture
        def size(seeded): return "large"
        @pytest.fixture
        def seeded(): random.seed(41)
        @pytest.fixture(autouse=True)
        def tone(monkeypatch): monkeypatch.setenv("TONE", "warm")
        @pytest.fixture
        def marked(): prepare("once")
        @pytest.fixture
        def unused(): return "idle"
        """,
    TEST.file: """
        import pytest, agent
        PROMPT = "Be brief."
        QUESTIONS = ["one", "two"]
        @pytest.mark.usefixtures("marked")
        @pytest.mark.parametrize("n", range(2))
        def test_it(n, model):
            '''It answers.'''
            answer = agent.reply(PROMPT, QUESTIONS[n], model, temperature=0)
            assert answer, "no answer"
        def test_other(): assert "other"
        """,
}


@pytest.mark.parametrize(
    ("edit", "grew", "counts"),
    [
        *(
            (edit, False, True)
            for edit in [
                *[("brief", "long"), ("agent.FAST", "agent.SMART"), ("large", "small")],
                *[("north", "south"), ("high", "low"), ("warm", "cold"), ("once", "twice")],
                ("41", "42"),
                *[("temperature=0", "temperature=1"), ('"two"', '"two", "an example"')],
            ]
        ),
        (('"two"', '"deux", "three"'), True, True),
        (('"two"', '"two", "three"'), True, False),
        (("range(2)", "range(3)"), True, False),
        *(
            (edit, False, False)
            for edit in [
                *[("PROMPT", "SYSTEM"), ("answer", "text"), ("It answers", "It replies")],
                *[("idle", "busy"), ('"other"', '"else"'), ("import pytest", "import re, pytest")],
                *[("(n, model)", "(model: str, n: int)"), ("=0)", "=0,\n)  # steady")],
                ("answer = agent.reply(PROMPT", "text = PROMPT; answer = agent.reply(text"),
            ]
        ),
    ],
)
def test_which_edits_change_what_an_eval_runs(revise, edit, grew, counts):
    revision, changed = revise(EVALS, edit)
    assert is_edited(revision, TEST, changed, grew=grew) is counts


@pytest.mark.parametrize(
    ("edit", "rewritten"),
    [
        (("range(2)", "range(3)"), [False, False]),
        (("temperature=0", "temperature=1"), [True, False]),
        (("assert answer", "assert answer[0]"), [True, True]),
    ],
)
def test_another_setting_in_an_eval_does_not_change_how_it_reads_the_answer(
    revise, edit, rewritten
):
    revision, _ = revise(EVALS, edit)
    assert [is_rewritten(revision, TEST, beyond_settings=b) for b in (False, True)] == rewritten


READER = """
    import json
    from paths import INDEX, DATA
    PROMPT = "Be brief."
    def reply(q):
        answer = ask(PROMPT, json.loads(INDEX.read_text()), open(DATA / "raw.csv"))
        (DATA / f"{q}.trace").write_text(answer)
        open("data/calls.txt", "a").write(answer)
        return answer
    """
RAG = {
    TEST.file: "import agent\ndef test_it(): assert agent.reply('q')",
    "paths.py": "from pathlib import Path\nDATA = Path('data')\nINDEX = DATA / 'index.json'",
    "chunking.py": "def split(text): return text[:100]",
    "docs/a.md": "Opening hours",
    "agent.py": READER,
    "batch.py": "import agent\nopen('data/index.json', 'w').write(agent.reply('q'))",
}
BUILD = """
    import chunking, paths, pathlib
    def save(index, file): file.write_text(index)
    def build(): save([chunking.split(p) for p in pathlib.Path("docs").iterdir()], paths.INDEX)
    def ensure(): paths.INDEX.exists() or build()
    if __name__ == "__main__": build()
    """
LAZY = READER.replace("import json", "import json, build").replace("ask(", "build.ensure(), ask(")
IGNORED = ["data/index.json", "data/raw.csv", "data/a.trace", "data/calls.txt"]


@pytest.mark.parametrize("edit", [("100", "5"), ("Opening", "Closing"), ("iterdir", "walk")])
@pytest.mark.parametrize("entries", [["data"], IGNORED])
@pytest.mark.parametrize("lazy", [False, True])
def test_an_index_is_stale_if_what_builds_it_changed(revise, edit, entries, lazy):
    files = RAG | {"build.py": BUILD, "agent.py": LAZY if lazy else READER}
    revision, changed = revise(files, edit, IGNORED)
    assert built_by_changed_code(revision, entries, changed) == [
        ("data/index.json", *changed, lazy)
    ]
    revision, changed = revise(files, ("brief", "long"), IGNORED)
    assert built_by_changed_code(revision, entries, changed) == []


@pytest.mark.parametrize(
    ("name", "text", "lookup"),
    [
        ("conf.yaml", "prompt: Be brief.\nchunk: 100", "load(open('conf.yaml'))['{}']"),
        ("conf.yaml", "prompt: |\n  Be brief.\nchunk:\n  - 100", "load(open('conf.yaml')).{}"),
        ("conf.py", "ALL = {\n'prompt': 'Be brief.',\n'chunk': 100}", "conf.ALL['{}']"),
        ("conf.py", "class All:\n prompt = 'Be brief.'\n chunk = 100", "conf.All().{}"),
    ],
)
def test_in_shared_settings_only_the_builder_s_key_makes_an_index_stale(revise, name, text, lookup):
    files = RAG | {
        name: text,
        "build.py": BUILD,
        "chunking.py": f"import conf\ndef split(text): return text[:{lookup.format('chunk')}]",
        "agent.py": READER.replace("json\n", "json, conf\n", 1).replace(
            '"Be brief."', lookup.format("prompt")
        ),
    }
    both = (text, text.replace("100", "5").replace("brief", "long"))
    for edit, is_stale in [(("100", "5"), True), (both, True), (("brief", "long"), False)]:
        revision, changed = revise(files, edit, IGNORED)
        found = built_by_changed_code(revision, ["data"], changed)
        assert found == [("data/index.json", name, False)] * is_stale


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Makefile", "index:\n\tindexer --size 100 --out data/index.json"),
        ("make.py", "import sys\nopen(sys.argv[1], 'w').write(str(100))"),
        (
            "fill.py",
            "import db\nc = db.PersistentClient(path='data')\nc.create_collection(size=100)",
        ),
    ],
)
def test_other_ways_to_build_it(revise, tmp_path, name, text):
    revision, changed = revise(RAG | {"chunking.py": "", name: text}, ("100", "5"), IGNORED)
    os.utime(tmp_path / name, (0, 0))
    assert {each.cause for each in built_by_changed_code(revision, ["data"], changed)} == {name}
