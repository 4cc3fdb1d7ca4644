"""Tenslet trains and runs neural networks on any GPU: CUDA, WebGPU or the CPU."""

import importlib as _importlib
import typing as _typing

from tenslet import _nvrtc
from tenslet import distributed as distributed
from tenslet import nn as nn
from tenslet import optim as optim
from tenslet import return_types as return_types
from tenslet._autograd import checkpoint as checkpoint
from tenslet._autograd import custom_gradient as custom_gradient
from tenslet._compile import Compiled as Compiled
from tenslet._compile import compile as compile
from tenslet._core import *  # noqa: F403
from tenslet._core import DType as DType
from tenslet._core import __version__ as __version__
from tenslet._limits import finfo as finfo
from tenslet._limits import iinfo as iinfo
from tenslet._quantize import Quantized as Quantized
from tenslet._quantize import QuantizedWeight as QuantizedWeight
from tenslet._quantize import from_gguf_blocks as from_gguf_blocks
from tenslet._quantize import pack_weight as pack_weight
from tenslet._quantize import quantize as quantize
from tenslet._quantize import quantize_weight as quantize_weight
from tenslet._quantize import quantize_with_scale as quantize_with_scale
from tenslet._tensor import tensor as tensor
from tenslet.errors import *  # noqa: F403

float32 = DType.float32
float16 = DType.float16
bfloat16 = DType.bfloat16
int32 = DType.int32
bool = DType.bool
float64 = DType.float64
int64 = DType.int64
int16 = DType.int16
int8 = DType.int8
uint64 = DType.uint64
uint32 = DType.uint32
uint16 = DType.uint16
uint8 = DType.uint8
float8_e4m3 = DType.float8_e4m3
float8_e5m2 = DType.float8_e5m2

_nvrtc.preload()

if _typing.TYPE_CHECKING:
    from tenslet import media as media
    from tenslet import models as models
    from tenslet import onnx as onnx
else:

    def __getattr__(name: str) -> object:
        # The models bring libcurl with them, and media NumPy, so they load at their first use.
        if name in ("media", "models", "onnx"):
            return _importlib.import_module(f"tenslet.{name}")
        raise AttributeError(f"module 'tenslet' has no attribute {name!r}")
