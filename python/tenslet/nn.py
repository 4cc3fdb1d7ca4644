"""Layers that own parameters. Their meaning, initial values and parameter names are PyTorch's."""

from collections.abc import Iterable, Iterator
from typing import Any, overload

from tenslet._core._nn import *  # noqa: F403
from tenslet._core._nn import Module as Module
from tenslet.errors import ArgumentError


class ModuleList(Module):
    """Children named "0", "1" and so on."""

    def __init__(self, modules: Iterable[Module] = ()) -> None:
        super().__init__()
        self._count = 0
        for module in modules:
            self.append(module)

    def append(self, module: Module) -> None:
        if not isinstance(module, Module):
            raise ArgumentError(f"append: expected a Module, but got {type(module).__name__}")
        setattr(self, str(self._count), module)
        self._count += 1

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Module]:
        return (getattr(self, str(position)) for position in range(self._count))

    @overload
    def __getitem__(self, key: int) -> Module: ...
    @overload
    def __getitem__(self, key: slice) -> list[Module]: ...
    def __getitem__(self, key: int | slice) -> Module | list[Module]:
        return list(self)[key]


class Sequential(ModuleList):
    """Calls its children in turn, each on the result of the one before."""

    def __init__(self, *modules: Module) -> None:
        super().__init__(modules)

    def forward(self, x: Any) -> Any:
        for module in self:
            x = module(x)
        return x
