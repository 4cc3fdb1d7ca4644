"""What makes a module of a function, so that it can take its place in a Sequential."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar, dataclass_transform

from tenslet._core import Tensor
from tenslet._core._nn import Module


class Stateless(Module):
    """Calls a function on its inputs, with its own options as keywords."""

    _function: ClassVar[Callable[..., Any]]
    _options: ClassVar[tuple[str, ...]]

    def forward(self, x: Tensor, *others: Tensor) -> Any:
        function = type(self)._function
        options = {name: getattr(self, name) for name in self._options}
        if not options.pop("inplace", False):
            return function(x, *others, **options)
        # The gradient may need the values that are about to be overwritten.
        return x.copy_(function(x.clone() if x.requires_grad else x, *others, **options))

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={getattr(self, name)!r}" for name in self._options)
        return f"{type(self).__name__}({options})"


Layer = TypeVar("Layer", bound=Stateless)


@dataclass_transform(eq_default=False)
def calls(function: Callable[..., Any]) -> Callable[[type[Layer]], type[Layer]]:
    """Completes a layer whose fields are its arguments, its attributes and `function`'s keywords.

        @calls(softmax)
        class Softmax(Stateless):
            axis: int = -1

    A tensor among them is a buffer, and a field `inplace` has PyTorch's meaning.
    """

    def complete(layer: Any) -> Any:
        layer.__doc__ = layer.__doc__ or f"`{function.__name__}` as a module."
        fields = dataclasses.fields(dataclasses.dataclass(eq=False, repr=False)(layer))
        assign_fields = layer.__init__

        @functools.wraps(assign_fields)
        def initialize(self: Stateless, /, *args: Any, **kwargs: Any) -> None:
            for name in kwargs:
                if name not in layer._options:
                    raise TypeError(
                        f"{layer.__name__}() got an unexpected keyword argument {name!r}. "
                        f"It takes: {', '.join(layer._options) or 'no arguments'}"
                    )
            Module.__init__(self)
            for field in fields:
                if "Tensor" in str(field.type):
                    self.register_buffer(field.name, None)
            assign_fields(self, *args, **kwargs)

        layer.__init__ = initialize
        layer._function = function
        layer._options = tuple(field.name for field in fields)
        return layer

    return complete
