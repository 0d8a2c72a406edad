"""Arms that share a process must not run with each other's params."""

import pytest

from tests.plugin.project import XDIST

HEAD = """
    import types
    SKILL, CONFIG, settings = 8, {}, types.SimpleNamespace(skill=8)
    class Bot: skill = 8
    """


@pytest.fixture(autouse=True)
def arms(project):
    project.write("convergence.yaml", "arms: {a: {}, b: {skill: 2}}")


@pytest.mark.parametrize(
    ("change", "way"),
    [
        ("os.environ['APP_SKILL'] = str(skill)", ""),
        ("globals()['SKILL'] = skill", ""),
        ("CONFIG.update(trial.params)", ""),
        ("Bot.skill = skill", ""),
        ("settings.skill = skill", "--jobs 2"),
        ("settings.skill = skill", f"{XDIST} -n 1"),
    ],
)
def test_a_param_that_reaches_the_other_arm_stops_the_run(project, monkeypatch, change, way):
    monkeypatch.setenv("APP_SKILL", "")
    project.eval(f"if skill := trial.params.get('skill'): {change}", head=HEAD)
    run = project.run(f"--arms a,b --gate no-regression {way}")
    assert (run.code, run.verdict) == (2, "not-verified")
    assert "`a` ran with the `skill` of `b`" in run.failures


@pytest.mark.parametrize(
    "change",
    [
        "settings.skill = trial.params.get('skill', 8)",
        "if trial.params: monkeypatch.setenv('SKILL', '2')",
        "if trial.params: import only_for_b",
    ],
    ids=["set in every trial", "undone", "a constant"],
)
def test_a_param_that_stays_in_its_arm_stops_nothing(project, change):
    project.write("only_for_b.py", "SKILL = 2")
    project.eval(change, tasks=2, head=HEAD, fixtures="monkeypatch")
    assert project.run("--arms a,b --gate no-regression").code == 0
