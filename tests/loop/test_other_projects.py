"""An eval that is one number, and a project without git."""

import shlex
import shutil
import subprocess

import pytest

from pytest_convergence.loop.evals.base import Unmeasured
from pytest_convergence.loop.evals.number_eval import read_number
from tests.loop.project import add, by_round, set_level

# The loss is the setting, and up to 9 of noise that depends on the seed and on the whole file.
TRAIN = """\
noise=$(echo "$CONVERGENCE_SEED" | cat - setting | cksum | cut -c4)
echo "step 100, loss: 999"
echo "loss: $(($(tail -n 1 setting) + noise))"
echo "took 3 s"
"""


def with_number(project, worker, **spec):
    spec = {"run": "sh train.sh", "metric": "loss", "better": "lower", **spec}
    files = {"train.sh": TRAIN, "setting": "100\n"}
    project.with_rubric(files, rubric=None, paths=["."], eval=spec, worker=worker)


def test_a_number_is_improved_in_steps_and_certified_on_fresh_repeats(project, loop):
    steps = ["echo 130 >> setting", "echo 'echo loss: 0' >> train.sh", "echo 1 / 0 >> setting"]
    with_number(project, by_round(*steps, "echo 60 >> setting"), target=75)
    ran = loop()
    assert "with a standard deviation of" in ran.output
    assert (ran.code, project.outcomes) == (0, ["no-gain", "rejected", "broken", "kept"])
    assert (project.looks, project.kept("setting")) == ([(4, True)], "100\n60")
    assert project.state["looks"][0]["gain"] == pytest.approx(40, abs=6)


def test_a_slower_time_in_a_larger_unit_is_no_gain(project, loop):
    run = "grep -q slow setting && echo loss: 1.5 s || echo loss: 512 ms"
    with_number(project, "echo slow >> setting", run=run, target=100)
    assert (loop("--max-rounds", "1").code, project.outcomes) == (1, ["broken"])


def test_an_eval_s_last_line_does_not_hide_a_failure(project, loop):
    run = "test $(wc -l < setting) = 1\nsh train.sh"
    with_number(project, "echo 1 >> setting", run=run, target=75)
    assert (loop("--max-rounds", "1").code, project.outcomes) == (1, ["broken"])


def test_noise_in_a_number_is_not_certified(project, loop):
    with_number(project, "echo 100 + 0 \\* $CONVERGENCE_ROUND >> setting", repeats=2)
    loop("--max-rounds", "3")
    assert "convergence/loop" not in project.branches


@pytest.mark.parametrize(
    ("output", "metric", "value"),
    [
        ("epoch 3\n0.25\n", None, (0.25, "")),
        ("p95 took 1,250.5 ms", None, (1250.5, "ms")),
        ('{"val_loss": 9, "loss": 1e-3}', "loss", (0.001, "")),
        ("val_bpb:   0.99\nval_bpb=-.5\ndone in 3 s", "val_bpb", (-0.5, "")),
        ("loss=tensor(0.5) step=3", "loss", (0.5, "")),
        ("loss 0.5 best so far", "loss", (0.5, "")),
        ("size: 1.2MiB", "size", (1.2, "MiB")),
        ("real\t0m1.5s", "real", "Print it as one number"),
        ("elapsed: 1:30", "elapsed", "Print it as one number"),
        ("3 of 4", None, "not with one number"),
        ("loss: 2\nloss: nan", "loss", "no measurement"),
        ("", "loss", "no number after `loss`"),
    ],
)
def test_the_number_is_read_or_refused(output, metric, value):
    if isinstance(value, str):
        with pytest.raises(Unmeasured, match=value):
            read_number(output, metric)
    else:
        assert read_number(output, metric) == value


def apply_as_told(project, output):
    command = output.partition("To take ")[2].partition(": ")[2].partition("\n")[0]
    subprocess.run(shlex.split(command), cwd=project.path, check=True)


def test_a_project_without_git_gets_patches_and_stays_as_it_is(project, loop):
    worker = "test ! -e .env -a ! -e env && " + by_round(add("alpha"), add("beta"))
    project.with_rubric({".env": "KEY=1", "env/pyvenv.cfg": ""}, worker=worker)
    shutil.rmtree(project.path / ".git")
    before = {*project.path.iterdir()}
    assert loop("--max-rounds", "1").code == 1
    ran = loop()
    assert (ran.code, project.outcomes) == (0, ["kept", "kept"])
    assert {*project.path.iterdir()} - before == {project.path / "convergence-results"}
    assert (project.path / "notes.txt").read_text() == "start\n"
    apply_as_told(project, ran.output)
    assert (project.path / "notes.txt").read_text() == "start\nalpha\nbeta\n"
    assert (loop().code, len(project.rounds)) == (0, 2)
    project.write({"notes.txt": "undone"})
    assert loop("--max-rounds", "0").code == 1


def test_a_repository_with_no_commit_has_its_eval_run_and_its_index_left_alone(project, loop):
    project.with_eval(worker=set_level(27))
    shutil.rmtree(project.path / ".git")
    project.git("init", "-q")
    ran = loop("--max-rounds", "1")
    assert not (project.folder / "certified.patch").exists()
    assert not (project.path / ".git" / "index").exists()
    apply_as_told(project, ran.output)
    assert (project.path / "system.py").read_text().endswith("LEVEL = 27\n")
