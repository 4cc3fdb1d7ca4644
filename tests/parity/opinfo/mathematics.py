"""Mathematical functions, statistics, products, activations and losses."""

import tenslet as ts
import torch

from opinfo.row import Row, rows


def functional(names, **options):
    return [Row(f"nn.functional.{name}", **options) for name in names.split()]


def classes_second(loss):
    """PyTorch's classes are the second axis, unless there is only one."""
    return lambda x, target, **options: loss(x, target, axis=min(x.ndim - 1, 1), **options)


def stft(x, return_complex=None, **options):
    return ts.stft(x, **options)


def as_real(z):
    return torch.view_as_real(z) if z.is_complex() else z


def multiplies_close_points(sample):
    """In float32, |a|^2 + |b|^2 - 2ab then loses over two digits, as it does in PyTorch."""
    other, p, mode = sample.args
    if p != 2 or mode != "use_mm_for_euclid_dist":
        return False
    a, b = sample.input.double().unsqueeze(-2), other.double().unsqueeze(-3)
    return bool((100 * (a - b).square().sum(-1) < (a.square() + b.square()).sum(-1)).any())


ROWS = rows(
    "log1p expm1 log2 log10 exp2 square reciprocal trunc tan asin acos atan atan2",
    "sinh cosh asinh acosh atanh isinf lerp logaddexp xlogy",
    Row("nan_to_num", same_dtype=True),
    Row("isclose", same_dtype=True),
    Row("allclose", same_dtype=True, eager_only=True),
    "var std var_mean std_mean logsumexp norm linalg.vector_norm",
    Row("cdist", lacks_reference_gradient=multiplies_close_points),
    *functional("normalize cosine_similarity"),
    "outer dot bmm addmm baddbmm",
    Row("tensordot", keywords={"dims": "axes"}, roundings=1),
    Row("einsum", lambda operands, equation: ts.einsum(equation, *operands), roundings=1),
    Row("stft", stft, expect=as_real),
    *functional("relu silu gelu softplus logsigmoid mish softsign tanhshrink elu selu celu"),
    *functional("leaky_relu prelu hardtanh relu6 hardsigmoid hardswish threshold"),
    *functional("hardshrink softshrink glu softmin"),
    *functional("mse_loss l1_loss smooth_l1_loss huber_loss kl_div", gives=torch.float32),
    *functional("binary_cross_entropy binary_cross_entropy_with_logits", gives=torch.float32),
    *functional("cross_entropy", ours=classes_second(ts.cross_entropy), gives=torch.float32),
    *functional("nll_loss", ours=classes_second(ts.nll_loss), gives=torch.float32),
)
