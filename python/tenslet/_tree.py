"""Takes nested arguments and results apart into their tensors and a hashable form of the rest."""

import dataclasses
import enum
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, TypeAlias

from tenslet._core import Tensor
from tenslet.errors import ArgumentError

# None stands for a tensor. Anything else is its type, and what it holds.
Form: TypeAlias = tuple[type, Any] | None

PLAIN = (type(None), bool, int, str, bytes, enum.Enum)
DICTS = (dict, OrderedDict)


def flatten(value: Any, tensors: list[Tensor]) -> Form:
    """Appends the tensors in `value`. Types are part of a form, so 1, 1.0 and True all differ."""
    kind = type(value)
    if isinstance(value, Tensor):
        tensors.append(value)
        return None
    if _is_sequence(kind):
        return kind, tuple([flatten(part, tensors) for part in value])
    if kind in DICTS:
        return kind, tuple([flatten(item, tensors) for item in value.items()])
    if isinstance(value, PLAIN):
        return kind, value
    if isinstance(value, float):
        # As text, -0.0 differs from 0.0 and NaN equals itself.
        return kind, value.hex()
    if dataclasses.is_dataclass(kind):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
        return kind, flatten(fields, tensors)
    if kind.__hash__ is not None and (callable(value) or kind.__module__.startswith("tenslet.")):
        return kind, value
    raise ArgumentError(
        f"compile: cannot take or return a {kind.__name__}, whose changes a replay would miss; "
        "use tensors, numbers, strings, enums, devices, modules and functions, or tuples, lists, "
        "dicts and dataclasses of them"
    )


def rebuild(form: Form, tensors: Iterator[Tensor]) -> Any:
    if form is None:
        return next(tensors)
    kind, held = form
    if _is_sequence(kind) or kind in DICTS:
        return getattr(kind, "_make", kind)([rebuild(part, tensors) for part in held])
    if issubclass(kind, PLAIN):
        return held
    if issubclass(kind, float):
        return kind(float.fromhex(held))
    if dataclasses.is_dataclass(kind):
        instance = object.__new__(kind)
        for name, value in rebuild(held, tensors).items():
            object.__setattr__(instance, name, value)
        return instance
    return held


def _is_sequence(kind: type) -> bool:
    return kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_make"))
