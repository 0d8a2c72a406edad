"""The marker, the fixtures, task files and the recorder."""

import json

import pytest

from tests.plugin.project import LOG


def test_each_task_runs_in_each_arm_with_each_seed_and_the_arms_interleave(project):
    project.eval("assert type(arm) is str and (trial.arm, trial.seed) == (arm, seed)", tasks=2)
    trials = project.run("--arms a,b --seeds 2").trials
    assert sorted((t["task"], t["arm"], t["seed"]) for t in trials if t["passed"]) == [
        (f"test_eval.py::test_it[{n}]", arm, seed)
        for n in (0, 1)
        for arm in "ab"
        for seed in (1, 2)
    ]
    for first, second in zip(trials[::2], trials[1::2], strict=True):
        assert (first["task"], first["seed"]) == (second["task"], second["seed"])
    assert {trial["arm"] for trial in trials[::2]} == {"a", "b"}, "one arm always goes first"


def test_without_arms_an_eval_runs_once_under_the_first_arm_and_a_miss_fails(project):
    project.write("convergence.yaml", "arms: {old: {k: 1}, new: {k: 2}}")
    project.eval("assert (arm, seed, trial.params) == ('old', 1, {'k': 1})\nassert n", tasks=2)
    run = project.run("-v")
    assert (run.code, run.counts) == (1, {"passed": 1, "failed": 1})
    assert "test_it[0] FAILED" in run.output
    assert not project.out.exists()


def test_the_default_arm_is_called_default(project):
    project.eval("assert arm == 'default' and trial.params == {}\ntrial.record(score=1)")
    assert project.run("").counts == {"passed": 8}


def test_an_eval_need_not_take_any_fixture_nor_be_parametrized(project):
    project.write(
        "test_eval.py",
        """
        import pytest
        pytestmark = pytest.mark.convergence
        def test_bare(): pass
        class TestMethods:
            def test_own_instance(self, request):
                assert not vars(self)
                self.arm = request.getfixturevalue("arm")
        """,
    )
    trials = project.run("--arms a,b --gate none").trials
    assert [trial["passed"] for trial in trials] == [True] * 12
    assert {trial["task"] for trial in trials} == {
        "test_eval.py::test_bare",
        "test_eval.py::TestMethods::test_own_instance",
    }


def test_the_rng_follows_task_and_seed_and_never_the_arm(project):
    project.eval("trial.record(draw=trial.rng.random())", tasks=2)
    trials = project.run("--arms a,b -p pytest_randomly").trials
    assert len({(trial["task"], trial["seed"], trial["draw"]) for trial in trials}) == 6
    assert len({trial["draw"] for trial in trials}) == 6


@pytest.mark.parametrize("scope", ["function", "module", "session"])
def test_a_fixture_of_any_scope_can_depend_on_the_arm(project, scope):
    head = f"""
        @pytest.fixture(scope="{scope}")
        def prompt(arm):
            assert "PROMPT" not in os.environ
            os.environ["PROMPT"] = arm
            yield arm
            del os.environ["PROMPT"]
        """
    project.eval("assert prompt == arm == os.environ['PROMPT']", head=head, fixtures="prompt")
    assert project.run().endings() == {("passed", None)}


def test_wider_fixtures_stay_up_while_their_module_runs(project):
    project.write(
        "conftest.py",
        f"import pytest\n{LOG}\n"
        "@pytest.fixture(scope='module', autouse=True)\n"
        "def up(request): log('up', request.module.__name__); yield; log('down')\n",
    )
    project.eval("pass", name="test_one.py")
    project.eval("pass", name="test_two.py")
    project.run()
    assert project.log() == ["up test_one", "down", "up test_two", "down"]


def test_a_wider_fixture_that_fails_to_finish_fails_the_run(project):
    head = "@pytest.fixture(scope='module')\ndef server(): yield; raise OSError('stuck')"
    project.eval("pass", head=head, fixtures="server")
    run = project.run("--arms a,b --gate none")
    assert (run.code, run.counts["errors"]) == (1, 1)
    assert "stuck" in run.output


def test_markers_add_up_from_the_module_to_the_param(project):
    project.write(
        "test_eval.py",
        """
        import pytest
        mark = pytest.mark.convergence
        pytestmark = mark(slice="all", cluster="outer")
        @mark(slice=["x", "y"])
        @pytest.mark.parametrize("n", [0, pytest.param(1, marks=mark(critical=True, cluster=7))])
        def test_it(n): pass
        """,
    )
    trials = project.run("--arms a --seeds 1").trials
    assert {(tuple(t["slice"]), t["cluster"], t.get("critical")) for t in trials} == {
        (("all", "x", "y"), "outer", None),
        (("all", "x", "y"), "7", True),
    }


def test_a_marker_on_one_param_leaves_the_others_ordinary(project):
    project.write(
        "test_eval.py",
        """
        import pytest
        @pytest.mark.parametrize("n", [0, pytest.param(1, marks=pytest.mark.convergence)])
        def test_it(n): assert n
        """,
    )
    run = project.run("--arms a,b --gate none")
    failed = [failure["name"] for failure in run.report["run"]["failures"]]
    assert (len(run.trials), failed) == (6, ["test_eval.py::test_it[0]"])


TASK_FILES = {
    "tasks.yaml": "- {id: one, q: x, slice: s, critical: true}\n- {id: 二, q: x}",
    "tasks.json": '[{"id":"one","q":"x","slice":"s","critical":true},{"id":"二","q":"x"}]',
    "tasks.jsonl": '{"id":"one","q":"x","slice":"s","critical":true}\n{"id":"二","q":"x"}',
    "tasks.csv": "id,Q,slice,critical\none,x,s,true\n二,x,,\n",
}


@pytest.mark.parametrize("name", TASK_FILES)
def test_a_task_file_gives_one_task_per_entry(project, name):
    project.write(f"evals/{name}", TASK_FILES[name])
    project.write(
        "evals/test_eval.py",
        f"""
        import pytest
        @pytest.mark.convergence(tasks="{name}")
        def test_it(task):
            assert task["q"] == "x" and task["id"] in ("one", "二") and "seen" not in task
            task["seen"] = True
        """,
    )
    assert project.run("--arms a,b --seeds 2").endings() == {("passed", None)}
    tasks = json.loads((project.out / "run.json").read_text("utf-8"))["tasks"]
    assert [(t["name"], t["entry"], t["file"], t.get("critical")) for t in tasks] == [
        ("evals/test_eval.py::test_it[one]", "one", f"evals/{name}", True),
        (r"evals/test_eval.py::test_it[\u4e8c]", "二", f"evals/{name}", None),
    ]


@pytest.mark.parametrize(
    ("marker", "message"),
    [
        ("convergence(critcal=True)", "Did you mean `critical`?"),
        ("convergence('tasks.yaml')", "takes only keywords"),
        ("convergence(tasks='absent.yaml')", "absent.yaml"),
        ("convergence\n@pytest.mark.parametrize('arm', ['x'])", "parametrizes `arm`"),
    ],
)
def test_a_faulty_marker_is_a_usage_error(project, marker, message):
    project.write("test_eval.py", f"import pytest\n@pytest.mark.{marker}\ndef test_it(arm): pass")
    run = project.run()
    assert run.code == 4
    assert message in run.output


def test_an_eval_on_a_unittest_case_is_refused_with_the_reason(project):
    project.write(
        "test_eval.py",
        """
        import unittest, pytest
        class TestIt(unittest.TestCase):
            @pytest.mark.convergence
            def test_it(self): pass
        """,
    )
    run = project.run()
    assert run.code == 4
    assert "cannot parametrize a unittest.TestCase" in run.output


def test_a_marker_added_after_collection_is_refused(project):
    project.write(
        "conftest.py",
        "def pytest_collection_modifyitems(items): items[0].add_marker('convergence')",
    )
    project.write("test_eval.py", "def test_it(): pass")
    assert "too late" in project.run().output


def test_records_add_up_cost_and_tokens_and_keep_the_last_of_the_rest(project):
    body = """
        trial.record(cost_usd=Decimal("0.25"), tokens=numpy.int64(10), score=1, output="draft")
        trial.record(cost_usd=0.5, tokens=5, scores=[2, numpy.float32(3)], output="final")
        trial.record(cited=numpy.bool_(True), model=None)
        trial.params.setdefault("seen", []).append(1)
        assert trial.params["seen"] == [1]
        """
    project.write("convergence.yaml", "arms: {a: {seen: []}}")
    project.eval(body, tasks=1, head="import numpy\nfrom decimal import Decimal")
    expected = {"cost_usd": 0.75, "tokens": 15, "score": 3, "output": "final", "cited": True}
    for trial in project.run("--arms a").trials:
        assert trial["passed"]
        assert {name: trial[name] for name in expected} == expected
        assert trial["latency_ms"] > 0


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ("score=float('nan')", "finite"),
        ("score='high'", "`score` cannot be `high`"),
        ("score=11", "outside its declared range"),
        ("scores=[-1, 5]", "outside its declared range"),
        ("cost_usd=-1", "`cost_usd` cannot be"),
        ("passed=True", "set by the plugin"),
    ],
)
def test_a_bad_value_is_refused_when_it_is_recorded_and_reaches_no_file(project, values, message):
    project.write("convergence.yaml", "score_range: [0, 10]")
    project.eval(f"trial.record({values})", tasks=1)
    run = project.run()
    ((outcome, text),) = run.endings()
    assert (outcome, run.code) == ("errored", 1)
    assert message in text
    assert "NaN" not in (project.out / "report.json").read_text("utf-8")


@pytest.mark.parametrize(
    ("plugins", "mark"),
    [
        ("", ""),
        ("-p pytest_asyncio.plugin -p anyio.pytest_plugin", ""),
        ("-p pytest_asyncio.plugin", "pytestmark = pytest.mark.asyncio"),
        ("-p pytest_asyncio.plugin --asyncio-mode auto", ""),
        ("-p anyio.pytest_plugin", "pytestmark = pytest.mark.anyio"),
    ],
)
def test_async_evals_are_awaited(project, plugins, mark):
    head = f"import asyncio\n{mark}\n@pytest.fixture\ndef anyio_backend(): return 'asyncio'\n"
    project.eval("await asyncio.sleep(0)\nassert arm == 'a'", head=head, kind="async def")
    run = project.run(f"--arms a,b -o asyncio_default_fixture_loop_scope=function {plugins}")
    assert run.endings("a") == {("passed", None)}
    assert run.endings("b") == {("missed", "assert arm == 'a'")}
    assert (run.code, run.verdict) == (1, "worse")


def test_async_evals_and_fixtures_share_one_loop(project):
    head = f"""import asyncio\n{LOG}
@pytest.fixture(scope="session")
async def client():
    yield asyncio.get_running_loop()
    log("closed")
@pytest.fixture
async def reply(): return 1
"""
    body = "assert client is asyncio.get_running_loop() and reply == 1"
    project.eval(body, head=head, kind="async def", fixtures="client, reply")
    assert project.run().endings() == {("passed", None)}
    assert project.log() == ["closed"]
