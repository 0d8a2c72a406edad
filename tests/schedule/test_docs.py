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


@pytest.mark.parametrize(("seeds", "misses"), re.findall(r"(?m)^\| (\d) \| (\d+) \|", PAGE))
def test_the_misses_that_confirm_a_break_against_a_baseline(seeds, misses):
    outcome = at_rates(control=1, candidate=lambda n: n != 7)
    played = drive(suite(50), outcome, gate="no-regression", seeds=int(seeds), baseline=True)
    assert played.confirmation.broken == ("7",)
    assert len(played.fresh) == int(misses)
