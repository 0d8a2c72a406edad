import re
from importlib.resources import files
from pathlib import Path

import pytest

from pytest_convergence.loop.config import load_config
from tests.loop.project import add

SOUND = "goal: g\npaths: a\nworker: w\nrubric: {x: y}\n"
PAGE = Path(__file__).parents[2] / "docs" / "how-to" / "loop.md"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "missing required field `goal`"),
        (SOUND + "limits: {budjet: 3}", "Did you mean `budget`?"),
        (SOUND + "limits: {budget: -1}", "limits.budget"),
        (SOUND + "engines: {critic: c}", "cannot be called `critic`"),
        (SOUND + "hide: [/etc]", "is absolute"),
        (SOUND + "critic: {run: c, brief: gone.md}", "gone.md must be a file"),
        (SOUND.replace("{x: y}", "{x: {ask: Good}}"), "only a critic can answer `x`"),
        (SOUND.replace("{x: y}", "{x: {}}"), "either `run` (a command) or `ask`"),
        (SOUND.replace("rubric: {x: y}", ""), "nothing would judge the work"),
        (SOUND.replace("worker: w", ""), "no command for `improve`"),
        (SOUND.replace("paths: a", "paths: []"), "paths"),
        (SOUND.replace("{x: y}", "[y]"), "give each rubric item a name"),
        (SOUND.replace("{x: y}", "{x: [test, -f, y]}"), "Give it as one line"),
        (SOUND.replace("{x: y}", "{x: false}"), "YAML reads a command as `False`"),
        (SOUND.replace("{x: y}", "{a/b: y}"), "`a/b` cannot be a name"),
        (SOUND + "eval: {run: t, metric: loss}", "needs `better: lower`"),
        (SOUND + "eval: {target: 90%}", "Write a plain number"),
        (SOUND + "workers: 0", "workers"),
    ],
)
def test_mistakes_are_named_before_anything_runs(project, loop, text, message):
    project.write({"loop.yaml": text})
    ran = loop()
    assert ran.code == 2
    assert message in ran.last
    assert not (project.path / "convergence-results").exists()


@pytest.mark.parametrize(
    ("path", "note"), [("note.txt", "no committed"), ("*.yaml", "only protected")]
)
def test_paths_that_leave_nothing_to_change_are_pointed_out(project, loop, path, note):
    project.with_rubric(paths=[path], worker="true")
    assert f"`paths` matches {note} file" in loop("--max-rounds", "0").output


def test_a_missing_file_points_to_init(project, loop):
    assert "convergence init --loop" in loop().last


def test_a_brief_of_ones_own_replaces_the_instructions_but_not_the_facts(project, loop):
    worker = {"run": f'cmp - "$CONVERGENCE_BRIEF" && {add("alpha beta")}', "brief": "mine.md"}
    project.with_rubric({"mine.md": "Be {{ brief }}."}, worker=worker)
    assert loop().code == 0
    assert project.brief(1).startswith("Be {{ brief }}.\n\n## Goal\n\nFinish the notes.")


def test_the_starter_and_the_manuals_examples_load(tmp_path):
    blocks = re.findall(r"```yaml\n(.*?)```", PAGE.read_text(), re.DOTALL)
    assert len(blocks) >= 3
    file = tmp_path / "loop.yaml"
    for text in (files("pytest_convergence.loop").joinpath("starter.yaml").read_text(), *blocks):
        file.write_text(text if "goal:" in text else "goal: g\npaths: a\neval: pytest\n" + text)
        assert all(engine.run for engine in load_config(file).engines.values())


def test_an_eval_key_with_no_value_is_the_default_eval(tmp_path):
    (tmp_path / "loop.yaml").write_text(SOUND + "eval:\n")
    assert load_config(tmp_path / "loop.yaml").eval.run == "pytest"
