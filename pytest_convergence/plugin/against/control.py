"""The commit as an arm: give it the working tree's evals, and see that the two sides compare."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from pytest_convergence.calls import store_folder
from pytest_convergence.commits import graders
from pytest_convergence.commits.base import merge_base, repository_top
from pytest_convergence.commits.cache import cache_folder
from pytest_convergence.commits.changes import changes_since
from pytest_convergence.commits.judges import JudgeWatch
from pytest_convergence.commits.servers import ServerWatch
from pytest_convergence.commits.source.evals import Eval
from pytest_convergence.commits.source.revision import Revision
from pytest_convergence.errors import InputError
from pytest_convergence.model.run import Against
from pytest_convergence.model.trials import Task, Trial
from pytest_convergence.plugin.against import matching
from pytest_convergence.plugin.against.edits import EvalEdits
from pytest_convergence.plugin.against.workplace import Workplace
from pytest_convergence.plugin.collect.catalog import Catalog
from pytest_convergence.plugin.collect.evals import Evals
from pytest_convergence.plugin.configuration import arm_of_both_sides, is_debugging
from pytest_convergence.plugin.coordinator import Coordinator
from pytest_convergence.plugin.launch import Launch
from pytest_convergence.plugin.workers.messages import Collected
from pytest_convergence.plugin.workers.starting import NotStarted, Spawner
from pytest_convergence.project.roles import FileRoles, is_listed
from pytest_convergence.text import encodable, listed, quoted


class Control:
    """Made before collection, so that its first worker collects the commit's evals meanwhile."""

    def __init__(self, evals: Evals, tell: Callable[[str], None]) -> None:
        config, settings = evals.config, evals.settings
        if is_debugging(config):
            raise InputError("--against runs trials in workers, where pdb cannot go. Drop either.")
        self._evals, self._tell = evals, tell
        self._root, self._ref = config.rootpath.resolve(), config.option.convergence_against
        top = repository_top(self._root)
        outputs = [self._root / settings.out, self._root / (settings.history or settings.out)]
        outputs.append(cache_folder())  # a home folder can be in a repository
        if junit := config.getoption("xmlpath", None):
            outputs.append(config.invocation_params.dir / junit)
        self._changes = changes_since(top, merge_base(top, self._ref), outputs)
        self._root_from_top = self._root.relative_to(top).as_posix()
        self._short = self._changes.commit[:7]
        self._spawner: Spawner | None = None
        self._is_prepared = False
        launch = Launch.of(config)
        with _writing(), launch.opening_own_files():
            self._place = Workplace(config, settings, self._changes)
            launch.export(config, {graders.VARIABLE: str(self._place.folder)})
            self._servers = ServerWatch(self._place.folder, settings.model_hosts)
            if not self._place.installs:
                self.spawner.start_early(1)

    @property
    def spawner(self) -> Spawner:
        self._prepare()
        if self._spawner is None:
            self._spawner = Spawner(self._evals.config, self._place.command())
        return self._spawner

    def settle(self, catalog: Catalog) -> tuple[Catalog, Against]:
        """Once the working tree is collected: the run's catalog, and what the control is."""
        changes = self._changes
        tests = map(self._eval_of, catalog.tasks)
        revision = Revision(changes.top, changes.own, changes.changed, changes.old_content, tests)
        with _writing():
            shared, earlier = self._share_evals(revision)
            system = sorted(changes.changed - shared)
            if self._place.built.withhold_stale(revision, system):
                self.close()  # the first worker may have loaded it
            theirs = self._collected()
        self.check()
        unmatched = self._match(catalog.tasks, theirs, earlier, shared)
        self.spawner.expect(theirs.catalog)

        declared = self._evals.settings.system_files
        unlisted = [n for n in system if not is_listed(self._from_root(n), declared)]
        catalog.refuse_edited_cases(map(self._from_root, unlisted), self._short)
        tops = changes.top, self._place.checkout.path
        watched = {top / name: name for top in tops for name in unlisted}
        self._judges = JudgeWatch(self._place.folder, watched, self._short)
        self._judges.read_source(revision)
        if (
            shared
        ):  # where only files were added, such as a conftest, the old tasks are as they were
            kept = [t for t in catalog.tasks if self._from_top(t.module) in changes.in_commit]
            self._edits.read_source(earlier or kept, catalog.tasks, self._eval_of)
        gone = {task.name for task in (*earlier, *theirs.catalog.tasks)}
        against = Against(
            ref=encodable(self._ref),
            commit=changes.commit,
            arm=arm_of_both_sides(self._evals.config, self._evals.settings) or "default",
            changed=_names(system),
            uncommitted=_names(changes.uncommitted),
            changed_evals=_names(shared),
            unmatched=_names(unmatched),
            deleted=_names(gone - self._evals.task_names),
            untested=_names(self._edits.untested),
        )
        control = self._evals.arms[0]
        arms = catalog.arms | {control: theirs.catalog.arms.get(control)}
        return replace(catalog, arms=arms), against

    def check(self) -> None:
        """Stop the run if a worker has shown that the sides are not what they should be."""
        if (path := self._place.guard.touched()) is not None:
            raise InputError(
                f"The control, {self._short}, loaded {quoted(path, 300)}, which has the working "
                "tree's content. Find the project's files by relative paths or from `__file__`. "
                "Install the project with `pip install -e .`, or set `install` to build a copy."
            )

    def attach(self, coordinator: Coordinator) -> None:
        coordinator.check, coordinator.judges = self._check_trial, self._judges
        run = coordinator.folder.run
        assert run.against
        if idle := [arm for arm in self._place.edited_arms() if arm != run.against.arm]:
            note = f"The params of {listed(idle)} changed, and were not tested. Name one in --arms."
            coordinator.save(replace(run, notes=(*run.notes, note)))
        coordinator.allow_unmatched(self._new)

    def _check_trial(self, trial: Trial) -> None:
        self.check()
        if trial.arm == self._evals.arms[0]:
            self._place.built.check_control(trial)
        else:
            self._place.built.check_working_tree()
        if port := self._servers.crossed_port():
            raise InputError(
                f"One side connects to a server that the other side started, on port {port}, so "
                "both would test the same code. Start the server on a free port. If it stands in "
                "for a model, and is no part of the system, list it under `model_hosts`."
            )

    def conclude(self, coordinator: Coordinator) -> None:
        """After the last trial."""
        self.check()
        folder = coordinator.folder
        assert folder.run.against
        if folder.run.against.changed:
            self._edits.require_fit_control(folder, self._short)
        self._edits.read_requests(store_folder(self._root), folder)
        against = replace(folder.run.against, untested=_names(self._edits.untested))
        coordinator.save(replace(folder.run, against=against))

    def close(self) -> None:
        if self._spawner:
            self._spawner.close()
            self._spawner = None

    def _prepare(self) -> None:
        if not self._is_prepared:
            self._place.prepare(self._tell)
            graders.watch(self._place.folder, {})
            self._is_prepared = True

    def _share_evals(self, revision: Revision) -> tuple[set[str], list[Task]]:
        """Copy the changed evals to the checkout. Returns them, and the tasks that it had."""
        changes, evals = self._changes, self._evals
        names = {self._from_root(n): n for n in changes.changed - set(self._place.dependencies)}
        since = quoted(self._ref)
        roles = FileRoles(self._root, evals.settings, evals.test_files, evals.task_files)
        roles.refuse_unclear(sorted(n for n in names if (self._root / n).exists()), since)
        roles.refuse_misspelt(names)
        earlier: list[Task] = []
        if any(roles.of(n) != "system" and names[n] in changes.in_commit for n in names):
            with suppress(NotStarted):
                earlier = self.spawner.collected.catalog.tasks
            # Only the commit can tell that a file which is now gone held tasks.
            files = {file for task in earlier for file in (task.module, task.file) if file}
            files = evals.task_files | {file for file in files if not (self._root / file).exists()}
            roles = FileRoles(self._root, evals.settings, evals.test_files, files)
        roles.refuse_unclear(sorted(names), since)
        shared = {names[n] for n in names if roles.of(n) != "system"}
        known = changes.own | changes.changed
        all_evals = (n for n in known if roles.of(self._from_root(n)) in ("test", "shared"))
        self._prepare()
        self._edits = EvalEdits(revision, shared, all_evals)
        if shared:
            self.close()
            self._place.checkout.take(shared)
            self._place.guard.forget()
        return shared, earlier

    def _collected(self) -> Collected:
        try:
            return self.spawner.collected
        except NotStarted as error:
            self.check()
            raise matching.cannot_run("The evals", self._short, error.output) from None

    def _match(
        self, tasks: list[Task], theirs: Collected, earlier: list[Task], shared: set[str]
    ) -> set[str]:
        """Returns the tasks that the commit cannot collect."""
        changes, names = self._changes, self._evals.task_names
        lacking = {task.name for task in tasks} - {task.name for task in theirs.catalog.tasks}
        if placed := sorted(name for name in lacking if str(changes.top) in name):
            raise InputError(
                f"The name of {quoted(placed[0], 300)} holds the project's path, which is another "
                "in the commit's checkout. Give `parametrize` its `ids`, or relative paths."
            )
        old = matching.with_a_past(tasks, earlier, names)
        old_files = {n for n in self._evals.test_files if self._from_top(n) in changes.in_commit}
        lacking = matching.unmatched(tasks, theirs, old, old_files, self._short)
        # A test file under `system_files` is each side's own.
        own = changes.changed - shared
        alike = [
            t
            for t in theirs.catalog.tasks
            if t.name in names or self._from_top(t.module) not in own
        ]
        matching.require_same(tasks, alike, names, changes.changed)
        self._new = {
            task.name
            for task in tasks
            if task.name not in old and {*map(self._from_top, (task.module, task.file))} & shared
        }
        return lacking

    def _eval_of(self, task: Task) -> Eval:
        return Eval.of(self._from_top(task.module), task.name)

    def _from_top(self, name: str | None) -> str:
        return posixpath.normpath(f"{self._root_from_top}/{name or ''}")

    def _from_root(self, name: str) -> str:
        return posixpath.relpath(f"/{name}", f"/{self._root_from_top}")


def _names(names: Collection[str]) -> tuple[str, ...]:
    return tuple(sorted(map(encodable, names)))


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"The control's checkout cannot be made: {error}. Free some space, or point "
            "XDG_CACHE_HOME at a folder that can be written."
        ) from None
