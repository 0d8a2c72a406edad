"""Keep text as text in markdown, HTML and terminals.

Each escaper takes a sentence in which backticks enclose foreign text. None relies on that marking:
a report.json may come from a fork, whose author chooses every string in it.
"""

from __future__ import annotations

import html
import re
from itertools import groupby

from pytest_convergence.text import clip, encodable, one_line

MAX_SENTENCE_CHARS = 3_000

# What a markdown parser acts on, and what GitHub turns into a link, a mention, an emoji or a
# formula afterwards. Backslashes do not stop the latter; a code span stops both.
_ACTIVE = re.compile(
    r"[\\`*_\[\]&|~#@>]|<(?! )|\$(?![-\d])|:\S|www\.|gh-\d|(?<![\w.])[0-9a-f]{7}[0-9a-f]*\b",
    re.IGNORECASE,
)
_PIECE = re.compile(r"`([^`]*)`|([^` ]+ ?| |`)")
_QUOTED = re.compile(r"`([^`]*)`")
_SEPARATE_SPAN = re.compile(r"`[^`]+`(?!`)")
_BLOCK_START = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+=]))")
_TERMINAL_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufeff]")
_COMMAND_START = re.compile(r"^([^\S\n]*):(?=:)", re.MULTILINE)


def markdown_text(sentence: str) -> str:
    """The sentence as one line of markdown that shows its text and does nothing else."""
    return _BLOCK_START.sub(r"\1\\", _inline(sentence))


def markdown_cell(sentence: str) -> str:
    """The same for a table's cell, which a pipe would split even inside a code span."""
    return _inline(sentence).replace("|", "\\|")


def html_text(sentence: str) -> str:
    return _QUOTED.sub(r"<code>\1</code>", html.escape(_defused(_line(sentence))))


def terminal_text(text: str) -> str:
    """The text with terminal escapes and both forms of workflow command made inert.

    Newlines and tabs stay. GitHub's runner looks for `::` after any indent, and for `##[` anywhere.
    """
    text = encodable(text).replace("\r\n", "\n")
    text = _TERMINAL_CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)
    return _defused(_COMMAND_START.sub(r"\1: ", text))


def terminal_line(sentence: str) -> str:
    """The sentence on one line of a terminal."""
    return terminal_text(_line(sentence))


def inert_json(encoded: bytes) -> bytes:
    """The same JSON, spelled so that it can neither end a script element nor be a command."""
    return encoded.replace(b"<", rb"\u003c").replace(b"##[", rb"##\u005b")


def _defused(text: str) -> str:
    """Any report may be printed in a job's log, where this form of command works anywhere."""
    return text.replace("##[", "## [")


def _line(sentence: str) -> str:
    return one_line(clip(sentence, MAX_SENTENCE_CHARS))


def _inline(sentence: str) -> str:
    line = _line(sentence)
    if "##[" not in line and not _ACTIVE.search(_SEPARATE_SPAN.sub(" ", line)):
        return line
    return "".join(markdown_code(text) if literal else text for text, literal in _spans(line))


def _spans(line: str) -> list[tuple[str, bool]]:
    """The line in stretches, each with whether it must be shown literally.

    Literal neighbours are joined, since two code spans that touch would read as one longer fence.
    """
    pieces: list[tuple[str, bool]] = []
    for inside, word in _PIECE.findall(line):
        if not word:
            pieces.append((inside or " ", True))
        elif not _ACTIVE.search(word):
            pieces.append((word, False))
        else:
            pieces.append((word.rstrip(), True))
            if word.endswith(" "):
                pieces.append((" ", False))
    return [
        (_defused("".join([text for text, _ in group])), literal)
        for literal, group in groupby(pieces, key=lambda piece: piece[1])
    ]


def markdown_code(text: str) -> str:
    """One printable line as a code span, with every character kept."""
    if "`" not in text:
        return f"`{text}`"
    fence = "`" * (1 + max(map(len, re.findall("`+", text))))
    return f"{fence} {text} {fence}"
