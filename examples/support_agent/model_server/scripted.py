"""A stand-in for a model. It knows only what its prompt says, and now and then it slips."""

import json
import random
import re

SLIPS = 0.04
OPENINGS = ("", "Hello! ", "Thanks for asking. ", "Good question. ", "Happy to help. ", "Sure. ")


def answer(request, seed):
    rng = random.Random(seed)
    turns = [_text(message) for message in request["messages"]]
    system, question = turns[:2]
    order = re.search(r"order (\d+)", question)

    if system.startswith("Grade"):
        message = {"content": _grade(question, rng)}
    elif "tools" not in request:
        message = {"content": _line_for(question, system, rng).partition(":")[0]}
    elif request["messages"][-1]["role"] == "tool":
        message = {"content": rng.choice(OPENINGS) + turns[-1]}
    elif order and "look it up" in system and rng.random() > SLIPS:
        function = {"name": "find_order", "arguments": json.dumps({"number": int(order[1])})}
        call = {"id": f"call_{rng.getrandbits(32):x}", "type": "function", "function": function}
        message = {"content": None, "tool_calls": [call]}
    else:
        message = {"content": rng.choice(OPENINGS) + _line_for(question, system, rng)}
    return message, len("".join(turns)) // 4, len(json.dumps(message)) // 4


def _text(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def _line_for(question, prompt, rng):
    """The line of the prompt's list that shares the most words with the question."""
    lines = re.findall(r"^- (.+)", prompt, re.MULTILINE) or ["I do not know."]
    if rng.random() < SLIPS:
        return rng.choice(lines)
    return max(lines, key=lambda line: len(_words(line) & _words(question)))


def _words(text):
    return set(re.findall(r"\w{3,}", text.lower())) - {"the", "you", "can", "your"}


def _grade(case, rng):
    fact, given = re.search(r"Fact: (.*)\nAnswer: (.*)", case, re.DOTALL).groups()
    if fact.lower() in given.lower():
        return f"{rng.randint(8, 10)}. It states the fact."
    return f"{rng.randint(0, 3)}. It does not mention {fact}."
