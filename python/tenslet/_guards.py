"""Records what a trace reads of Python's state, so that a replay can check it.

A profile function sees each Python call that the trace makes. On entry, the paths in that
function's bytecode are followed from its globals, its closure and its arguments, and each step
gives a guard: an owner, a key and the value found. Only objects that were reached from outside the
trace get guards, since the trace makes its own objects afresh each time.
"""

from __future__ import annotations

import array
import collections
import contextlib
import functools
import gc
import operator
import os
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tenslet._core import Tensor, _first_failure
from tenslet._core._nn import Module, ModuleList
from tenslet._reads import Item, Path, Reads, Step, reads_of
from tenslet._tree import PLAIN

# The key is one of a dict, None for a closure's cell, or a function of the owner.
Guard = tuple[Any, Any, Any]
Guards = dict[tuple[int, Any], Guard]

MISSING: Any = object()
VALUES = (*PLAIN, float)
SEQUENCES = (list, tuple, set, frozenset, collections.deque)
CONTAINERS = (dict, *SEQUENCES)
WRITING_METHODS = frozenset(("add", "append", "appendleft", "clear", "extend", "insert", "update"))
# A larger array would take longer to compare than a replay takes, so only its identity is checked.
MAX_ARRAY_BYTES = 1 << 20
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


def _items(mapping: dict[Any, Any]) -> tuple[Any, ...]:
    return (*mapping, *dict.values(mapping))


_bytes = operator.methodcaller("tobytes")


@functools.cache
def _slot_reader(name: str) -> Callable[[object], object]:
    return lambda owner: getattr(owner, name, MISSING)


def _read(owner: Any, key: Any) -> Any:
    if isinstance(owner, types.CellType):
        try:
            return owner.cell_contents
        except ValueError:
            return MISSING
    return key(owner) if callable(key) else dict.get(owner, key, MISSING)


def _namespace(value: Any) -> dict[str, Any] | None:
    """The very dict that holds an object's or a class's attributes."""
    if isinstance(value, type):
        namespace: dict[str, Any] = gc.get_referents(vars(value))[0]
        return namespace
    try:
        found = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None
    return found if isinstance(found, dict) else None


def _is_library(frame: types.FrameType) -> bool:
    """Caches, logs and counters in these change from call to call, and decide no result."""
    file = frame.f_code.co_filename
    if file.startswith((STANDARD_LIBRARY, "<frozen")) and "-packages" not in file:
        return True
    return str(frame.f_globals.get("__name__")).partition(".")[0] in ("tenslet", "numpy")


class _Recorder:
    def __init__(self) -> None:
        self.guards: Guards = {}
        self.names: dict[tuple[int, Any], str] = {}
        self.updated: set[str] = set()
        # By identity. Holding the objects keeps their identities apart.
        self.outside: dict[int, object] = {}
        self.inside: dict[int, object] = {}
        self.functions: dict[types.CodeType, list[types.FunctionType]] = {}
        self.explored: set[tuple[int, int]] = set()
        self.reads: dict[types.CodeType, Reads] = {}

    def on_event(self, frame: types.FrameType, event: str, result: object) -> None:
        if event == "call" and not _is_library(frame):
            self.enter(frame)
        elif event == "return" and frame.f_back is not None:
            caller = self.reads.get(frame.f_back.f_code)
            if caller is not None and not _is_library(frame):
                self.explore(result, caller)

    def enter(self, frame: types.FrameType) -> None:
        code = frame.f_code
        if code not in self.reads:
            found = reads_of(code)
            self.reads[code] = Reads(found.paths, {*found.unrooted}, set(), found.is_reflective)
            self.updated |= found.updated
        reads = self.reads[code]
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
            elif isinstance(value, CONTAINERS) or _namespace(value) is not None:
                reads.unrooted.update(path.steps[at:] for at in range(1, len(path.steps)))
                self.explore(value, reads)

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
        else:
            parts = (type(value),)
        for part in parts:
            self.admit(part)
        if isinstance(value, staticmethod | classmethod):
            self.admit(value.__func__)
        self.admit((_namespace(value) or {}).get("__wrapped__"))

    def guard(self, owner: Any, key: Any, name: str = "", is_counter: bool = False) -> Any:
        """Gives the value, and keeps the first that was seen there."""
        value = _read(owner, key)
        if not (is_counter and isinstance(value, int | float)):
            self.guards.setdefault((id(owner), key), (owner, key, value))
            self.names[id(owner), key] = name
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
            else:
                found = self.attribute(value, step, counts)
            if found is MISSING:
                # A property or a method gives the value. Its own call is recorded.
                reads.unrooted.add(steps[at + 1 :])
                if isinstance(step, Item) or isinstance(value, CONTAINERS) or _is_array(value):
                    self.explore(value, reads)
                return
            value = found
        self.admit(value)
        self.explore(value, reads)

    def item(self, container: Any, key: int | str, is_counter: bool) -> Any:
        if isinstance(container, dict):
            return (
                self.guard(container, key, is_counter=is_counter) if key in container else MISSING
            )
        if not isinstance(container, list | tuple | ModuleList) or not isinstance(key, int):
            return MISSING
        if not -len(container) <= key < len(container):
            return MISSING
        if isinstance(container, list):
            return self.guard(container, _element_reader(key), is_counter=is_counter)
        return container[key]

    def attribute(self, value: Any, name: str, is_counter: bool = False) -> Any:
        """Looks it up as Python does, but runs no property or other code of the user's."""
        if name in ("__dict__", "__class__"):
            return _namespace(value) if name == "__dict__" else type(value)
        is_class = isinstance(value, type)
        own = None if is_class else _namespace(value)
        if own is not None and (found := self.guard(own, name, name, is_counter)) is not MISSING:
            return found
        for kind in (value if is_class else type(value)).__mro__:
            if name not in vars(kind):
                continue
            found = vars(kind)[name]
            if isinstance(found, types.MemberDescriptorType) or (
                isinstance(value, tuple) and name in getattr(kind, "_fields", ())
            ):
                return self.guard(value, _slot_reader(name), name, is_counter)
            if kind.__module__.partition(".")[0] not in ("builtins", "tenslet"):
                self.guard(_namespace(kind), name, name, is_counter)
            return MISSING if hasattr(type(found), "__get__") else found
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
            snapshot: Any = _items if isinstance(value, dict) else tuple
            can_change = is_outside and not isinstance(value, tuple | frozenset)
            parts = self.guard(value, snapshot) if can_change else snapshot(value)
        elif isinstance(value, ModuleList) and is_outside:
            parts = tuple(value)
        elif not is_outside and not callable(value):
            parts = tuple((_namespace(value) or {}).values())
        elif is_outside and _is_array(value) and _size(value) <= MAX_ARRAY_BYTES:
            self.guard(value, bytes if isinstance(value, bytearray) else _bytes)
        for part in parts:
            if is_outside:
                self.admit(part)
            self.explore(part, reads)
        if is_outside:
            self.explore_attributes(value, reads)

    def explore_attributes(self, value: Any, reads: Reads) -> None:
        if isinstance(value, Module):
            self.admit(self.attribute(value, "forward"))
        own = _namespace(value) or {}
        for steps in list(reads.unrooted):
            first = steps[0] if steps else None
            if isinstance(first, str) and (
                first in own or isinstance(value, Module) or hasattr(type(value), first)
            ):
                self.follow(value, steps, reads)
        if reads.is_reflective and not isinstance(value, types.FunctionType):
            self.guard(own, tuple)
            for name in list(own):
                if name not in ("_children", "_compiled_methods") and not name.startswith("__"):
                    self.follow(value, (name,), reads)

    def finish(self) -> Iterator[tuple[tuple[int, Any], Guard]]:
        """Decides what to expect of the state that the trace itself has changed."""
        for place, guard in self.guards.items():
            owner, key, before = guard
            if hold((guard,)):
                yield place, guard
                continue
            name, after = self.names[place], _read(owner, key)
            is_cached_tensor = (
                any(isinstance(each, Tensor) for each in after[len(before) :])
                if key is _items
                else isinstance(after, Tensor) and (before is None or before is MISSING)
            )
            if name and name not in self.updated:
                # The trace assigned it before reading it, so the earlier value did not matter.
                continue
            # A result that depends on the earlier value is traced again at the next call.
            yield place, (owner, key, after if is_cached_tensor else before)


@functools.cache
def _element_reader(index: int) -> Callable[[list[object]], object]:
    return lambda items: items[index] if -len(items) <= index < len(items) else MISSING


def _is_array(value: object) -> bool:
    return isinstance(value, bytearray | array.array) or hasattr(type(value), "__array_struct__")


def _size(value: Any) -> int:
    return int(value.nbytes if hasattr(value, "nbytes") else memoryview(value).nbytes)
