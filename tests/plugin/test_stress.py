"""Large, odd and hostile text, a full disk, and unusual terminals."""

import os
import re
import sys
from contextlib import suppress

import cmarkgfm
import pytest

from tests.plugin.project import WAYS

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX limits and terminals")


def test_a_huge_output_is_measured_whole_and_stored_capped(project):
    body = "text = 'x' * 5_000_000\ntrial.record(output=text)\nassert text == text[1:] + 'y', text"
    project.eval(body, tasks=1)
    (trial,) = project.run("--arms a --seeds 1").trials
    assert (trial["outcome"], trial["output_bytes"]) == ("missed", 5_000_000)
    assert (project.out / "trials.jsonl").stat().st_size < 30_000


def test_outputs_do_not_stay_in_memory(project):
    project.write(
        "conftest.py",
        """
        import gc, tracemalloc
        def pytest_collection_finish(): tracemalloc.start()
        def pytest_runtest_logstart(nodeid):
            if len(sizes) in (99, 299): gc.collect()
            if nodeid.startswith("test_eval"): sizes.append(tracemalloc.get_traced_memory()[0])
            if len(sizes) == 300: tracemalloc.stop()
        def pytest_unconfigure(): print("per trial:", (sizes[299] - sizes[99]) // 200)
        sizes = []
        """,
    )
    project.eval(
        "text = os.urandom(9_000).hex()\ntrial.record(output=text)\nassert not text", tasks=50
    )
    assert int(re.search(r"per trial: (\d+)", project.run(process=True).output)[1]) < 9_000


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_model_text_is_inert_in_the_terminal_and_safe_in_every_file(project, way):
    body = r"""
        text = "\ud800 \x1b[2J\x00\n::error::forged ##[error]forged"
        trial.record(output=text, model=text)
        if n == 0: raise ValueError(text)
        if n == 1: trial.void(text)
        assert n == 2, text
        print(text.encode("ascii", "ignore").decode())
        """
    project.eval(body, tasks=4)
    run = project.run(f"--arms a,b -vv -rA --junitxml junit.xml {way}")
    assert (run.code, len(run.trials)) == (1, 24)
    assert "forged" in run.output
    assert not re.search(r"\x1b|\x00|##\[|^\s*::", run.output, re.MULTILINE)


def test_a_terminal_that_is_not_utf_8_gets_a_readable_summary(project, monkeypatch):
    project.eval("assert arm == 'a', '答え'\nif n == 0: raise ValueError('答え')")
    for name, value in {"PYTHONIOENCODING": "ascii", "LC_ALL": "C", "PYTHONUTF8": "0"}.items():
        monkeypatch.setenv(name, value)
    run = project.run("--arms a,b", process=True)
    assert run.code == 1
    assert re.search(r"^Report: ", run.output, re.MULTILINE)


def test_task_names_stay_text_in_the_terminal_and_the_markdown_table(project):
    project.write(
        "test_eval.py",
        "import pytest\n@pytest.mark.convergence\n"
        "@pytest.mark.parametrize('q', ['a|b', '#12', '<b>x', '##[error]'])\n"
        "def test_it(q, arm): assert arm == 'b'",
    )
    assert "##[" not in project.run("--arms a,b -v").output
    html = cmarkgfm.github_flavored_markdown_to_html((project.out / "report.md").read_text("utf-8"))
    for name in ("a|b", "#12", "&lt;b&gt;x"):
        assert re.search(f"<td[^>]*><code>{re.escape(name)}</code></td>", html)


@posix
@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_full_disk_stops_the_run_with_a_message_and_loses_nothing(project, way, monkeypatch):
    project.write(
        "conftest.py",
        """
        import os, resource
        if "PYTEST_FULL" in os.environ:
            resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        """,
    )
    project.eval("trial.record(output=os.urandom(100 * (n + 1)).hex())")
    monkeypatch.setenv("PYTEST_FULL", "1")
    full = project.run(f"--arms a,b --gate none {way}", process=True)
    assert (full.code, full.report) == (4, None)
    assert "Cannot write results" in full.output
    monkeypatch.delenv("PYTEST_FULL")
    run = project.run("--arms a,b --gate none --resume")
    assert (len(run.trials), run.report["trials"]["reused"]) == (48, len(full.trials))


@posix
def test_a_terminal_shows_live_progress_and_a_pipe_does_not(project):
    project.eval("trial.record(cost_usd=0.5)", tasks=2)
    assert "spent," not in project.run().output
    screen, terminal = os.openpty()
    process = project.start("--arms a,b", stdout=terminal, TERM="xterm")
    os.close(terminal)
    shown = b""
    with os.fdopen(screen, "rb", buffering=0) as file, suppress(OSError):
        while more := file.read(4096):
            shown += more
    process.wait()
    assert re.search(rb"6 of 12 trials, \$3.00 spent, about \d+ s left", shown)
