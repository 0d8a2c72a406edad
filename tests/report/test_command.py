import json
import re
import shutil

import pytest

from pytest_convergence import Result
from pytest_convergence.cli.main import main
from pytest_convergence.model.run import UNFINISHED, Run
from tests.report.runs import embedded, mixed_rows, save
from tests.support import ROOT


@pytest.fixture
def out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "convergence-results"


@pytest.fixture
def report(capsysbinary):
    def call(*arguments):
        code = main(["report", *map(str, arguments)])
        return code, b"".join(capsysbinary.readouterr()).decode()

    return call


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["json", "md", "html"])
def test_a_run_is_drawn_again_as_it_was(out, report, name):
    saved = (save(out, mixed_rows(30)).path / f"report.{name}").read_text("utf-8")
    assert report(out, "--format", name) == (0, saved)
    assert report("-o", f"new/again.{name}") == (0, "")
    assert (out.parent / "new" / f"again.{name}").read_text("utf-8") == saved


def test_an_older_run_is_found_by_its_id_its_folder_or_a_file(out, report):
    older = save(out, mixed_rows(8))
    save(out, mixed_rows(30))
    assert report()[1].startswith("PASSED")
    for run in (older.run.id, older.path, *older.path.iterdir()):
        code, text = report(run)
        assert (code, text[:6]) == (1, "FAILED")


def test_drawing_one_run_over_the_newest_leaves_both_as_they_were(out, report):
    older = save(out, mixed_rows(8))
    save(out, mixed_rows(30))
    saved = files(out / "runs")
    assert report(older.run.id, "-o", out / "report.html") == (1, "")
    assert report(older.run.id, "-o", out / "report.json")[0] == 2
    assert files(out / "runs") == saved
    assert (out / "report.html").read_bytes() == saved[older.path / "report.html"]


@pytest.mark.parametrize("name", ["terminal", "md", "html"])
def test_a_report_of_the_first_format_is_drawn(out, report, name):
    sample = shutil.copy(ROOT / "tests/store/format_1/report.json", out.parent)
    headline = json.loads((out.parent / "report.json").read_bytes())["headline"]
    assert headline in report(sample, "--format", name)[1]


def test_a_shadow_run_exits_zero(out, report):
    save(out, mixed_rows(8), shadow=True)
    code, text = report()
    assert (code, text[:10]) == (0, "WOULD FAIL")


def test_a_report_alone_gives_a_page_without_outputs(out, report, tmp_path):
    (tmp_path / "artifact").mkdir()
    shutil.copy(save(out, mixed_rows()).path / "report.json", tmp_path / "artifact")
    for run in ("artifact", "artifact/report.json"):
        _, page = report(run, "--format", "html")
        assert (len(embedded(page)["tasks"]), embedded(page)["trials"]) == (12, {})
        assert "trials.jsonl was not at hand" in page


def test_a_report_is_never_shown_with_the_trials_of_another_run(out, report):
    older = save(out, mixed_rows())
    save(out, mixed_rows(30))
    shutil.copy(older.path / "report.json", out / "older.json")
    assert embedded(report(out / "older.json", "--format", "html")[1])["trials"] == {}


@pytest.mark.parametrize(
    ("run", "why"), [(Run(cut=UNFINISHED), "did not finish"), (Run(shard=(1, 2)), "one shard")]
)
def test_a_run_without_a_report_is_judged_and_left_alone(out, report, run, why):
    folder = save(out, mixed_rows(30), run, reported=False)
    with (folder.path / "trials.jsonl").open("ab") as file:
        file.write(b'{"task": "torn')
    before = files(out.parent)
    code, text = report("--format", "json")
    assert (code, json.loads(text)["verdict"]) == (1, "not-verified")
    assert why in json.loads(text)["summary"]
    assert len(embedded(report("--format", "html")[1])["trials"]) == 180
    assert files(out.parent) == before


def test_drawing_is_no_free_look_at_held_out_tasks(out, report):
    rows = [row | {"heldout": row["task"] >= "t030"} for row in mixed_rows(60)]
    save(out, rows, reported=False)
    code, text = report("--format", "json")
    assert (code, json.loads(text)["comparisons"][0]["heldout"]["heldout"]) == (1, None)


def test_a_saved_run_cannot_choose_modules_to_import(out, report, tmp_path):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    save(out, mixed_rows(30), reported=False, plugins=["planted"])
    assert report()[0] == 0


def test_markdown_can_be_held_to_a_size(out, report):
    save(out, mixed_rows(30))
    assert 1_000 < len(report("--format", "md", "--max-bytes", 2_000)[1].encode()) <= 2_000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "There is no saved run at nowhere"),
        (["."], "is not a saved run"),
        (["rows.csv"], "use `convergence compare`"),
        (["damaged.json"], "is damaged"),
        (["newer.json"], "Upgrade pytest-convergence"),
        (["-o", "report.pdf"], "Give --format"),
        (["--max-bytes", "9"], "only with --format md"),
        (["-o", "convergence-results/run.json"], "Choose another name"),
    ],
)
def test_bad_input_is_explained(out, report, arguments, message):
    save(out, mixed_rows())
    for name, content in {
        "rows.csv": "",
        "damaged.json": "{",
        "newer.json": '{"format": 99}',
    }.items():
        (out.parent / name).write_text(content)
    code, text = report(*arguments)
    assert code == 2
    assert message in text


def test_the_documented_commands_run(out, report):
    save(out, mixed_rows(30))
    page = (ROOT / "docs/reference/reports.md").read_text("utf-8")
    commands = re.findall(r"^\$ convergence report(.*)", page, re.MULTILINE)
    assert [report(*command.split())[0] for command in commands] == [0] * 4
    assert (out.parent / "shared/report.html").is_file()


def test_every_key_of_report_json_is_documented():
    page = (ROOT / "docs/reference/reports.md").read_text("utf-8")
    missing = [key for key in Result.__struct_fields__ if f"`{key}`" not in page]
    assert not missing, "Add these to the table of keys in docs/reference/reports.md."
