"""The parts of GitHub's event payloads and answers that are used here."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from pytest_convergence.errors import InputError
from pytest_convergence.model.settings import Settings


class Repository(Struct, frozen=True):
    full_name: str
    private: bool = False


class Branch(Struct, frozen=True):
    sha: str
    repo: Repository | None = None  # None: the fork was deleted


class PullRequest(Struct, frozen=True):
    number: int
    head: Branch
    base: Branch


class MergeGroup(Struct, frozen=True):
    base_sha: str


class WorkflowRun(Struct, frozen=True):
    id: int
    event: str
    head_sha: str
    head_branch: str | None = None
    head_repository: Repository | None = None
    conclusion: str | None = None


class Event(Struct, frozen=True):
    pull_request: PullRequest | None = None
    merge_group: MergeGroup | None = None
    workflow_run: WorkflowRun | None = None
    repository: Repository | None = None


def read_event() -> Event:
    """The event that started this job."""
    path = Path(variable("GITHUB_EVENT_PATH"))
    try:
        return msgspec.json.decode(path.read_bytes(), type=Event)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"GITHUB_EVENT_PATH does not name an event's JSON: {error}.") from None


def in_actions() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def withholds_transcripts(settings: Settings) -> bool:
    """In a job, unless the repository is known to be private: anyone can read what it writes."""
    if settings.publish_transcripts or not in_actions():
        return False
    with suppress(InputError):
        repository = read_event().repository
        return not (repository and repository.private)
    return True


def variable(name: str) -> str:
    """One of the variables that the runner sets for every step."""
    if value := os.environ.get(name):
        return value
    raise InputError(
        f"{name} is not set. Run this in a GitHub Actions job, or set the variable as a job has it."
    )
