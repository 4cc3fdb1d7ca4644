"""Arithmetic, comparisons, bit operations and reductions."""

from opinfo.row import rows

ROWS = rows(
    "abs sign floor ceil round exp log sqrt rsqrt sin cos tanh erf sigmoid isnan isfinite",
    "logical_and logical_or logical_not maximum minimum pow clamp",
    "__radd__ __rsub__ __rmul__ __rpow__",
    "sum mean argmax",
)
