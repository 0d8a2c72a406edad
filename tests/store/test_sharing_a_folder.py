import json

from pytest_convergence.store.folder import RunFolder, read_result
from tests import forked


def test_two_runs_into_one_folder_keep_their_own_trials(project):
    command = ["pytest", "-q", "--gate", "none", "--arms"]
    runs = [forked.Process(*command, arms) for arms in ("control,better", "other,better")]
    assert [run.wait(timeout=120) for run in runs] == [0, 0]
    out = project.path / "convergence-results"
    saved = [RunFolder.open(path) for path in out.glob("runs/*/run.json")]
    assert sorted(len(folder.journal.trials) for folder in saved) == [72, 72]
    assert all(read_result(folder.path).run.id == folder.run.id for folder in saved)
    assert read_result(out).run.id == RunFolder.open(out).run.id
    lines = (out / "history.jsonl").read_text().splitlines()
    assert {json.loads(line)["run"] for line in lines} == {folder.run.id for folder in saved}


def test_a_folder_that_cannot_be_written_is_refused_before_any_trial(project):
    # Permissions do not bind root, and a file in the folder's place binds everyone.
    (project.path / "locked").touch()
    result = project.run("--arms", "control,better", "--convergence-out", "locked/out")
    assert (result.ret, project.calls) == (4, [])
    result.stderr.fnmatch_lines(["*Cannot write results to*locked*another folder*"])
