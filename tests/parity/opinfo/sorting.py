"""Sorting, scans, searching, and drawing from distributions."""

from opinfo.row import Row, rows

ROWS = rows(
    "cumsum cumprod cummax cummin logcumsumexp searchsorted bucketize quantile",
    Row("sort", ties=True),
    Row("argsort", ties=True),
    Row("topk", ties=True),
    Row("kthvalue", ties=True),
    Row("median", ties=True),
    Row("nonzero", eager_only=True),
    Row("unique", eager_only=True),
    Row("unique_consecutive", eager_only=True),
    Row("multinomial", random=lambda sample: (0, sample.input.size(-1) - 1)),
)
