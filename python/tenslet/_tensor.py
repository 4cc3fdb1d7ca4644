"""Tensors from Python's data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tenslet._core import Device, DType, Tensor, _upload, from_dlpack
from tenslet.errors import ArgumentError

if TYPE_CHECKING:
    from numpy.typing import NDArray

NOT_IN_NUMPY = (DType.bfloat16, DType.float8_e4m3, DType.float8_e5m2)


def tensor(
    data: object,
    dtype: DType | None = None,
    device: Device | str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Copies a number, nested lists, an array or a tensor.

    Unless `dtype` is given, integers become int32 and float64 becomes float32. A value that an
    integer dtype cannot hold raises ArgumentError. A Tenslet tensor keeps its dtype and device,
    but not its history.
    """
    if not isinstance(dtype, DType | None):
        raise TypeError(f"tensor: expected a dtype such as tenslet.float32, but got {dtype!r}")
    if isinstance(data, Tensor):
        return data.detach().to(dtype=dtype, device=device).clone().requires_grad_(requires_grad)

    # Importing NumPy takes longer than starting Tenslet, so it waits until it is needed.
    import numpy

    if hasattr(data, "__dlpack__") and not isinstance(data, numpy.ndarray | numpy.generic):
        data = from_dlpack(data)
        if dtype is None and data.dtype in NOT_IN_NUMPY:
            dtype = data.dtype
    try:
        array = numpy.asarray(data)
    except ValueError as error:
        raise ArgumentError(f"tensor: {error}") from None
    if array.dtype.kind not in "biuf":
        raise ArgumentError(
            f"tensor: expected real numbers of at most 64 bits, but got {array.dtype.name} data"
        )

    dtype = _natural_dtype(array) if dtype is None else dtype
    stored = numpy.dtype("float32" if dtype in NOT_IN_NUMPY else dtype.name)
    if stored.kind in "iu" and array.size > 0:
        limits = numpy.iinfo(stored)
        for value in array.min().item(), array.max().item():
            if not limits.min - 1 < value < limits.max + 1:
                raise ArgumentError(f"tensor: {dtype} cannot hold {value}")
    with numpy.errstate(over="ignore"):
        array = numpy.require(array, stored, ["C_CONTIGUOUS", "ALIGNED"])
    return _upload(array, device).to(dtype).requires_grad_(requires_grad)


def _natural_dtype(array: NDArray[Any]) -> DType:
    if array.dtype.kind == "f":
        return DType.float16 if array.itemsize == 2 else DType.float32
    return DType.bool if array.dtype.kind == "b" else DType.int32
