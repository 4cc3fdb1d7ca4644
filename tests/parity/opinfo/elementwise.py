"""Arithmetic, comparisons, bit operations and reductions."""

from opinfo.row import rows

ROWS = rows(
    "abs sign floor ceil round exp log sqrt rsqrt sin cos tanh erf sigmoid isnan isfinite",
    "logical_and logical_or logical_not logical_xor maximum minimum pow clamp clamp_min clamp_max",
    "div floor_divide remainder fmod",
    "bitwise_and bitwise_or bitwise_xor bitwise_not bitwise_left_shift bitwise_right_shift",
    "__radd__ __rsub__ __rmul__ __rpow__ __rmod__ __rand__ __ror__ __rxor__",
    "sum prod mean any all argmax argmin",
)
