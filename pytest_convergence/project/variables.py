"""The environment variables on which a project's trials may depend, found from its source."""

from __future__ import annotations

import ast
import hashlib
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from pytest_convergence.redaction.secrets import Secrets, is_secret_name

_MOST_FILES = 5_000
_TEST_CODE = re.compile(r"test_.*|.*_test|conftest")
_QUOTED_NAME = re.compile(r"""["']([A-Z][A-Z0-9_]*)["']""")
_SMALL_NUMBER = re.compile(r"\d{1,5}|\d?\.\d+")  # MAX_TOKENS and PASS_MARK only look secret
_LOOPBACK_PORT = re.compile(r"(localhost|127\.0\.0\.1):\d+")


def _with_a_word(words: str) -> re.Pattern[str]:
    return re.compile(rf"(^|[_-])({words})S?([_-]|$)", re.IGNORECASE)


_GRADES = _with_a_word(
    "JUDGE|GRADER|GRADING|RUBRIC|THRESHOLD|SCORE|SCORER|TOLERANCE|CUTOFF|STRICT|LENIENT"
)
_CHOOSES = _with_a_word("MODEL|LLM|PROMPT|TEMPERATURE|TOP_[PK]|DEPLOYMENT|PROVIDER|EFFORT|VARIANT")
_OPERATES = _with_a_word(
    "PORT|PROXY|HOME|CACHE|TMP|OUT|OUTPUT|LOG|LOGLEVEL|DEBUG|VERBOSE|TRACING|TIMEOUT|RETRIES"
    "|CONCURRENCY|WORKER|THREAD|JOB|SHARD|RUN|BUILD|COLOR|DOWNLOAD"
)
_OF_THE_MACHINE = re.compile(
    r"(CONVERGENCE|PYTEST|GITHUB|RUNNER|ACTIONS|CI|CIRCLE|GIT|XDG|LC|SSH|CONDA|UV|MALLOC)_.*"
    r"|(PYTHON|VIRTUAL_ENV|PROMPT_COMMAND|TERM).*"
    r"|CI|PATH|PWD|USER|USERNAME|HOSTNAME|SHELL|LANG|TMPDIR|TEMP|COLUMNS|LINES|DISPLAY"
)


def python_sources(root: Path, files: Iterable[str]) -> dict[str, str]:
    """The text of the Python files among these. Past the limit, the nearest to the root."""
    names = sorted((n for n in files if n.endswith(".py")), key=lambda name: name.count("/"))
    sources = {}
    for name in names[:_MOST_FILES]:
        with suppress(OSError):
            sources[name] = (root / name).read_text("utf-8", "replace")
    return sources


def digests_of_variables(
    environment: Mapping[str, str], sources: Mapping[str, str], root: Path
) -> dict[str, str]:
    """By `$NAME`: those that the code is configured by, and those whose name says that it is.

    The name is the only trace where a library, such as pydantic-settings, does the reading.
    """
    named: set[str] = set()
    for file, source in sources.items():
        if quoted := environment.keys() & _QUOTED_NAME.findall(source):
            named |= quoted & names_on_import(source) if is_test_code(file) else quoted
    secrets = Secrets()
    return {
        f"${name}": digest(_LOOPBACK_PORT.sub(r"\1", value.replace(str(root), "")), secrets)
        for name, value in environment.items()
        if value and (name in named or _CHOOSES.search(name) or may_grade(name))
        if not (_OPERATES.search(name) or _OF_THE_MACHINE.fullmatch(name))
        if not is_secret_name(name) or _SMALL_NUMBER.fullmatch(value)
    }


def digest(value: str, secrets: Secrets) -> str:
    """Of the masked value, so that a run can be resumed with a new key."""
    return hashlib.sha256(ascii(secrets.mask(value)).encode()).hexdigest()[:12]


def may_grade(name: str) -> bool:
    return bool(_GRADES.search(name))


def is_test_code(file: str) -> bool:
    return bool(_TEST_CODE.fullmatch(PurePosixPath(file).stem))


def names_on_import(source: str) -> set[str]:
    """The strings in the code that runs when the module is imported."""
    return strings_in(_outside_functions(parse(source)))


def strings_in(nodes: Iterable[ast.AST]) -> set[str]:
    return {n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}


def parse(source: str) -> ast.AST:
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python gives them when it imports the file
        return ast.parse(source.removeprefix("\ufeff"))
    return ast.Module([], [])


def _outside_functions(node: ast.AST) -> Iterator[ast.AST]:
    pending = [node]
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            pending += [node.args, *getattr(node, "decorator_list", ())]
        else:
            pending += ast.iter_child_nodes(node)
