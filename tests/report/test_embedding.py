"""Which trials go into report.html."""

from pytest_convergence.report.html import explorer as budgets
from tests.report.runs import embedded, mixed_rows, save
from tests.support import rows_of


def page_of(folder):
    return (folder.path / "report.html").read_text("utf-8")


def test_held_out_tasks_never_appear(tmp_path):
    rows = [
        row
        | {
            "heldout": True,
            "task": f"hidden-{row['task']}",
            "output": "hidden",
            "message": "hidden",
        }
        if row["task"] >= "t020"
        else row
        for row in mixed_rows(40)
    ]
    page = page_of(save(tmp_path, rows))
    assert len(embedded(page)["trials"]) == 20 * 3 * 2
    assert "hidden" not in str(embedded(page))
    assert "hidden-" not in page


def test_secrets_are_masked(tmp_path, monkeypatch):
    monkeypatch.setenv("MODEL_API_KEY", "sk-0123456789")
    rows = [row | {"output": "key sk-0123456789", "model": "m"} for row in mixed_rows()]
    page = page_of(save(tmp_path, rows))
    assert "key [masked MODEL_API_KEY]" in page
    assert "sk-0123456789" not in page


def test_text_past_the_budget_is_left_out_and_regressions_keep_theirs(tmp_path, monkeypatch):
    monkeypatch.setattr(budgets, "MAX_TEXT_BYTES", 100_000)

    def arm(broken):
        return lambda task, seed: {
            "passed": task != broken,
            "output": f"{task} {seed}" + "<" * 1_000,
        }

    page = page_of(save(tmp_path, rows_of({"a": arm(None), "b": arm(59)}, tasks=60)))
    data = embedded(page)
    with_text = [key for key, trial in data["trials"].items() if "output" in trial]
    assert {key for key in data["trials"] if key.startswith("0/")} <= set(with_text)
    assert data["tasks"][0] == "t059"
    assert len(page) < 210_000
    assert f"the text of {360 - len(with_text)} trials is left out" in page


def test_conversations_give_way_before_the_outputs_of_failures(tmp_path, monkeypatch):
    monkeypatch.setattr(budgets, "MAX_BYTES_WITH_CONVERSATIONS", 5_000)

    def arm(passed):
        return lambda task, seed: {
            "passed": passed,
            "output": f"{task} {passed}",
            "messages": [{"role": "user", "content": f"{task} {passed} " + "x" * 1_000}],
        }

    page = page_of(save(tmp_path, rows_of({"a": arm(True), "b": arm(False)}, tasks=10, seeds=1)))
    trials = embedded(page)["trials"].values()
    assert all("output" in trial for trial in trials)
    assert ["turns" in trial for trial in trials] == [True] * 5 + [False] * 15
    assert ["turns_left_out" in trial for trial in trials] == [False] * 5 + [True] * 15
    assert "The conversations of 15 trials did not fit" in page


def test_trials_past_the_limit_keep_only_their_outcome(tmp_path, monkeypatch):
    monkeypatch.setattr(budgets, "MAX_TRIALS", 10)
    page = page_of(save(tmp_path, mixed_rows()))
    assert len(embedded(page)["trials"]) == 10
    assert "Trials past the first 10 show only how they ended" in page


def test_a_whole_run_claims_no_omission(tmp_path):
    assert "trials.jsonl has everything" not in page_of(save(tmp_path, mixed_rows()))


def test_an_output_that_was_capped_is_marked(tmp_path):
    rows = rows_of(
        {arm: lambda t, s: {"passed": True, "output": "x" * 30_000**t} for arm in "ab"},
        tasks=2,
        seeds=1,
    )
    data = embedded(page_of(save(tmp_path, rows)))
    trials = data["trials"].values()
    assert {(len(data["texts"][trial["output"]]) > 1, "bytes" in trial) for trial in trials} == {
        (True, True),
        (False, False),
    }


def test_every_task_that_went_wrong_has_its_text_whatever_the_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(budgets, "MAX_TEXT_BYTES", 0)

    def arm(misses):
        return lambda t, s: {"passed": not misses(t, s), "output": f"{t} {s}"}

    arms = {"a": arm(lambda t, s: False), "b": arm(lambda t, s: t < 5 or (t < 10 and s == 2))}
    data = embedded(page_of(save(tmp_path, rows_of(arms, tasks=30))))
    regressed = {f"{task} {seed}" for task in range(5) for seed in (1, 2, 3)}
    assert set(data["texts"]) >= regressed | {f"{task} 2" for task in range(5, 10)}
    assert "5 1" not in data["texts"]
