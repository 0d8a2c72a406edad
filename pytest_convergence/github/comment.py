"""Keep one comment per suite on a pull request."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

from msgspec import Struct

from pytest_convergence.github.client import Client, GitHubError, TransientError, decoded
from pytest_convergence.github.event import PullRequest, WorkflowRun

# GitHub's limit is 65,536 characters by its own error, and more bytes by measurement.
MAX_BYTES = 60_000
SMALLEST_BYTES = 7_500
ACTIONS_BOT = "github-actions[bot]"

Renderer = Callable[[int], str]  # the comment's text, within so many bytes


class User(Struct, frozen=True):
    login: str


class Comment(Struct, frozen=True):
    id: int
    html_url: str = ""
    body: str | None = None
    user: User | None = None  # None: the account was deleted


def marker(suite: str) -> str:
    """The hidden first line by which a suite's comment is found again."""
    key = quote(suite[:100], safe="", errors="replace").replace("--", "%2D%2D")
    return f"<!-- pytest-convergence suite={key} -->"


def pull_request_of(client: Client, repository: str, run: WorkflowRun) -> int | None:
    """The open pull request that a workflow run tested, by facts that a fork cannot forge."""
    if not run.head_repository or not run.head_branch:
        return None
    head = f"{run.head_repository.full_name.partition('/')[0]}:{run.head_branch}"
    for pull in client.pages(f"/repos/{repository}/pulls", list[PullRequest], head=head):
        if (pull.head.sha, pull.head.repo) == (run.head_sha, run.head_repository):
            return pull.number
    return None


@dataclass(kw_only=True)
class Thread:
    """The comments of one suite on one pull request, of which one is kept."""

    client: Client
    repository: str
    number: int
    suite: str
    author: str | None = None

    def post(self, render: Renderer, *, commit: str) -> Comment | None:
        """Create or update the comment, unless `commit` is no longer the head.

        It looks before it writes, so it is safe to repeat after a request that got no answer.
        """
        self.author = self.author or self._token_owner()
        ours = self._ours()
        pull = self.client.call("GET", f"/repos/{self.repository}/pulls/{self.number}")
        if decoded(pull, PullRequest).head.sha != commit:
            return None
        if not ours:
            created = self._write("POST", self._listing, render)
            # Another job may have posted at the same moment, and an app's name shows only now.
            self.author = created.user.login if created.user else self.author
            ours = self._ours()
            if not ours or ours[0].id == created.id:
                return created
        for surplus in ours[1:]:
            with suppress(GitHubError):
                self.client.call("DELETE", self._path(surplus))
        try:
            return self._write("PATCH", self._path(ours[0]), render)
        except GitHubError as error:
            if error.status == 404:
                raise TransientError("The comment was just deleted.", 1, guessed=False) from None
            raise

    @property
    def _listing(self) -> str:
        return f"/repos/{self.repository}/issues/{self.number}/comments"

    def _path(self, comment: Comment) -> str:
        return f"/repos/{self.repository}/issues/comments/{comment.id}"

    def _token_owner(self) -> str:
        try:
            return decoded(self.client.call("GET", "/user"), User).login
        except GitHubError as error:
            if error.status == 403:  # a job's own token belongs to no user
                return ACTIONS_BOT
            raise

    def _ours(self) -> list[Comment]:
        """Oldest first. The author counts too, since anyone can copy the marker."""
        first_line, author = marker(self.suite), (self.author or "").lower()
        return [
            comment
            for comment in self.client.pages(self._listing, list[Comment])
            if comment.user
            and comment.user.login.lower() == author
            and (comment.body or "").startswith(first_line)
        ]

    def _write(self, method: str, path: str, render: Renderer, budget: int = MAX_BYTES) -> Comment:
        first_line = marker(self.suite) + "\n"
        body = first_line + render(budget - len(first_line))
        try:
            return decoded(self.client.call(method, path, body=body), Comment)
        except GitHubError as error:
            size = len(body.encode())
            if error.status != 422 or min(size, budget) <= SMALLEST_BYTES:
                raise
        return self._write(method, path, render, min(size, budget) // 2)
