"""A support agent: one call picks a team, and that team's prompt answers, with a tool."""

import json
import os
from functools import cache
from pathlib import Path

from openai import OpenAI
from shop import TOOLS, use_tool

TEAMS = ("shipping", "refunds", "billing", "account", "products")
MAX_TURNS = 4


@cache
def client():
    return OpenAI()


def prompt(name):
    return (Path(__file__).parent / "prompts" / f"{name}.md").read_text("utf-8")


def ask(system, turns, **options):
    answer = client().chat.completions.create(
        model=os.environ["SUPPORT_MODEL"],
        messages=[{"role": "system", "content": system}, *turns],
        **options,
    )
    return answer.choices[0].message


def reply(question, **other_prompts):
    """The answer to a customer. `refunds="refunds-short"` gives that team another prompt."""
    turns = [{"role": "user", "content": question}]
    named = (ask(prompt("router"), turns).content or "").lower()
    team = next((team for team in TEAMS if team in named), "products")

    for _ in range(MAX_TURNS):
        message = ask(prompt(other_prompts.get(team, team)), turns, tools=TOOLS)
        if not message.tool_calls:
            return message.content or ""
        turns.append(message.model_dump(include={"role", "content", "tool_calls"}))
        for call in message.tool_calls:
            found = use_tool(call.function.name, json.loads(call.function.arguments))
            turns.append({"role": "tool", "tool_call_id": call.id, "content": found})
    return "A colleague will write to you."
