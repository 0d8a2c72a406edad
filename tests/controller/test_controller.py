import json
import re
import sys
import threading
from types import ModuleType, SimpleNamespace

import pytest

from pytest_convergence.cli.main import main
from pytest_convergence.controller import decision as controller
from tests.history.project import none_pinned, weak
from tests.support import ROOT

# `weak` passes half of the even tasks and no odd one.
ARMS = {
    "control": weak,
    "evens": lambda n: n % 2 == 0,
    "odds": lambda n: weak(n) or n % 8 == 1,
    "same": weak,
}
RESULTS = """\
commit\tval_bpb\tmemory_gb\tstatus\tdescription
c0\t1.00\t44\tkeep\tbaseline
c1\t0.90\t44\tkeep\twide: twice the width
c2\t0.95\t44\tdiscard\twide-long context
c3\t0.00\t0\tcrash\tdeep
"""
SCORES = {
    "c0": {"easy": 0.5, "hard": 0.1},
    "c1": {"tiers": {"easy": 0.9, "hard": 0.1}, "seconds": 300},
    "c2": {"easy": 0.8, "hard": 0.3},
}
LADDER = """\
rungs:
  - {name: baseline}
  - {name: wide, recipe: width, lr: 0.1}
  - {name: wide-long, recipe: context}
  - {name: longer, recipe: context}
  - deep
"""


@pytest.fixture
def decide(project, capsys, monkeypatch):
    monkeypatch.setenv("CONVERGENCE_EPSILON", "0")

    def decide(*arguments):
        assert main(["controller", *arguments]) == 0
        [line] = capsys.readouterr().out.splitlines()
        return json.loads(line)

    return decide


@pytest.fixture
def night(project):
    return lambda arms=ARMS, **options: project.run(arms, pinned=none_pinned, **options)


@pytest.fixture
def training(project):
    (project.root / "evals").mkdir()
    for commit, scores in SCORES.items():
        (project.root / "evals" / f"{commit}.json").write_text(json.dumps(scores))
    (project.root / "results.tsv").write_text(RESULTS)
    (project.root / "ladder.yaml").write_text(LADDER)
    return project.root


@pytest.fixture
def plug_in(project, monkeypatch):
    def plug_in(decide):
        module = ModuleType("own_strategy")
        module.pytest_convergence_strategy = lambda name: SimpleNamespace(decide=decide)
        monkeypatch.setitem(sys.modules, module.__name__, module)
        monkeypatch.setattr(sys, "path", list(sys.path))
        (project.root / "convergence.yaml").write_text("plugins: [own_strategy]\nstrategy: own\n")

    return plug_in


def logged(project, name):
    return (project.path.parent / name).read_text()


def test_it_starts_in_shadow_and_the_sentinel_makes_it_active(project, night, decide):
    night()
    before = project.path.read_bytes()
    line = decide()
    assert "`odd`, and `odds` lifted it most" in line.pop("rationale")
    assert line == {
        "mode": "shadow",
        "skip": ["evens", "same"],
        "history_rows": 1,
        "evals_present": True,
    }
    (project.root / "on").touch()
    assert decide("--sentinel", "on")["mode"] == "active"
    modes = [json.loads(line)["mode"] for line in logged(project, "controller.jsonl").splitlines()]
    assert modes == ["shadow", "active"]
    assert project.path.read_bytes() == before


@pytest.mark.parametrize("present", [True, False])
def test_a_sentinel_toggled_during_the_run_changes_nothing(
    project, night, decide, plug_in, present
):
    sentinel = project.root / controller.SENTINEL
    toggle = sentinel.unlink if present else sentinel.touch
    plug_in(lambda *_: (toggle() or ["same"], "toggled"))
    night()
    if present:
        sentinel.touch()
    line = decide()
    assert sentinel.exists() is not present
    assert (line["mode"], line["skip"]) == ("active" if present else "shadow", ["same"])


def test_a_missing_history_skips_nothing(project, decide):
    line = decide("--arms", "control,a,b")
    assert (line["skip"], line["history_rows"], line["evals_present"]) == ([], 0, False)
    assert logged(project, ".gitignore") == "*\n"


@pytest.mark.parametrize("damage", [b"not json\n", b"\xff\xfe\x00", b'{"format":99}\n', b"[]"])
def test_a_malformed_history_skips_nothing(project, night, decide, damage):
    night()
    project.path.write_bytes(project.path.read_bytes() + damage)
    line = decide()
    assert line["skip"] == []
    assert "history.jsonl" in line["rationale"]
    assert "Traceback" in logged(project, "controller-errors.log")


@pytest.mark.parametrize(
    ("strategy", "said"),
    [
        (lambda *_: 1 / 0, "ZeroDivisionError"),
        (lambda *_: sys.exit(3), "SystemExit"),
        (lambda *_: print("noise"), "TypeError"),
        (lambda *_: ("same", "a name, not a collection"), "collection of arms"),
    ],
)
def test_a_failing_strategy_skips_nothing(project, night, decide, plug_in, strategy, said):
    night()
    plug_in(strategy)
    line = decide()
    assert line["skip"] == []
    assert said in line["rationale"]
    assert said in logged(project, "controller-errors.log")


def test_a_strategy_that_hangs_is_left_behind(night, decide, plug_in, monkeypatch):
    released = threading.Event()
    plug_in(lambda *_: released.wait())
    monkeypatch.setattr(controller, "TIME_LIMIT", 0.02)
    assert "no decision within 0.02 seconds" in decide()["rationale"]
    released.set()


def test_bad_settings_and_an_unwritable_folder_skip_nothing(project, decide):
    assert "Did you mean `thompson`?" in decide("--strategy", "tompson")["rationale"]
    (project.root / "convergence.yaml").write_text("arms: [")
    (project.root / "file").touch()
    assert "cannot be read as YAML" in decide("--out", "file")["rationale"]


def test_secrets_and_workflow_commands_stay_out_of_its_output(
    project, plug_in, monkeypatch, capsys
):
    monkeypatch.setenv("MODEL_API_KEY", "sk-0123456789")
    plug_in(lambda *_: int("sk-0123456789 ##[error]\n::error::"))
    main(["controller"])
    printed = capsys.readouterr().out
    assert "##[" not in printed
    assert "sk-0123456789" not in printed + logged(project, "controller-errors.log")


def test_only_comparable_results_count(project, night, decide):
    night(params={"same": {"k": 1}})
    night({"control": weak, "odds": weak}, tasks=range(6), facts={"subset": True})
    night({"control": weak, "evens": weak}, suite="other", source="v3")
    (project.root / "convergence.yaml").write_text(
        "arms: {control: , evens: , odds: , same: {k: 2}}"
    )
    assert decide()["skip"] == ["evens"]  # `same` has new params, so it is untried
    night({"control": weak}, source="v2")
    assert decide()["skip"] == []


def test_it_reads_the_last_100_runs(project, night, decide):
    night()
    night({"control": weak, "odds": ARMS["odds"], "evens": ARMS["evens"]})
    first, second = project.path.read_bytes().splitlines(keepends=True)
    project.path.write_bytes(first + second * 100)
    line = decide("--arms", ",".join(ARMS))
    assert (line["history_rows"], line["skip"]) == (100, ["evens"])


def test_recipes_come_from_the_settings(project, night, decide):
    night()
    (project.root / "convergence.yaml").write_text("recipes: {pair: [odds, same]}")
    assert decide()["skip"] == ["evens"]


def test_an_arm_that_is_worse_overall_is_dropped_although_it_lifts_the_weakest_slice(night, decide):
    night(
        {
            "control": lambda n: n % 2 == 0 and n < 50,
            "champion": lambda n: n % 2 == 0,
            "specialist": lambda n: n % 2 == 1 and n < 18,
        }
    )
    for strategy in ("epsilon-greedy", "ucb1", "thompson"):
        line = decide("--strategy", strategy)
        assert line["skip"] == ["specialist"]
        assert "Shown to be worse overall, so dropped: `specialist`" in line["rationale"]


def test_it_says_what_its_shadow_decisions_would_have_saved_and_missed(project, night, decide):
    night()
    assert "would have saved" not in decide()["rationale"]
    night()
    night()
    said = "would have saved 120 trials, and missed 1 win, by `evens`."
    assert decide()["rationale"].endswith(said)
    (project.root / controller.SENTINEL).touch()
    decide()
    night()
    assert decide()["rationale"].endswith(said)


@pytest.mark.parametrize("place", ["evals/{commit}", "runs/{commit}", "{commit}", "runs/{rung}"])
def test_scores_are_also_read_from_each_runs_own_folder(training, decide, place):
    expected = decide("--results", "results.tsv")
    for commit, rung in zip(SCORES, ("baseline", "wide", "wide-long"), strict=True):
        folder = training / place.format(commit=commit, rung=rung)
        folder.mkdir(parents=True)
        (training / "evals" / f"{commit}.json").unlink()
        tiers = SCORES[commit].get("tiers", SCORES[commit])
        content = {"model": "m", "by_tier": {k: {"accuracy": v, "n": 9} for k, v in tiers.items()}}
        (folder / "eval_results_full.json").write_text(json.dumps(content))
    assert decide("--results", "results.tsv") == expected
    (training / "results.tsv").write_text(RESULTS + "c4\t0.8\t44\tkeep\tdeep\n")
    assert "saved 1 run, and missed 1 win" in decide("--results", "results.tsv")["rationale"]


def test_a_training_loop_is_steered_by_its_weakest_tier(training, decide):
    line = decide("--results", "results.tsv")
    assert "`hard`, and `context` lifted it most (+0.2 " in line["rationale"]
    assert (line["skip"], line["history_rows"], line["evals_present"]) == (
        ["wide", "deep"],
        4,
        True,
    )


@pytest.mark.parametrize(("better", "runs"), [("", "`width`"), ("better: higher\n", "`context`")])
def test_without_tiers_the_metric_decides_in_the_direction_that_was_kept(
    training, decide, better, runs
):
    (training / "ladder.yaml").write_text(better + LADDER)
    line = decide("--results", "results.tsv", "--evals", "absent")
    assert line["rationale"].startswith(runs)
    assert not line["evals_present"]


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("evals/c2.json", '{"easy": ', "c2.json, line 1: not valid JSON"),
        ("evals/c2.json", '{"easy": "good"}', "must map each tier to a score"),
        ("evals/c2.json", "", "must map each tier to a score"),
        ("results.tsv", "a\tb\n1\t2\n", "has no column `commit`"),
        ("results.tsv", RESULTS.replace("0.95", "low"), "line 4, column `val_bpb`"),
        ("results.tsv", RESULTS.replace("discard", "dscard"), "Did you mean `discard`?"),
        ("ladder.yaml", "rung: [a]", "Did you mean `rungs`?"),
        ("ladder.yaml", "[a, A]", "names a rung twice"),
        ("ladder.yaml", "metric: val_bp\n" + LADDER, "Did you mean `val_bpb`?"),
    ],
    ids=range(9),
)
def test_a_malformed_training_file_skips_nothing(project, training, decide, name, content, said):
    (training / name).write_text(content)
    line = decide("--results", "results.tsv")
    assert line["skip"] == []
    assert said in line["rationale"]
    assert "Traceback" in logged(project, "controller-errors.log")


@pytest.mark.parametrize(
    ("name", "rungs", "rows", "best"),
    [
        ("karpathy_h100_mar8.tsv", "[warmdown, depth, batch]", 100, "`warmdown`"),
        ("other_metric_columns.tsv", "[LightGBM, Ridge, XGBoost]", 19, "`Ridge`"),
    ],
)
def test_published_results_files(project, data, decide, name, rungs, rows, best):
    (project.root / "rungs.yaml").write_text(rungs)
    line = decide("--results", str(data / "formats/autoresearch" / name), "--ladder", "rungs.yaml")
    assert line["history_rows"] == rows
    assert line["rationale"].startswith(best)


@pytest.mark.parametrize(
    ("results", "said"),
    [
        ("id\t" + "\n7\t".join(RESULTS.splitlines()), "`val_bpb`, where lower is better"),
        (RESULTS.replace("wide", "x").replace("deep", "y"), "No row names a rung"),
        (None, "There is no file `results.tsv`"),
    ],
    ids=["metric", "no rungs", "no file"],
)
def test_the_rationale_says_how_the_results_were_read(training, decide, results, said):
    (training / "results.tsv").unlink()
    if results:
        (training / "results.tsv").write_text(results)
    assert said in decide("--results", "results.tsv")["rationale"]


def test_without_a_history_the_rationale_says_where_one_comes_from(decide):
    assert "There is no history at" in decide()["rationale"]


def example(language, start=""):
    page = (ROOT / "docs/how-to/controller.md").read_text("utf-8")
    return re.search(f"```{language}\n({start}.*?)```", page, re.DOTALL)[1]


def test_the_documented_strategy_runs(project, night, decide, plug_in):
    names = {}
    exec(example("python"), names)
    plug_in(names["pytest_convergence_strategy"]("recent").decide)
    night()
    assert decide()["skip"] == ["same"]


def test_the_documented_training_files_are_read(training, decide):
    (training / "results.tsv").write_text(example("tsv"))
    (training / "evals/c2.json").write_text(example("json"))
    (training / "ladder.yaml").write_text(example("yaml", "# ladder"))
    assert decide("--results", "results.tsv")["skip"] == ["wide"]
