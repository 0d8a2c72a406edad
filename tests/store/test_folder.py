import json
import resource
import signal

import pytest

from pytest_convergence import InputError
from pytest_convergence.model.rows import trial_from_row
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings
from pytest_convergence.redaction.trials import MAX_OUTPUT_CHARS
from pytest_convergence.store.folder import RunFolder


def trial(task="t", **fields):
    return trial_from_row({"task": task, "arm": "a", "passed": True, **fields})


def start(out, **settings):
    return RunFolder.create(out, Run(), Settings(**settings))


def test_each_run_keeps_its_folder_and_the_newest_shows_on_top(tmp_path):
    first = start(tmp_path)
    first.journal.append(trial("old"))
    (first.path / "report.md").write_text("passed")
    first.show_as_newest()
    second = start(tmp_path)
    second.journal.append(trial("新しい"))
    assert json.loads((tmp_path / "trials.jsonl").read_bytes())["task"] == "新しい"
    assert not (tmp_path / "report.md").exists()
    assert RunFolder.open(tmp_path).path == second.path
    assert RunFolder.open(first.path).journal.trials[0].task == "old"
    assert (tmp_path / ".gitignore").read_text() == "*\n"


def test_a_users_files_are_neither_replaced_nor_hidden_from_git(tmp_path):
    (tmp_path / "app.py").touch()
    start(tmp_path / ".")
    assert not (tmp_path / ".gitignore").exists()
    theirs = tmp_path / "docs"
    theirs.mkdir()
    (theirs / "report.md").write_text("mine")
    with pytest.raises(InputError, match="already holds"):
        start(theirs)
    assert (theirs / "report.md").read_text() == "mine"


def test_long_text_is_capped_on_disk_and_kept_out_of_memory(tmp_path):
    journal = start(tmp_path).journal
    light = journal.append(trial(output="x" * 1_000_000))
    assert (light.output, light.output_bytes) == (None, 1_000_000)
    assert len(journal.load(light).output) == MAX_OUTPUT_CHARS


def test_a_torn_last_line_is_dropped_and_damage_elsewhere_is_named(tmp_path):
    folder = start(tmp_path)
    folder.journal.extend([trial("a"), trial("b")])
    whole = folder.journal.path.read_bytes()
    folder.journal.path.write_bytes(whole[:-9])
    assert [t.task for t in RunFolder.open(tmp_path).journal.trials] == ["a"]
    folder.journal.path.write_bytes(whole[5:])
    with pytest.raises(InputError, match="line 1, is damaged"):
        len(RunFolder.open(tmp_path).journal.trials)


def test_a_write_that_runs_out_of_room_loses_no_earlier_trial(tmp_path):
    journal = start(tmp_path).journal
    journal.append(trial("before"))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            journal.append(trial("torn", output="x" * 5_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    journal.append(trial("after"))
    assert [t.task for t in RunFolder.open(tmp_path).journal.trials] == ["before", "after"]


def test_a_folder_that_cannot_be_made_is_a_clear_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write results"):
        start(tmp_path / "file" / "out")


def test_secrets_are_masked_in_every_file_even_across_the_cap(tmp_path, monkeypatch):
    secret, password = 'sk-"quoted"-0123456789', "hunter2hunter2"
    monkeypatch.setenv("PROVIDER_API_KEY", secret)
    monkeypatch.setenv("DATABASE_URL", f"postgres://me:{password}@db/x")
    monkeypatch.setenv("MAX_TOKENS", "512")
    folder = start(tmp_path, arms={"a": {"key": secret, "client": object()}})
    output = "512 " + "x" * (MAX_OUTPUT_CHARS - 24) + secret
    folder.journal.append(trial(output=output, model=password, tool_calls=[{"auth": secret}]))
    written = "".join(file.read_text() for file in tmp_path.rglob("*.json*"))
    assert "quoted" not in written
    assert password not in written
    assert "[masked PROVIDER_API_KEY]" in written
    assert "512 x" in written


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 3, "run": "changed"}')
    with pytest.raises(InputError, match=r"format 3.*Upgrade"):
        RunFolder.open(tmp_path)


def test_a_trial_is_stored_flat_and_read_back_whole(tmp_path):
    calls = [{"tool": "t", "metrics": {"q": 1}}]
    saved = trial(slice=["x", "y"], scores=[1, 2], mine=3, output="text", tool_calls=calls)
    start(tmp_path).journal.append(saved)
    assert json.loads((tmp_path / "trials.jsonl").read_bytes())["mine"] == 3
    journal = RunFolder.open(tmp_path).journal
    assert journal.load(journal.trials[0]) == saved
