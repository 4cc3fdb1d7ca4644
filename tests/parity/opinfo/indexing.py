"""Indexing, shapes and creation."""

from opinfo.row import rows

ROWS = rows(
    "gather index_copy __getitem__",
)
