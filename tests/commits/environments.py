"""Virtual environments that are made in a moment, since installing pip into one takes seconds."""

import os
import re
import site
import sys
from pathlib import Path

_VENV = """\
#!{python} -I
import pathlib, sys, venv
folder = pathlib.Path(sys.argv[-1])
venv.create(folder, symlinks=True)
if {borrowed!r}:
    next(folder.glob("lib/*/site-packages")).joinpath("_borrowed.pth").write_text({borrowed!r})
    (folder / "bin/pip").write_text(f'#!/bin/sh\\nexec "{{folder}}/bin/python" -m pip "$@"')
    (folder / "bin/pip").chmod(0o755)
"""


def make_environments_quickly(folder, monkeypatch, *, borrow=False):
    """Stand in for `python -m venv`. With `borrow`, pip finds most packages installed already."""
    (packages := folder / "quick/packages").mkdir(parents=True)
    for path in Path(site.getsitepackages()[0]).iterdir() if borrow else ():
        if not re.search("pytest_|hypothesis|langsmith", path.name):  # this package, and plugins
            (packages / path.name).symlink_to(path)
    script = _VENV.format(python=sys.executable, borrowed=str(packages) if borrow else "")
    (packages.parent / "python3").write_text(script)
    (packages.parent / "python3").chmod(0o755)
    (packages.parent / "venv.py").write_text(
        f"import os, sys; os.execv({str(packages.parent / 'python3')!r}, sys.argv)"
    )
    monkeypatch.setenv("PATH", str(packages.parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(packages.parent), prepend=os.pathsep)
