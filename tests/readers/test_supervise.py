import json
import math
import random
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_convergence.model.rows import trial_from_row
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings
from pytest_convergence.readers.parsing import files
from pytest_convergence.store.folder import RunFolder
from tests.support import rows_of


def healthy(number):
    rng = random.Random(number)
    return {
        "run_id": f"run-{number}",
        "task_type": "research",
        "wiggum_scores": [3, 4 + number % 6],
        "output_bytes": 500 + 400 * (number % 7),
        "final_content": "".join(rng.choices("abcdefghijklmnopqrstuvwxyz é", k=300)),
        "search_rounds": 4,
    }


def collapsed(number):
    same = {"wiggum_scores": [8], "output_bytes": 900, "search_rounds": 1}
    return healthy(number) | same | {"final_content": "The same report. " * 20 + str(number)}


def statuses(ended):
    return [signal["status"] for signal in ended.json["signals"].values()]


def test_only_the_last_runs_count(write, command):
    write("runs.jsonl", [*map(collapsed, range(50)), *map(healthy, range(20))])
    ended = command("supervise", "--json", "--check")
    assert (ended.code, ended.json["runs_analyzed"], statuses(ended)) == (0, 20, ["ok"] * 4)
    scores = ended.json["signals"]["score_variance"]
    assert scores["value"] == pytest.approx(statistics.stdev(4 + n % 6 for n in range(20)))
    assert command("supervise", "--json", "--n", 500).json["runs_analyzed"] == 70


def test_a_collapse_warns_and_fails_only_a_check(write, command):
    write("runs.jsonl", list(map(collapsed, range(20))))
    ended = command("supervise", "--no-color")
    assert ended.code == 0
    assert ended.out.count("WARN") >= 4
    assert "Rotate the prompts" in ended.out
    assert "\x1b" not in ended.out
    assert command("supervise", "--check").code == 1
    assert [path.name for path in Path().iterdir()] == ["runs.jsonl"]


def test_the_filter_comes_before_the_window(write, command):
    rare = [collapsed(number) | {"task_type": "survey"} for number in range(15)]
    write("runs.jsonl", [*rare, *map(healthy, range(30))])
    ended = command("supervise", "--json", "--task-type", "Survey")
    assert (ended.json["runs_analyzed"], statuses(ended)) == (15, ["warn"] * 4)


@pytest.mark.parametrize("content", ["", '{"run_id": 1}\n' * 5])
def test_a_log_without_any_signal_fails_a_check(write, command, content):
    write("runs.jsonl", content)
    assert statuses(command("supervise", "--json")) == ["unknown"] * 4
    assert (command("supervise").code, command("supervise", "--check").code) == (0, 1)


def test_a_file_in_which_no_line_is_a_run_is_refused(write, command):
    ended = command("supervise", write("log.tsv", "step\tloss\n1\t0.5\n"))
    assert (ended.code, "No line of log.tsv is a run" in ended.err) == (2, True)


def test_a_signal_that_the_settings_name_must_be_known(write, command):
    write("runs.jsonl", [healthy(number) | {"search_rounds": None} for number in range(9)])
    assert command("supervise", "--check").code == 0
    write("convergence.yaml", "signals: {search_utilization: true}")
    assert command("supervise", "--check").code == 1


def test_a_signal_of_your_own_counts_and_a_misspelt_one_is_refused(write, command, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write("runs.jsonl", list(map(healthy, range(9))))
    write("convergence.yaml", "signals: {content_similarty: false}")
    assert "Did you mean `content_similarity`?" in command("supervise").err
    write("convergence.yaml", "plugins: [log_signal]")
    write(
        "log_signal.py",
        "def pytest_convergence_signals(trials):\n"
        "    return {'few': {'status': 'warn', 'n': len(trials)}}\n",
    )
    ended = command("supervise", "--check", "--json")
    assert (ended.code, ended.json["signals"]["few"]["n"]) == (1, 9)


def test_damaged_lines_are_counted_and_quirks_are_not_damage(write, command):
    quirks = [
        healthy(1) | {"wiggum_scores": [5, math.nan], "output_bytes": None},
        healthy(2) | {"wiggum_scores": [], "final_content": "\ud800", "seed": "any"},
    ]
    lines = [json.dumps(run).encode() for run in [*map(healthy, range(3)), *quirks]]
    lines += [b'{"score": 1, "score": 9}', b"[1]", b"\xff", b"[" * 100_000, b"", b'{"torn']
    write("runs.jsonl", b"\n".join(lines))
    found = command("supervise", "--json").json
    assert (found["runs_analyzed"], found["damaged_lines"]) == (6, 4)
    assert found["signals"]["score_variance"]["details"]["mean"] == (4 + 5 + 6 + 9) / 4
    assert "4 damaged lines" in command("supervise").out


@pytest.mark.parametrize(("damaged", "code"), [(1, 0), (2, 0), (3, 1), (40, 1)])
def test_old_healthy_runs_do_not_stand_in_for_unreadable_new_ones(write, command, damaged, code):
    unreadable = [collapsed(n) | {"wiggum_scores": ["8/10"]} for n in range(damaged)]
    write("runs.jsonl", [*map(healthy, range(30)), *unreadable])
    assert command("supervise", "--check").code == code


def test_keys_are_read_in_any_letter_case(write, command):
    runs = [{key.title(): value for key, value in collapsed(n).items()} for n in range(20)]
    write("runs.jsonl", runs)
    assert statuses(command("supervise", "--json", "--task-type", "research")) == ["warn"] * 4


def test_the_judges_scale_is_ten_even_where_all_scores_are_low(write, command):
    write("runs.jsonl", [{"wiggum_scores": [score]} for score in (0.2, 0.5, 0.9) * 6])
    signal = command("supervise", "--json").json["signals"]["score_variance"]
    assert (signal["status"], signal["threshold"]) == ("warn", 0.5)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").strip(),
        lambda text: text.encode("utf-16"),
        lambda text: json.dumps(list(map(json.loads, text.splitlines())), indent=1),
        lambda text: text.replace("wiggum_scores", "scores").replace("final_content", "output"),
    ],
)
def test_a_log_reads_the_same_however_it_is_saved_or_split(write, command, monkeypatch, save):
    text = write("runs.jsonl", list(map(healthy, range(9)))).read_text()
    expected = command("supervise", "--json").json
    monkeypatch.setattr(files, "_BLOCK", 7)
    assert command("supervise", write("other.jsonl", save(text)), "--json").json == expected


def test_a_saved_run_shows_its_candidate_and_names_no_heldout_task(command):
    arms = {
        "a": lambda task, seed: {"score": task % 10},
        "b": lambda task, seed: {"score": 8, "output": "same", "heldout": True},
    }
    trials = map(trial_from_row, rows_of(arms))
    RunFolder.create(Path("out"), Run(arms=("a", "b")), Settings(), trials=trials)
    ended = command("supervise", "out", "--json")
    assert (ended.json["runs_analyzed"], statuses(ended)[0]) == (60, "warn")
    assert "t0" not in ended.out
    assert statuses(command("supervise", "out", "--json", "--arm", "a"))[0] == "ok"


def test_bad_input(command):
    assert "runs.jsonl does not exist" in command("supervise").err
    assert command("supervise", "--n", 0).code == 2


def test_it_starts_without_numpy(write):
    write("runs.jsonl", list(map(healthy, range(3))))
    script = (
        "import sys; from pytest_convergence.cli.main import main; "
        "sys.exit(main(['supervise']) or 'numpy' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_reason_for_a_damaged_line_is_given(write, command):
    write("runs.jsonl", [healthy(0), {"score": "high"}])
    assert "1 damaged line. `score` cannot be `high`" in command("supervise").out
