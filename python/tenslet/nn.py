"""Layers that own parameters. Their meaning, initial values and parameter names are PyTorch's."""

from typing import Any

from tenslet import _init
from tenslet._containers import ModuleDict as ModuleDict
from tenslet._containers import ParameterList as ParameterList
from tenslet._containers import Sequential as Sequential
from tenslet._core import Tensor
from tenslet._core._nn import *  # noqa: F403
from tenslet._core._nn import Module as Module
from tenslet._core._nn import ModuleList as ModuleList
from tenslet._image_layers import *  # noqa: F403
from tenslet._stateless_layers import *  # noqa: F403

init = _init


def Parameter(data: Tensor, requires_grad: bool = True) -> Tensor:  # noqa: N802
    """A leaf with the elements of `data`, which stays frozen in a module if it is made so."""
    return data.detach().requires_grad_().requires_grad_(requires_grad)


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
