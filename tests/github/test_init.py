import json
import shlex
from types import SimpleNamespace

import pytest
import yaml

from pytest_convergence.cli.main import main
from pytest_convergence.cli.starter import source as sources
from pytest_convergence.store.folder import read_result
from tests.github.project import git

WORKFLOW = ".github/workflows/convergence.yml"


@pytest.fixture
def init(pytester, capsys):
    def run(*arguments):
        assert main(["init", *arguments]) == 0
        return capsys.readouterr().out

    return run


def workflow(pytester):
    return yaml.safe_load((pytester.path / WORKFLOW).read_text())


def action_inputs(pytester):
    return workflow(pytester)["jobs"]["evals"]["steps"][-1]["with"]


@pytest.mark.parametrize(("folder", "more"), [(".", []), ("below/a project", ["--seeds=1"])])
def test_the_printed_commands_pass_and_block(pytester, init, monkeypatch, folder, more):
    git(pytester.path, "init")
    pytester.makepyprojecttoml("[tool.pytest.ini_options]")
    lines = init(folder).splitlines()
    monkeypatch.chdir(folder)
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("  pytest")]
    outcomes = []
    for command in commands:
        code = pytester.runpytest(*command[1:], *more).ret
        outcomes.append((code, read_result(pytester.path / folder / "convergence-results").verdict))
    assert outcomes == [(0, "better"), (1, "worse")]
    assert action_inputs(pytester)["working-directory"] == folder


def test_nothing_is_overwritten(pytester, init):
    init("--loop")
    files = [path for path in pytester.path.rglob("*.*") if path.is_file()]
    assert pytester.path / "loop.yaml" in files
    for file in files:
        file.write_text("# mine\n")
    assert "wrote" not in init("--loop")
    assert {file.read_text() for file in files} == {"# mine\n"}


def test_a_project_with_evals_gets_only_the_workflow(pytester, init):
    marked = "import pytest\n@pytest.mark.convergence\ndef test_it(): pass"
    pytester.makepyfile(**{"checks/test_a": marked, "checks/deep/test_b": marked})
    assert "pytest checks --against main" in init()
    assert {path.name for path in pytester.path.iterdir()} == {"checks", ".github"}
    assert action_inputs(pytester)["evals"] == "checks"


@pytest.mark.parametrize(
    ("files", "install"),
    [
        (
            {"pyproject.toml": "[build-system]\n[project.optional-dependencies]\ntest=[]\ndocs=[]"},
            "pip install -e '.[test]'",
        ),
        (
            {"pyproject.toml": "[project.optional-dependencies]\ntest = []"},
            "pip install uv && uv pip install -r pyproject.toml --extra test",
        ),
        (
            dict.fromkeys(
                ["requirements.txt", "requirements-dev.txt", "docs-requirements.txt"], ""
            ),
            "pip install -r requirements-dev.txt -r requirements.txt",
        ),
        (
            {"pyproject.toml": "[dependency-groups]\ndev = []"},
            "pip install 'pip>=25.1' && pip install --group dev",
        ),
        (
            {"pyproject.toml": "[dependency-groups]\ntest = []", "uv.lock": ""},
            "pip install uv && uv sync --inexact --group test",
        ),
        (
            {"pyproject.toml": "[tool.poetry]\npackage-mode = false\ngroup.dev.optional = true"},
            "pip install pipx && pipx run poetry install --with dev",
        ),
    ],
)
def test_the_workflow_installs_what_the_tests_need(pytester, init, files, install):
    for name, text in files.items():
        (pytester.path / name).write_text(text)
    init()
    assert action_inputs(pytester)["install"] == install


def test_the_job_gets_the_projects_python_submodules_and_large_files(pytester, init):
    git(pytester.path, "init")
    files = {".python-version": "3.14.1", ".gitmodules": "", ".gitattributes": "*.bin filter=lfs"}
    for name, text in files.items():
        (pytester.path / name).write_text(text)
    init()
    checkout, python, *_ = workflow(pytester)["jobs"]["evals"]["steps"]
    assert checkout["with"] == {"fetch-depth": 2, "submodules": "recursive", "lfs": True}
    assert python["with"]["python-version"] == "3.14"


def test_it_says_what_the_new_folder_would_break(pytester, init):
    assert not {"`testpaths`,", "setuptools"} & set(init().split())
    pytester.mkdir("tests")
    pytester.makepyprojecttoml('[project]\nname = "app"')
    assert {"`testpaths`,", "setuptools"} <= set(init().split())
    pytester.mkdir("src")
    pytester.makeini("[pytest]\ntestpaths = tests")
    assert not {"`testpaths`,", "setuptools"} & set(init().split())


def test_a_file_in_the_folders_place_is_refused_before_anything_is_written(pytester, capsys):
    (pytester.path / "evals").touch()
    assert main(["init"]) == 2
    assert "evals is a file" in capsys.readouterr().err
    assert [path.name for path in pytester.path.iterdir()] == ["evals"]


def test_settings_in_pyproject_get_no_rival(pytester, init):
    pytester.makepyprojecttoml('[build-system]\n[project]\nname = "app"\n[tool.convergence]')
    (pytester.path / "requirements.txt").touch()
    assert "arms that your settings lack" in init()
    assert not (pytester.path / "convergence.yaml").exists()
    install = action_inputs(pytester)["install"]
    assert install == "pip install -r requirements.txt && pip install -e ."


@pytest.mark.parametrize(
    ("origin", "source", "warns"),
    [
        (
            {"url": "https://git.example/c.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "git+https://git.example/c.git@abc",
            False,
        ),
        ({"url": "https://files.example/c.whl"}, "https://files.example/c.whl", False),
        ({"url": "file:///opt/my%20copy", "dir_info": {}}, "/opt/my copy", True),
        (None, "", True),
    ],
)
def test_the_source_is_where_this_copy_came_from(
    pytester, init, monkeypatch, origin, source, warns
):
    installed = SimpleNamespace(read_text=lambda _: origin and json.dumps(origin))
    monkeypatch.setattr(sources, "distribution", lambda _: installed)
    assert ("first set CONVERGENCE_SOURCE" in init()) == warns
    assert workflow(pytester)["env"]["CONVERGENCE_SOURCE"] == source


@pytest.mark.parametrize(
    ("given", "source"),
    [
        ("https://git.example/c@v1", "git+https://git.example/c@v1"),
        ("git+https://git.example/c#subdirectory=x", "git+https://git.example/c#subdirectory=x"),
        ("git@git.example:team/c.git", "git+ssh://git@git.example/team/c.git"),
        (
            "https://x:${{ secrets.T }}@git.example/c",
            "git+https://x:${{ secrets.T }}@git.example/c",
        ),
        ("https://team@git.example/c", "git+https://team@git.example/c"),
        ("vendor", "./vendor"),
    ],
)
def test_the_source_can_be_given(pytester, init, given, source):
    pytester.mkdir("vendor")
    assert "CONVERGENCE_SOURCE" not in init("--source", given)
    assert workflow(pytester)["env"]["CONVERGENCE_SOURCE"] == source


@pytest.mark.parametrize(
    "source",
    [
        "https://me:hunter2@git.example/c",
        f"https://{'hunter2' * 5}@git.example/c",
        "pytest-convergence",
    ],
)
def test_a_password_or_a_bare_name_is_refused_before_anything_is_written(pytester, capsys, source):
    assert main(["init", "--source", source]) == 2
    assert not list(pytester.path.iterdir()) and "hunter2" not in capsys.readouterr().err
