"""Sorting, scans, searching, and drawing from distributions."""

from opinfo.row import rows

ROWS = rows()
