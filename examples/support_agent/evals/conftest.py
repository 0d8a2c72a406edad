import os
import subprocess
import sys

import pytest
from openai import OpenAI

PORT = 8765  # always the same, since an answer from another address is another answer


def pytest_configure(config):
    """Start the example's server, unless SUPPORT_MODEL names a hosted model."""
    model = os.environ.get("SUPPORT_MODEL", "scripted")
    if model not in ("scripted", "smollm2") or "SUPPORT_SERVER" in os.environ:
        return
    command = [sys.executable, "-m", "model_server", model, str(PORT)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    server = subprocess.Popen(command, cwd=config.rootpath, text=True, **pipes)
    config.add_cleanup(lambda: (server.terminate(), server.communicate()))
    if not (url := server.stdout.readline().strip()).startswith("http"):
        raise pytest.UsageError(f"The example's model server did not start. {url}")

    environment = pytest.MonkeyPatch()
    config.add_cleanup(environment.undo)
    environment.setenv("SUPPORT_SERVER", url)  # tells the workers that it runs
    environment.setenv("SUPPORT_MODEL", model)
    environment.setenv("OPENAI_BASE_URL", url)
    environment.setenv("OPENAI_API_KEY", "no-key-is-needed")


@pytest.fixture(scope="session")
def judge_client():
    with OpenAI() as client:
        yield client
