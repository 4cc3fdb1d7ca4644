"""tenslet.finfo and tenslet.iinfo."""

from tenslet._core import DType
from tenslet.errors import ArgumentError

# The bits of the fraction, the least normal exponent, and the largest finite value.
_FORMATS = {
    DType.float64: (52, -1022, (2 - 2.0**-52) * 2.0**1023),
    DType.float32: (23, -126, (2 - 2.0**-23) * 2.0**127),
    DType.bfloat16: (7, -126, (2 - 2.0**-7) * 2.0**127),
    DType.float16: (10, -14, 65504.0),
    DType.float8_e5m2: (2, -14, 57344.0),
    DType.float8_e4m3: (3, -6, 448.0),
}


class finfo:
    """The limits of a float dtype. `eps` is the step from 1 to the next value."""

    def __init__(self, dtype: DType = DType.float32) -> None:
        if dtype not in _FORMATS:
            raise ArgumentError(f"finfo: expected a float dtype, but got {dtype}; use iinfo")
        fraction_bits, least_exponent, largest = _FORMATS[dtype]
        self.bits = 8 * dtype.itemsize
        self.eps = 2.0**-fraction_bits
        self.max = largest
        self.min = -largest
        self.smallest_normal = self.tiny = 2.0**least_exponent


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, dtype: DType) -> None:
        if not isinstance(dtype, DType) or "int" not in dtype.name:
            raise ArgumentError(f"iinfo: expected an integer dtype, but got {dtype}")
        self.bits = 8 * dtype.itemsize
        self.min = 0 if dtype.name.startswith("u") else -(1 << (self.bits - 1))
        self.max = self.min + (1 << self.bits) - 1
