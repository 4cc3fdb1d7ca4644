"""Tensors from Python's data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tenslet._core import Device, DType, Tensor, _upload, default_device, from_dlpack
from tenslet.errors import ArgumentError

if TYPE_CHECKING:
    from numpy.typing import NDArray

# By the names that ml_dtypes gives them. Its own float8_e4m3 is another format.
EXTENSION_DTYPES = {
    "bfloat16": DType.bfloat16,
    "float8_e4m3fn": DType.float8_e4m3,
    "float8_e5m2": DType.float8_e5m2,
}
NOT_IN_NUMPY = tuple(EXTENSION_DTYPES.values())


def tensor(
    data: object,
    dtype: DType | None = None,
    device: Device | str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Copies a number, nested lists, an array or a tensor.

    Unless `dtype` is given, integers become int32 and float64 becomes float32. A value that an
    integer dtype cannot hold raises ArgumentError. ml_dtypes' bfloat16 and FP8 arrays keep their
    dtype. A Tenslet tensor keeps its dtype and device, but not its history.
    """
    if not isinstance(dtype, DType | None):
        raise TypeError(f"tensor: expected a dtype such as tenslet.float32, but got {dtype!r}")
    if isinstance(data, Tensor):
        return data.detach().to(dtype=dtype, device=device).clone().requires_grad_(requires_grad)

    # Importing NumPy takes longer than starting Tenslet, so it waits until it is needed.
    import numpy

    if hasattr(data, "__dlpack__") and not isinstance(data, numpy.ndarray | numpy.generic):
        data = from_dlpack(data)
        if data.dtype in NOT_IN_NUMPY and dtype in (None, data.dtype):
            return tensor(data, None, default_device() if device is None else device, requires_grad)
    try:
        array = numpy.asarray(data)
    except ValueError as error:
        raise ArgumentError(f"tensor: {error}") from None
    if array.dtype.type.__module__ == "ml_dtypes":
        own = EXTENSION_DTYPES.get(array.dtype.name)
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        if own is not None and dtype in (None, own):
            # Bit for bit, since a cast to FP8 would saturate an infinity.
            bits = numpy.require(array.view(f"u{array.itemsize}"), None, ["C", "A"])
            return _upload(bits, device, own).requires_grad_(requires_grad)
        if "complex" not in array.dtype.name:
            array = array.astype("int32" if "int" in array.dtype.name else "float32")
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
