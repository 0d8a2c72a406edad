"""Engines that propose ideas before they build one."""

import json

import pytest

from pytest_convergence.loop.roles.answers import Proposal
from pytest_convergence.loop.search.ideas import rate
from pytest_convergence.loop.state import Idea
from tests.loop.project import add

# Both roles are one script. It likes long changes, and finds that no analogy from astrology fits.
AGENT = """\
import json, os
facts = json.load(open(os.environ["CONVERGENCE_FACTS"]))
answer = {"verdict": "PASS"}
if facts["task"] == "propose":
    changes = json.load(open("ideas.json"))[facts["round"] - 1]
    answer = {"ideas": [dict(hypothesis="h", predicted_effect=3, change=c) for c in changes]}
elif facts["task"] == "build":
    print(facts["idea"]["change"], file=open("notes.txt", "a"))
elif facts["task"] == "analogies":
    changes = [idea["change"] for idea in facts["analogies"]]
    answer = {"fits": [dict(passed="stars" not in c, note="No stars here.") for c in changes]}
elif facts["task"] == "ranking":
    answer = {"winners": [max(p, key=lambda k: len(p[k]["change"])) for p in facts["pairs"]]}
print(json.dumps(answer))
"""


def with_ideas(project, engine, *rounds, critic="$PYTHON -S agent.py"):
    files = {"agent.py": AGENT, "ideas.json": json.dumps(rounds)}
    project.with_rubric(files, engines={engine: "$PYTHON -S agent.py"}, critic=critic)


def test_the_best_untried_idea_is_built_and_ratings_last(project, loop):
    first = ["write beta", "write alpha on a line of its own", "nap"]
    with_ideas(project, "novel", first, ["On a line of its own, write ALPHA.", "rest"])
    loop("--max-rounds", "1")
    ratings = [each["rating"] for each in project.state["ideas"]]
    assert ratings == [1000, 1032, 968]
    assert "write beta" in project.brief(1, "critic.ranking")
    assert (loop().code, [each["idea"] for each in project.rounds]) == (0, [2, 1])
    assert len(project.state["ideas"]) == 4
    assert project.state["ideas"][0]["rating"] > ratings[0]
    assert "- change: `write beta`" in project.brief(2, "novel.build")


def test_a_borrowed_idea_is_built_only_if_its_analogy_fits(project, loop):
    with_ideas(
        project, "cross-domain", ["ask the stars"], ["follow stars to alpha beta", "alpha"], []
    )
    loop("--max-rounds", "2")
    assert project.outcomes == ["vetoed", "kept"]
    assert "No stars here." in project.rounds[0]["reason"]
    assert "No stars here." in project.brief(2, "cross-domain")
    assert project.kept("notes.txt") == "start\nalpha"


def test_without_a_critic_the_first_untried_idea_is_built(project, loop):
    with_ideas(project, "novel", ["alpha"], ["alpha"], ["alpha", "beta"], critic=None)
    assert (loop().code, project.outcomes) == (0, ["kept", "repeat", "kept"])


def test_a_script_that_just_makes_its_change_is_called_once(project, loop):
    project.with_rubric(engines={"novel": {"run": add("alpha beta"), "cost_usd": 1}})
    assert (loop().code, project.state["spent_usd"]) == (0, 1)


def test_an_upset_moves_ratings_as_elos_formula_says():
    weak, strong = (Idea(id=1, engine="", proposal=Proposal("", ""), rating=r) for r in (800, 1200))
    rate([(weak, strong)], ["first"])
    assert (weak.rating, strong.rating) == pytest.approx((800 + 320 / 11, 1200 - 320 / 11))
