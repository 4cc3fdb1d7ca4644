"""Pools, resampling, padding and channel dropout, as modules without parameters."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from tenslet import _core
from tenslet._core import Tensor
from tenslet._stateless import Stateless, calls

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "CircularPad1d",
    "CircularPad2d",
    "CircularPad3d",
    "ConstantPad1d",
    "ConstantPad2d",
    "ConstantPad3d",
    "Dropout1d",
    "Dropout2d",
    "Dropout3d",
    "Fold",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "PixelShuffle",
    "PixelUnshuffle",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReflectionPad3d",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "ReplicationPad3d",
    "Unfold",
    "Upsample",
    "UpsamplingBilinear2d",
    "UpsamplingNearest2d",
    "ZeroPad1d",
    "ZeroPad2d",
    "ZeroPad3d",
]

Size = int | Sequence[int]
OutputSize = int | Sequence[int | None]
Scale = float | Sequence[float]


@calls(_core.max_pool1d)
class MaxPool1d(Stateless):
    kernel_size: Size
    stride: Size | None = None
    padding: Size = 0
    dilation: Size = 1
    return_indices: bool = False
    ceil_mode: bool = False


@calls(_core.max_pool2d)
class MaxPool2d(Stateless):
    kernel_size: Size
    stride: Size | None = None
    padding: Size = 0
    dilation: Size = 1
    return_indices: bool = False
    ceil_mode: bool = False


@calls(_core.max_pool3d)
class MaxPool3d(Stateless):
    kernel_size: Size
    stride: Size | None = None
    padding: Size = 0
    dilation: Size = 1
    return_indices: bool = False
    ceil_mode: bool = False


@calls(_core.avg_pool1d)
class AvgPool1d(Stateless):
    kernel_size: Size
    stride: Size | None = None
    padding: Size = 0
    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor_override: int | None = None


@calls(_core.avg_pool2d)
class AvgPool2d(Stateless):
    kernel_size: Size
    stride: Size | None = None
    padding: Size = 0
    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor_override: int | None = None


@calls(_core.avg_pool3d)
class AvgPool3d(Stateless):
    kernel_size: Size
    stride: Size | None = None
    padding: Size = 0
    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor_override: int | None = None


@calls(_core.adaptive_avg_pool1d)
class AdaptiveAvgPool1d(Stateless):
    output_size: OutputSize


@calls(_core.adaptive_avg_pool2d)
class AdaptiveAvgPool2d(Stateless):
    output_size: OutputSize


@calls(_core.adaptive_avg_pool3d)
class AdaptiveAvgPool3d(Stateless):
    output_size: OutputSize


@calls(_core.adaptive_max_pool1d)
class AdaptiveMaxPool1d(Stateless):
    output_size: OutputSize
    return_indices: bool = False


@calls(_core.adaptive_max_pool2d)
class AdaptiveMaxPool2d(Stateless):
    output_size: OutputSize
    return_indices: bool = False


@calls(_core.adaptive_max_pool3d)
class AdaptiveMaxPool3d(Stateless):
    output_size: OutputSize
    return_indices: bool = False


@calls(_core.unfold)
class Unfold(Stateless):
    kernel_size: Size
    dilation: Size = 1
    padding: Size = 0
    stride: Size = 1


@calls(_core.fold)
class Fold(Stateless):
    output_size: Size
    kernel_size: Size
    dilation: Size = 1
    padding: Size = 0
    stride: Size = 1


@calls(_core.interpolate)
class Upsample(Stateless):
    size: Size | None = None
    scale_factor: Scale | None = None
    mode: str = "nearest"
    align_corners: bool | None = None
    recompute_scale_factor: bool | None = None


class UpsamplingNearest2d(Upsample):
    def __init__(self, size: Size | None = None, scale_factor: Scale | None = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    def __init__(self, size: Size | None = None, scale_factor: Scale | None = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)


@calls(_core.pixel_shuffle)
class PixelShuffle(Stateless):
    upscale_factor: int


@calls(_core.pixel_unshuffle)
class PixelUnshuffle(Stateless):
    downscale_factor: int


class _ChannelDropout(Stateless):
    """Drops whole channels in training mode, and does nothing otherwise."""

    def forward(self, x: Tensor, *others: Tensor) -> Tensor:
        result: Tensor = super().forward(x, *others) if self.training else x
        return result


@calls(_core.dropout1d)
class Dropout1d(_ChannelDropout):
    p: float = 0.5
    inplace: bool = False


@calls(_core.dropout2d)
class Dropout2d(_ChannelDropout):
    p: float = 0.5
    inplace: bool = False


@calls(_core.dropout3d)
class Dropout3d(_ChannelDropout):
    p: float = 0.5
    inplace: bool = False


class _Pad(Stateless):
    """`pad` of the last axes. One number is for both ends of each."""

    _axes: ClassVar[int]
    _mode: ClassVar[Literal["constant", "reflect", "replicate", "circular"]] = "constant"
    _options: ClassVar[tuple[str, ...]] = ("padding",)

    def __init__(self, padding: Size) -> None:
        super().__init__()
        self.padding = (padding,) * (2 * self._axes) if isinstance(padding, int) else tuple(padding)

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return _core.pad(x, self.padding, self._mode)


class _ConstantPad(_Pad):
    _options = ("padding", "value")

    def __init__(self, padding: Size, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return _core.pad(x, self.padding, value=self.value)


class ZeroPad1d(_Pad):
    _axes = 1


class ZeroPad2d(_Pad):
    _axes = 2


class ZeroPad3d(_Pad):
    _axes = 3


class ConstantPad1d(_ConstantPad):
    _axes = 1


class ConstantPad2d(_ConstantPad):
    _axes = 2


class ConstantPad3d(_ConstantPad):
    _axes = 3


class ReflectionPad1d(_Pad):
    _axes = 1
    _mode = "reflect"


class ReflectionPad2d(_Pad):
    _axes = 2
    _mode = "reflect"


class ReflectionPad3d(_Pad):
    _axes = 3
    _mode = "reflect"


class ReplicationPad1d(_Pad):
    _axes = 1
    _mode = "replicate"


class ReplicationPad2d(_Pad):
    _axes = 2
    _mode = "replicate"


class ReplicationPad3d(_Pad):
    _axes = 3
    _mode = "replicate"


class CircularPad1d(_Pad):
    _axes = 1
    _mode = "circular"


class CircularPad2d(_Pad):
    _axes = 2
    _mode = "circular"


class CircularPad3d(_Pad):
    _axes = 3
    _mode = "circular"
