"""Briefs: a role's instructions, then the facts. Scripts get the same facts as JSON."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import msgspec

from pytest_convergence.loop.output.overview import look_line, round_line
from pytest_convergence.loop.running.workspace import Workspace
from pytest_convergence.loop.state import Mark, Scorecard, State
from pytest_convergence.report.escape import markdown_text, terminal_text
from pytest_convergence.text import number, percent, quoted

_REMEMBERED_ROUNDS = 10
_REMEMBERED_IDEAS = 20
_ROUND_FACTS = ("round", "engine", "parent", "outcome", "gain", "note")
_NOT_RUN = Mark("not-verified")


def brief(
    workspace: Workspace, name: str, facts: Mapping[str, Any], marks: Scorecard | None = None
) -> dict[str, str]:
    """The files that a role is given, by name. `marks` replace those of the champion."""
    config, state = workspace.config, workspace.state
    marks = {**(state.champion.scorecard or {}), **(marks or {})}
    graders = map(workspace.repository.from_root, sorted(workspace.watchdog.graders.files))
    everything = {
        "role": "worker" if name in config.engines else name,
        "goal": config.goal,
        "scope": config.scope,
        "paths": config.paths,
        "protected": [*config.protect, *graders],
        "rubric": [
            {"name": key, "run": item.run, "ask": item.ask}
            | msgspec.structs.asdict(marks.get(key, _NOT_RUN))
            for key, item in config.rubric.items()
        ],
        **({} if name == "critic" else _memory(state)),  # the critic starts afresh
        **facts,
    }
    encoded = workspace.folder.secrets.encode(everything)
    instructions = _instructions(workspace, name, facts.get("task")).strip()
    text = _template().render(msgspec.json.decode(encoded), instructions=instructions)
    return {"brief.md": text, "facts.json": msgspec.json.format(encoded).decode()}


def _instructions(workspace: Workspace, name: str, task: str | None) -> str:
    """Of the critic's instructions, the user's own replace those for a review, and no others."""
    if name == "critic" and task != "review":
        return _source(f"critic-{task}.md")
    if name in workspace.file.briefs:
        return workspace.file.briefs[name]
    if name in workspace.config.engines:
        approach = name if name in ("novel", "cross-domain") else "improve"
        return f"{_source('worker.md')}\n{_source(f'{approach}.md')}"
    return _source(f"{name}.md")


def _memory(state: State) -> dict[str, Any]:
    return {
        "critique": state.critique,
        "lessons": state.lessons,
        "pivot": state.pivot,
        "looks": [look_line(state, look) for look in state.looks],
        "earlier_ideas": [
            {"change": each.proposal.change, "status": each.status, "objection": each.objection}
            for each in state.ideas[-_REMEMBERED_IDEAS:]
        ],
        "tried": [
            {key: getattr(each, key) for key in _ROUND_FACTS} | {"line": round_line(each)}
            for each in state.rounds[-_REMEMBERED_ROUNDS:]
        ],
    }


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    environment.filters.update(
        text=markdown_text, block=_block, quoted=quoted, number=number, percent=percent
    )
    return environment.from_string(_source("facts.md.jinja"))


def _source(name: str) -> str:
    return files(__package__).joinpath("briefs").joinpath(name).read_text("utf-8")


def _block(text: str) -> str:
    """Indented, so that no line of it can pass for a part of the brief."""
    return textwrap.indent(terminal_text(text).strip("\n"), "    ")
