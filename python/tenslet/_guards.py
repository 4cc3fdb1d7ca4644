"""Records what a trace reads of Python's state, so that a replay can check it.

A profile function sees each Python call that the trace makes. On entry, the paths in that
function's bytecode are followed from its globals, its closure and its arguments, and each step
gives a guard: an owner, a key and the value found. Only objects that were reached from outside the
trace get guards, since the trace makes its own objects afresh each time.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import dataclasses
import functools
import gc
import importlib.util
import os
import sys
import threading
import types
from collections.abc import Iterable, Iterator
from typing import Any

from tenslet import _autograd, _state
from tenslet._core import Tensor, _first_failure
from tenslet._core._nn import Module, ModuleList
from tenslet._reads import Item, Path, Reads, Step, reads_of
from tenslet._state import MISSING, VALUES, namespace
from tenslet._stateless import Stateless
from tenslet.errors import UnsupportedError

# The key is one of a dict, None for a closure's cell, or a function of the owner.
Guard = tuple[Any, Any, Any]
Guards = dict[tuple[int, Any], Guard]

SEQUENCES = (list, tuple, set, frozenset, collections.deque)
CONTAINERS = (dict, *SEQUENCES)
WRITING_METHODS = frozenset(("add", "append", "appendleft", "clear", "extend", "insert", "update"))
MAPPING_WRAPPERS = (collections.ChainMap, collections.UserDict, types.MappingProxyType)
ARRAY_METADATA = frozenset(("dtype", "itemsize", "nbytes", "ndim", "shape", "size", "strides"))
# The standard library's functions that read every attribute of their first argument.
REFLECTIVE_CODE = frozenset(
    each.__code__
    for each in (
        copy.copy,
        copy.deepcopy,
        dataclasses.asdict,
        dataclasses.astuple,
        dataclasses.replace,
    )
)
# The attributes in which Tenslet keeps its own records.
OWN_ATTRIBUTES = ("_children", "_compiled_methods", "_step_guards")
STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep

_thread = threading.local()


def hold(guards: tuple[Guard, ...]) -> bool:
    return _first_failure(guards, MISSING) < 0


@contextlib.contextmanager
def recording(roots: Iterable[object]) -> Iterator[Guards]:
    """Gives the guards, which are filled in at the end. Within another recording, it joins that."""
    outer: _Recorder | None = getattr(_thread, "recorder", None)
    recorder = outer or _Recorder()
    for root in roots:
        recorder.admit(root)
    guards: Guards = {}
    if outer is not None:
        yield guards
        return
    previous: Any = sys.getprofile()
    _thread.recorder = recorder
    sys.setprofile(recorder.on_event)
    try:
        yield guards
    finally:
        _thread.recorder = None
        sys.setprofile(previous if callable(previous) else None)
        if hasattr(previous, "enable") and not callable(previous):
            # cProfile installs itself from C.
            previous.enable()
    guards.update(recorder.finish())


def _is_library(frame: types.FrameType) -> bool:
    """Caches, logs and counters in these change from call to call, and decide no result."""
    file = frame.f_code.co_filename
    if file.startswith((STANDARD_LIBRARY, "<frozen")) and "-packages" not in file:
        return True
    return str(frame.f_globals.get("__name__")).partition(".")[0] in ("tenslet", "numpy")


class _Recorder:
    def __init__(self) -> None:
        self.guards: Guards = {}
        # The places whose earlier value some function may have used.
        self.used: set[tuple[int, Any]] = set()
        # The earlier values of counters, which need guards only if something else reads them.
        self.counters: Guards = {}
        # The names that the function being examined assigns before it reads them.
        self.overwritten: set[str] = set()
        # The frame that is importing a module. That happens once, so what it reads is not recorded.
        self.importer: types.FrameType | None = None
        self.large_arrays: list[Any] = []
        self.reflective = Reads(is_reflective=True)
        # By identity. Holding the objects keeps their identities apart.
        self.outside: dict[int, object] = {}
        self.inside: dict[int, object] = {}
        self.functions: dict[types.CodeType, list[types.FunctionType]] = {}
        self.explored: set[tuple[int, int]] = set()
        self.reads: dict[types.CodeType, Reads] = {}

    def on_event(self, frame: types.FrameType, event: str, result: object) -> None:
        self.overwritten = set()
        if self.importer is not None:
            if event == "return" and frame is self.importer:
                self.importer = None
        elif event == "call" and frame.f_code.co_filename == "<frozen importlib._bootstrap>":
            self.importer = frame
        elif event == "call" and not _is_library(frame):
            self.enter(frame)
        elif event == "call" and frame.f_code.co_name == "forward":
            layer = frame.f_locals.get("self")
            if isinstance(layer, Stateless) and self.is_outside(layer):
                for name in layer._options:
                    self.follow(layer, (name,), self.reflective)
        elif event == "call" and frame.f_code in REFLECTIVE_CODE:
            self.explore(frame.f_locals[frame.f_code.co_varnames[0]], self.reflective)
        elif event == "return" and frame.f_back is not None:
            caller = self.reads.get(frame.f_back.f_code)
            if caller is not None and not _is_library(frame):
                self.explore(result, caller)

    def enter(self, frame: types.FrameType) -> None:
        code = frame.f_code
        if code not in self.reads:
            found = reads_of(code)
            self.reads[code] = dataclasses.replace(found, unrooted={*found.unrooted})
        reads = self.reads[code]
        self.overwritten = reads.overwritten
        for imported in reads.imports:
            self.follow_import(imported, frame.f_globals.get("__package__"), reads)
        variables = frame.f_locals
        if code.co_name == "__init__" and code.co_argcount > 0:
            made = variables.get(code.co_varnames[0])
            self.inside[id(made)] = made
        for path in reads.paths:
            name = path.variable or ""
            if path.is_global:
                if name in frame.f_globals:
                    self.follow_variable(frame.f_globals, name, path, reads)
                continue
            if name in code.co_freevars:
                for function in list(self.functions.get(code, ())):
                    cell = (function.__closure__ or ())[code.co_freevars.index(name)]
                    self.follow_variable(cell, None, path, reads)
            value = variables.get(name)
            if self.is_outside(value):
                self.follow(value, path.steps, reads, path.is_counter)
            elif isinstance(value, CONTAINERS) or namespace(value) is not None:
                reads.unrooted.update(path.steps[at:] for at in range(1, len(path.steps)))
                self.explore(value, reads)

    def follow_import(self, name: str, package: str | None, reads: Reads) -> None:
        with contextlib.suppress(ImportError):
            name = importlib.util.resolve_name(name, package)
        # `import a.b` binds `a`.
        for each in name, name.partition(".")[0]:
            self.follow(self.guard(sys.modules, each), (), reads)

    def is_outside(self, value: object) -> bool:
        # A built-in module may call a child that no Python code has reached.
        if isinstance(value, Module) and id(value) not in self.inside:
            self.admit(value)
        return id(value) in self.outside

    def admit(self, value: Any) -> None:
        """Notes that an object is from outside the trace, as is what calling it would reach."""
        if isinstance(value, (*VALUES, Tensor)) or value is MISSING or id(value) in self.outside:
            return
        self.outside[id(value)] = value
        parts: Iterable[object]
        if isinstance(value, types.FunctionType):
            self.functions.setdefault(value.__code__, []).append(value)
            parts = *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()
        elif isinstance(value, _autograd.Wrapper):
            # Its own reads are not recorded, but those of the functions that it calls are.
            parts = value.functions
        elif isinstance(value, types.MethodType):
            parts = value.__func__, value.__self__
        elif isinstance(value, functools.partial):
            parts = value.func, *value.args, *value.keywords.values()
        elif isinstance(value, property):
            parts = (value.fget,)
        elif isinstance(value, type):
            is_built_in = value.__module__ == "builtins"
            members = () if is_built_in else vars(value).values()
            parts = *value.__bases__, *(each for each in members if hasattr(type(each), "__get__"))
        elif isinstance(value, Module):
            children = value if isinstance(value, ModuleList) else ()
            parts = type(value), self.attribute(value, "forward"), *children
        else:
            parts = (type(value),)
        for part in parts:
            self.admit(part)
        if isinstance(value, staticmethod | classmethod):
            self.admit(value.__func__)
        self.admit((namespace(value) or {}).get("__wrapped__"))

    def guard(self, owner: Any, key: Any, name: str = "", is_counter: bool = False) -> Any:
        """Gives the value, and keeps the first that was seen there."""
        value = _state.read(owner, key)
        place, guard = (id(owner), key), (owner, key, value)
        if is_counter and isinstance(value, int | float):
            self.counters.setdefault(place, guard)
            return value
        first = self.guards.setdefault(place, self.counters.get(place, guard))
        if name not in self.overwritten and (place in self.counters or hold((first,))):
            self.used.add(place)
        return value

    def follow_variable(self, owner: Any, key: str | None, path: Path, reads: Reads) -> None:
        value = self.guard(owner, key, path.variable or "", path.is_counter and not path.steps)
        self.follow(value, path.steps, reads, path.is_counter)

    def follow(
        self, value: Any, steps: tuple[Step, ...], reads: Reads, is_counter: bool = False
    ) -> None:
        for at, step in enumerate(steps):
            if isinstance(value, (*VALUES, Tensor)) or value is MISSING:
                return
            self.admit(value)
            counts = is_counter and at == len(steps) - 1
            if isinstance(step, Item):
                found = self.item(value, step.key, counts)
            elif isinstance(value, CONTAINERS) and step in WRITING_METHODS:
                return
            elif step in ARRAY_METADATA and _state.is_large_array(value):
                self.guard(value, _state.slot_reader(step))
                return
            else:
                found = self.attribute(value, step, counts)
            if found is MISSING:
                # A property or a method gives the value. Its own call is recorded.
                reads.unrooted.add(steps[at + 1 :])
                has_items = isinstance(value, (*CONTAINERS, *MAPPING_WRAPPERS))
                if isinstance(step, Item) or has_items or _state.is_array(value):
                    self.explore(value, reads)
                return
            value = found
        self.admit(value)
        self.explore(value, reads)

    def item(self, container: Any, key: object, is_counter: bool) -> Any:
        if isinstance(container, MAPPING_WRAPPERS):
            for mapping in self.mappings_in(container):
                if not isinstance(mapping, dict):
                    break
                if (found := self.guard(mapping, key, is_counter=is_counter)) is not MISSING:
                    return found
            return MISSING
        if _state.is_large_array(container):
            return self.guard(container, _state.array_item_reader(key))
        if isinstance(container, dict):
            return (
                self.guard(container, key, is_counter=is_counter) if key in container else MISSING
            )
        if not isinstance(container, list | tuple | ModuleList) or not isinstance(key, int):
            return MISSING
        if not -len(container) <= key < len(container):
            return MISSING
        if isinstance(container, list):
            return self.guard(container, _state.element_reader(key), is_counter=is_counter)
        return container[key]

    def mappings_in(self, wrapper: Any) -> tuple[Any, ...]:
        """Those in which a ChainMap, a UserDict or a MappingProxyType looks up its keys."""
        if isinstance(wrapper, types.MappingProxyType):
            return tuple(gc.get_referents(wrapper))
        if isinstance(wrapper, collections.UserDict):
            return (self.attribute(wrapper, "data"),)
        maps = self.attribute(wrapper, "maps")
        return tuple(self.guard(maps, tuple)) if isinstance(maps, list) else ()

    def attribute(self, value: Any, name: str, is_counter: bool = False) -> Any:
        """Looks it up as Python does, but runs no property or other code of the user's."""
        if name in ("__dict__", "__class__"):
            return namespace(value) if name == "__dict__" else type(value)
        is_class = isinstance(value, type)
        own = None if is_class else namespace(value)
        if isinstance(value, threading.local):
            found = self.guard(value, _state.thread_local_reader(name), name, is_counter)
        else:
            found = MISSING if own is None else self.guard(own, name, name, is_counter)
        if found is not MISSING:
            return found
        for kind in (value if is_class else type(value)).__mro__:
            if kind.__module__ == "builtins":
                found = vars(kind).get(name, MISSING)
            else:
                found = self.guard(namespace(kind), name, name, is_counter)
            if found is MISSING:
                continue
            if isinstance(found, types.MemberDescriptorType) or (
                isinstance(value, tuple) and name in getattr(kind, "_fields", ())
            ):
                return self.guard(value, _state.slot_reader(name), name, is_counter)
            is_computed = hasattr(type(found), "__get__")
            return MISSING if is_computed and type(found) is not _state.CACHED_FUNCTION else found
        if isinstance(value, Module):
            with contextlib.suppress(AttributeError):
                return Module.__getattr__(value, name)
        return MISSING

    def explore(self, value: Any, reads: Reads) -> None:
        """For a value that a function uses whole: it may read any element, or pass any on."""
        if isinstance(value, (*VALUES, Tensor)) or (id(value), id(reads)) in self.explored:
            return
        self.explored.add((id(value), id(reads)))
        is_outside = self.is_outside(value)
        if not is_outside:
            self.inside[id(value)] = value
        parts: tuple[Any, ...] = ()
        if isinstance(value, CONTAINERS):
            snapshot: Any = _state.dict_items if isinstance(value, dict) else tuple
            can_change = is_outside and not isinstance(value, tuple | frozenset)
            parts = self.guard(value, snapshot) if can_change else snapshot(value)
        elif isinstance(value, ModuleList) and is_outside:
            parts = tuple(value)
        elif isinstance(value, MAPPING_WRAPPERS) and is_outside:
            parts = self.mappings_in(value)
        elif type(value) is _state.CACHED_FUNCTION and is_outside:
            # It gives these without a call that the profile function would see.
            parts = self.guard(value, _state.cached_objects)
        elif not is_outside and not callable(value):
            parts = tuple((namespace(value) or {}).values())
        elif is_outside and _state.is_large_array(value):
            if self.guard(value, _state.is_writable):
                self.large_arrays.append(value)
        elif is_outside and _state.is_array(value):
            self.guard(value, _state.array_reader(value))
        for part in parts:
            if is_outside:
                self.admit(part)
            self.explore(part, reads)
        if is_outside:
            self.explore_attributes(value, reads)

    def explore_attributes(self, value: Any, reads: Reads) -> None:
        own = vars(value) if isinstance(value, threading.local) else namespace(value) or {}
        for steps in list(reads.unrooted):
            first = steps[0] if steps else None
            if isinstance(first, str) and (
                first in own or isinstance(value, Module) or hasattr(type(value), first)
            ):
                self.follow(value, steps, reads)
        if reads.is_reflective and not isinstance(value, types.FunctionType):
            self.guard(own, tuple)
            for name in (*own, *getattr(type(value), "__dataclass_fields__", ())):
                if name in OWN_ATTRIBUTES or name.startswith("__"):
                    continue
                if all(isinstance(each, types.ModuleType) for each in (value, own.get(name))):
                    # Through its imports it would reach every module of the process.
                    self.guard(own, name, name)
                else:
                    self.follow(value, (name,), reads)

    def finish(self) -> Iterator[tuple[tuple[int, Any], Guard]]:
        """Decides what to expect of the state that the trace itself has changed."""
        if self.large_arrays:
            raise UnsupportedError(
                f"compile: the function uses a writable {type(self.large_arrays[0]).__name__} of "
                "more than 1 MiB, which is too large to check for changes before each replay; "
                "make it a tensor outside the function, or read-only with setflags(write=False)"
            )
        for place, guard in self.guards.items():
            owner, key, before = guard
            if hold((guard,)):
                if key is not _state.cached_objects or before:
                    yield place, guard
                continue
            if place not in self.used:
                # The trace assigned it before reading it, so the earlier value did not matter.
                continue
            after = _state.read(owner, key)
            is_cached_tensor = (
                any(isinstance(each, Tensor) for each in after[len(before) :])
                if key is _state.dict_items
                else isinstance(after, Tensor) and (before is None or before is MISSING)
            )
            yield place, (owner, key, after)
            if not is_cached_tensor:
                # A replay would not make the change. Both values cannot hold, so none happens.
                yield (id(owner), (key, "before")), guard
