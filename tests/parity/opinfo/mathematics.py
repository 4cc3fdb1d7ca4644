"""Mathematical functions, statistics, products, activations and losses."""

from opinfo.row import rows

ROWS = rows(
    "nn.functional.relu nn.functional.silu nn.functional.gelu nn.functional.mse_loss",
)
