import agent
import pytest
from judge import grade


@pytest.mark.convergence(tasks="tickets.csv")
def test_reply(task, trial, judge_client):
    answer = agent.reply(task["question"], **trial.params)
    trial.record(output=answer, input=task["question"], expected=task["fact"])
    with trial.judging():
        score, why = grade(judge_client, task["question"], task["fact"], answer)
    trial.record(score=score, reason=why)
    assert score >= 7, "the answer lacks the fact"
