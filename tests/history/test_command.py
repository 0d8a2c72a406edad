import re
from xml.etree import ElementTree

import pytest

from pytest_convergence.cli.main import main
from tests.history.project import none_pinned, strong, weak


def scored(behave, spread=10):
    return lambda task: {"passed": behave(task), "score": 5 + (task % spread) / 2}


@pytest.fixture
def show(project, capsys):
    def show(*arguments, code=0):
        assert main(["history", *arguments]) == code
        return "".join(capsys.readouterr())

    return show


@pytest.fixture
def searched(project):
    project.run({"control": scored(weak), "flat": scored(lambda n: n % 2 == 1, spread=1)})
    project.run({"control": scored(weak), "half": scored(lambda n: n % 4 < 3)})
    project.run({"half": scored(lambda n: n % 4 < 3)}, source="v2")
    project.run({"half": scored(lambda n: n % 4 < 3), "same": scored(weak)}, source="v2")


def test_the_terminal_shows_champion_archive_looks_and_signals(searched, show):
    lines = pytest.LineMatcher(show().splitlines())
    lines.re_match_lines(
        [
            "The champion is `half`",
            r"Looks left at the held-out tasks: 3 of 5\.",
            "Scores compare only under one fingerprint",
            "The champion's line",
            r" *2 .*half +control +25% +75% +\+50 points +p = 0.002 +held-out",
            "The archive",
            r"even +same +50% +-50 points +worse +4",
            "Signals over time",
            "score_variance +▁███ .* fired in 1 of 4",
            "Runs",
            " *1 .*flat .*not promoted +score_variance",
        ]
    )


def test_the_page_plots_every_arm_and_breaks_the_line_where_the_eval_changed(
    project, searched, show
):
    show("--html")
    page = project.path.with_name("history.html").read_text()
    scores, signal = map(
        ElementTree.fromstring, re.findall("<svg.*?</svg>(?=</div>)", page, re.DOTALL)
    )
    heights = {mark[0].text: float(mark.get("cy")[:-1]) for mark in scores.iter("circle")}
    assert len(heights) == 7
    assert (
        heights["run 2, half: 75%"] < heights["run 1, flat: 50%"] < heights["run 1, control: 25%"]
    )
    assert [len(line.get("points").split()) for line in scores.iter("polyline")] == [2, 2]
    assert len(signal.findall("circle[@class='fired']")) == 1


def test_a_champion_changes_only_by_being_beaten(project, show):
    def solves(percent):
        return lambda task: task < percent

    def champion(arms):
        assert project.run(arms, tasks=range(100), pinned=none_pinned).promoted
        return re.search("The champion is `(.*)`", show())[1]

    assert champion({"control": solves(30), "strong": solves(74)}) == "strong"
    assert champion({"control": solves(30), "weaker": solves(54)}) == "strong"
    assert champion({"control": solves(30), "unproven": solves(90)}) == "strong"
    assert champion({"strong": solves(74), "stronger": solves(85)}) == "stronger"
    # A change of code, which the control has since it was merged.
    assert champion({"control": solves(85), "strongest": solves(99)}) == "strongest"


def test_each_run_has_its_id_and_a_link_to_its_report(project, searched, show):
    report = project.path.parent / "runs" / "run-2" / "report.html"
    report.parent.mkdir(parents=True)
    report.touch()
    assert "run-4" in show("--html", "pages/history.html")
    page = (project.root / "pages" / "history.html").read_text()
    links = set(re.findall('<a href="(.*?)"', page))
    assert links == {"../convergence-results/runs/run-2/report.html"}
    assert "<code>run-4</code>" in page


def test_names_stay_text(project, show):
    name = "<img src=x>\x1b[2J\n::error::##[error]"
    project.run({"control": weak, name: strong}, params={name: {name: name}}, suite=name)
    printed = show("--html", "page.html")
    assert not re.search(r"\x1b|^\s*::|##\[", printed, re.MULTILINE)
    assert "<img" not in (project.root / "page.html").read_text()


def test_suites_are_shown_apart(project, show):
    project.run({"control": weak, "first": strong}, suite="one")
    project.run({"control": weak, "second": strong}, suite="two")
    assert re.findall("The champion is `(.*)`", show()) == ["second", "first"]
    assert "second" not in show("--suite", "one")
    assert "Did you mean `one`?" in show("--suite", "ones", code=2)


def test_no_history_and_bad_arguments(project, show):
    assert "No runs yet" in show("--html")
    assert not project.path.parent.exists()
    assert "There is no history at" in show("typo.jsonl", code=2)
    assert "1 or more" in show("--last", "0", code=2)
    project.run({"control": weak, "b": strong}, facts={"cut": "the run was interrupted"})
    assert "not-verified" in show("--html")
    assert "ends in .html" in show("--html", str(project.path), code=2)
    assert len(project.entries) == 1
