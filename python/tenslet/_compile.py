"""tenslet.compile, above the library's cache of plans."""

from __future__ import annotations

import copy
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, ParamSpec, Self, TypeVar, overload

from tenslet._core import Tensor, _PlanCache
from tenslet._guards import Guard, Guards, hold, recording
from tenslet._state import MISSING, VALUES
from tenslet._tree import Form, flatten, rebuild

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_numbers = itertools.count()

# For one form of arguments, the plans of this many states of Python's variables are kept.
MAX_VARIANTS = 8


def _objects_in(form: Form) -> Iterator[object]:
    """The modules and functions among the arguments."""
    held = None if form is None else form[1]
    if not isinstance(held, tuple):
        yield held
    elif held and isinstance(held[0], type):
        yield from _objects_in(held)
    else:
        for part in held:
            yield from _objects_in(part)


class _Variant:
    """The calls with one form of arguments, in one state of what the function reads.

    The plans know it and its results by number.
    """

    def __init__(self, function: Callable[..., Any], form: Form) -> None:
        self.function = function
        self.form = form
        self.number = next(_numbers)
        self.result_numbers: dict[Form, int] = {}
        self.result_forms: dict[int, Form] = {}
        self.guards_by_place: Guards = {}
        self.guards: tuple[Guard, ...] = ()

    def trace(self, placeholders: Sequence[Tensor]) -> tuple[list[Tensor], int]:
        args, kwargs = rebuild(self.form, iter(placeholders))
        with recording([self.function, *_objects_in(self.form)]) as guards:
            result = self.function(*args, **kwargs)
        tensors: list[Tensor] = []
        form = flatten(result, tensors)
        self.guards_by_place.update(guards)
        self.guards = tuple(self.guards_by_place.values())
        number = self.result_numbers.setdefault(form, next(_numbers))
        self.result_forms[number] = form
        return tensors, number

    def has_lost_an_object(self) -> bool:
        """Whether something that may own tensors, unlike a number, has been replaced."""
        return not hold(tuple(guard for guard in self.guards if not _is_plain(guard[2])))


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return value is MISSING or isinstance(value, VALUES)


class _Cache:
    """A function's plans, and for each form of arguments its variants, the newest first."""

    def __init__(self) -> None:
        self.plans = _PlanCache()
        remember = functools.lru_cache(maxsize=_PlanCache.capacity)
        self.variants_of: Callable[[Form], list[_Variant]] = remember(lambda _: [])


class Compiled(Generic[Parameters, Result]):
    """What `compile` returns. Any number of threads may call it."""

    def __init__(self, function: Callable[Parameters, Result]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function: Callable[..., Result] = function
        self._cache = _Cache()

    def _find(self, form: Form) -> tuple[_PlanCache, _Variant]:
        cache = self._cache
        variants = cache.variants_of(form)
        for variant in variants:
            if hold(variant.guards):
                return cache.plans, variant
        if any(variant.has_lost_an_object() for variant in variants):
            # The old plans would keep the replaced model or optimizer in the device's memory.
            cache = self._cache = _Cache()
            variants = cache.variants_of(form)
        variant = _Variant(self._function, form)
        variants[:] = [variant, *variants[: MAX_VARIANTS - 1]]
        return cache.plans, variant

    def __call__(self, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        tensors: list[Tensor] = []
        plans, variant = self._find(flatten((args, kwargs), tensors))
        tensors, number = plans.call(tensors, variant.number, variant.trace)
        result: Result = rebuild(variant.result_forms[number], iter(tensors))
        return result

    def dump(self, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> str:
        """The plan for these arguments: each kernel, and what it reads and writes. None runs."""
        tensors: list[Tensor] = []
        plans, variant = self._find(flatten((args, kwargs), tensors))
        return plans.dump(tensors, variant.number, variant.trace)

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

    def __deepcopy__(self, memo: dict[int, Any]) -> Compiled[Parameters, Result]:
        """It starts with no plans, since these hold the original's tensors."""
        return Compiled(copy.deepcopy(self._function, memo))

    def __repr__(self) -> str:
        return f"compile({self._function!r})"


def compile(function: Callable[Parameters, Result]) -> Compiled[Parameters, Result]:
    """Gives a function that computes what `function` does, in fewer kernels and one launch.

    `function` itself runs only to trace: when a call has new shapes, strides, dtypes, devices or
    plain values, or when a variable or attribute that it read has changed. Arguments and results
    may nest in tuples, lists, dicts and dataclasses. A replay sees updates made to tensors in
    place. Reading a tensor on the host inside it raises UnsupportedError.
    """
    return Compiled(function)
