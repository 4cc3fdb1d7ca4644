"""Convolution, pooling, normalisation and resampling."""

from opinfo.row import rows

ROWS = rows(
    "nn.functional.conv1d nn.functional.conv2d nn.functional.batch_norm",
    "nn.functional.max_pool2d nn.functional.avg_pool2d",
)
