"""Synthetic runs to draw, and ways to read what was drawn."""

import json
import re
from html.parser import HTMLParser

import cmarkgfm
from cmarkgfm.cmark import Options

from pytest_convergence.assessment import assess
from pytest_convergence.model.rows import trial_from_row
from pytest_convergence.model.run import Run
from pytest_convergence.model.settings import Settings, checked
from pytest_convergence.report import write_reports
from pytest_convergence.store.folder import RunFolder, read_result
from tests.support import rows_of

HOSTILE = (
    "a|b \\| c",
    "`tick`` ``` end`",
    "two\nlines\r\n| x | y |",
    "<img src=x onerror=document.title='owned'></script><!--",
    "</details></summary></table><h1>big</h1>",
    "@octocat and @org/team",
    "#123 GH-7 org/repo#1 0123abcd0123",
    "\x1b[31mred\x1b]0;title\x07\x9b2J",
    "::error::forged",
    "x\n  ::set-output name=a::b",
    "see ##[error]forged",
    "__init__ *x* ~~y~~ [link](https://example.com) ![i](u) www.example.com a@example.com",
    ":tada: $\\color{red}x$ &lt; \u202eevil",
    "__proto__",
)

_WORDS = [
    "amber",
    "birch",
    "cedar",
    "delta",
    "ember",
    "fjord",
    "grove",
    "heron",
    "inlet",
    "juniper",
    "kelp",
    "lagoon",
    "moss",
]


def answer(task, seed, style):
    """Text that differs from task to task, in its words and its length."""
    count = 5 + task * 7 % 30
    return " ".join(_WORDS[(task + 1) * (n * n + seed) % 13] for n in range(count)) + f" {style}"


def agent(solves, *, style="brief", cost=0.01):
    """An arm that records a bit of everything, and solves what `solves(task, seed)` says."""

    def behave(task, seed):
        passed = solves(task, seed)
        return {
            "passed": passed,
            "message": None if passed else f"assert 'item {task}' in reply",
            "output": answer(task, seed, style if task % 4 else "plain"),
            "tool_calls": [{"tool": "lookup", "query": f"item {task}"}],
            "score": 6 + task % 4 if passed else 1 + task % 3,
            "cost_usd": cost * (1 + task % 3),
            "latency_ms": 40_000 * cost + 10 * task,
            "tokens": 20_000 * cost + task,
            "slice": "odd" if task % 2 else "even",
            "model": f"model-{style}",
            "judge": "judge-1",
            "citations": task % 2 + (style != "brief"),
        }

    return behave


def mixed_rows(tasks=12):
    """Task 0 regresses, task 1 breaks on seed 2, task 2 errors once, and those from 4 are fixed."""
    control = agent(lambda task, seed: task < 4)
    improved = agent(lambda t, s: t != 0 and (t, s) != (1, 2), style="thorough", cost=0.015)

    def candidate(task, seed):
        if (task, seed) == (2, 3):
            return {"outcome": "errored", "message": "KeyError: 'choices'", "slice": "even"}
        return improved(task, seed)

    return rows_of({"control": control, "candidate": candidate}, tasks=tasks)


def support_rows(tasks=8):
    """Captured conversations. The candidate's prompt differs, and it breaks the first two tasks."""

    def arm(prompt, broken):
        def behave(task, seed):
            order, passed = 100 + task, task not in broken
            reply = f"Order {order} {'is refunded in full' if passed else 'cannot be refunded'}."
            lookup = {"name": "find_order", "arguments": {"id": order}}
            asked = [
                {"role": "user", "content": f"Please refund order {order}."},
                {"role": "assistant", "tool_calls": [lookup]},
            ]
            answered = [
                {"role": "tool", "content": f'{{"id":{order},"paid":true}}'},
                {"role": "assistant", "content": reply},
            ]
            graded = [
                {"role": "user", "content": f"Grade this: {reply}"},
                {"role": "assistant", "content": f"verdict {passed}"},
            ]
            return {
                "passed": passed,
                "input": asked[0]["content"],
                "expected": "a refund",
                "reason": "It refunds." if passed else "It refuses a valid refund.",
                "url": f"https://traces.example/{task}/{seed}",
                "cost_usd": len(prompt) / 10_000,
                "transcript": [
                    {"messages": [{"role": "system", "content": prompt}, *asked]},
                    {"messages": answered, "repeats": 3},
                    {"messages": graded, "judging": True},
                ],
            }

        return behave

    arms = {
        "old": arm("Help the customer.", ()),
        "new": arm("Help the customer. Be strict.", (0, 1)),
    }
    return rows_of(arms, tasks=tasks)


def hostile_rows():
    """Every name and text that a user or a model chooses is hostile."""
    arms = HOSTILE[3], HOSTILE[0] + HOSTILE[5], HOSTILE[4] + HOSTILE[9]
    return [
        {
            "task": text,
            "arm": arm,
            "seed": seed,
            "passed": (index + side) % 2 == 0,
            "outcome": "errored" if (index, seed) == (side, 1) else "passed",
            "message": text,
            "output": f"{text} {arm}",
            "tool_calls": [text, {"tool": text, text: text}],
            "slice": text,
            "model": text,
            HOSTILE[6]: seed + side,
        }
        for index, text in enumerate(HOSTILE)
        for side, arm in enumerate(arms)
        for seed in (1, 2)
    ]


def save(out, rows, run=None, *, reported=True, **settings):
    """A saved run of these rows."""
    chosen = checked(settings, Settings, "test")
    folder = RunFolder.create(out, run or Run(), chosen, trials=map(trial_from_row, rows))
    if reported:
        journal = folder.journal
        result = assess(journal.trials, chosen, folder.run, load=journal.load)
        write_reports(result, folder)
    folder.show_as_newest()
    return folder


def result_of(folder):
    return read_result(folder.path)


def embedded(page):
    """The data of the task explorer in a report.html."""
    return json.loads(re.search('id="data">(.*?)</script>', page, re.DOTALL)[1])


class Rendered(HTMLParser):
    """Markdown as GitHub's parser reads it: its tags, its tables, and its text outside code."""

    def __init__(self, markdown):
        super().__init__()
        self.tags, self.tables, self.prose, self.text = [], [], "", ""
        self._in_code = self._in_cell = False
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown, Options.CMARK_OPT_UNSAFE))
        self.close()

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self._in_code |= tag == "code"
        if tag == "table":
            self.tables.append([])
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("td", "th"):
            self.tables[-1][-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_code &= tag != "code"
        self._in_cell &= tag not in ("td", "th")

    def handle_comment(self, data):
        self.tags.append("comment")

    def handle_data(self, data):
        self.text += data
        self.prose += " " if self._in_code else data
        if self._in_cell:
            self.tables[-1][-1][-1] += data

    def rows(self, first_header):
        """The rows of every table whose header starts so, as mappings."""
        tables = [table for table in self.tables if table[0][0] == first_header]
        return [dict(zip(table[0], row, strict=True)) for table in tables for row in table[1:]]
