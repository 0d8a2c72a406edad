import json
from pathlib import Path

import msgspec
import pytest

from pytest_convergence import InputError
from pytest_convergence.history import history_path, log
from pytest_convergence.history.standings import archive, champions
from pytest_convergence.history.suite_state import read_state
from pytest_convergence.model.settings import Settings
from tests import forked
from tests.history.project import strong, weak
from tests.support import rows_of

WINNER = {"control": weak, "candidate": strong}
SAMPLE = Path(__file__).with_name("format_1.jsonl")


def test_a_line_holds_what_the_run_found(project):
    def costly(task):
        return {"passed": True, "cost_usd": 0.5, "score": task % 10}

    project.run(
        {"control": lambda n: costly(n) | {"passed": weak(n)}, "candidate": costly},
        params={"candidate": {"rounds": 4}},
        facts={"commit": "abc"},
    )
    [line] = map(json.loads, project.path.read_text().splitlines())
    candidate = line["arms"]["candidate"]
    assert (line["format"], line["commit"], line["cost_usd"]) == (1, "abc", 60)
    assert (line["verdict"], line["promoted"], line["looks_left"]) == ("better", "candidate", 4)
    assert (candidate["params"], candidate["slices"]) == ({"rounds": 4}, {"even": 1, "odd": 1})
    assert candidate["signals"]["score_variance"]["threshold"] == 0.5
    assert line["fingerprint"]


def test_the_saved_sample_always_opens():
    entries = list(log.read(SAMPLE))
    assert [entry.champion for entry in champions(entries)] == ["longer"]
    assert {best.arm for best in archive(entries).values()} == {"full"}
    assert read_state(SAMPLE, None).looks


def test_the_path_may_name_a_file_or_a_folder(tmp_path):
    (tmp_path / "kept").mkdir()
    paths = [history_path(Settings(history=given), tmp_path) for given in (None, "kept", "h.log")]
    assert [path.relative_to(tmp_path).as_posix() for path in paths] == [
        "convergence-results/history.jsonl",
        "kept/history.jsonl",
        "h.log",
    ]


@pytest.mark.parametrize("kept", [1, 9, 300])
def test_a_torn_line_loses_nothing_else(project, kept):
    project.spend_looks(1)
    whole = project.path.read_bytes()
    project.path.write_bytes(whole + whole[:kept])
    project.spend_looks(1)
    assert [entry.looks_left for entry in project.entries] == [4, 3]


def test_a_line_torn_anywhere_is_passed_over(project):
    params = {"candidate": {"é": [-1.5e-9, 1e300, None, False, '"\x01😀']}}
    project.run(WINNER, params=params, tasks=range(9))
    line = project.path.read_bytes().strip()
    assert not list(log.decoded((line[:end] for end in range(len(line))), project.path))


def test_a_history_saved_by_an_editor_reads_the_same(project):
    project.spend_looks(2)
    before = project.entries
    project.path.write_bytes(
        b"\xef\xbb\xbf" + project.path.read_bytes().replace(b"\n", b"\r\n\r\n")
    )
    assert project.entries == log.last(project.path, 5, suite=None) == before


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('{"format":2,"anything":"new"}', "Upgrade pytest-convergence"),
        ('{"format":1,"run":7}', "Delete that line"),
        ('{"format":1,"cost_usd":NaN}', "Delete that line"),
        ("<<<<<<< HEAD", "starts with '<<<<<<< HEAD'"),
        ('{"role": "user"}', "not written by pytest-convergence"),
        ("[" * 100_000, "damaged"),
    ],
    ids=range(6),
)
def test_a_newer_or_foreign_line_is_refused_and_the_file_is_left_alone(project, line, said):
    project.path.parent.mkdir()
    project.path.write_text(line + "\n")
    with pytest.raises(InputError, match=said):
        project.run(WINNER)
    assert project.path.read_text() == line + "\n"


def test_a_history_that_cannot_be_written_says_so(project):
    project.path.parent.write_text("a file where the folder should be")
    with pytest.raises(InputError, match="`history` setting"):
        project.run(WINNER)


def lengthen(project, runs):
    project.run({"control": weak, "candidate": weak})
    filler = project.entries[-1]
    with project.path.open("ab") as file:
        for index in range(runs):
            file.write(msgspec.json.encode(msgspec.structs.replace(filler, run=str(index))) + b"\n")


def test_a_run_reads_only_the_new_end_of_a_long_history(project, monkeypatch):
    project.spend_looks(2)
    lengthen(project, 1_000)
    project.spend_looks(1)
    decode, read = log.decode_stored, []
    monkeypatch.setattr(log, "decode_stored", lambda *a, **k: read.append(1) or decode(*a, **k))
    assert project.run(WINNER).comparisons[0].heldout.looks_left == 1
    assert [entry.run for entry in log.last(project.path, 3, suite=None)] == [
        "999",
        "run-4",
        "run-5",
    ]
    assert len(read) < 10


@pytest.mark.parametrize("harm", ["cache damaged", "first line deleted", "history replaced"])
def test_the_cache_never_outranks_the_history(project, harm):
    project.spend_looks(2)
    lengthen(project, 1_000)
    read_state(project.path, None)
    [cache] = project.path.parent.glob(".*.cache")
    lines = project.path.read_bytes().splitlines(keepends=True)
    if harm == "cache damaged":
        cache.write_text("{")
    else:
        project.path.write_bytes(b"".join(lines[1:] if harm == "first line deleted" else lines[:1]))
    assert len(read_state(project.path, None).looks) == (2 if harm == "cache damaged" else 1)


def test_parallel_runs_cannot_both_spend_the_last_look(project):
    (project.root / "convergence.yaml").write_text("holdout: 0.5\nlooks: 1\n")
    commands = []
    for index in range(4):
        arms = {"a": lambda task, seed: task == 0, f"b{index}": lambda task, seed: True}
        file = project.root / f"{index}.jsonl"
        file.write_text("\n".join(map(json.dumps, rows_of(arms, tasks=1_000))))
        commands.append(["pytest_convergence", "compare", file])
    running = [forked.Process(*command) for command in commands]
    assert sorted(process.wait() for process in running) == [0, 1, 1, 1]
    assert [bool(entry.look) for entry in project.entries] == [True, False, False, False]
