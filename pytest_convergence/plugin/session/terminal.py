"""What the plugin itself writes to the terminal: notices, live progress and the summary."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Generator, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import pytest

from pytest_convergence.plugin.configuration import is_debugging
from pytest_convergence.plugin.coordinator import Coordinator
from pytest_convergence.plugin.execute.obstacles import hint_option
from pytest_convergence.report.escape import terminal_line, terminal_text
from pytest_convergence.text import dollars, duration, percent

_WAITING_SHARE = 0.75
_WAITING_SECONDS = 2.0


class Terminal:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    @property
    def reporter(self) -> Any:
        """pytest's terminal reporter, or None where it is switched off."""
        return self._config.pluginmanager.get_plugin("terminalreporter")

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

    def show_errors(self, errors: Iterable[tuple[str, str, str]]) -> None:
        """Show where trials errored, given each one's node id, frames and message."""
        for nodeid, frames, message in errors:
            self.write([terminal_line(f"ERRORED {nodeid}")], red=True, bold=True)
            self.write([*terminal_text(frames).splitlines(), terminal_line(message), ""])

    def mix_files(self) -> None:
        """Trials from several files alternate, and each change of file would start a line."""
        if self.reporter:
            self.reporter.showfspath = False

    def is_live(self) -> bool:
        captures = self._config.getoption("capture", "no") != "no"
        interactive = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
        return bool(self.reporter) and captures and interactive and not is_debugging(self._config)


class Progress:
    """A status line that stays just below whatever pytest is writing."""

    def __init__(self, coordinator: Coordinator, width: int) -> None:
        self._coordinator, self._width = coordinator, width
        self._started = time.monotonic()
        self._stream = sys.stdout

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self) -> Generator[None]:
        self.erase()
        yield
        # Go down a row, scrolling if need be, write there, and return to the same column.
        self._write(f"\x1bD\x1b7\r{self._status()[: self._width - 1]}\x1b8\x1b[A")

    pytest_runtest_logstart = pytest_runtest_logfinish = pytest_runtest_logreport

    def erase(self) -> None:
        self._write("\x1b[J")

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
            parts.append(
                f"about {duration(left * (time.monotonic() - self._started) / ended)} left"
            )
        return ", ".join(parts)


class Stopwatch:
    """Tells a run that waited from one that computed."""

    def __init__(self) -> None:
        self._wall, self._cpu = time.monotonic(), _cpu_seconds(os.getpid())

    def waiting_hint(
        self, items: Iterable[pytest.Item], trials: int, workers: Iterable[int] = ()
    ) -> str | None:
        wall = time.monotonic() - self._wall
        waited = wall + self._cpu - sum(map(_cpu_seconds, (os.getpid(), *workers)))
        if trials < 2 or waited < _WAITING_SECONDS or waited < _WAITING_SHARE * wall:
            return None
        return (
            f"The trials spent {percent(round(waited / wall, 2))} of their {duration(wall)} "
            f"waiting. {hint_option(items, trials)} runs that many at once."
        )


def _cpu_seconds(pid: int) -> float:
    """The time spent on a processor or, where Linux tells it, in the queue for one."""
    seconds = 0.0
    with suppress(OSError, IndexError, ValueError, psutil.Error):
        seconds += sum(psutil.Process(pid).cpu_times()[:4])
        seconds += int(Path(f"/proc/{pid}/schedstat").read_text().split()[1]) / 1e9
    return seconds
