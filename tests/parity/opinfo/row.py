"""A row of a table: an OpInfo name, and how its samples reach Tenslet's counterpart."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import tenslet as ts
import torch

KEYWORDS = {
    "dim": "axis",
    "keepdim": "keepdims",
    "dim1": "axis1",
    "dim2": "axis2",
    "start_dim": "start_axis",
    "end_dim": "end_axis",
}


@dataclass(frozen=True, eq=False)
class Row:
    # As "sort" or "nn.functional.glu". It covers each variant that no "name/variant" row does.
    name: str
    # The name of a function of tenslet or a member of Tensor, by default the last part of `name`.
    # Or a lambda that reorders the arguments of one such call. It never computes anything.
    ours: str | Callable | None = None
    # PyTorch's keywords to ours, beyond KEYWORDS.
    keywords: dict[str, str] = field(default_factory=dict)
    # Takes PyTorch's result, and gives it in the form that the manual promises for ours.
    expect: Callable | None = None
    # Takes a SampleInput, and gives the least and greatest value that a random result may hold, or
    # None if that sample draws nothing.
    random: Callable | None = None
    # The result's contents are unspecified.
    uninitialized: bool = False
    # Any of several equal elements may be picked, so among those only the values are compared.
    ties: bool = False
    # Takes a SampleInput, and says whether PyTorch's float64 gradient is no standard for it.
    lacks_reference_gradient: Callable = lambda sample: False
    # It reads values on the host, so `compile` refuses it.
    eager_only: bool = False
    # Its meaning depends on the dtype, so the reference is computed in that and not in float64.
    same_dtype: bool = False
    # The dtype of float results, where it is not PyTorch's.
    gives: torch.dtype | None = None
    # How many intermediate values are themselves rounded to the result's dtype.
    roundings: int = 0
    # Takes a dtype, and gives more of them for a gradient that is a difference of larger terms.
    cancellation: Callable = lambda dtype: 0

    @property
    def operation(self):
        return self.name.partition("/")[0]

    def counterpart(self, *, prefer_method=False):
        if callable(self.ours):
            return self.ours
        name = self.ours or self.operation.rpartition(".")[2]
        function, member = getattr(ts, name, None), getattr(ts.Tensor, name, None)
        if callable(function) and not (prefer_method and member):
            return function
        assert member is not None, f"neither tenslet nor Tensor has {name}"
        return member.fget if isinstance(member, property) else member

    def renamed(self, keywords):
        names = KEYWORDS | self.keywords
        return {names.get(name, name): value for name, value in keywords.items()}


def rows(*entries):
    """A table, in which a string stands for rows that are just names."""
    return [
        row
        for entry in entries
        for row in (map(Row, entry.split()) if isinstance(entry, str) else [entry])
    ]


def between(low, high):
    """For `random`, where the bounds are the same in every sample."""
    return lambda sample: (low, high)


any_number = between(-math.inf, math.inf)
