"""Guards for the Python children of a built-in model, which compiles its own steps in C++.

They are recorded when a task such as `embed` calls the child, and checked as each task starts.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Any

from tenslet._core._nn import Module, _expire_steps
from tenslet._guards import Guards, hold, recording

# By identity. Each child keeps its own guards, so that they go when it does.
_children: weakref.WeakValueDictionary[int, Module] = weakref.WeakValueDictionary()
_lock = threading.RLock()


def guarded(child: Module) -> Callable[..., Any]:
    kept: Guards = vars(child).setdefault("_step_guards", {})

    def call(*args: Any, **kwargs: Any) -> Any:
        with recording([child]) as guards:
            result = child(*args, **kwargs)
        with _lock:
            _children[id(child)] = child
            for place, guard in guards.items():
                kept.setdefault(place, guard)
        return result

    return call


def check_children() -> None:
    """Makes the steps trace again if anything that a child read has changed."""
    with _lock:
        for child in list(_children.values()):
            kept: Guards = vars(child)["_step_guards"]
            if not hold(tuple(kept.values())):
                _expire_steps()
                kept.clear()
