import pytest

from tests.commits.repository import Repository
from tests.plugin.conftest import project  # noqa: F401


@pytest.fixture
def repo(project, monkeypatch):  # noqa: F811
    for who in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{who}_NAME", "test")
        monkeypatch.setenv(f"GIT_{who}_EMAIL", "test@example.com")
    return Repository(project)
