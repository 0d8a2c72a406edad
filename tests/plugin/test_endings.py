"""The four ways a trial ends, as they are saved and as pytest shows them."""

from xml.etree import ElementTree

from tests.plugin.project import LOG

FIXTURES = """
import unittest
from threading import Thread
def deny(): assert False
async def check(): return False
@pytest.fixture
def broken(): raise KeyError("key")
@pytest.fixture
def asserting():
    assert not "ready"
@pytest.fixture
def messy(): yield; raise OSError("left over")
"""
IN_A_THREAD = "An assertion failed in a thread."

# The body of an eval, its fixtures, and how its trial ends.
ENDINGS = [
    ("pass", "", "passed", None),
    ("assert n == 1, 'wrong city'", "", "missed", "wrong city"),
    ("assert (\n    n == 1\n)", "", "missed", "assert ( n == 1 )"),
    ("pytest.fail('no source')", "", "missed", "no source"),
    ("pytest.xfail('known')", "", "missed", "known"),
    ("thread = Thread(target=deny)\nthread.start()\nthread.join()", "", "missed", IN_A_THREAD),
    ("assert check()", "", "errored", "coroutine 'check' was never awaited; await it"),
    ("1 / n", "", "errored", "ZeroDivisionError: division by zero"),
    ("raise SystemExit(0)", "", "errored", "SystemExit: 0"),
    ("raise TimeoutError", "", "errored", "TimeoutError"),
    ("pass", "broken", "errored", "KeyError: 'key'"),
    ("pass", "asserting", "errored", 'AssertionError in a fixture: assert not "ready"'),
    ("pass", "messy", "errored", "OSError: left over"),
    ("pass", "absent", "errored", "FixtureLookupError: there is no fixture 'absent'"),
    ("trial.void('no judge')", "", "void", "no judge"),
    ("pytest.skip('no key')", "", "void", "no key"),
    ("raise unittest.SkipTest('later')", "", "void", "later"),
]


def test_how_a_trial_ends(project):
    for number, (body, fixtures, _, _) in enumerate(ENDINGS):
        project.eval(body, tasks=1, head=FIXTURES, fixtures=fixtures, name=f"test_{number:02}.py")
    run = project.run("--arms a --seeds 1")
    ended = [(trial["outcome"], trial.get("message")) for trial in run.trials]
    assert ended == [(outcome, message) for _, _, outcome, message in ENDINGS]
    assert [run.counts[outcome] for outcome in ("missed", "errored", "void")] == [5, 8, 3]


def test_an_expected_failure_is_still_a_miss(project):
    project.eval("assert n", tasks=2, head="pytestmark = pytest.mark.xfail(strict=True)")
    assert project.run().endings() == {("passed", None), ("missed", "assert n")}


def test_a_failure_that_another_plugin_reports_is_a_miss(project):
    project.write(
        "conftest.py",
        """
        import pytest
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_makereport(call):
            report = yield
            if call.when == "call":
                report.outcome, report.longrepr = "failed", "soft assertion"
            return report
        """,
    )
    project.eval("pass")
    assert {outcome for outcome, _ in project.run().endings()} == {"missed"}


def test_a_miss_is_data_with_its_own_letter_and_word_and_is_never_shown_as_passed(project):
    project.eval("assert n != 3", tasks=20)
    run = project.run("--arms a,b --seeds 1 --gate no-regression -x --junitxml junit.xml")
    assert (run.code, run.counts["missed"]) == (0, 2)
    assert "test_eval.py ......mm.." in run.output
    assert "test_it[3-a-s1] MISSED" in project.run("--arms a,b --seeds 1 -v").output
    case = ElementTree.parse(project.path / "junit.xml").find(".//*[@name='test_it[3-a-s1]']")
    assert case.find("skipped").get("message") == "missed: assert n != 3"


def test_an_error_is_listed_with_its_cause_and_its_place(project):
    project.eval("if n == 0 and seed == 1: {}['reply']", tasks=20)
    run = project.run("--arms a,b --gate no-regression")
    assert (run.code, run.counts["errored"]) == (0, 2)
    run.outcome.stdout.fnmatch_lines(["*test_eval.py*in test_it", "*{}*", "KeyError: 'reply'"])


def test_each_trial_is_on_disk_before_the_next_starts(project):
    body = "log(len(open('convergence-results/trials.jsonl').readlines()))"
    project.eval(body, tasks=1, head=LOG)
    project.run()
    assert project.log() == list("012345")


def test_fixture_values_and_secrets_reach_no_file(project):
    head = """
        @pytest.fixture
        def client(monkeypatch):
            monkeypatch.setenv("VENDOR_API_KEY", "sk-" + "0123456789")
            return {"endpoint": "private-" + "host"}
        """
    body = """
        trial.record(output="sent " + os.environ["VENDOR_API_KEY"])
        if n == 1: raise ValueError("bad key " + os.environ["VENDOR_API_KEY"])
        assert client["endpoint"].upper() == str(client)
        """
    project.eval(body, tasks=2, head=head, fixtures="client")
    run = project.run("--arms a,b --junitxml convergence-results/junit.xml --showlocals")
    saved = "".join(f.read_text("utf-8") for f in project.out.rglob("*") if f.is_file())
    assert "sent [masked VENDOR_API_KEY]" in saved
    for text in (saved, run.output):
        assert "sk-0123456789" not in text
        assert "private-host" not in text.lower()


def test_every_held_out_trial_is_shown_alike_however_it_ended(project):
    project.write("convergence.yaml", "holdout: 0.999")
    project.eval("print('Paris')\nif n == 0: raise ValueError('Paris')\nassert n % 2, 'Paris'")
    run = project.run("--arms a,b -v -rA")
    assert (run.counts["heldout"], run.counts.keys() & {"missed", "errored"}) == (48, set())
    assert "Paris" not in run.output
