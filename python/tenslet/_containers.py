"""Modules that only hold other modules, or parameters.

They find their members through the C++ module, so a compiled function sees any change to them.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tenslet._core import Tensor
from tenslet._core._nn import Module, ModuleList
from tenslet.errors import ArgumentError


def _children_of(module: Module) -> dict[str, Module]:
    """Unlike `named_children`, it has a child under each of its names."""
    members = {name: getattr(module, name) for name in module._member_names()}
    return {name: member for name, member in members.items() if isinstance(member, Module)}


def _checked(module: object) -> Module:
    if not isinstance(module, Module):
        raise ArgumentError(f"Sequential: expected a Module, but got {type(module).__name__}")
    return module


class Sequential(ModuleList):
    """Calls its children in turn, each on the result of the one before. A dict names them."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        super().__init__()
        for module in modules:
            if isinstance(module, Mapping):
                for name, child in module.items():
                    self.add_module(name, child)
            else:
                self.append(module)

    def forward(self, x: Any) -> Any:
        for module in self:
            x = module(x)
        return x

    def __len__(self) -> int:
        return len(_children_of(self))

    def __iter__(self) -> Iterator[Module]:
        return iter([module for _, module in self._in_turn()])

    def __getitem__(self, key: int | slice, /) -> Any:
        named = self._in_turn()
        if not isinstance(key, slice):
            return named[key][1]
        # Under their own numbers, the children of a reversed slice would run forwards again.
        is_reversed = (key.step or 1) < 0
        return Sequential(_renumbered(named[key]) if is_reversed else dict(named[key]))

    def __setitem__(self, key: Any, value: Any, /) -> None:
        named = self._in_turn()
        if isinstance(key, slice):
            named[key] = [("0", _checked(module)) for module in value]
            self._refill(named)
        else:
            setattr(self, named[key][0], _checked(value))

    def __delitem__(self, key: Any, /) -> None:
        """As in PyTorch, all that remain are numbered from 0, even those that had names."""
        modules = list(self)
        del modules[key]
        self._refill([("0", module) for module in modules])

    def insert(self, index: int, module: Module) -> None:
        self[index:index] = [module]

    def extend(self, modules: Iterable[Module]) -> None:
        for module in [_checked(each) for each in modules]:
            self.append(module)

    def _in_turn(self) -> list[tuple[str, Module]]:
        """The children with their names. Those that are numbered are in the order of that."""
        children = _children_of(self)
        numbers = iter(sorted(filter(str.isdecimal, children), key=int))
        names = [next(numbers) if name.isdecimal() else name for name in children]
        return [(name, children[name]) for name in names]

    def _refill(self, named: list[tuple[str, Module]]) -> None:
        if any(self in module.modules() for _, module in named):
            raise ArgumentError("Sequential: a child cannot contain the module that it is added to")
        for name in _children_of(self):
            delattr(self, name)
        for name, module in _renumbered(named).items():
            setattr(self, name, module)


def _renumbered(named: Iterable[tuple[str, Module]]) -> dict[str, Module]:
    """Gives each child whose name is a number that of its position instead."""
    return {str(at) if name.isdecimal() else name: each for at, (name, each) in enumerate(named)}


class ModuleDict(Module):
    """Children under names of any choice, in the order in which they were added."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] = ()) -> None:
        super().__init__()
        self.update(modules)

    def __getitem__(self, key: str) -> Any:
        return _children_of(self)[key]

    def __setitem__(self, key: str, module: Module) -> None:
        if "." in key:
            raise ArgumentError(f"ModuleDict: a key cannot have a dot, but got {key!r}")
        self.add_module(key, module)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __contains__(self, key: object) -> bool:
        return key in _children_of(self)

    def __len__(self) -> int:
        return len(_children_of(self))

    def __iter__(self) -> Iterator[str]:
        return iter(_children_of(self))

    def keys(self) -> Iterable[str]:
        return _children_of(self).keys()

    def values(self) -> Iterable[Module]:
        return _children_of(self).values()

    def items(self) -> Iterable[tuple[str, Module]]:
        return _children_of(self).items()

    def update(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]]) -> None:
        for key, module in dict(modules).items():
            self[key] = module

    def pop(self, key: str) -> Any:
        module = self[key]
        delattr(self, key)
        return module

    def clear(self) -> None:
        for key in self:
            delattr(self, key)


class ParameterList(Module):
    """Parameters named 0, 1 and so on."""

    def __init__(self, values: Iterable[Tensor] = ()) -> None:
        super().__init__()
        self.extend(values)

    def __len__(self) -> int:
        return sum(name.isdigit() for name in self._member_names())

    def __iter__(self) -> Iterator[Tensor]:
        return iter([getattr(self, str(at)) for at in range(len(self))])

    def __getitem__(self, key: int | slice) -> Any:
        return list(self)[key]

    def __setitem__(self, index: int, value: Tensor) -> None:
        self._put(range(len(self))[operator.index(index)], value)

    def append(self, value: Tensor) -> None:
        self._put(len(self), value)

    def extend(self, values: Iterable[Tensor]) -> None:
        for value in list(values):
            self.append(value)

    def _put(self, position: int, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise ArgumentError(f"ParameterList: expected a Tensor, but got {type(value).__name__}")
        setattr(self, str(position), value)
