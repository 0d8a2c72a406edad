"""The support agent's eval in Inspect, with its cache on. Run by model_calls.py in the project."""

import csv
import re
import sys
from pathlib import Path

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageSystem, ChatMessageUser, execute_tools, get_model
from inspect_ai.scorer import Score, mean, scorer
from inspect_ai.solver import solver
from inspect_ai.tool import ToolDef

sys.path.extend([".", "evals"])

import agent
import judge
import shop


async def find_order(number: int) -> str:
    return shop.find_order(number)


async def ask(system, turns, tools=()):
    messages = [ChatMessageSystem(content=system), *turns]
    return await get_model().generate(messages, tools=tools, cache=True)


@solver
def support():
    tools = [ToolDef(find_order, description="Look up an order.", parameters={"number": "Which."})]

    async def solve(state, generate):
        turns = [ChatMessageUser(content=state.input_text)]
        named = (await ask(agent.prompt("router"), turns)).completion.lower()
        team = next((team for team in agent.TEAMS if team in named), "products")
        for _ in range(agent.MAX_TURNS):
            state.output = await ask(agent.prompt(team), turns, tools)
            if not state.output.message.tool_calls:
                break
            turns.append(state.output.message)
            turns += (await execute_tools(turns, tools)).messages
        return state

    return solve


@scorer(metrics=[mean()])
def graded():
    async def score(state, target):
        answer = state.output.completion
        case = f"Question: {state.input_text}\nFact: {target.text}\nAnswer: {answer}"
        verdict = await ask(judge.RUBRIC, [ChatMessageUser(content=case)])
        return Score(value=int(re.search(r"\d+", verdict.completion)[0]))

    return score


rows = csv.DictReader(Path("evals/tickets.csv").read_text("utf-8").splitlines())
samples = [Sample(row["question"], target=row["fact"], id=row["id"]) for row in rows]
task = Task(dataset=samples, solver=support(), scorer=graded(), epochs=3)
[log] = eval(task, model="openai-api/local/scripted", display="none")
sys.exit(0 if log.status == "success" else str(log.error))
