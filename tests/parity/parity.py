"""Calls a Tenslet function and a PyTorch one on the same random arguments, and compares them.

PyTorch computes in float64 on the CPU, from inputs already rounded to the dtype under test.
"""

import math
import os
import random
from collections.abc import Callable
from dataclasses import dataclass

import pytest
import tenslet as ts
import torch

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
NUMBERS = (*FLOATS, torch.int32)
DRAWS = 2

# On both sides of the widths at which kernels change.
SIZES = (1, 2, 3, 5, 8, 16, 17, 33, 64, 70)
MOST_ELEMENTS = 20_000


def tenslet_dtype(dtype):
    return ts.DType[str(dtype).removeprefix("torch.").removesuffix("fn")]


def to_tenslet(tensor, device=None):
    """A copy with the same strides, and the same offset into its storage."""
    count = tensor.untyped_storage().nbytes() // tensor.element_size()
    whole = tensor.detach().as_strided((count,), (1,), 0).clone()
    moved = ts.from_dlpack(whole).to(device or ts.default_device())
    return moved.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def to_torch(tensor):
    return torch.from_dlpack(tensor.to("cpu"))


def widen(tensor):
    if tensor.is_floating_point():
        return tensor.double()
    return tensor.clone() if tensor.dtype == torch.bool else tensor.long()


def convert(value, function):
    """Applies `function` to the tensors among nested arguments."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, list | tuple):
        return type(value)(convert(part, function) for part in value)
    return value


class Draw:
    """Random arguments, which depend on nothing but the name given and TENSLET_SEED."""

    def __init__(self, name, dtype=torch.float32):
        self.random = random.Random(f"{name}/{dtype}/{os.environ.get('TENSLET_SEED', 0)}")
        self.generator = torch.Generator().manual_seed(self.random.getrandbits(63))
        self.dtype = dtype
        self.choice = self.random.choice

    def size(self):
        return self.choice(SIZES)

    def shape(self, least_rank=0, most_rank=4):
        # Scalars come up less often than the rest.
        rank = max(self.random.randint(least_rank, most_rank) for _ in range(2))
        while math.prod(shape := [self.size() for _ in range(rank)]) > MOST_ELEMENTS:
            pass
        return shape

    def broadcastable(self, shape):
        """A shape that broadcasts to `shape`."""
        kept = shape[self.random.randint(0, len(shape)) // 2 :]
        return [self.choice((size, size, 1)) for size in kept]

    def axis(self, shape):
        return self.random.randrange(-len(shape), len(shape))

    def tensor(self, shape=None, dtype=None, *, low=None, high=None):
        """Standard normal, or uniform in [low, high), in a random layout."""
        shape = self.shape() if shape is None else list(shape)
        dtype = dtype or self.dtype
        layout = self.choice(("contiguous", "contiguous", "permuted", "sliced", "stepped"))
        order = list(range(len(shape)))
        if layout == "permuted":
            self.random.shuffle(order)
        step = 2 if layout == "stepped" else 1
        margin = 1 if layout == "sliced" else 0
        stored = [shape[axis] + margin for axis in order]
        values = self.values([*stored, step], dtype, low, high)[..., 0]
        values = values[(..., *(slice(margin, None) for _ in shape))]
        return values.permute([order.index(axis) for axis in range(len(shape))])

    def values(self, shape, dtype, low, high):
        options = {"generator": self.generator}
        if dtype == torch.bool:
            return torch.rand(shape, **options) < 0.7
        if not dtype.is_floating_point:
            bounds = (-9, 10) if low is None else (math.ceil(low), math.ceil(high))
            return torch.randint(*bounds, shape, dtype=dtype, **options)
        if low is None:
            return torch.randn(shape, **options).to(dtype)
        return (low + (high - low) * torch.rand(shape, **options)).to(dtype)


def assert_close(actual, expected, *, roundings=0, elementwise=False):
    """Allows a result one step of its dtype, and float32's noise at the scale of the largest.

    `roundings` counts the intermediate values that are themselves rounded to the result's dtype.
    With `elementwise`, no element depends on another, so each has the noise of its own scale.
    """
    actual = to_torch(actual) if isinstance(actual, ts.Tensor) else actual
    assert actual.shape == expected.shape
    assert actual.is_floating_point() == expected.is_floating_point()
    if not actual.is_floating_point():
        torch.testing.assert_close(widen(actual), widen(expected), rtol=0, atol=0)
        return
    step = torch.finfo(actual.dtype).eps
    expected = expected.detach().double()
    overflows = expected.to(actual.dtype).isinf()
    expected = torch.where(overflows, expected.sign() * math.inf, expected)
    finite = expected[expected.isfinite()].abs()
    scale = max(1.0, finite.max().item()) if finite.numel() > 0 else 1.0
    noise = 1e-5 + roundings * step / 2
    rtol, atol = (step + noise, noise) if elementwise else (step, scale * noise)
    torch.testing.assert_close(actual.double(), expected, rtol=rtol, atol=atol, equal_nan=True)


@dataclass(frozen=True)
class Case:
    """One row of a parity table."""

    name: str
    ours: Callable
    theirs: Callable
    # Takes a Draw, and gives the positional arguments of both functions, with PyTorch's tensors.
    arguments: Callable
    dtypes: tuple = FLOATS
    # The result's dtype, where it is not the one under test.
    gives: torch.dtype | None = None
    roundings: int = 0

    def check(self, dtype):
        for number in range(DRAWS):
            arguments = self.arguments(Draw(f"{self.name}/{number}", dtype))
            # pytest shows this if the comparison fails.
            print(convert(arguments, lambda x: (x.dtype, tuple(x.shape), x.stride())))
            result = self.ours(*convert(arguments, to_tenslet))
            expected = self.theirs(*convert(arguments, widen))
            assert result.device == ts.default_device()
            assert result.dtype == tenslet_dtype(self.gives or dtype)
            assert_close(result, expected, roundings=self.roundings)


def over(cases):
    """Runs a test that takes `case` and `dtype` for each row of a table."""
    return pytest.mark.parametrize(
        ("case", "dtype"),
        [
            pytest.param(case, dtype, id=f"{case.name}-{tenslet_dtype(dtype)}")
            for case in cases
            for dtype in case.dtypes
        ],
    )
