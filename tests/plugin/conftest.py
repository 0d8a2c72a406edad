import pytest

from tests.plugin.project import Project


@pytest.fixture
def project(pytester, monkeypatch, tmp_path_factory):
    """An empty project, in which pytest loads this plugin and those that a test names with -p."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "pytest_convergence.plugin")
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # this suite may run under -n
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("COLUMNS", "200")
    # Where a checkout may not hold bytecode, every new process would compile the package again.
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    return Project(pytester)
