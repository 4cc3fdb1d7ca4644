"""Views, casts, matrix products, attention, and the methods that spell out operators."""

from opinfo.row import rows

ROWS = rows(
    "matmul nn.functional.linear softmax log_softmax",
)
