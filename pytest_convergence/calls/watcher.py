"""What a process that runs trials sets up once."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from pytest_convergence.calls import clients, scope
from pytest_convergence.calls.sharing import Sharing
from pytest_convergence.calls.store import Store, store_folder
from pytest_convergence.calls.trial import TrialCalls
from pytest_convergence.model.settings import Settings
from pytest_convergence.model.trials import TrialKey

_MODEL_SDKS = ("openai", "anthropic", "google.genai", "litellm")


class Watcher:
    """Hooks the HTTP clients. Outside a trial, the hooks pass every request on untouched."""

    def __init__(self, settings: Settings, root: Path) -> None:
        run = os.environ.get("CONVERGENCE_RUN") or os.urandom(8).hex()
        against = bool(os.environ.get("CONVERGENCE_AGAINST"))
        self._sharing = Sharing(settings, run=run, against=against)
        self._store = Store(store_folder(root), days=settings.reuse_days)
        scope.follow_threads()
        self.close = clients.ImportHook().remove

    def warm_up(self) -> None:
        """Load the price list before forking, or each worker's first call takes half a second."""
        if any(name in sys.modules for name in _MODEL_SDKS):
            import genai_prices.data  # noqa: F401

    def trial(self, key: TrialKey, *, fresh_seed: bool = False) -> TrialCalls:
        return TrialCalls(key, self._sharing, self._store, fresh_seed=fresh_seed)
