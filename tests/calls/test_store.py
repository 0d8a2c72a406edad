"""What is on disk: no credential, no more than the bound, and nothing that a run depends on."""

import os
import threading
import time
import zlib
from pathlib import Path

import pytest

from pytest_convergence.calls import store_folder
from pytest_convergence.calls.store import DAY, Answer, Store
from tests.calls.provider import KEY, chat, said


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def answers_in(tmp_path):
    return files_in(store_folder(tmp_path) / "answers")


def test_no_request_and_no_credential_is_stored(new_run, ask, provider, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "made-up-token-42")
    run = new_run()
    run.trial(lambda: ask("a private question"))
    provider.say = lambda number, body: body["messages"][0]["content"]
    trial = run.trial(lambda: ask(f"echo {KEY}") + ask("echo made-up-token-42"))
    (stored,) = (zlib.decompress(path.read_bytes()) for path in answers_in(tmp_path))
    assert b"answer 1" in stored
    assert b"private" not in stored and KEY.encode() not in stored
    assert KEY not in repr(trial.transcript)
    assert os.name == "nt" or store_folder(tmp_path).stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda content, other: b"",
        lambda content, other: content[:-9],
        lambda content, other: content[:40] + bytes([content[40] ^ 1]) + content[41:],
        lambda content, other: zlib.compress(b"\x01"),
        lambda content, other: other,
    ],
)
def test_a_damaged_answer_costs_a_call(new_run, ask, tmp_path, damage):
    new_run().trial(lambda: ask("a") + ask("b"))
    contents = {path: path.read_bytes() for path in answers_in(tmp_path)}
    for path, other in zip(contents, reversed(contents.values()), strict=True):
        path.write_bytes(damage(contents[path], other))
    run = new_run(reuse=True)
    for arm in ("control", "candidate"):
        assert run.trial(lambda: ask("a") + ask("b"), arm).output == "answer 3answer 4"


@pytest.mark.parametrize("fault", ["a file in its place", "a full disk"])
def test_a_store_that_cannot_be_written_costs_calls(new_run, ask, tmp_path, monkeypatch, fault):
    def write_half(path, content):
        with path.open("wb") as file:
            file.write(content[:5])
        raise OSError(28, "No space left on device")

    if fault == "a full disk":
        monkeypatch.setattr("pathlib.Path.write_bytes", write_half)
    else:
        store_folder(tmp_path).write_text("")
    run = new_run()
    assert [run.trial(ask, arm).output for arm in "ab"] == ["answer 1", "answer 2"]
    assert not answers_in(tmp_path)


def test_threads_that_use_a_new_store_at_once_get_one_claim(tmp_path, monkeypatch):
    store, make_folder, claims = Store(tmp_path / "new", days=7), Path.mkdir, []

    def overtaken(folder, **options):
        monkeypatch.setattr(Path, "mkdir", make_folder)
        other = threading.Thread(target=lambda: claims.append(store.claim("key")))
        other.start()
        other.join()
        make_folder(folder, **options)

    monkeypatch.setattr(Path, "mkdir", overtaken)
    claims.append(store.claim("key"))
    (release,) = filter(None, claims)
    release()


def answer(size=10):
    return Answer(body=os.urandom(size), content_type="", seconds=1, run="r", time=time.time())


def age(path, days):
    os.utime(path, (time.time() - days * DAY,) * 2)


def test_the_store_stays_within_its_bound(tmp_path):
    store = Store(tmp_path, days=7, max_bytes=200_000)
    for number in range(60):
        store.put(str(number), answer(10_000))
        age(tmp_path / "answers" / str(number), (60 - number) / 100)
    assert sum(path.stat().st_size for path in files_in(tmp_path)) < 200_000
    assert store.get("59", run="r", reuse=False) and not store.get("0", run="r", reuse=False)


def test_old_answers_and_abandoned_projects_go(tmp_path, monkeypatch):
    monkeypatch.delenv("CONVERGENCE_CALLS", raising=False)
    monkeypatch.setattr("pytest_convergence.calls.store._all_projects", lambda: tmp_path / "all")
    folders = [store_folder(tmp_path / name) for name in ("ours", "resting", "abandoned")]
    for folder, days in zip(folders, (8, 8, 31), strict=True):
        Store(folder, days=7).put("old", answer())
        for path in files_in(folder):
            age(path, days)
    Store(folders[0], days=7).put("new", answer())
    kept = [[path.name for path in files_in(folder / "answers")] for folder in folders]
    assert kept == [["new"], ["old"], []]


@pytest.mark.parametrize("library", ["httpx2", "requests"])
@pytest.mark.xdist_group("clients")
def test_a_cassettes_answers_are_neither_sent_nor_shared(
    new_run, client, provider, tmp_path, library
):
    vcr = pytest.importorskip("vcr")
    send = client.request if library == "httpx2" else pytest.importorskip("requests").request

    def ask():
        with vcr.use_cassette(tmp_path / "cassette.yaml"):
            response = send(**chat(provider))
        return said(response) if library == "httpx2" else response.text

    recorded = new_run().trial(ask)
    run = new_run()
    played = [run.trial(ask, arm) for arm in ("control", "candidate")]
    assert recorded.call_counts.sent == len(provider.requests) == 1
    for trial in played:
        counts = trial.call_counts
        assert (counts.sent, counts.shared, counts.cassette, counts.paid_usd) == (0, 0, 1, 0)
        assert (trial.output, trial.tokens, trial.replayed) == (recorded.output, 1100, False)
