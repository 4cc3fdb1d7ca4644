"""Runs the samples with which PyTorch tests its own operations: its OpInfo database.

Each table here lists, for one subject, the OpInfo names that Tenslet has a counterpart for. A new
operation takes a row in one of them, which is usually just its name. row.py describes the rest.

    pytest tests/parity/opinfo -k "test_every_sample and sorting"    one table
    pytest tests/parity/opinfo -k cumsum -rP                         one name, and what it refuses
"""
