"""Short ways to call `read_trials`."""

from pathlib import Path

import pytest

from pytest_convergence.errors import InputError
from pytest_convergence.model.settings import Settings, checked
from pytest_convergence.readers import Choices, read_trials


def read(*paths, settings=None, **choices):
    chosen = checked(settings or {}, Settings, "test")
    return read_trials([Path(path) for path in paths], chosen, Choices(**choices))


def refusal(*paths, **keywords):
    with pytest.raises(InputError) as raised:
        read(*paths, **keywords)
    return str(raised.value)


def outcomes(loaded):
    return {trial.task: trial.outcome for trial in loaded.trials}
