"""The commands and files that the how-to pages show."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.readers.test_compare import saved, strong, weak
from tests.readers.test_other_tools import as_archive, inspect_log

DOCS = Path(__file__).parents[2] / "docs" / "how-to"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "line",
    [
        line
        for page in ("compare-files.md", "supervise.md")
        for block in blocks(page, "console")
        for line in block.splitlines()
    ],
)
def test_a_command_ends_in_a_result(write, command, line):
    table, wide = blocks("compare-files.md", "csv")
    write("wide.csv", wide)
    for name in ("old.json", "new.json"):
        write(name, blocks("compare-files.md", "json")[0])
    plain = table.replace("question,model,correct", "task,arm,passed")
    write("results.csv", table if "--column" in line else plain)
    write("runs.jsonl", blocks("supervise.md", "json")[0] * 3)
    for name in filter(line.count, ("main", "branch")):
        as_archive(f"{name}.eval", inspect_log(["C", "I"]))
        saved(name, {"default": weak})
    for name in filter(line.count, ("monday", "tuesday", "convergence-results")):
        saved(name, {"control": weak, "candidate": strong})
    ended = command(*shlex.split(line, comments=True)[1:])
    assert (ended.err, ended.code < 2) == ("", True)
    assert re.search("pass rate|score_variance", ended.out)


def test_the_reader_of_your_own(write, command, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write("documented_reader.py", blocks("compare-files.md", "python")[0])
    write("convergence.yaml", "plugins: [documented_reader]")
    files = write("old.marks", "a +\nb -\n"), write("new.marks", "a +\nb +\n")
    assert command("compare", *files, "--json").json["comparisons"][0]["fixed"] == 1
