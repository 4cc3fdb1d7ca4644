"""Scopes as decorators."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from tenslet._core import Scope
from tenslet.errors import ArgumentError


def within(scope: Scope, function: Callable[..., Any]) -> Callable[..., Any]:
    deferred = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
    if any(is_kind(function) for is_kind in deferred):
        raise ArgumentError(
            "the body of a generator or coroutine would run outside the scope; use `with` inside it"
        )

    @functools.wraps(function)
    def scoped(*args: Any, **kwargs: Any) -> Any:
        with scope:
            return function(*args, **kwargs)

    return scoped
