"""Reads the state of Python's objects for guards, without running the user's code."""

from __future__ import annotations

import array
import functools
import gc
import operator
import types
from collections.abc import Callable
from typing import Any

from tenslet._core import Tensor
from tenslet._tree import PLAIN

MISSING: Any = object()
VALUES = (*PLAIN, float)
CACHED_FUNCTION: type = type(functools.cache(len))
# A larger array would take longer to compare than a replay takes.
MAX_ARRAY_BYTES = 1 << 20

Reader = Callable[[Any], object]


def read(owner: Any, key: Any) -> Any:
    if isinstance(owner, types.CellType):
        try:
            return owner.cell_contents
        except ValueError:
            return MISSING
    return key(owner) if callable(key) else dict.get(owner, key, MISSING)


def namespace(value: Any) -> dict[str, Any] | None:
    """The very dict that holds an object's or a class's attributes."""
    if isinstance(value, type):
        members: dict[str, Any] = gc.get_referents(vars(value))[0]
        return members
    try:
        found = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None
    return found if isinstance(found, dict) else None


def dict_items(mapping: dict[Any, Any]) -> tuple[Any, ...]:
    return (*mapping, *dict.values(mapping))


def cached_objects(function: Any) -> tuple[Any, ...]:
    """What `functools.cache` or `lru_cache` keeps for a function, other than plain values."""
    held = [each for each in gc.get_referents(function) if each is not vars(function)]
    table = [each for each in held if type(each) is dict][-1]
    # A bounded cache refers to its results itself, and its table holds only links.
    results = table.values() if function.cache_info().maxsize is None else held
    ignored = (*VALUES, Tensor, type, types.FunctionType)
    objects = (
        each
        for each in results
        if not (each is table or isinstance(each, ignored) or type(each) in (tuple, object))
    )
    return tuple(sorted(objects, key=id))


@functools.cache
def slot_reader(name: str) -> Reader:
    return lambda owner: getattr(owner, name, MISSING)


@functools.cache
def thread_local_reader(name: str) -> Reader:
    return lambda owner: vars(owner).get(name, MISSING)


@functools.cache
def element_reader(index: int) -> Reader:
    return lambda items: items[index] if -len(items) <= index < len(items) else MISSING


@functools.cache
def array_item_reader(key: object) -> Reader:
    """It gives an element or a row as bytes, or MISSING if there is none or it is too large."""

    def read_item(values: Any) -> object:
        try:
            item = values[key]
        except (LookupError, TypeError, ValueError):
            return MISSING
        if not is_array(item):
            return item
        return MISSING if is_large_array(item) else item.tobytes()

    return read_item


def array_reader(values: object) -> Reader:
    return bytes if isinstance(values, bytearray) else _to_bytes


_to_bytes = operator.methodcaller("tobytes")


def is_array(value: object) -> bool:
    return isinstance(value, bytearray | array.array) or hasattr(type(value), "__array_struct__")


def is_large_array(value: Any) -> bool:
    if not is_array(value):
        return False
    return int((value if hasattr(value, "nbytes") else memoryview(value)).nbytes) > MAX_ARRAY_BYTES


def is_writable(values: Any) -> bool:
    return bool(values.flags.writeable) if hasattr(values, "flags") else True
