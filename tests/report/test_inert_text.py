"""Text from users, models and forks stays text. Markdown is read by GitHub's own parser."""

import re

import msgspec
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.json import schema

from pytest_convergence import Result, Signal, compare
from pytest_convergence.report.escape import markdown_cell, markdown_text, terminal_text
from pytest_convergence.report.formats import FORMATS, render
from pytest_convergence.report.signals import signal_lines
from pytest_convergence.report.terminal import summary_lines
from pytest_convergence.text import one_line
from tests.report.runs import HOSTILE, Rendered, hostile_rows, mixed_rows, save

FRAGMENTS = [*"`\\|*_~[]()<>&#@!$:-+=. \n", "``", "a", "1", "www.", "http://", "b.co", "##[", "::"]
tricky = st.lists(st.sampled_from([*FRAGMENTS, "<b>", "<!--", "&amp;", "GH-1"])).map("".join)

OUR_TAGS = {"h2", "h3", "p", "blockquote", "ul", "li", "strong", "code", "sub", "details"}
OUR_TAGS |= {"summary", "table", "thead", "tbody", "tr", "th", "td"}
LINKED_BY_GITHUB = re.compile(r"@\w|#\d|GH-\d|\b0123abcd|:\w+:|\$\\")
COMMAND_OR_ESCAPE = re.compile(r"^\s*::|##\[|[\x00-\x08\x0b-\x1f\x7f]", re.MULTILINE)


def letters(text):
    return re.sub(r"[\s`]", "", text)


@settings(max_examples=600)
@given(tricky)
@example("www``.example.com")
@example("\\`@name`")
@example("`a``@name`")
@example("1. item")
def test_any_sentence_is_shown_as_it_is(sentence):
    documents = {
        markdown_text(sentence): {"p", "code"},
        f"- {markdown_text(sentence)}": {"ul", "li", "code"},
    }
    for markdown, tags in documents.items():
        shown = Rendered(markdown)
        assert set(shown.tags) <= tags
        assert letters(shown.text) == letters(sentence)
        assert not LINKED_BY_GITHUB.search(shown.prose)
        assert not COMMAND_OR_ESCAPE.search(markdown)


@settings(max_examples=400)
@given(tricky)
@example("a\\|b")
@example("`a\\\\|b`\\")
def test_any_cell_stays_one_cell(sentence):
    shown = Rendered(f"| a | b |\n|---|---|\n| {markdown_cell(sentence)} | end |\n")
    [[_, [cell, last]]] = shown.tables
    assert (letters(cell), last) == (letters(sentence), "end")
    assert set(shown.tags) <= {"table", "thead", "tbody", "tr", "th", "td", "code"}


@settings(max_examples=200)
@given(tricky | st.text(st.characters()) | st.sampled_from(HOSTILE))
@example("\u3000:::error::x\n\xa0::warning::y\r::notice::z")
@example("###[[error]")
def test_terminal_text_is_inert_and_keeps_lines(text):
    shown = terminal_text(text)
    assert not COMMAND_OR_ESCAPE.search(shown)
    assert not re.search("[\x80-\x9f\ud800-\udfff]", shown)
    assert len(shown.split("\n")) == len(text.split("\n"))


def assert_inert(result):
    files = dict(zip(FORMATS, map(bytes.decode, render(FORMATS, result, None)), strict=True))
    shown = Rendered(files["md"])
    assert set(shown.tags) <= OUR_TAGS
    assert shown.tags.count("h2") == 1
    assert not LINKED_BY_GITHUB.search(shown.prose)
    for text in files.values():
        assert not COMMAND_OR_ESCAPE.search(text.replace("\x7f", ""))
    page = files["html"]
    assert (page.count("<h1"), page.count("</script"), page.count("<img")) == (1, 2, 0)
    lines = summary_lines(result, color=False, details=True)
    assert not COMMAND_OR_ESCAPE.search("\n".join(lines))
    assert not [line for line in lines if "\n" in line]
    return shown


def test_hostile_names_keep_their_columns():
    shown = assert_inert(compare(hostile_rows(), hypothesis=" ".join(HOSTILE)))
    rows = shown.rows("Task")
    assert len(rows) == 2 * len(HOSTILE)
    assert all(row["Seeds"].startswith("s1 ") for row in rows)
    expected = {letters(one_line(text).replace("`", "'")) for text in HOSTILE}
    assert {letters(row["Task"]) for row in rows} == expected


CHOICES = set(re.findall(r"'([\w-]+)'", str(re.findall(r"'enum': \[.*?]", str(schema(Result))))))


def forged(value, text, number):
    """The value with every free string and every number replaced, as a fork's author could."""
    if isinstance(value, dict):
        return {
            k: v if k in ("format", "seeds") else forged(v, text, number) for k, v in value.items()
        }
    if isinstance(value, str) and value in CHOICES:
        return value
    if isinstance(value, list | tuple):
        return [forged(item, text, number) for item in value]
    return {str: text, float: float(min(number, 1e308)), int: int(number)}.get(type(value), value)


@pytest.fixture(scope="module")
def content():
    """A report.json with every part filled in."""
    rows = mixed_rows() + [
        row | {"arm": "third"} for row in mixed_rows() if row["arm"] == "control"
    ]
    content = compare(rows, hypothesis="h", suite="s", gate="no-regression").to_dict()
    content["notes"] = ["n"]
    for signal in content["signals"]["candidate"].values():
        signal.update(status="warn", interventions=["i"])
    content["run"] |= {
        "command": ["c"],
        "against": dict.fromkeys(["changed", "uncommitted", "deleted"], ("f",))
        | {"ref": "r", "commit": "c"},
        "failures": [{"kind": "test", "name": "n", "message": "m"}],
    }
    content["calls"] = {"sent": 1, "shared": 1, "unpriced": 1, "cassette": 1}
    return content


@pytest.mark.parametrize(
    ("text", "number"),
    list(zip([*HOSTILE, "", "`" * 5_000], [0, -1, 10**400, 1e-320] * 4, strict=True)),
    ids=lambda value: ascii(value)[:12],
)
def test_a_forged_result_is_inert(content, text, number):
    whole = forged(content, text, number) | {"primary": text}
    assert_inert(msgspec.convert(whole, Result))
    # With the names of arms and of the primary metric intact, more of the report is drawn.
    whole["primary"] = content["primary"]
    for comparison, real in zip(whole["comparisons"], content["comparisons"], strict=True):
        comparison.update(control=real["control"], candidate=real["candidate"])
    assert_inert(msgspec.convert(whole, Result))
    assert_inert(
        msgspec.convert(whole | {"primary": "score", "passed": not whole["passed"]}, Result)
    )


def test_a_signal_from_a_plugin_is_inert_in_the_terminal():
    signals = {
        text: Signal(status="warn", details={text: text}, diagnosis=text, interventions=(text,))
        for text in HOSTILE
    }
    assert not COMMAND_OR_ESCAPE.search("\n".join(signal_lines(signals, color=False)))


def test_outputs_in_the_page_cannot_end_its_script_or_be_commands(tmp_path):
    page = (save(tmp_path, hostile_rows()).path / "report.html").read_text("utf-8")
    assert (page.count("</script"), page.count("<!--"), page.count("<img")) == (2, 0, 0)
    assert not COMMAND_OR_ESCAPE.search(page)
