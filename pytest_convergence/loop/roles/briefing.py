"""Briefs: a role's instructions, then the facts. Scripts get the same facts as JSON."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import msgspec

from pytest_convergence.loop.config import Config
from pytest_convergence.loop.output.overview import look_line, round_line
from pytest_convergence.loop.state import Mark, Scorecard, State
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.report.escape import markdown_text, terminal_text
from pytest_convergence.text import number, percent, quoted

REMEMBERED_ROUNDS = 10
_REMEMBERED_IDEAS = 20
_NOT_RUN = Mark("not-verified")


def brief(role: str, instructions: str, facts: Mapping[str, Any]) -> dict[str, str]:
    """The files that a role is given, by name."""
    encoded = Secrets().encode({"role": role, **facts})
    text = _template().render(msgspec.json.decode(encoded), instructions=instructions.strip())
    return {"brief.md": text, "facts.json": msgspec.json.format(encoded).decode()}


def for_critic(
    config: Config,
    instructions: Mapping[str, str],
    task: str,
    facts: Mapping[str, Any],
    scorecard: Scorecard | None,
) -> dict[str, str]:
    """A brief of the user's own replaces the instructions for a review, and no others."""
    text = instructions["critic"] if task == "review" else _source(f"critic-{task}.md")
    return brief("critic", text, {"task": task, **aims(config, scorecard), **facts})


def aims(config: Config, scorecard: Scorecard | None) -> dict[str, Any]:
    """What every role is told."""
    marks = {name: (scorecard or {}).get(name, _NOT_RUN) for name in config.rubric}
    return {
        "goal": config.goal,
        "scope": config.scope,
        "paths": config.paths,
        "protected": config.protect,
        "rubric": [
            {"name": name, "run": item.run, "ask": item.ask, **msgspec.structs.asdict(marks[name])}
            for name, item in config.rubric.items()
        ],
    }


def memory(state: State) -> dict[str, Any]:
    """What workers and the supervisor are told of earlier rounds. The critic starts afresh."""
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
            {
                "round": each.round,
                "engine": each.engine,
                "parent": each.parent,
                "outcome": each.outcome,
                "gain": each.gain,
                "note": each.note,
                "line": round_line(each),
            }
            for each in state.rounds[-REMEMBERED_ROUNDS:]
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
