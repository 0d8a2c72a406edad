"""Every private name of pytest, pluggy, xdist and Python that the plugin needs."""

from __future__ import annotations

import copy
import dataclasses
import os
import tempfile
import threading
from collections import UserString
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import _pytest.python
import _pytest.runner
import pytest
from _pytest.runner import SetupState, runtestprotocol
from _pytest.warnings import catch_warnings_for_item

_CallSpec: Any = vars(_pytest.python).get("CallSpec") or vars(_pytest.python)["CallSpec2"]
_NO_PARAMS = _CallSpec()


def skip_assertion_rewriting(config: pytest.Config) -> None:
    """pytest would compile each of our modules anew, and ignore the installed bytecode."""
    marked: set[str] = getattr(config.pluginmanager.rewrite_hook, "_must_rewrite", set())
    marked -= {"pytest_convergence", "pytest_convergence.plugin"}


def load_conftests(config: pytest.Config, paths: Iterable[Path]) -> None:
    for path in paths:
        config.pluginmanager._loadconftestmodules(
            path,
            config.getoption("importmode"),
            config.rootpath,
            consider_namespace_packages=config.getini("consider_namespace_packages"),
        )


def fail_quietly(report: pytest.TestReport, reason: str) -> None:
    """A failure whose reason is in JUnit, but which the terminal only names.

    The FAILURES section leaves out what pdb has shown, and the short summary what is not a `str`.
    """
    vars(report).update(outcome="failed", longrepr=UserString(reason), _pdbshown=True)


def params_of(item: pytest.Function) -> dict[str, Any]:
    params: dict[str, Any] = getattr(item, "callspec", _NO_PARAMS).params
    return params


def has_empty_parameter(item: pytest.Function) -> bool:
    """For an empty list of parameters, pytest makes one test with a placeholder, and skips it."""
    return any(type(value).__name__ == "NotSetType" for value in params_of(item).values())


def argument_names(item: pytest.Function) -> Sequence[str]:
    return item._fixtureinfo.argnames


def wanted_by_wider_fixtures(item: pytest.Function) -> set[str]:
    """The names that the item's class, module, package and session fixtures ask for."""
    return {name for f in fixtures_of(item) if f.scope != "function" for name in f.argnames}


def fixtures_of(item: pytest.Function) -> list[Any]:
    """The definitions of the item's fixtures, each with an `argname`, a `scope` and a `func`."""
    return [each for chain in item._fixtureinfo.name2fixturedefs.values() for each in chain]


def forget_result(fixturedef: Any, request: pytest.FixtureRequest) -> None:
    """Finish a fixture, so that the next item that asks for it sets it up again."""
    fixturedef.finish(request)


def is_scope_mismatch(error: BaseException) -> bool:
    """pytest raises this as it does `pytest.fail`."""
    return str(error).startswith("ScopeMismatch")


def fixtures_with(item: pytest.Function, providers: Mapping[str, str]) -> Any:
    """The item's fixtures, with each name of `providers` served by the fixture that it maps to."""
    manager, info = item.session._fixturemanager, item._fixtureinfo
    ours: Any = {name: manager.getfixturedefs(source, item) for name, source in providers.items()}
    return dataclasses.replace(info, name2fixturedefs={**info.name2fixturedefs, **ours})


def variant(
    item: pytest.Function,
    fixtures: Any,
    params: Mapping[str, object],
    ids: Sequence[str],
    kind: type[pytest.Function] | None = None,
) -> pytest.Function:
    """A sibling of the item, as if parametrized further. `fixtures` must serve `params`."""
    old = getattr(item, "callspec", _NO_PARAMS)
    served = fixtures.name2fixturedefs
    callspec = _CallSpec(
        params={**old.params, **params},
        indices=old.indices | dict.fromkeys(params, 0),
        _arg2scope={**old._arg2scope, **{name: served[name][-1]._scope for name in params}},
        # GitHub's runner obeys `##[` anywhere in a line, and -v prints each id.
        _idlist=[each.replace("##[", r"#\x23[") for each in (*old._idlist, *ids)],
        marks=old.marks,
    )
    # A method is looked up again, so that each trial has an instance of its own.
    function = {} if isinstance(item.parent, pytest.Class) else {"callobj": item.obj}
    sibling: pytest.Function = (kind or type(item)).from_parent(
        item.parent,
        name=f"{item.originalname}[{callspec.id}]" if callspec._idlist else item.name,
        originalname=item.originalname,
        callspec=callspec,
        fixtureinfo=fixtures,
        keywords={callspec.id: True} if callspec._idlist else None,
        **function,
    )
    sibling.own_markers = list(item.own_markers)
    # pytest would search every loaded module for it, once for each trial.
    path, line, domain = item.location
    vars(sibling)["location"] = path, line, domain.removesuffix(item.name) + sibling.name
    return sibling


def run_phases(item: pytest.Item, nextitem: pytest.Item | None) -> list[pytest.TestReport]:
    """Set up, call and tear down an item, logging nothing."""
    return runtestprotocol(item, log=False, nextitem=nextitem)


def tear_down(
    last: pytest.Item, nextitem: pytest.Item | None, within: AbstractContextManager[None]
) -> pytest.ExceptionInfo[BaseException] | None:
    """Finish the wider fixtures that `nextitem` does not share, and return any error."""

    def finish() -> None:
        with within:
            last.session._setupstate.teardown_exact(nextitem)

    capture = last.config.pluginmanager.get_plugin("capturemanager")
    with capture.item_capture("teardown", last) if capture else nullcontext():
        stops = KeyboardInterrupt, pytest.exit.Exception
        return pytest.CallInfo.from_call(finish, "teardown", reraise=stops).excinfo


class SharedFixtures(SetupState):
    """pytest's record of what is set up, for items that run at once, each on its own thread.

    pytest keeps a fixture's value on its definition, so each item gets copies of those with
    function scope. A wider one is set up through `once`.
    """

    def __init__(self, session: pytest.Session, once: Callable[..., Any]) -> None:
        super().__init__()
        self._once, self._thread = once, threading.local()
        session._setupstate = self
        # Removing PYTEST_CURRENT_TEST would break another thread's `dict(os.environ)`.
        vars(_pytest.runner)["_update_current_test_var"] = lambda *_: None
        temporary_folder(session.config)

    def isolated(self, item: pytest.Function) -> pytest.Function:
        """The item anew, with its own fixtures, and without another plugin's way to run it."""
        manager, info, own = item.session._fixturemanager, item._fixtureinfo, self._own

        class Definitions(dict[str, Any]):
            def get(self, name: str, default: Any = None) -> Any:  # also for `getfixturevalue`
                if name not in self:
                    found = info.name2fixturedefs.get(name) or manager.getfixturedefs(name, item)
                    self[name] = found and [own(each, item) for each in found]
                return self[name]

            def copy(self) -> Definitions:
                return self

        definitions = Definitions()
        for name in info.name2fixturedefs:
            definitions.get(name)
        fixtures = dataclasses.replace(info, name2fixturedefs=definitions)
        return variant(item, fixtures, {}, [], pytest.Function)

    def setup(self, item: pytest.Item) -> None:
        self._thread.item = item
        for node in item.listchain():
            entry: Any = [node.teardown], None
            if self.stack.setdefault(node, entry) is entry:
                node.setup()

    def teardown_exact(self, nextitem: pytest.Item | None) -> None:
        if threading.current_thread() is not threading.main_thread():
            self.finish(vars(self._thread).pop("item", None))
        else:
            kept = nextitem.listchain() if nextitem else []
            self.finish(*(node for node in list(self.stack) if node not in kept))

    def finish(self, *nodes: Any) -> None:
        state = SetupState()
        state.stack = {node: entry for node in nodes if (entry := self.stack.pop(node, None))}
        state.teardown_exact(None)

    def _own(self, fixture: Any, item: pytest.Function) -> Any:
        if fixture.scope == "function" or (fixture.scope == "class" and not item.cls):
            fixture = copy.copy(fixture)
            fixture._finalizers = []
        elif "execute" not in vars(fixture):
            execute = fixture.execute
            fixture.execute = lambda request: self._once(fixture, partial(execute, request))
        return fixture


def configured_warning_filters(config: pytest.Config) -> AbstractContextManager[None]:
    return catch_warnings_for_item(config, config.hook, "runtest", None)


def raise_in_thread(thread: int, error: type[BaseException]) -> None:
    import ctypes

    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(error))


def before_threads_are_joined(callback: Callable[[], None]) -> None:
    """`atexit` comes only after that."""
    threading._register_atexit(callback)  # type: ignore[attr-defined]


def environment_state() -> dict[object, object]:
    """The environment, to tell whether it changed. `dict(os.environ)` decodes every entry."""
    state = dict(getattr(os.environ, "_data", os.environ))
    for name in ("PYTEST_CURRENT_TEST", b"PYTEST_CURRENT_TEST"):
        state.pop(name, None)
    return state


def is_harmless(thread: threading.Thread) -> bool:
    """pytest-rerunfailures' server and tqdm's monitor: no trial depends on either."""
    return any(name in repr(thread) for name in ("(run_server)", "TMonitor"))


def rerun_socket(config: pytest.Config) -> int | None:
    """The descriptor on which pytest-rerunfailures' server listens."""
    listener = getattr(getattr(config, "failures_db", None), "sock", None)
    return listener.fileno() if listener else None


def temporary_folder(config: pytest.Config) -> Path | None:
    factory: pytest.TempPathFactory | None = getattr(config, "_tmp_path_factory", None)
    return factory.getbasetemp() if factory else None


def detach_from_parent(config: pytest.Config, temporary: Path | None) -> None:
    """Give a forked process capture files and a temporary folder of its own."""
    capture = config.pluginmanager.get_plugin("capturemanager")
    if capture and config.getoption("capture") == "fd":
        for stream in (capture._global_capturing.out, capture._global_capturing.err):
            with tempfile.TemporaryFile(buffering=0) as own:
                os.dup2(own.fileno(), stream.tmpfile.fileno(), inheritable=False)
    if plugin := config.pluginmanager.get_plugin("tmpdir"):
        config.option.basetemp = temporary
        plugin.pytest_configure(config)


def diversion(config: pytest.Config, plugin: object) -> Callable[[], None]:
    """What a forked process calls to leave the hooks of `plugin` to it and the runner's.

    The plugin is registered here, once, since that touches memory which each worker would copy.
    """

    def stays(other: object) -> bool:
        return other is plugin or hasattr(other, "RUNS_IN_WORKERS")

    manager = config.pluginmanager
    manager.register(plugin)
    chosen = [
        (caller, [each for each in caller.get_hookimpls() if stays(each.plugin)])
        for caller in manager.get_hookcallers(plugin) or ()
    ]
    manager.unregister(plugin)

    def divert() -> None:
        for caller, implementations in chosen:
            caller._hookimpls[:] = implementations

    return divert


def forgive_crash(config: pytest.Config) -> None:
    """Let xdist replace one more worker, unless the user has set a limit."""
    distributed: Any = config.pluginmanager.get_plugin("dsession")
    if config.option.maxworkerrestart is None and distributed._max_worker_restart is not None:
        distributed._max_worker_restart += 1


class XdistLink:
    """An xdist worker's line to its controller."""

    def __init__(self, session: pytest.Session) -> None:
        plugins: Any = session.config.pluginmanager.get_plugins()
        self._worker = next(p for p in plugins if type(p).__name__ == "WorkerInteractor")
        self._items = session.items
        self._items += self._items[:1]
        self.commands: Iterable[tuple[str, dict[str, Any]]] = self._worker.channel

    def report_for(self, item: pytest.Item) -> None:
        """xdist checks each report against its current item, which a fresh seed is not among."""
        self._items[-1] = item
        self._worker.item_index = len(self._items) - 1

    def done(self, index: int) -> None:
        self._worker.sendevent("runtest_protocol_complete", item_index=index, duration=0)
