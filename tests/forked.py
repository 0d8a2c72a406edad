"""`python -m MODULE` in a real process, without the third of a second that its imports take.

The process is a fork of a server that has loaded pytest, the package and its libraries. Use a
plain subprocess where the start of Python is the subject, or another interpreter.
"""

import atexit
import gc
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import redirect_stdout, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages

# Not the HTTP clients: the plugin's work depends on whether an eval has imported one.
LIBRARIES = ("pytest", "numpy.random", "numpy.ma", "scipy.special", "rapidfuzz.process", "yaml")
LIBRARIES += ("jinja2", "filelock", "psutil", "tabulate", "tenacity", "asyncio", "pdb", "unittest")
LIBRARIES += ("execnet", "multiprocessing.connection", "multiprocessing.reduction")
UNLOADED = ("__main__", ".github.", ".cli.comment", ".calls.clients.", "xdist", ".startup")
_PLAIN_TEST = """
import pytest
@pytest.mark.parametrize("n", range(12))
def test_it(n, monkeypatch): assert n < 9
"""


class Process:
    """As much of `subprocess.Popen` as the tests use. `stdout` and `stderr` are paths."""

    def __init__(self, module, *arguments, cwd=None, env=None, stdout=None, stderr=None):
        self.args, self.returncode = [module, *map(str, arguments)], None
        streams = [str(each or os.devnull) for each in (None, stdout, stderr)]
        environment = {name: str(value) for name, value in (env or os.environ).items()}
        self.pid = _ask([self.args, str(cwd or Path.cwd()), environment, streams])

    def poll(self):
        if self.returncode is None:
            self.returncode = _ask(self.pid)
        return self.returncode

    def wait(self, timeout=120):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                self.kill()
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.002)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run(module, *arguments, cwd=None, env=None, timeout=120):
    """Like `subprocess.run` with `capture_output` and `text`."""
    with tempfile.TemporaryDirectory() as folder:
        out, err = Path(folder, "out"), Path(folder, "err")
        process = Process(module, *arguments, cwd=cwd, env=env, stdout=out, stderr=err)
        code = process.wait(timeout)
        texts = (file.read_text("utf-8", "replace") for file in (out, err))
        return subprocess.CompletedProcess(process.args, code, *texts)


def _ask(request):
    server = _server()
    print(json.dumps(request), file=server.stdin, flush=True)
    return json.loads(server.stdout.readline())


@cache
def _server():
    ignored = ("PYTHONDONTWRITEBYTECODE", "PYTHONPATH")  # the first test's own
    environment = {name: value for name, value in os.environ.items() if name not in ignored}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    server = subprocess.Popen([sys.executable, __file__], env=environment, text=True, **pipes)
    atexit.register(server.communicate)
    return server


def _serve():
    """Start processes, and tell their exit codes. Returns in each process that it starts."""
    package = import_module("pytest_convergence")
    own = (each.name for each in walk_packages(package.__path__, "pytest_convergence."))
    for name in (*LIBRARIES, *(n for n in own if not any(part in n for part in UNLOADED))):
        import_module(name)
    sys.modules["trio"] = None  # HTTP clients import it if they can, which is slow
    _warm_up()
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    for request in map(json.loads, sys.stdin):
        if isinstance(request, int):
            ended, status = os.waitpid(request, os.WNOHANG)
            answer = os.waitstatus_to_exitcode(status) if ended else None
        elif not (answer := os.fork()):
            return request
        print(json.dumps(answer), flush=True)
    sys.exit()


def _warm_up():
    """Fill the caches of pytest, with a plain test, and of the reports, by drawing a page."""
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.clear()
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        Path("pytest.ini").touch()
        Path("test_warm_up.py").write_text(_PLAIN_TEST)
        Path("rows.csv").write_text("task,arm,passed\n1,a,1\n1,b,0\n2,a,1\n2,b,1\n")
        with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
            import_module("pytest").main(["--import-mode=importlib", "--capture=sys"])
            import_module("pytest_convergence.cli.main").main(["compare", "rows.csv"])
        os.chdir("/")
    del sys.modules["test_warm_up"]
    tempfile.tempdir = None


def _exit(status):
    """As Python does, but without taking each module apart."""
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)


def _become(arguments, cwd, environment, streams):
    for number, path in enumerate(streams):
        with Path(path).open("wb" if number else "rb") as file:
            os.dup2(file.fileno(), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    # A suite that a shell started in the background ignores Ctrl-C, and would pass that on.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.dont_write_bytecode = bool(environment.get("PYTHONDONTWRITEBYTECODE"))
    # As under the `pytest` command, the working folder is not on the search path.
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    sys.argv[:] = arguments
    try:
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
    except SystemExit as leaving:
        if isinstance(leaving.code, int):
            _exit(leaving.code)
        raise


if __name__ == "__main__":
    del sys.path[0]
    _become(*_serve())
