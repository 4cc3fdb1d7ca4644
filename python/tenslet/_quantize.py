"""FP8 tensors with scales, and 4-bit weights."""

from collections.abc import Sequence
from typing import NamedTuple

from tenslet._core import DType, Tensor, _quantize, _quantize_weight, _quantize_with_scale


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
    """A matrix with the values of GGUF's Q4_0, whose `data` are bytes in the kernels' order."""

    data: Tensor
    out_features: int
    in_features: int


def quantize_weight(weight: Tensor) -> QuantizedWeight:
    """Rounds a float matrix [out, in] to 4 bits as llama.cpp does. `in` is a multiple of 32."""
    return QuantizedWeight(_quantize_weight(weight), weight.shape[0], weight.shape[1])
