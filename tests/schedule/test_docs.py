import re

import pytest

from tests.schedule.runs import at_rates, drive, suite
from tests.support import ROOT

PAGE = (ROOT / "docs" / "stopping-and-confirmation.md").read_text("utf-8")


def test_the_example_prints_what_the_page_shows(pytester):
    pytester.makepyfile(re.search(r"```python\n(.*?)```", PAGE, re.S)[1])
    command, shown = re.search(r"\$ pytest (.*)\n(.*)", PAGE).groups()
    result = pytester.runpytest(*command.split())
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    assert shown in result.stdout.str()


@pytest.mark.parametrize("seeds", [1, 2, 3, 5])
def test_the_misses_that_confirm_a_break_against_a_baseline(seeds):
    def misses(failing):
        outcome = at_rates(control=lambda n: n == 0 or n > failing, candidate=lambda n: n > failing)
        played = drive(suite(120), outcome, gate="no-regression", seeds=seeds, baseline=True)
        if not played.confirmation.broken:
            return "out of reach"
        # Unchanged tasks at this pass rate are the likeliest to pass the baseline and then miss so.
        rate = seeds / (seeds + len(played.fresh))
        assert (failing + 1) * rate**seeds * (1 - rate) ** len(played.fresh) <= 0.0125
        return str(len(played.fresh))

    assert f"| {seeds} | {' | '.join(map(misses, (0, 10, 100)))} |" in PAGE
