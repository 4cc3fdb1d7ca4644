"""Views, casts, matrix products and attention, and PyTorch's shorthands."""

import math

import tenslet as ts
import torch

from opinfo.row import Row, any_number, rows


def unless_nothing_is_dropped(sample):
    drops = sample.kwargs.get("training", True) and sample.kwargs.get("p", 0.5) > 0
    if not drops or sample.kwargs.get("p") == 1:
        return None
    # Each element is zero, or itself with the gain, rounded.
    kept = sample.input.detach().double() / (1 - sample.kwargs.get("p", 0.5)) * 1.01
    return kept.clamp(max=0), kept.clamp(min=0)


def values_alone(result):
    return result.values


ROWS = rows(
    "add sub mul true_divide neg eq ne lt le gt ge addcmul addcdiv",
    Row("__rdiv__", "__rtruediv__"),
    Row("where", lambda a, condition, b: ts.where(condition, a, b)),
    "amax amin aminmax max/reduction_no_dim min/reduction_no_dim max/binary min/binary",
    Row("max/reduction_with_dim", expect=values_alone, ties=True),
    Row("min/reduction_with_dim", expect=values_alone, ties=True),
    "frac signbit isposinf isneginf deg2rad rad2deg copysign sinc logit",
    "count_nonzero nansum nanmean isin diff cross kron",
    Row("equal", eager_only=True),
    Row("item", eager_only=True),
    "t T mT transpose permute reshape expand unsqueeze select clone contiguous",
    "atleast_1d atleast_2d atleast_3d hstack vstack dstack",
    "float half bfloat16 double int long bool",
    "zeros ones full",
    Row("empty", uninitialized=True),
    Row("randn", random=any_number),
    Row("arange", keywords={"end": "stop"}),
    "matmul mm mv trace nn.functional.linear softmax log_softmax",
    Row(
        "nn.functional.embedding", lambda table, ids, **options: ts.embedding(ids, table, **options)
    ),
    Row("nn.functional.dropout", random=unless_nothing_is_dropped),
    Row(
        "nn.functional.scaled_dot_product_attention",
        random=lambda sample: (-math.inf, math.inf) if sample.kwargs["dropout_p"] else None,
        roundings=1,
        # With operands up to 9, a score's gradient is a difference of sums near 30, one of them
        # over the rounded result. float32 gets what test_gradients.py allows it.
        cancellation=lambda dtype: 95 if dtype == torch.float32 else 32,
    ),
)
