"""One task of report.html, opened in a real browser."""

import random

import pytest
from rapidfuzz.distance import LCSseq

from pytest_convergence.model.run import Run
from tests.report.runs import answer, mixed_rows, save, support_rows
from tests.support import rows_of

pytestmark = pytest.mark.xdist_group("browser")


def pairs_of(*pairs):
    """A task for each pair of what the two arms recorded."""
    arms = {arm: lambda t, s, i=i: {"passed": True, **pairs[t][i]} for i, arm in enumerate("ab")}
    return rows_of(arms, tasks=len(pairs), seeds=1)


def stepped(page, selector):
    """What each task shows there."""
    page.click_on("#task-table tbody th button")
    for _ in page.tasks:
        yield page.texts(selector)
        page.press("j")


def test_a_chip_opens_its_trial_side_by_side(show):
    page = show(mixed_rows())
    page.find("#task-table tbody tr:nth-child(2) .chip:nth-child(2)").click()
    assert page.texts("#sides h3") == ["control passed", "candidate missed"]
    assert page.texts("#sides .output") == [answer(1, 2, "brief"), answer(1, 2, "thorough")]
    assert page.texts("#sides :is(del, ins)") == ["brief", "thorough"]
    assert page.texts("#sides .message") == ["assert 'item 1' in reply"]
    assert page.texts("#sides .calls") == ['lookup {"query": "item 1"}'] * 2
    left, right = (
        page.find(f"#sides [data-arm={a}] .output").rect for a in ("control", "candidate")
    )
    assert left["y"] == right["y"]
    page.click_on("#marking")
    assert page.texts("#sides :is(del, ins)") == []


def test_a_task_shows_its_conversations_and_the_judges_reason(show, tmp_path):
    page = show(save(tmp_path, support_rows(), Run(command=("--against", "my branch"))))
    page.click("t000")
    assert page.texts("#sides :is(.input, .expected)") == ["Please refund order 100.", "a refund"]
    assert page.texts("#sides .reason") == ["It refunds.", "It refuses a valid refund."]
    answers = ["Order 100 is refunded in full.", "Order 100 cannot be refunded."]
    assert page.texts("#sides .output") == answers
    assert page.texts("#conversation pre") == [
        *("Help the customer.", "Help the customer. Be strict."),
        *("Please refund order 100.", 'find_order {"id": 100}', '{"id":100,"paid":true}'),
        *answers,
    ]
    assert page.texts("#first-difference h5") == ["system", "system"]
    assert page.find("#sides a").get_attribute("href") == "https://traces.example/0/1"
    assert page.texts("#sides .command") == ["pytest 't000' --against 'my branch'"]
    page.click_on("#sides summary")
    assert page.texts("#sides details pre")[-2:] == ["verdict True", "verdict False"]


def test_the_fresh_seeds_that_confirmed_a_break_are_shown(show, tmp_path):
    def arm(broken):
        return lambda t, s: {
            "passed": t != broken,
            "output": f"{broken} {s}",
            "confirmation": s > 3,
        }

    rows = rows_of({"a": arm(None), "b": arm(0)}, tasks=8, seeds=9)
    fresh = [row | {"confirmation": True} for row in rows if row["task"] == "t000"]
    rows = [row for row in rows if row["seed"] <= 3] + [row for row in fresh if row["seed"] > 3]
    page = show(save(tmp_path, rows, gate="no-regression"))
    assert page.texts(".status") == ["Failed"]
    assert len(page.texts("#grid i")) == 8 * 3
    assert page.texts("#task-table .chips")[0].endswith("s3 ✓→✗+6 fresh")
    page.click("t000")
    assert page.texts("#trial-seeds > *")[2:5] == ["s3 ✓→✗", "Run again on fresh seeds:", "s4 ✓→✗"]
    page.click_on("#trial-seeds .chip:last-child")
    assert page.texts("#sides .output") == ["None 9", "0 9"]


def test_an_added_turn_does_not_shift_the_rest(show):
    def said(*texts):
        return {"messages": [{"role": "user", "content": text} for text in texts]}

    page = show(pairs_of((said("one", "three", "four"), said("one", "two", "three", "four"))))
    page.click("t000")
    assert page.texts("#conversation .shared pre") == ["one", "three", "four"]
    assert page.texts("#first-difference pre") == ["two"]


def test_only_a_web_address_becomes_a_link(show):
    urls = ["javascript:alert(1)", " data:text/html,x", "file:///x", "https://", "http://a.example"]
    page = show(pairs_of(*(({}, {"url": url}) for url in urls)))
    assert list(stepped(page, "#sides a")) == [[], [], [], [], ["Trace at a.example"]]


def test_what_differs_is_never_called_the_same(show):
    def called(identifier):
        return {"output": "done", "tool_calls": [{"tool": "delete", "id": identifier}]}

    def long(middle, end="end"):
        return {"output": f"start {'x' * 30_000}{middle}{'x' * 30_000} {end}"}

    page = show(
        pairs_of(
            ({"output": "if a:\n    b"}, {"output": "if a:\nb"}),
            (long("a"), long("b")),
            (long("a", "yes"), long("a", "not")),
            (called(7), called(8)),
            (called("call_a1"), called("call_b2")),
        )
    )
    assert page.texts("td[data-label=Behaviour]") == [*["changed"] * 4, "no change"]
    shown = list(stepped(page, "#likeness, #sides :is(del, ins)"))
    assert ["same" in likeness for likeness, *_ in shown] == [False] * 4 + [True]
    assert (shown[0][1:], shown[2][-1], shown[3][1:]) == (["    "], "not", ["7", "8"])


def test_the_characters_that_differ_are_marked(show):
    outputs = [
        ('{"a":1,"b":[true,"x"]}', '{"a":1,"b":[false,"x"]}'),
        ("今日は東京で雨が降ります", "今日は大阪で雨が降ります"),
        ("one 👍 two", "one 👎 two"),
    ]
    page = show(pairs_of(*([{"output": text} for text in pair] for pair in outputs)))
    marks = list(stepped(page, "#sides :is(del, ins)"))
    assert marks == [["true", "false"], ["東京", "大阪"], ["👍", "👎"]]


def test_the_common_subsequence_is_the_longest(show):
    rng = random.Random(0)
    pairs = [["".join(rng.choices("abc", k=rng.randrange(12))) for _ in "ab"] for _ in range(500)]
    kept = show([]).run(
        "arguments[0].map((pair) => commonSubsequence(...pair).map("
        "(shared, side) => [...pair[side]].filter((_, at) => shared[at]).join('')))",
        pairs,
    )
    assert [left for left, _ in kept] == [right for _, right in kept]
    assert [len(left) for left, _ in kept] == [LCSseq.similarity(*pair) for pair in pairs]


@pytest.mark.parametrize("width", [390, 1200])
def test_the_header_stays_while_a_long_answer_scrolls(show, width):
    long = [{"output": f"{word} line\n" * 400} for word in ("old", "new")]
    page = show(pairs_of(long, long), width=width)
    page.click("t000")
    header = page.find("#trial header").rect
    assert page.run("arguments[0].scrollTop = 3000, arguments[0].scrollTop", page.find("#sides"))
    assert page.find("#trial header").rect == header
    assert page.find(".heads").rect["y"] == pytest.approx(header["y"] + header["height"], abs=1)
    page.click_on("#next")
    assert page.run("arguments[0].scrollTop", page.find("#sides")) == 0
