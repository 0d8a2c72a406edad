import pytest

from tests.history.project import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CONVERGENCE_EPSILON", raising=False)
    return Project(tmp_path)
