"""Masking hides a secret in any spelling, and never changes a name that is matched."""

import json
from urllib.parse import quote

import pytest

from pytest_convergence.redaction.secrets import Secrets

KEY = "made-up/0123456789+abcdefghijklmnopqrstuvwxyz"
PEM = "first made-up line\nsecond made-up line\nthird made-up line"


def test_an_arm_named_like_a_password_is_still_gated(project, monkeypatch):
    monkeypatch.setenv("DATABASE_PASSWORD", "postgres")
    assert project.run("--arms", "postgres,better").ret == 0
    assert list(project.report()["arms"]) == ["postgres", "better"]


@pytest.mark.parametrize(
    "text",
    [
        KEY[:22] + "...",
        "..." + KEY[-18:],
        quote(KEY, safe=""),
        PEM.replace("\n", "\n  "),
        json.dumps(PEM),
    ],
)
def test_a_secret_is_masked_when_cut_indented_or_encoded(monkeypatch, text):
    monkeypatch.setenv("A_KEY", KEY)
    monkeypatch.setenv("SIGNING_KEY", PEM)
    for shown in (Secrets().mask(text), Secrets().encode([text]).decode()):
        assert "[masked " in shown
        assert not any(part in shown for part in ("made-up", "wxyz"))


def test_a_key_in_the_projects_own_option_reaches_no_file(project):
    key = "made-up-" + "value" * 5
    project.pytester.makeconftest("def pytest_addoption(parser): parser.addoption('--api-key')")
    run = project.run("--arms", "better,control", "--api-key", key)
    files = [file for file in (project.path / "convergence-results").rglob("*") if file.is_file()]
    assert run.ret == 1 and key not in run.stdout.str()
    assert [file.name for file in files if key.encode() in file.read_bytes()] == []
    assert project.run("--arms", "better,control", "--api-key", key[::-1], "--resume").ret == 1
