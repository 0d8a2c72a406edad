"""What the plugin itself writes to the terminal: its sentences, and the live progress."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Generator, Iterable
from typing import Any

import pytest

from pytest_convergence.plugin.configuration import is_debugging
from pytest_convergence.plugin.coordinator import Coordinator
from pytest_convergence.report.escape import terminal_line, terminal_text
from pytest_convergence.text import dollars, duration

_ERASE_BELOW = "\x1b[J"


class Terminal:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    @property
    def reporter(self) -> Any:
        """pytest's terminal reporter, or None where it is switched off."""
        return self._config.pluginmanager.get_plugin("terminalreporter")

    @property
    def has_color(self) -> bool:
        return bool(self.reporter) and self._config.get_terminal_writer().hasmarkup

    def write(self, lines: Iterable[str], **markup: bool) -> None:
        """Write lines that are already inert, in whatever encoding the terminal has."""
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        if not self.reporter:
            return
        writer = self._config.get_terminal_writer()
        for line in lines:
            if writer.width_of_current_line:
                writer.line()
            writer.line(line.encode(encoding, "replace").decode(encoding), **markup)

    def warn(self, sentence: str) -> None:
        self.write([terminal_line(f"convergence warning: {sentence}")], yellow=True)

    def tell(self, sentence: str) -> None:
        self.write([terminal_line(f"convergence: {sentence}")])

    def show_error(self, nodeid: str, frames: str, message: str) -> None:
        self.write([terminal_line(f"ERRORED {nodeid}")], red=True, bold=True)
        self.write([*terminal_text(frames).splitlines(), terminal_line(message), ""])

    def mix_files(self) -> None:
        """Trials from several files alternate, and each change of file would start a line."""
        if self.reporter:
            self.reporter.showfspath = False


class Progress:
    """On a terminal, a status line that stays just below whatever pytest is writing."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    def start(self, coordinator: Coordinator) -> None:
        config = self._config
        captures = config.getoption("capture", "no") != "no" and not is_debugging(config)
        interactive = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
        if captures and interactive and config.pluginmanager.has_plugin("terminalreporter"):
            self._coordinator, self._width = coordinator, config.get_terminal_writer().fullwidth
            self._started, self._stream = time.monotonic(), sys.stdout
            config.pluginmanager.register(self)

    def stop(self) -> None:
        if self._config.pluginmanager.is_registered(self):
            self._config.pluginmanager.unregister(self)
            self._write(_ERASE_BELOW)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self) -> Generator[None]:
        self._write(_ERASE_BELOW)
        yield
        # Go down a row, scrolling if need be, write there, and return to the same column.
        self._write(f"\x1bD\x1b7\r{self._status()[: self._width - 1]}\x1b8\x1b[A")

    pytest_runtest_logstart = pytest_runtest_logfinish = pytest_runtest_logreport

    def _write(self, text: str) -> None:
        self._stream.write(text)
        self._stream.flush()

    def _status(self) -> str:
        planner = self._coordinator.planner
        ended, left, spent = self._coordinator.ended, planner.remaining, planner.spent_usd
        parts = [f"{ended:,} of {ended + left:,} trials"]
        if spent is not None:
            parts.append(f"{dollars(spent)} spent")
        if ended and left:
            each = (time.monotonic() - self._started) / ended
            parts.append(f"about {duration(left * each)} left")
        return ", ".join(parts)
