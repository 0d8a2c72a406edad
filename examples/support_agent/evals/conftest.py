import os
import subprocess
import sys
import tempfile

import pytest
from filelock import FileLock, Timeout
from openai import OpenAI

PORT = 8765  # always the same, since an answer from another address is another answer


def pytest_configure(config):
    """Point the agent at the example's server, unless SUPPORT_MODEL names a hosted model."""
    model = os.environ.get("SUPPORT_MODEL", "scripted")
    if model not in ("scripted", "smollm2"):
        return
    environment = pytest.MonkeyPatch()
    config.add_cleanup(environment.undo)
    environment.setenv("SUPPORT_MODEL", model)
    environment.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{PORT}/v1")
    environment.setenv("OPENAI_API_KEY", "no-key-is-needed")

    # Workers, and the control under --against, load this file too. One server serves them all.
    lock = FileLock(f"{tempfile.gettempdir()}/support-agent-{PORT}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return
    config.add_cleanup(lock.release)
    start_server(config, model)


def start_server(config, model):
    command = [sys.executable, "-m", "model_server", model, str(PORT)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    server = subprocess.Popen(command, cwd=config.rootpath, text=True, **pipes)
    config.add_cleanup(lambda: (server.terminate(), server.communicate()))
    if not (said := server.stdout.readline().strip()).startswith("http"):
        raise pytest.UsageError(f"The example's model server did not start. {said}")


@pytest.fixture(scope="session")
def judge_client():
    with OpenAI() as client:
        yield client
