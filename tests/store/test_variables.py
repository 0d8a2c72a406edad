"""A model or a threshold that the environment chooses is part of what a saved trial vouches for."""

import pytest

from pytest_convergence.cli.main import main
from pytest_convergence.errors import InputError
from pytest_convergence.project.switches import refuse_switch_read_on_import
from pytest_convergence.project.variables import digests_of_variables
from tests.plugin.project import run_pytest

FROM_ENVIRONMENT = "import os\nMODEL = 'm'\nSKILL = int(os.getenv('DEPTH', 5))"
COMPARE = ("--arms", "main", "--baseline", "base", "--gate", "no-regression")


@pytest.fixture
def configured(project):
    project.pytester.makepyfile(system=FROM_ENVIRONMENT)
    return project


def test_a_run_is_not_resumed_with_another_value(configured, monkeypatch):
    configured.run("--arms", "main")
    monkeypatch.setenv("DEPTH", "1")
    refused = configured.run("--arms", "main", "--resume")
    assert (refused.ret, configured.calls) == (4, [])
    refused.stderr.fnmatch_lines(["*`DEPTH`*`ignore_changes`*"])
    (configured.path / "convergence.yaml").write_text("ignore_changes: [DEPTH]")
    assert (configured.run("--arms", "main", "--resume").ret, configured.calls) == (0, [])


def test_shards_of_two_models_are_not_merged(project, monkeypatch, capsys):
    for shard, model in ((1, "large"), (2, "small")):
        monkeypatch.setenv("APP_MODEL", model)
        project.run("--arms", "main", "--shard", f"{shard}/2", "--convergence-out", f"out/{shard}")
    assert main(["merge", "out"]) == 2
    assert "`APP_MODEL`" in capsys.readouterr().err


def test_a_baseline_may_differ_in_the_system_but_not_in_the_grading(configured, monkeypatch):
    configured.pytester.makeconftest("def pytest_addoption(parser): parser.addoption('--judge')")
    configured.run("--arms", "main", "--convergence-out", "base")
    monkeypatch.setenv("DEPTH", "1")
    assert configured.run(*COMPARE).ret == 1
    assert any("`DEPTH`" in note for note in configured.report()["notes"])
    monkeypatch.setenv("PASS_THRESHOLD", "0")
    refused = configured.run(*COMPARE, "--judge=kind")
    assert (refused.ret, configured.calls) == (4, [])
    refused.stderr.fnmatch_lines(["*`--judge`, `PASS_THRESHOLD`*graded otherwise*"])


def test_which_variables_count(tmp_path):
    counted = ["RERANK", "BAR", "JUDGE_MODEL", "MAX_TOKENS", "BEDROCK_MODEL_ID", "SERVER"]
    others = ["DOWN", "UNUSED", "LLM_API_KEY", "LOG_LEVEL", "GITHUB_SHA", "PATH", "LLM_TIMEOUT"]
    sources = {
        "agent.py": f"def f(): return [env(n) for n in {['RERANK', 'SERVER', *others[2:]]}]",
        "llm.py": "most = os.getenv('MAX_TOKENS')",
        "evals/test_a.py": "BAR = os.environ['BAR']\ndef test_a(): os.getenv('DOWN')",
    }
    environment = dict.fromkeys(counted + others, "http://localhost:81") | {"MAX_TOKENS": "512"}
    digests = digests_of_variables(environment, sources, tmp_path)
    assert list(digests) == [f"${name}" for name in counted]
    moved = {name: value.replace(":81", ":82") for name, value in environment.items()}
    assert digests_of_variables(moved, sources, tmp_path) == digests


ON_IMPORT = "import os\nSTYLE = os.environ.get('STYLE', 'long')"


def check(body, system=ON_IMPORT, **more):
    test = "def test_a(arm, trial, monkeypatch, tmp_path):\n    " + body.replace("\n", "\n    ")
    sources = {"evals/test_a.py": test, "agent.py": system, **more}
    refuse_switch_read_on_import(sources, ["evals/test_a.py"], [{"style": 1}, {"style": 2}])


@pytest.mark.parametrize(
    "body",
    [
        "monkeypatch.setenv('STYLE', arm)\nimport agent",
        "style = trial.params['style']\nos.environ['STYLE'] = style",
        "if arm == 'candidate':\n    monkeypatch.setenv('STYLE', 'short')",
        "with patch.dict(os.environ, STYLE=arm):\n    pass",
        "with patch.dict('os.environ', {'STYLE': arm}):\n    pass",
        "for key, value in trial.params.items():\n    monkeypatch.setenv(key.upper(), value)",
    ],
)
def test_a_switch_that_is_read_on_import_is_refused(body):
    with pytest.raises(InputError, match=r"`STYLE`.*`agent\.py`"):
        check(body)
    check(body, "def answer(): return os.getenv('STYLE')")
    check(body, ON_IMPORT + "\ndef answer(): return os.getenv('STYLE', STYLE)")
    check(body + "\nimportlib.reload(agent)")
    check(body, **{"client.py": "def ask(): subprocess.run([sys.executable, 'agent.py'])"})


def test_a_variable_that_is_the_same_in_every_arm_is_no_switch():
    with pytest.raises(InputError):
        check("monkeypatch.setenv('STYLE', arm)")
    check("monkeypatch.setenv('STYLE', 'short')\nagent.answer(arm)")


def test_such_a_run_pays_for_no_trial(configured):
    configured.pytester.makeconftest("""
        import pytest
        @pytest.fixture(autouse=True)
        def switch(arm, monkeypatch):
            monkeypatch.setenv("DEPTH", "1" if arm == "new" else "5")
        """)
    refused = run_pytest("--arms", "old,new", "--gate", "no-regression")
    assert (refused.ret, (configured.path / "convergence-results").exists()) == (4, False)
    refused.stderr.fnmatch_lines(["*`DEPTH`*`system.py`*"])
