"""The result.json of a Harbor job, which lists its trials by reward and by exception."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

from msgspec import Struct, field

from pytest_convergence.readers.parsing.files import json_document
from pytest_convergence.readers.source import Source
from pytest_convergence.readers.tools import results
from pytest_convergence.text import quoted

NAME = "the result of a Harbor job"
SIGNS = ["n_total_trials stats.evals"]
# The agent had its turn, so the reward stands. An agent that exits may have met an outage.
_AGENTS_OWN = ("AgentTimeout", "AgentSafety", "Context", "Output", "ContentPol")
_VERIFIERS = ("Verifier", "RewardFile", "AddTestsDir", "DownloadVerifierDir")


class _Metric(Struct):
    mean: float | None = None


class _Eval(Struct):
    """One agent and model on one dataset."""

    n_trials: int | None = None
    metrics: list[_Metric] = []
    reward_stats: dict[str, dict[float, list[str]]] = {}
    exception_stats: dict[str, list[str]] = {}


class _Job(Struct):
    n_total_trials: int
    trial_results: list[dict[str, Any]] = []


class _Usage(Struct):
    n_input_tokens: int | None = None
    n_output_tokens: int | None = None
    cost_usd: float | None = None


class _Details(Struct):
    """From the result.json in a trial's own folder."""

    task_name: str = ""
    task_checksum: str | None = None
    usage: _Usage | None = field(default=None, name="agent_result")


def read(source: Source, document: dict[str, Any]) -> None:
    job = source.typed(document, _Job)
    evals = source.typed(document["stats"]["evals"], dict[str, _Eval])
    rewards = {key: _rewards(stats) for key, stats in evals.items()}
    source.check_count(job.n_total_trials, sum(map(len, rewards.values())), "trial")
    several = len({key.rpartition("__")[2] for key in evals}) > 1
    included = {each.get("trial_name"): each for each in job.trial_results}
    trials = []
    for key, stats in evals.items():
        _check(source, stats, list(rewards[key].values()))
        arm, _, dataset = key.rpartition("__")
        raised = {name: kind for kind, names in stats.exception_stats.items() for name in names}
        for name, scores in sorted(rewards[key].items()):
            place, record = f"trial {quoted(name)}", included.get(name) or _details(source, name)
            row = _row(name, source.typed(record, _Details, place))
            row |= {"arm": arm or dataset, **_ending(raised.get(name), scores)}
            if several:
                row |= {"task": f"{dataset}/{row['task']}", "slice": dataset}
            trials.append(results.Result(place, row, record, scores))
    cut_names = Counter((t.row["task"], t.row["arm"]) for t in trials if not t.record)
    if any(len(task) > 30 and count > 1 for (task, _), count in cut_names.items()):
        source.notes.append(
            "Tasks whose names start with the same 32 characters count as one. "
            "Give the job's whole folder to tell them apart."
        )
    results.pick_scorer(source, trials, "Run the job with its verifier.", usual="reward")
    results.add_scored(source, trials)


def _rewards(stats: _Eval) -> dict[str, dict[str, float]]:
    """Each trial's rewards, by their names."""
    rewards: dict[str, dict[str, float]] = defaultdict(dict)
    for scorer, by_value in stats.reward_stats.items():
        for value, names in by_value.items():
            for name in names:
                rewards[name][scorer] = value
    return {name: {} for names in stats.exception_stats.values() for name in names} | rewards


def _ending(exception: str | None, scores: dict[str, float]) -> dict[str, Any]:
    if not exception or any(scores.values()) or (scores and exception.startswith(_AGENTS_OWN)):
        return {}
    if exception.startswith(_VERIFIERS):
        return results.judge_failure(exception)
    return {"outcome": "errored", "message": exception}


def _check(source: Source, stats: _Eval, rewards: list[dict[str, float]]) -> None:
    source.check_figure("`n_trials`", stats.n_trials, sum(map(bool, rewards)), len(rewards))
    for scorer, by_value in stats.reward_stats.items():
        values = [scores[scorer] for scores in rewards if scorer in scores]
        listed = sum(map(len, by_value.values()))
        source.check_figure(f"the trials with a {quoted(scorer)}", listed, len(values))
        for metric in stats.metrics if len(stats.reward_stats) == 1 and values else ():
            # Older versions count a trial without a reward as 0, and newer ones leave it out.
            means = (sum(values) / count for count in (len(values), len(rewards)))
            source.check_figure("the mean", metric.mean, *means)


def _details(source: Source, name: str) -> Any:
    folder = source.path.parent / name
    return json_document(folder / "result.json") if folder.name == name != ".." else {}


def _row(name: str, details: _Details) -> dict[str, Any]:
    usage = details.usage or _Usage()
    return {
        # A trial's name holds only the first 32 characters of its task's.
        "task": details.task_name.rpartition("/")[2] or name.rpartition("__")[0] or name,
        "fingerprint": details.task_checksum,
        "tokens": results.total(usage.n_input_tokens, usage.n_output_tokens),
        "cost_usd": usage.cost_usd,
    }
