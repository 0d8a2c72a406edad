"""This folder is on a guarded process's PYTHONPATH, so that Python runs its module at the start."""
