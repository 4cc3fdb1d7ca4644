"""Indexing, shapes and creation."""

import tenslet as ts
import torch

from opinfo.row import Row, any_number, between, rows


def drawn_integers(sample):
    """The bounds of randint([low,] high, shape) and randint_like(x, [low,] high)."""
    *low, high = (given for given in (sample.input, *sample.args) if isinstance(given, int))
    return (low[0] if low else 0, high - 1)


def ties_with_excluded_self(sample):
    """PyTorch gives such an element a share of the gradient, and then drops that share."""
    axis, index, source, _ = sample.args
    if sample.kwargs.get("include_self", True) or index.numel() == 0:
        return False
    reached = source[tuple(map(slice, index.shape))]
    return bool((sample.input.gather(axis, index) == reached).any())


ROWS = rows(
    "gather take_along_dim index_select index_copy index_add index_fill index_put",
    "scatter scatter_add scatter_reduce/sum scatter_reduce/mean",
    Row("scatter_reduce/amax", lacks_reference_gradient=ties_with_excluded_self),
    Row("scatter_reduce/amin", lacks_reference_gradient=ties_with_excluded_self),
    "masked_fill masked_scatter",
    Row("__getitem__", eager_only=True),
    Row("masked_select", eager_only=True),
    Row("nn.functional.one_hot", eager_only=True),
    # PyTorch sums integer weights in float64.
    Row("bincount", eager_only=True, gives=torch.float32),
    "view view_as reshape_as expand_as broadcast_to broadcast_tensors squeeze flatten unflatten",
    "movedim diagonal meshgrid split chunk unbind",
    Row("unfold", lambda x, *window: x.unfold(*window)),
    Row("narrow", eager_only=True),
    Row("split_with_sizes", "split"),
    Row("tensor_split", eager_only=True),
    "cat stack roll repeat tile nn.functional.pad tril triu diag diag_embed",
    Row("flip", keywords={"dims": "axis"}),
    Row("repeat_interleave", eager_only=True),
    Row("constant_pad_nd", lambda x, amounts, value=0: ts.pad(x, amounts, value=value)),
    "eye zeros_like ones_like full_like new_zeros new_ones new_full",
    Row("linspace", eager_only=True),
    Row("empty_like", uninitialized=True),
    Row("new_empty", uninitialized=True),
    Row("rand_like", random=between(0, 1)),
    Row("randn_like", random=any_number),
    Row("randint", random=drawn_integers),
    Row("randint_like", random=drawn_integers),
    Row("fill", lambda x, value: x.clone().fill_(value)),
    Row("zero_", lambda x: x.clone().zero_()),
)
