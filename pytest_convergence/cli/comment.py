"""`convergence comment`: post the report on the pull request, or update the one that is there."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

import httpx2

from pytest_convergence.errors import InputError
from pytest_convergence.github.actions import NO_RESULT, annotation
from pytest_convergence.github.client import Client, GitHubError, TransientError, with_retries
from pytest_convergence.github.comment import Renderer, Thread, pull_request_of
from pytest_convergence.github.event import WorkflowRun, in_actions, read_event, variable
from pytest_convergence.model.result import Result
from pytest_convergence.model.settings import load_settings
from pytest_convergence.redaction.secrets import Secrets
from pytest_convergence.report.escape import terminal_text
from pytest_convergence.report.markdown import render_markdown
from pytest_convergence.store.folder import read_result
from pytest_convergence.text import quoted

_NEEDS_PERMISSION = (
    " The job needs `pull-requests: write`. Pull requests from forks never get that: "
    "comment on them from a `workflow_run` workflow."
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The token comes from GITHUB_TOKEN or GH_TOKEN, and the pull request from the job's event. "
        "The exit code never repeats the verdict, and a failed post is only a warning."
    )
    parser.add_argument(
        "results",
        nargs="?",
        type=Path,
        help="a results folder or a report.json (the project's results folder)",
    )
    parser.add_argument("--suite", help="whose comment this is (the report's suite, else default)")
    parser.add_argument(
        "--even-without-report",
        action="store_true",
        help="with no readable report, comment that nothing was verified, in place of an old pass",
    )
    parser.add_argument("--author", metavar="LOGIN", help="whose token it is, for a GitHub App's")
    parser.add_argument(
        "--max-wait",
        type=float,
        default=180,
        metavar="SECONDS",
        help="the longest to wait out rate limits and outages, in all (180)",
    )


def run(args: argparse.Namespace) -> int:
    event, repository = read_event(), variable("GITHUB_REPOSITORY")
    pull, tested = event.pull_request, event.workflow_run
    if pull:
        commit = pull.head.sha
    elif tested and tested.event == "pull_request":
        commit = tested.head_sha
    else:
        print("No comment: this job is not about a pull request.")
        return 0
    result = _result(args)
    # Under workflow_run a fork wrote the report, so it may not choose which comment to replace.
    suite = args.suite or (result.suite if result is not None and pull else None) or "default"
    render = _renderer(result, _footer(repository, commit, tested))
    thread = None

    def attempt() -> str:
        nonlocal thread
        if not thread:
            number = pull.number if pull else tested and pull_request_of(client, repository, tested)
            if not number:
                return f"No comment: {commit[:7]} is not the head of an open pull request."
            thread = Thread(
                client=client, repository=repository, number=number, suite=suite, author=args.author
            )
        if comment := thread.post(render, commit=commit):
            return f"Commented: {comment.html_url}"
        return f"No comment: {commit[:7]} is no longer the head of the pull request."

    try:
        with _client() as client:
            print(terminal_text(with_retries(attempt, max_wait=args.max_wait)))
    except TransientError as error:
        _warn(f"The comment was not posted. {error} Run the job again, or raise --max-wait.")
    except GitHubError as error:
        cure = _NEEDS_PERMISSION if error.status in (403, 404) else ""
        _warn(f"The comment was not posted. {error}{cure}")
    return 0


def _result(args: argparse.Namespace) -> Result | None:
    try:
        return Secrets().scrub(read_result(args.results or Path(load_settings(Path.cwd()).out)))
    except InputError as error:
        if not args.even_without_report:
            raise
        _warn(str(error))
        return None


def _renderer(result: Result | None, footer: str) -> Renderer:
    if result is None:
        return lambda _: NO_RESULT + footer
    return lambda room: render_markdown(result, max_bytes=room - len(footer.encode())) + footer


def _footer(repository: str, commit: str, tested: WorkflowRun | None) -> str:
    facts = [f"Commit {commit[:7]}"]
    server = os.environ.get("GITHUB_SERVER_URL")
    run_id = tested.id if tested else os.environ.get("GITHUB_RUN_ID")
    if server and run_id:
        facts.append(f"[log and full report]({server}/{repository}/actions/runs/{run_id})")
    if tested:
        facts.append(
            f"as reported by the pull request's own run, ending in {quoted(tested.conclusion)}"
        )
    return f"\n\n<sub>{' · '.join(facts)}</sub>\n"


def _client() -> Client:
    token = (os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN") or "").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise GitHubError("There is no token. Give the step `GITHUB_TOKEN: ${{ github.token }}`.")
    try:
        return Client(variable("GITHUB_API_URL"), token)
    except httpx2.InvalidURL as error:
        raise InputError(f"GITHUB_API_URL is not a URL: {error}.") from None


def _warn(message: str) -> None:
    line = annotation("warning", message) if in_actions() else terminal_text(f"Warning: {message}")
    print(line, file=sys.stderr)
