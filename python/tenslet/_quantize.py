"""FP8 tensors with scales, and quantized weights."""

from collections.abc import Sequence
from typing import NamedTuple

from tenslet._core import (
    DType,
    Tensor,
    _from_gguf_blocks,
    _pack_weight,
    _quantize,
    _quantize_weight,
    _quantize_with_scale,
)


class Quantized(NamedTuple):
    """Stands for data * scale, where `data` is FP8, and `scale` is float32 and broadcasts to it."""

    data: Tensor
    scale: Tensor


def quantize(
    x: Tensor, dtype: DType = DType.float8_e4m3, axis: int | Sequence[int] | None = None
) -> Quantized:
    """Scales x so that its largest magnitude along `axis` is the dtype's greatest, and rounds it.

    By default there is one scale, of shape (). Otherwise the scale has x's shape with those axes
    of size one, so -1 gives one to each row. Nothing waits for the device.
    """
    return Quantized(*_quantize(x, dtype, axis))


def quantize_with_scale(x: Tensor, scale: Tensor, dtype: DType = DType.float8_e4m3) -> Quantized:
    """Rounds x / scale, which saturates. Inside `compile` it fuses into what makes x."""
    return Quantized(_quantize_with_scale(x, scale, dtype), scale)


class QuantizedWeight(NamedTuple):
    """A matrix of small integers with scales, whose `data` are bytes in the kernels' order."""

    data: Tensor
    out_features: int
    in_features: int
    format: str = "q4_0"


def quantize_weight(weight: Tensor, format: str = "q4_0") -> QuantizedWeight:
    """Rounds a float matrix [out, in] to "q4_0" or "q8_0" as llama.cpp does.

    `in` is a multiple of 32.
    """
    return QuantizedWeight(*_quantize_weight(weight, format))


def from_gguf_blocks(blocks: Tensor, format: str) -> QuantizedWeight:
    """From a GGUF file's blocks of a format such as "q4_k", as uint8 [out, bytes] on the CPU."""
    return QuantizedWeight(*_from_gguf_blocks(blocks, format))


def pack_weight(codes: Tensor, scales: Tensor, zero_points: Tensor) -> QuantizedWeight:
    """The "uint4" matrix scales * (codes - zero_points), from tensors on the CPU.

    The codes are uint8 [out, in] under 16, the scales float16 [out, groups], and the zero points
    uint8 [out, groups]. A group is a multiple of 32 columns.
    """
    return QuantizedWeight(*_pack_weight(codes, scales, zero_points))
