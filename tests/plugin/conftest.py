import pytest

from tests.plugin.project import Project


@pytest.fixture
def project(pytester, monkeypatch):
    """An empty project, in which pytest loads this plugin and those that a test names with -p."""
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # this suite may run under -n
    monkeypatch.setenv("COLUMNS", "200")
    return Project(pytester)
