"""The named tuples that operations with several results give."""

from typing import NamedTuple

from tenslet._core import Tensor


class IncompatibleKeys(NamedTuple):
    """The keys that `load_state_dict` could not match."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class MinMax(NamedTuple):
    """What `aminmax` gives."""

    min: Tensor
    max: Tensor


class ValuesAndIndices(NamedTuple):
    """Elements of a tensor, and the int32 positions that they come from."""

    values: Tensor
    indices: Tensor


class VarMean(NamedTuple):
    """What `var_mean` gives."""

    var: Tensor
    mean: Tensor


class StdMean(NamedTuple):
    """What `std_mean` gives."""

    std: Tensor
    mean: Tensor
