"""Code that ends or replaces pytest's own process must not turn the run green."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import pytest

_ADVICE = "With --jobs 2, that would cost only one trial."


def guard_exit_code(config: pytest.Config, earned: Callable[[], int | None]) -> None:
    """`earned` gives the run's exit code once it has a verdict. Forked processes are left alone."""
    patch, pid, leave = pytest.MonkeyPatch(), os.getpid(), os._exit

    def exiting(status: int) -> NoReturn:
        if os.getpid() != pid or status % 256:
            leave(status)
        if (code := earned()) is not None:
            leave(code)
        with suppress(Exception):
            if capture := config.pluginmanager.get_plugin("capturemanager"):
                capture.suspend_global_capture()
            message = f"\nconvergence: os._exit ended pytest before the verdict. {_ADVICE}"
            print(message, file=sys.stderr, flush=True)
        leave(pytest.ExitCode.INTERRUPTED)

    def executing(execute: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if os.getpid() == pid:
            raise RuntimeError("os.exec would replace pytest itself. Use subprocess.run.")
        return execute(*args, **kwargs)

    patch.setattr(os, "_exit", exiting)
    for name in ("execv", "execve"):  # which the other forms call
        patch.setattr(os, name, partial(executing, getattr(os, name)))
    config.add_cleanup(patch.undo)
