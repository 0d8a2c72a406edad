"""The language-model example, pointed at a stand-in for a hosted model on loopback."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support import ROOT

KEY = "not-a-real-key-0123456789"
ONE_SEED = ("language_model", "--arms", "control,candidate", "--seeds", "1")


class Completions(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.path, self.headers["Authorization"], request))
        reply = {
            "model": "stand-in-1",
            "choices": [{"message": {"role": "assistant", "content": "On Thursday."}}],
            "usage": {"total_tokens": 30},
        }
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Completions) as server:
        server.seen, server.status = [], 200
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("LLM_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1/")
        monkeypatch.setenv("LLM_MODEL", "stand-in")
        monkeypatch.setenv("LLM_API_KEY", KEY)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


def test_the_same_eval_runs_against_a_hosted_model(run_example, server):
    _, report = run_example(*ONE_SEED, "-k", "parcel-day or shop-opens", "--jobs", "2")
    assert {(path, key, body["model"]) for path, key, body in server.seen} == {
        ("/v1/chat/completions", f"Bearer {KEY}", "stand-in")
    }
    assert len({body["seed"] for _, _, body in server.seen}) == 2, "one a task, shared by the arms"
    prompts = {body["messages"][0]["content"] for _, _, body in server.seen}
    assert len(prompts) == 4 and sum("The parcel was sent" in each for each in prompts) == 2
    for arm in report["arms"].values():
        assert (arm["passed"], arm["missed"]) == (1, 1)
        assert (arm["models"], arm["metrics"]["tokens"]) == (["stand-in-1"], 30)


def test_a_refused_key_is_no_verdict(run_example, server):
    server.status = 401
    result, report = run_example(*ONE_SEED, "-k", "parcel-day or shop-opens")
    assert (result.ret, report["verdict"]) == (1, "not-verified")
    assert "401" in report["summary"] and KEY not in json.dumps(report)


def test_without_the_extra_it_says_what_to_install(run_example, monkeypatch):
    monkeypatch.delenv("LLM_BASE_URL", raising=False)
    monkeypatch.setitem(sys.modules, "torch", None)
    result, _ = run_example(*ONE_SEED)
    assert result.ret != 0
    assert 'pip install ".[llm]"' in str(result.stdout) + str(result.stderr)


@pytest.mark.parametrize(
    ("name", "start"), [("hosted_model.py", "def ask"), ("test_reading.py", "@pytest")]
)
def test_the_page_shows_the_lines_that_are_tested(name, start):
    source = (ROOT / "examples/language_model" / name).read_text("utf-8")
    assert source[source.index(start) :] in (ROOT / "docs/how-to/language-model.md").read_text(
        "utf-8"
    )
