import gc
import os
import shutil
import ssl
import sys
import tempfile
from functools import cache
from importlib import import_module
from pkgutil import walk_packages
from types import SimpleNamespace

import pytest
from hypothesis import settings
from platformdirs import user_cache_dir

import pytest_convergence
from tests.published import DATA

# No client may look anything up, or report anything, beyond the server on loopback.
os.environ.update(
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    LANGSMITH_TRACING="false",
    AWS_EC2_METADATA_DISABLED="true",
)

# The arrays are small, and idle threads would spin on the core that another test needs.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

# Each HTTP client would read all the root certificates again, and each commit start a second git.
ssl.create_default_context = cache(ssl.create_default_context)
os.environ["GIT_CONFIG_PARAMETERS"] = "'maintenance.auto=false' 'core.fsync=none'"

# The tests replace many small files, and a disk makes each such write wait. In a container,
# /dev/shm is often tiny or forbids running programs.
MEMORY = "/dev/shm"
has_room = os.access(MEMORY, os.W_OK) and shutil.disk_usage(MEMORY).free > 4e9
if has_room and not os.statvfs(MEMORY).f_flag & os.ST_NOEXEC:
    tempfile.tempdir = os.environ.setdefault("TMPDIR", MEMORY)

# Else every process that a test starts would compile the package again.
sys.dont_write_bytecode = False

# The packages that tests install need not be fetched anew for each one's cache folder.
for installer in ("pip", "uv"):
    os.environ.setdefault(f"{installer.upper()}_CACHE_DIR", user_cache_dir(installer))

# pytester forgets the modules that an in-process run imported. Compiled ones cannot load twice, and
# a new copy of any other would meet the old one's classes, so the lazy ones are loaded beforehand.
LAZY = ("numpy.random", "numpy.ma", "scipy.special", "scipy.stats", "rapidfuzz.process", "yaml")
LAZY += ("jinja2", "filelock", "genai_prices.data", "anyio")
LAZY += ("httpx", "httpx2", "httpcore", "httpcore2")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    own = (each.name for each in walk_packages(pytest_convergence.__path__, "pytest_convergence."))
    for name in (*LAZY, *(name for name in own if not name.endswith("__main__"))):
        import_module(name)
    # Simulations make many small objects, and each collection would walk all that is loaded.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


@pytest.fixture(autouse=True)
def frozen_imports():
    """Each run of pytest ends in full collections, which need not walk a provider's package."""
    before = len(sys.modules)
    yield
    if len(sys.modules) > before + 20:
        gc.freeze()


@pytest.fixture(scope="session")
def data():
    """The folder of published results, which is kept outside the repository."""
    if not DATA.is_dir():
        pytest.skip("the published results are not in ../shared/data")
    return DATA


@pytest.fixture(scope="session")
def caches(tmp_path_factory):
    return tmp_path_factory.mktemp("caches")


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, caches):
    """Stored answers and checkouts of one test must reach neither another nor the user's cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", tempfile.mkdtemp(dir=caches))


@pytest.fixture(autouse=True)
def only_this_plugin(monkeypatch):
    """The others take a second to load. A run that needs one names it with -p."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "pytest_convergence.plugin")


@pytest.fixture(autouse=True)
def without_these_tests(monkeypatch):
    """A run in this process would take the modules of this suite for code of its project."""
    monkeypatch.setattr("pytest_convergence.project.code.modules_from_elsewhere", lambda root: [])


@pytest.fixture(autouse=True)
def no_stale_bytecode(monkeypatch):
    """A module edited within a second, to the same length, would be read from its old bytecode."""
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")


@pytest.fixture(autouse=True)
def outside_github(monkeypatch):
    """Runs started by a test must not write to the summary of the job that runs the tests."""
    for name in [name for name in os.environ if name.startswith("GITHUB_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def waits(monkeypatch):
    """The waits between attempts, which are noted instead of being spent."""
    noted = []
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=noted.append))
    return noted
