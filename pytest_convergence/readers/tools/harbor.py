"""The result.json of a Harbor job, which lists its trials by reward and by exception."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from msgspec import Struct

from pytest_convergence.readers.parsing.files import json_document
from pytest_convergence.readers.source import Source
from pytest_convergence.readers.tools.marks import Marked, add_marked, judge_failure, pick_scorer
from pytest_convergence.readers.tools.naming import chosen_columns, numbered
from pytest_convergence.text import quoted

_WHAT = "the result of a Harbor job"
_CURE = "Run the job with its verifier."
# The agent had its turn, so the reward stands.
_AGENTS_OWN = ("AgentTimeout", "NonZeroAgentExit", "AgentSafety", "Context", "Output", "ContentPol")
_VERIFIERS = ("Verifier", "RewardFile", "AddTestsDir", "DownloadVerifierDir")


class _Metric(Struct):
    mean: float | None = None


class _Eval(Struct):
    """One agent and model on one dataset."""

    n_trials: int | None = None
    metrics: list[_Metric] = []
    reward_stats: dict[str, dict[float, list[str]]] = {}
    exception_stats: dict[str, list[str]] = {}


class _Stats(Struct):
    evals: dict[str, _Eval]


class _Job(Struct):
    n_total_trials: int
    stats: _Stats
    trial_results: list[dict[str, Any]] = []


class _Usage(Struct):
    n_input_tokens: int | None = None
    n_output_tokens: int | None = None
    cost_usd: float | None = None


class _Details(Struct):
    """From the result.json in a trial's own folder."""

    task_name: str = ""
    task_checksum: str | None = None
    agent_result: _Usage | None = None


def recognises(value: dict[str, Any]) -> bool:
    stats = value.get("stats")
    return "n_total_trials" in value and isinstance(stats, dict) and "evals" in stats


def read(source: Source, value: dict[str, Any]) -> None:
    job = source.shaped(value, _Job, _WHAT)
    evals = {key: _trials(stats) for key, stats in job.stats.evals.items()}
    source.check_count(job.n_total_trials, sum(map(len, evals.values())), "trial")
    several = len({key.rpartition("__")[2] for key in evals}) > 1
    included = {each.get("trial_name"): each for each in job.trial_results}
    samples, records = [], []
    for key, trials in evals.items():
        _check(source, job.stats.evals[key], trials)
        arm, _, dataset = key.rpartition("__")
        for name, trial in sorted(trials.items()):
            records.append(included.get(name) or _details(source, name))
            row = trial.row
            row |= _row(name, source.shaped(records[-1], _Details, _WHAT, trial.place))
            row["arm"] = arm or dataset
            if several:
                row |= {"task": f"{dataset}/{row['task']}", "slice": dataset}
            samples.append(trial)
    for sample, chosen in zip(samples, chosen_columns(source, records), strict=True):
        sample.row.update(chosen)
    seeds = {row["task"]: row["seed"] for _, row in numbered((p, row) for p, row, _ in samples)}
    if not any(records) and any(len(task) > 30 and seeds[task] > 1 for task in seeds):
        source.notes.append(
            "Tasks whose names start with the same 32 characters count as one. "
            "Give the job's whole folder to tell them apart."
        )
    add_marked(source, samples, pick_scorer(source, samples, _CURE, usual="reward"))


def _trials(stats: _Eval) -> dict[str, Marked]:
    rewards: dict[str, dict[str, float]] = defaultdict(dict)
    for scorer, by_value in stats.reward_stats.items():
        for value, names in by_value.items():
            for name in names:
                rewards[name][scorer] = value
    endings: dict[str, dict[str, Any]] = {}
    for kind, names in stats.exception_stats.items():
        for name in names:
            marks = rewards[name].values()
            if kind.startswith(_VERIFIERS) and not any(marks):
                endings[name] = judge_failure(kind)
            elif not any(marks) and not (marks and kind.startswith(_AGENTS_OWN)):
                endings.setdefault(name, {"outcome": "errored", "message": kind})
    return {
        name: Marked(f"trial {quoted(name)}", endings.get(name, {}), marks)
        for name, marks in rewards.items()
    }


def _check(source: Source, stats: _Eval, trials: dict[str, Marked]) -> None:
    rewarded = [trial.marks for trial in trials.values() if trial.marks]
    source.check_figure("`n_trials`", stats.n_trials, len(rewarded), len(trials))
    for scorer, by_value in stats.reward_stats.items():
        values = [marks[scorer] for marks in rewarded if scorer in marks]
        listed = sum(map(len, by_value.values()))
        source.check_figure(f"the trials with a {quoted(scorer)}", listed, len(values))
        for metric in stats.metrics if len(stats.reward_stats) == 1 and values else ():
            # Older versions count a trial without a reward as 0, and newer ones leave it out.
            means = (sum(values) / count for count in (len(values), len(trials)))
            source.check_figure("the mean", metric.mean, *means)


def _details(source: Source, name: str) -> Any:
    folder = source.path.parent / name
    return json_document(folder / "result.json") if folder.name == name != ".." else {}


def _row(name: str, details: _Details) -> dict[str, Any]:
    usage = details.agent_result or _Usage()
    return {
        # A trial's name holds only the first 32 characters of its task's.
        "task": details.task_name.rpartition("/")[2] or name.rpartition("__")[0] or name,
        "fingerprint": details.task_checksum,
        "tokens": (usage.n_input_tokens or 0) + (usage.n_output_tokens or 0) or None,
        "cost_usd": usage.cost_usd,
    }
