"""tenslet.compile, above the library's cache of plans."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Generic, ParamSpec, Self, TypeVar, overload

from tenslet._core import Tensor, _PlanCache
from tenslet._tree import Form, flatten, rebuild

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_numbers = itertools.count()


class _Calls:
    """The calls whose arguments have one form. The plans know it and its results by number."""

    def __init__(self, function: Callable[..., Any], form: Form) -> None:
        self.function = function
        self.form = form
        self.number = next(_numbers)
        self.result_numbers: dict[Form, int] = {}
        self.result_forms: dict[int, Form] = {}

    def trace(self, stand_ins: Sequence[Tensor]) -> tuple[list[Tensor], int]:
        args, kwargs = rebuild(self.form, iter(stand_ins))
        tensors: list[Tensor] = []
        form = flatten(self.function(*args, **kwargs), tensors)
        number = self.result_numbers.setdefault(form, next(_numbers))
        self.result_forms[number] = form
        return tensors, number


class Compiled(Generic[Parameters, Result]):
    """What `compile` returns. Any number of threads may call it."""

    def __init__(self, function: Callable[Parameters, Result]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function: Callable[..., Result] = function
        self._plans = _PlanCache()
        remember = functools.lru_cache(maxsize=_PlanCache.capacity)
        self._calls_of = remember(functools.partial(_Calls, function))

    def __call__(self, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        tensors: list[Tensor] = []
        calls = self._calls_of(flatten((args, kwargs), tensors))
        tensors, number = self._plans.call(tensors, calls.number, calls.trace)
        result: Result = rebuild(calls.result_forms[number], iter(tensors))
        return result

    def dump(self, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> str:
        """The plan for these arguments: each kernel, and what it reads and writes. None runs."""
        tensors: list[Tensor] = []
        calls = self._calls_of(flatten((args, kwargs), tensors))
        return self._plans.dump(tensors, calls.number, calls.trace)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Compiled[..., Result]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Compiled[..., Result]:
        """As a method, it has plans for each instance, which go when the instance does."""
        if instance is None:
            return self
        methods = vars(instance).setdefault("_compiled_methods", {})
        # A copy of an instance inherits this table, so the key tells the two apart.
        key = self, id(instance)
        if key not in methods:
            methods[key] = Compiled(functools.partial(self._function, instance))
        method: Compiled[..., Result] = methods[key]
        return method

    def __repr__(self) -> str:
        return f"compile({self._function!r})"


def compile(function: Callable[Parameters, Result]) -> Compiled[Parameters, Result]:
    """Gives a function that computes what `function` does, in fewer kernels and one launch.

    `function` itself runs only to trace: when a call has new shapes, strides, dtypes, devices or
    plain values. Arguments and results may nest in tuples, lists, dicts and dataclasses. Tensors
    that it closes over are held by storage, so a replay sees updates made in place, but not a
    variable or attribute that is assigned anew, unless it is a module's member. Reading a tensor on
    the host inside it raises UnsupportedError.
    """
    return Compiled(function)
