import httpx2
import pytest

from pytest_convergence.calls import Watcher
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import Trial, TrialKey
from tests.calls.provider import Provider, chat, said


@pytest.fixture(scope="session")
def running_provider():
    server = Provider()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def provider(running_provider):
    running_provider.reset()
    return running_provider


@pytest.fixture(scope="session")
def client():
    with httpx2.Client(trust_env=False) as client:
        yield client


@pytest.fixture
def ask(provider, client):
    return lambda *text, **fields: said(client.request(**chat(provider, *text, **fields)))


class Run:
    """Trials as a run makes them, without pytest around them."""

    def __init__(self, root, settings):
        self.watcher = Watcher(settings, root)

    def start(self, arm="control", *, task="t", seed=1, fresh_seed=False):
        return self.watcher.trial(TrialKey(task, arm, seed), fresh_seed=fresh_seed)

    def trial(self, body, arm="control", **which):
        """A finished trial, whose output is what `body` returned."""
        seen = self.start(arm, **which)
        with seen.attempt():
            output = body()
        return self.finish(seen, output=output)

    def finish(self, seen, **recorded):
        trial = Trial(**seen.key._asdict(), passed=True, outcome="passed", **recorded)
        seen.fill(trial)
        return trial


@pytest.fixture
def new_run(provider, tmp_path, monkeypatch):
    for name in ("CONVERGENCE_RUN", "CONVERGENCE_AGAINST"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CONVERGENCE_CALLS", str(tmp_path / "store"))
    runs = []

    def start(**settings):
        runs.append(Run(tmp_path, Settings(**{"model_hosts": (provider.host,), **settings})))
        return runs[-1]

    yield start
    for run in runs:
        run.watcher.close()
