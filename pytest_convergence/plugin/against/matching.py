"""Match the working tree's tasks with the commit's. No old task may lose its control."""

from __future__ import annotations

from collections.abc import Collection

from pytest_convergence.errors import InputError
from pytest_convergence.model.trials import Task
from pytest_convergence.plugin.workers.messages import Collected
from pytest_convergence.plugin.workers.starting import shown_output
from pytest_convergence.text import listed, quoted


def with_a_past(tasks: Collection[Task], earlier: Collection[Task], names: set[str]) -> set[str]:
    """The tasks that the commit had, if only in a file that has since been renamed.

    `names` are all the working tree's tasks, whether or not they are selected.
    """
    old = {task.name for task in earlier}
    gone = {name.partition("::")[2] for name in old - names}
    return {t.name for t in tasks if t.name in old or t.name.partition("::")[2] in gone}


def unmatched(
    tasks: Collection[Task], theirs: Collected, old_tasks: set[str], old_files: set[str], short: str
) -> set[str]:
    """The tasks that the commit cannot collect, which must be new ones in new files."""
    known = {task.name for task in theirs.catalog.tasks}
    lacking = {task.name: task.module or "" for task in tasks if task.name not in known}
    for module in sorted(old_files.intersection(lacking.values())):
        for place, error in theirs.errors.items():
            if place == "." or f"{module}/".startswith(f"{place}/"):
                raise cannot_run(f"The evals in {quoted(module)}", short, error)
    why = next(iter(theirs.errors.values()), None)
    if lost := sorted(old_tasks.intersection(lacking)):
        why = why or "With the edited evals it does not collect them."
        raise cannot_run(listed(lost), short, why)
    if len(lacking) == len(tasks):
        raise cannot_run("The evals", short, why or "It has none of these tasks.")
    return set(lacking)


def require_same(
    ours: Collection[Task], theirs: Collection[Task], names: set[str], changed: Collection[str]
) -> None:
    """Both sides ran the same test files, so any other difference comes from the system."""
    prints, modules = {task.name: task.fingerprint for task in ours}, {t.module for t in ours}
    files = listed(sorted(changed), 10) or "no file"
    if others := [t.name for t in theirs if prints.get(t.name, t.fingerprint) != t.fingerprint]:
        raise InputError(
            f"The two sides give {listed(others)} different parameters, with {files} changed. "
            "List the file that the tasks come from under `eval_files`. Keep the system under "
            "test, chance and time out of the parameters."
        )
    if dropped := [t.name for t in theirs if t.name not in names and t.module in modules]:
        raise InputError(
            f"The working tree lacks {listed(dropped)}, which the same evals collect on the "
            f"commit, with {files} changed. List the file that the tasks come from under "
            "`eval_files`, or write the tasks out in the evals."
        )


def cannot_run(what: str, short: str, output: str) -> InputError:
    return InputError(
        f"{what} cannot run on {short}, so there is nothing to compare with. If they need a "
        "changed helper, list it under `eval_files`; if a package, add it to `install`; if code "
        "that only the working tree has, put those evals in a new file. If that commit is broken, "
        f"name another. Its pytest said:\n\n{shown_output(output)}"
    )
