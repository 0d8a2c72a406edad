"""A forked pytest in which the control of --against and xdist's workers are forks too.

That spares each the start of a Python. The forks are made before pytest starts, so they hold
nothing of the project, and each takes on the command, folder, variables and files that a fresh
Python would get. A test whose subject is that Python, or what it imports, needs a real one.
"""

import os
import subprocess
import sys
from contextlib import suppress
from importlib import import_module
from multiprocessing import Pipe, reduction
from pathlib import Path

import psutil
import pytest

SPARES = 2  # the control starts again once it has the edited evals


def run(*arguments, cwd=None, env):
    from tests import forked  # which the forked process may not find

    options = {str(each).partition("=")[0] for each in arguments}
    if env.get("CONVERGENCE_NO_FORK") or not options & {"--against", "--convergence-against", "-n"}:
        return forked.run("pytest", *arguments, cwd=cwd, env=env)
    path = os.pathsep.join([str(Path(__file__).parent), env.get("PYTHONPATH", "")])
    return forked.run("warm_pytest", *arguments, cwd=cwd, env=env | {"PYTHONPATH": path})


def _search_path():
    return list(filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))


def _wait_to_be_started(parent):
    try:
        command, cwd, env, targets, prepare = parent.recv()
    except EOFError:
        os._exit(0)
    # Each may have arrived under the number that is meant for another.
    sources = [os.dup2(reduction.recv_handle(parent), 500 + target) for target in targets]
    if prepare:
        prepare()
    parent.send("started")
    os.closerange(3, 500)
    for source, target in zip(sources, targets, strict=True):
        os.dup2(source, target)
        os.close(source)

    os.chdir(cwd)
    installed = sys.path[len(_search_path()) :]
    os.environ.clear()
    os.environ.update(env)
    sys.path[:] = ["", *_search_path(), *installed]
    sys.modules.pop("sitecustomize", None)
    with suppress(ModuleNotFoundError):
        import_module("sitecustomize")
    code, *arguments = command[command.index("-c") + 1 :]
    sys.argv[:] = ["-c", *arguments]
    exec(code, vars(sys.modules["__main__"]))
    sys.exit(0)


class _Spares:
    def __init__(self):
        self._waiting, self._psutil, self._subprocess = {}, psutil.Popen, subprocess.Popen
        for _ in range(SPARES):
            ours, theirs = Pipe()
            if not (pid := os.fork()):
                for each in (ours, *self._waiting.values()):
                    each.close()
                _wait_to_be_started(theirs)
            theirs.close()
            os.set_inheritable(ours.fileno(), True)  # so that it is not taken for the project's
            self._waiting[pid] = ours

    def control(self, command, **given):
        is_control = command[0] == sys.executable and "--convergence-in-commit" in command
        if not (is_control and self._waiting):
            return self._psutil(command, **given)
        files = dict.fromkeys((1, 2), given["stderr"].fileno()) | {n: n for n in given["pass_fds"]}
        return self._start(command, given["cwd"], given["env"], files, given["preexec_fn"])

    def xdist_worker(self, command, **given):
        if not ("exec(eval(sys.stdin" in str(command) and self._waiting):
            return self._subprocess(command, **given)
        (its_input, to_it), (from_it, its_output) = os.pipe(), os.pipe()
        files = {0: its_input, 1: its_output, 2: 2}
        process = self._start(command, Path.cwd(), dict(os.environ), files)
        os.close(its_input)
        os.close(its_output)
        process.stdin, process.stdout = os.fdopen(to_it, "wb"), os.fdopen(from_it, "rb")
        return process

    def _start(self, command, cwd, env, files, prepare=None):
        pid, spare = self._waiting.popitem()
        with spare:
            spare.send([command, cwd, env, list(files), prepare])
            for handle in files.values():
                reduction.send_handle(spare, handle, pid)
            spare.recv()
        return psutil.Process(pid)


if __name__ == "__main__":
    del sys.path[0]
    os.environ["PYTHONPATH"] = os.environ["PYTHONPATH"].partition(os.pathsep)[2]
    spares = _Spares()
    psutil.Popen, subprocess.Popen = spares.control, spares.xdist_worker
    sys.exit(int(pytest.main()))
