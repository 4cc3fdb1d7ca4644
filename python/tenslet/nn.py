"""Layers that own parameters. Their meaning, initial values and parameter names are PyTorch's."""

from typing import Any

from tenslet._core._nn import *  # noqa: F403
from tenslet._core._nn import Module as Module
from tenslet._core._nn import ModuleList as ModuleList


class Sequential(ModuleList):
    """Calls its children in turn, each on the result of the one before."""

    def __init__(self, *modules: Module) -> None:
        super().__init__(modules)

    def forward(self, x: Any) -> Any:
        for module in self:
            x = module(x)
        return x


class _Prefix:
    """Stands for "encoder" in a module whose members have names such as "encoder.layers"."""

    _owner: Module
    _prefix: str

    def __init__(self, owner: Module, prefix: str) -> None:
        vars(self).update(_owner=owner, _prefix=prefix)

    def __getattr__(self, name: str) -> Any:
        if name in vars(Module):
            return getattr(self._owner._subtree(self._prefix), name)
        return getattr(self._owner, self._prefix + name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._owner, self._prefix + name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._owner, self._prefix + name)

    def __repr__(self) -> str:
        return repr(self._owner._subtree(self._prefix))
