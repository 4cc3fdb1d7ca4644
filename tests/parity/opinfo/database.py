"""PyTorch's OpInfos and their samples."""

import functools
import os
import random
import zlib
from collections import defaultdict

import numpy
import torch

from opinfo import basics, elementwise, indexing, layers, mathematics, sorting

TABLES = {
    table.__name__.rpartition(".")[2]: table.ROWS
    for table in (basics, elementwise, sorting, indexing, mathematics, layers)
}
ROWS = [row for table in TABLES.values() for row in table]


@functools.cache
def operations():
    """Each name's variants. The import takes seconds, so only a process that needs them pays."""
    # It would otherwise forbid every later test to set torch.backends' flags.
    with torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db

    variants = defaultdict(list)
    for op in op_db:
        variants[op.name].append(op)
    return dict(variants)


def label(op):
    return f"{op.name}/{op.variant_test_name}".removesuffix("/")


def variants_of(row):
    variants = operations()[row.operation]
    if row.name != row.operation:
        return [op for op in variants if label(op) == row.name]
    named = {other.name for other in ROWS if other is not row}
    return [op for op in variants if label(op) not in named]


def main_dtype(op):
    """float32, but for operations on integers. None for those on complex numbers, or CUDA alone."""
    taken = op.supported_dtypes("cpu")
    return next((dtype for dtype in (torch.float32, torch.int64) if dtype in taken), None)


def seed_of(*names):
    return zlib.crc32(repr((*names, os.environ.get("TENSLET_SEED", "0"))).encode())


def samples_of(op, dtype):
    """They depend on nothing but the arguments and TENSLET_SEED."""
    if dtype not in op.supported_dtypes("cpu"):
        return []
    for seed in torch.default_generator.manual_seed, random.seed, numpy.random.seed:
        seed(seed_of(label(op), dtype))
    requires_grad = op.supports_autograd and dtype.is_floating_point
    # OpInfo.sample_inputs would search the stack for a unittest, which takes longer than the rest.
    return list(op.sample_inputs_func(op, "cpu", dtype, requires_grad))
