"""PyTorch's side of the FP8 rows."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Json = dict[str, Any]
Tensors = dict[str, Tensor]

E4M3 = torch.float8_e4m3fn
LIMIT = torch.finfo(E4M3).max
LEAST_NORMAL = torch.finfo(E4M3).smallest_normal


def quantize(x: Tensor) -> Tensor:
    """Scales in float32, since a half between x and FP8 would round twice."""
    scale = x.abs().amax().float() / LIMIT
    return (x.float() * scale.reciprocal()).to(E4M3)


def function_of(row: Json) -> Callable[..., Tensor]:
    def linear(x: Tensor, weight: Tensor, x_scale: Tensor, weight_scale: Tensor) -> Tensor:
        dtype = getattr(torch, row["dtype"])
        return torch._scaled_mm(
            x, weight.T, x_scale, weight_scale, out_dtype=dtype, use_fast_accum=False
        )

    return linear if row["kind"] == "fp8_linear" else quantize


def as_stored(row: Json, inputs: Tensors) -> Tensors:
    """Gives random inputs the dtypes that they have on Tenslet's side."""
    if row["kind"] != "fp8_linear":
        return inputs
    return {
        name: value.float() if name.endswith("_scale") else value.clamp(-LIMIT, LIMIT).to(E4M3)
        for name, value in inputs.items()
    }


def expected_product(x: Tensor, weight: Tensor, x_scale: Tensor, weight_scale: Tensor) -> Tensor:
    return (x * x_scale) @ (weight * weight_scale).T


def rounding_excess(got: Tensor, x: Tensor) -> float:
    """How much further any element is from x / scale than the nearest code is, relatively."""
    exact = x * (LIMIT / x.abs().max())
    nearest = exact.float().to(E4M3).double()
    excess = (got - exact).abs() - (nearest - exact).abs()
    return float((excess / exact.abs().clamp(min=LEAST_NORMAL)).max())


def dequantized(weights: Tensors) -> Tensors:
    """A converted module's weights, each multiplied by its scale."""
    return {name: value * weights.get(f"{name}_scale", 1) for name, value in weights.items()}
