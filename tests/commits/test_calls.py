"""What model calls save, and what they reveal, between a commit and the working tree."""

import pytest

from tests.calls.provider import Provider

CLIENT = """
    import httpx2
    client = httpx2.Client(trust_env=False)
    def ask(text):
        body = {{"model": "gpt-4o-mini", "messages": [{{"role": "user", "content": text}}]}}
        reply = client.post("{}/v1/chat/completions", json=body).json()
        return reply["choices"][0]["message"]["content"]
    """
EVAL = """
    import pytest, llm
    rubric = __import__('rub' + 'ric')  # which the source does not show
    QUESTIONS = ["one", "two", "three"]
    @pytest.mark.convergence
    @pytest.mark.parametrize("n", range(3))
    def test_it(n, trial):
        answer = llm.ask(QUESTIONS[n])
        with trial.judging():
            llm.ask(rubric.TEXT + answer)
        trial.record(output=answer)
    """


@pytest.fixture
def provider(repo):
    server = Provider()
    settings = f"model_hosts: ['{server.host}']\nreuse: true"
    files = {"llm.py": CLIENT.format(server.url), "rubric.py": "TEXT = 'Be strict.'"}
    repo.start({"evals/test_it.py": EVAL, "convergence.yaml": settings, **files})
    yield server
    server.shutdown()
    server.server_close()


def test_the_sides_share_calls_and_an_edited_question_is_reported_as_untested(repo, provider):
    repo.write({"README.md": "words"})
    assert repo.run().code == 0
    assert len(provider.requests) == 3 * 2 * 2  # tasks, seeds, and a judge's call for each answer
    repo.write({"evals/test_it.py": EVAL.replace("two", "deux")})
    run = repo.run()
    assert run.report["run"]["against"]["untested"] == ["evals/test_it.py::test_it[1]"]
    assert len(provider.requests) == 12 + 4


def test_a_changed_rubric_is_given_away_by_the_judge_s_requests(repo, provider):
    repo.write({"rubric.py": "TEXT = 'Be kind.'"})
    run = repo.run()
    assert (run.code, run.report, "`rubric.py`" in run.output) == (4, None, True)
    assert repo.run("--against main --convergence-eval-files rubric.py").code == 0
