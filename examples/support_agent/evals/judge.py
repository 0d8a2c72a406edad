"""A model grades each answer against the fact that it should state."""

import os
import re

from openai import OpenAI

RUBRIC = """\
Grade a support answer from 0 to 10. It earns 10 if it states the fact, and 0 if it does not.
Reply with the number, and then one sentence that says why."""


def grade(client: OpenAI, question, fact, answer):
    """The score, and the judge's reason."""
    graded = client.chat.completions.create(
        model=os.environ["SUPPORT_MODEL"],
        messages=[
            {"role": "system", "content": RUBRIC},
            {"role": "user", "content": f"Question: {question}\nFact: {fact}\nAnswer: {answer}"},
        ],
    )
    verdict = graded.choices[0].message.content
    if not (score := re.search(r"\b(10|\d)\b", verdict)):
        raise ValueError(f"The judge gave no score: {verdict}")
    return int(score[1]), verdict
