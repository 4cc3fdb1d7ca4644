"""tenslet.custom_gradient and tenslet.checkpoint."""

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from tenslet._core import Tensor, _call_checkpointed, _call_custom
from tenslet.errors import ArgumentError

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class Wrapper:
    """A function made of others. Unlike a closure's, its deep copy calls copies of them."""

    def __init__(self, run: Callable[..., Any], *functions: Callable[..., Any]) -> None:
        functools.update_wrapper(self, functions[0], updated=())
        self.run = run
        self.functions = functions

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.run(*self.functions, args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else types.MethodType(self, instance)


def checkpoint(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Gives a function with the same results and gradients, which keeps only its arguments.

    `backward` calls `function` a second time for the rest. That call draws the same random numbers,
    and changes no tensor from outside, such as a batch norm's statistics. If it would use other
    tensors, numbers or indices than the first did, `backward` raises ArgumentError. So pass what
    changes meanwhile, such as a loop's variable, as an argument.
    """
    return Wrapper(_run_checkpointed, function)


def _run_checkpointed(
    function: Callable[..., Any], args: Sequence[object], kwargs: dict[str, Any]
) -> Any:
    return _call_checkpointed(functools.partial(function, *args, **kwargs))


def custom_gradient(
    forward: Callable[Parameters, Result], backward: Callable[..., Any]
) -> Callable[Parameters, Result]:
    """Gives a function that computes `forward`, whose arguments get gradients from `backward`.

    `forward` returns a tensor, or a tuple of them. `backward(inputs, outputs, gradients)` is given
    the tuple of positional arguments, what `forward` returned, the gradients of that in the same
    form, and any keywords. It returns a gradient or None for each positional argument. Any other
    tensor that `forward` uses gets its ordinary gradient.
    """
    return Wrapper(_run_custom, forward, backward)


def _run_custom(
    forward: Callable[..., Any],
    backward: Callable[..., Any],
    args: Sequence[object],
    kwargs: dict[str, Any],
) -> Any:
    call = _CustomCall(forward, backward, args, kwargs)
    tensors = [each if isinstance(each, Tensor) else None for each in args]
    outputs = _call_custom(call.run_forward, call.run_backward, tensors)
    return call.as_result(outputs)


class _CustomCall:
    """What a history keeps of a call beside its tensors, which the library saves itself."""

    def __init__(
        self,
        forward: Callable[..., Any],
        backward: Callable[..., Any],
        args: Sequence[object],
        kwargs: dict[str, Any],
    ) -> None:
        self.forward = forward
        self.backward = backward
        self.others = [None if isinstance(each, Tensor) else each for each in args]
        self.kwargs = kwargs
        self.as_result: Callable[[Sequence[Any]], Any] = tuple

    def arguments(self, tensors: Sequence[Tensor | None]) -> tuple[object, ...]:
        pairs = zip(tensors, self.others, strict=True)
        return tuple(other if tensor is None else tensor for tensor, other in pairs)

    def run_forward(self, inputs: Sequence[Tensor | None]) -> Sequence[Tensor]:
        result = self.forward(*self.arguments(inputs), **self.kwargs)
        if isinstance(result, Tensor):
            self.as_result = lambda outputs: outputs[0]
            return [result]
        if not isinstance(result, tuple | list) or not all(isinstance(x, Tensor) for x in result):
            raise ArgumentError(
                "custom_gradient: forward must return a tensor or a tuple of tensors, but returned "
                + _describe(result)
            )
        self.as_result = getattr(type(result), "_make", type(result))
        return result

    def run_backward(
        self,
        inputs: Sequence[Tensor | None],
        outputs: Sequence[Tensor],
        gradients: Sequence[Tensor | None],
    ) -> Sequence[Tensor | None]:
        result = self.backward(
            self.arguments(inputs),
            self.as_result(outputs),
            self.as_result(gradients),
            **self.kwargs,
        )
        terms = result if isinstance(result, tuple | list) else [result]
        if not all(isinstance(term, Tensor | None) for term in terms):
            raise ArgumentError(
                "custom_gradient: backward must return tensors or None, but returned "
                + _describe(result)
            )
        return terms


def _describe(value: object) -> str:
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_describe, value))})"
    return type(value).__name__
