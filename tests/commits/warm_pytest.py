"""A forked pytest whose control is a fork too, which spares --against the start of a Python.

The forks are made before pytest starts, so they hold nothing of the project. Each takes on the
folder, variables, guard and command that the plugin gives to a fresh Python. A test whose subject
is that Python, or what it imports, needs a real one.
"""

import os
import sys
from importlib import import_module
from multiprocessing import Pipe, reduction
from pathlib import Path

import psutil
import pytest

_AGAINST = ("--against", "--convergence-against")
SPARES = 2  # the control starts again once it has the edited evals


def run(*arguments, cwd=None, env):
    from tests import forked  # which the forked process may not find

    has_control = any(str(each).startswith(_AGAINST) for each in arguments)
    if not has_control or env.get("CONVERGENCE_NO_FORK"):
        return forked.run("pytest", *arguments, cwd=cwd, env=env)
    path = os.pathsep.join([str(Path(__file__).parent), env.get("PYTHONPATH", "")])
    return forked.run("warm_pytest", *arguments, cwd=cwd, env=env | {"PYTHONPATH": path})


def _search_path():
    return list(filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))


def _wait_to_be_started(parent):
    try:
        command, cwd, env, (handle,), prepare = parent.recv()
    except EOFError:
        os._exit(0)
    log, channel = reduction.recv_handle(parent), reduction.recv_handle(parent)
    prepare()
    parent.send("started")
    parent.close()
    for source, target in ((log, 1), (log, 2), (channel, handle)):
        os.dup2(source, target)
    for spent in {log, channel} - {handle}:
        os.close(spent)

    os.chdir(cwd)
    installed = sys.path[len(_search_path()) :]
    os.environ.clear()
    os.environ.update(env)
    sys.path[:] = [*_search_path(), *installed]
    sys.modules.pop("sitecustomize", None)
    import_module("sitecustomize")
    _, option, code, *arguments = command
    sys.argv[:] = [option, *arguments]
    exec(code, {})


def _main():
    del sys.path[0]
    os.environ["PYTHONPATH"] = os.environ["PYTHONPATH"].partition(os.pathsep)[2]
    spares, popen = {}, psutil.Popen
    for _ in range(SPARES):
        ours, theirs = Pipe()
        if not (pid := os.fork()):
            for each in (ours, *spares.values()):
                each.close()
            _wait_to_be_started(theirs)
        theirs.close()
        os.set_inheritable(ours.fileno(), True)  # so that it is not taken for the project's
        spares[pid] = ours

    def start(command, **given):
        is_control = command[0] == sys.executable and "--convergence-in-commit" in command
        if not (is_control and spares):
            return popen(command, **given)
        pid, spare = spares.popitem()
        with spare:
            spare.send([command, *map(given.get, ("cwd", "env", "pass_fds", "preexec_fn"))])
            for handle in (given["stderr"].fileno(), *given["pass_fds"]):
                reduction.send_handle(spare, handle, pid)
            spare.recv()
        return psutil.Process(pid)

    psutil.Popen = start
    sys.exit(int(pytest.main()))


if __name__ == "__main__":
    _main()
