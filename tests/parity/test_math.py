"""What OpInfo's samples of the mathematics do not reach: extremes, kinks, options and costs."""

import math

import pytest
import tenslet as ts
import torch
import torch.nn.functional as F
from parity import assert_close, to_tenslet, to_torch

INF = math.inf
SIZES = (1e-30, 1e-10, 1e-4, 0.01, 0.5, 0.999, 1, 1.001, 3, 6, 17, 25, 60, 89, 1e4, 1e20, 1e37)
EXTREMES = [0, *SIZES, *(-size for size in SIZES)]


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(math.prod(shape)))


def both(ours, theirs, *arguments):
    """Pairs of our float32 and PyTorch's float64: the results, and then each gradient."""
    mine = [to_tenslet(x).requires_grad_() for x in arguments]
    wide = [x.double().requires_grad_() for x in arguments]
    actual, expected = ours(*mine), theirs(*wide)
    sent = randn(*expected.shape).abs() / 8 + 0.5
    actual.backward(to_tenslet(sent))
    expected.backward(sent.double())
    gradients = [(to_torch(x.grad), y.grad) for x, y in zip(mine, wide, strict=True)]
    return [(to_torch(actual.detach()), expected.detach()), *gradients]


def compare(ours, theirs, *arguments):
    for actual, expected in both(ours, theirs, *arguments):
        assert_close(actual, expected)


def assert_relatively_close(actual, expected, floor=1e-37):
    torch.testing.assert_close(actual, expected.float(), rtol=4e-6, atol=floor, equal_nan=True)


def tanhshrink(x):
    """In float64 too, x - tanh(x) cancels."""
    return torch.where(x.abs() < 1e-3, x**3 / 3, F.tanhshrink(x))


FUNCTIONS = {
    **{name: getattr(torch, name) for name in ("log1p", "log2", "log10", "exp2", "tan")},
    **{name: getattr(torch, name) for name in ("asin", "acos", "atan", "sinh", "cosh")},
    **{name: getattr(torch, name) for name in ("asinh", "acosh", "atanh")},
    **{name: getattr(F, name) for name in ("softplus", "logsigmoid", "mish", "softsign", "selu")},
    **{name: getattr(F, name) for name in ("hardswish", "hardsigmoid", "relu6", "hardtanh")},
    **{name: getattr(F, name) for name in ("leaky_relu", "hardshrink", "softshrink")},
    "tanhshrink": tanhshrink,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_over_the_whole_range_and_at_kinks(name, device):
    x = torch.tensor(EXTREMES)
    values, slopes = both(getattr(ts, name), FUNCTIONS[name], x)
    assert_relatively_close(*values)
    is_defined = values[1].float().isfinite()
    assert_relatively_close(*(slope[is_defined] for slope in slopes), floor=1e-14)


def test_logarithms_of_powers_are_whole(device):
    assert ts.log2(ts.tensor([2.0**n for n in range(-126, 128)])).tolist() == [*range(-126, 128)]
    assert ts.log10(ts.tensor([10.0**n for n in range(11)])).tolist() == [*range(11)]


@pytest.mark.parametrize("name", ["var", "std"])
def test_spread_does_not_cancel_or_overflow(name, device):
    x = torch.tensor(
        [
            [1e8, 1e8 + 8, 1e8 + 8, 1e8 + 24, 1e8],
            [0.1] * 5,
            [0, 0, 0, 0, 3e19],
            [1e-25, 2e-25, 4e-25, 0, 0],
            [3e38, -3e38, 3e38, 1e38, 2e38],
        ]
    )
    values, slopes = both(lambda x: getattr(x, name)(1), lambda x: getattr(x, name)(1), x)
    assert_relatively_close(*values)
    assert_relatively_close(*slopes)


@pytest.mark.parametrize("order", [2, 3, 0.5, -2, INF])
def test_norms_of_extremes_and_of_zero(order, device):
    x = torch.tensor([[3e30, -4e30, 1e30], [3e-30, 4e-30, 4e-30], [0, 0, 0], [0, 1, -1]])
    values, (actual, expected) = both(
        lambda x: ts.vector_norm(x, order, 1), lambda x: torch.linalg.vector_norm(x, order, 1), x
    )
    assert_relatively_close(*values)
    # PyTorch's slopes are NaN where a negative order meets a zero.
    assert_relatively_close(actual, expected.nan_to_num())


def test_directions_of_zero_and_of_extremes(device):
    a = torch.tensor([[0, 0], [3e30, 4e30], [1e-9, 0], [1, 2]])
    b = torch.tensor([[1, 2], [-4e30, 1e30], [1, -1], [0, 0]])
    pairs = both(ts.cosine_similarity, F.cosine_similarity, a, b)
    for pair in [*pairs, *both(ts.normalize, F.normalize, b)]:
        assert_relatively_close(*pair)


def test_logcumsumexp_far_from_zero(device):
    x = torch.tensor([[0, 1, 1e4, 1e4 + 1, 3], [1e4, 1e4 - 1, 0, 1e4, 2e4], [2, -INF, 1, -1e4, 0]])
    compare(lambda x: x.logcumsumexp(1), lambda x: x.logcumsumexp(1), x)


def test_logsumexp_of_extremes(device):
    x = torch.tensor([[3e38, 3e38], [-1e4, -1e4 - 1], [-INF, 0], [-INF, -INF], [INF, 1]])
    expected = x.double().logsumexp(1)
    x = to_tenslet(x).requires_grad_()
    assert_relatively_close(to_torch(ts.logaddexp(x[:, 0], x[:, 1]).detach()), expected)
    assert_relatively_close(to_torch(x.logsumexp(1).detach()), expected)
    x[:1].logsumexp().backward()
    assert x.grad[0].tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bqhd, bkhd -> bhqk", [(2, 3, 4, 5), (2, 6, 4, 5)]),
        ("bhwc,hkc->bhwk", [(2, 3, 4, 5), (3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("i...j,j->...", [(2, 3, 4, 5), (5,)]),
        ("...i,...i->", [(2, 3, 4), (3, 4)]),
        ("iji,jkk", [(3, 4, 3), (4, 2, 2)]),
        ("iii->i", [(3, 3, 3)]),
        ("aB,BC", [(2, 3), (3, 4)]),
        ("ij,ij->i", [(3, 1), (3, 4)]),
        ("bn,anm,bm->ba", [(2, 3), (4, 3, 5), (2, 5)]),
        ("ab,bc,cd,d,->a", [(2, 3), (3, 4), (4, 5), (5,), ()]),
        ("abcd,dbe->eca", [(2, 3, 4, 5), (5, 3, 2)]),
        ("ij,jk", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(equation, shapes, cpu):
    operands = [randn(*shape) for shape in shapes]
    compare(lambda *x: ts.einsum(equation, x), lambda *x: torch.einsum(equation, x), *operands)


def launches(function, *arguments):
    before = ts.stats().launches
    function(*arguments)
    return ts.stats().launches - before


def test_einsum_copies_nothing_that_a_view_can_show(cpu):
    q = ts.randn((2, 3, 4, 5))
    assert launches(ts.einsum, "bqhd,bkhd->bhqk", q, q) == 1
    assert launches(ts.einsum, "abcd,dce->abe", q, ts.randn((4, 5, 6)).transpose(0, 1)) == 1
    assert launches(ts.einsum, "abcd->dacb", q) == 0


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize(("weighted", "smoothing"), [(False, 0.1), (True, 0), (True, 0.3)])
def test_cross_entropy_options(weighted, smoothing, reduction, device):
    labels = torch.tensor([[0, 4, -100], [2, 2, 1]])
    weight = randn(5).abs() if weighted else None
    options = {"label_smoothing": smoothing, "reduction": reduction}
    ours = options | {"weight": to_tenslet(weight) if weighted else None, "axis": 1}
    theirs = options | {"weight": weight.double() if weighted else None}
    logits = randn(2, 5, 3) + 1000
    compare(
        lambda x: ts.cross_entropy(x, to_tenslet(labels), **ours),
        lambda x: F.cross_entropy(x, labels, **theirs),
        logits,
    )
    if device.startswith("cpu"):
        compare(
            lambda x, p: ts.cross_entropy(x, p, **ours),
            lambda x, p: F.cross_entropy(x, p, **theirs),
            logits,
            logits.softmax(1),
        )


def test_an_ignored_row_may_hold_anything_in_a_compiled_step(device):
    logits = ts.tensor([[1.0, 2.0], [math.nan, INF]]).requires_grad_()

    def step(labels, weight):
        loss = ts.cross_entropy(logits, labels, weight=weight, label_smoothing=0.5)
        loss.backward()
        return loss.detach()

    loss = ts.compile(step)(ts.tensor([0, -100]), ts.tensor([2.0, 2.0]))
    assert loss.item() == pytest.approx(math.log(1 + math.e) - 0.25)
    assert logits.grad[1].tolist() == [0, 0]


def test_binary_losses_of_certain_mistakes(device):
    target = torch.tensor([1.0, 0.0, 1.0, 0.0])
    for name, x in [
        ("binary_cross_entropy", torch.tensor([0.0, 1.0, 1.0, 1e-20])),
        ("binary_cross_entropy_with_logits", torch.tensor([-1e30, 200.0, 5.0, -5.0])),
    ]:
        for pair in both(
            lambda x, name=name: getattr(ts, name)(x, to_tenslet(target), reduction="none"),
            lambda x, name=name: getattr(F, name)(x, target.double(), reduction="none"),
            x,
        ):
            assert_relatively_close(*pair)


@pytest.mark.parametrize(
    ("n_fft", "taps", "options"),
    [
        (400, 400, {"hop_length": 160}),
        (15, 8, {"hop_length": 11, "normalized": True, "onesided": False, "pad_mode": "constant"}),
    ],
)
def test_stft(n_fft, taps, options, device):
    def theirs(x, window):
        z = torch.stft(x, n_fft, win_length=taps, window=window, return_complex=True, **options)
        return torch.view_as_real(z)

    def ours(x, window):
        return ts.stft(x, n_fft, win_length=taps, window=window, **options)

    compare(ours, theirs, randn(2, 1000), torch.hann_window(taps))


@pytest.mark.parametrize("periodic", [True, False])
def test_hann_window(periodic, device):
    for length in (0, 1, 2, 401):
        expected = torch.hann_window(length, periodic, dtype=torch.float64)
        assert_close(ts.hann_window(length, periodic), expected)


def test_a_broadcast_half_sums_its_gradient_before_rounding(device):
    weight = ts.ones((), ts.bfloat16, requires_grad=True)
    near_one = 1 + 2**-7
    x = ts.tensor([near_one, 1 + 2**-6], ts.bfloat16)
    (x * weight).backward(ts.tensor([near_one, -1], ts.bfloat16))
    assert weight.grad.item() == 2**-14


@pytest.mark.parametrize(
    "call",
    [
        lambda n: ts.hardtanh(ts.tensor([2**60], ts.int64), 0, n),
        lambda n: -ts.hardtanh(ts.tensor([-(2**60)], ts.int64), -n, 0),
        lambda n: ts.threshold(ts.tensor([0], ts.int64), 1, n),
        lambda n: ts.linspace(0, n, 2, dtype=ts.int64)[1],
    ],
)
def test_an_int64_parameter_is_exact_or_refused(call, cpu):
    assert call(2**53 - 1).item() == 2**53 - 1
    with pytest.raises(ts.ArgumentError, match="may have been rounded"):
        call(2**53 + 1)


def test_nll_loss_reports_a_bad_target_by_its_own_name(device):
    with pytest.raises(ts.IndexingError, match="nll_loss: index 3 is out of range"):
        ts.nll_loss(ts.zeros((2, 3)), ts.tensor([0, 3])).item()


def test_python_forms(cpu):
    x = ts.tensor([[1.0, 3.0], [5.0, 11.0]])
    assert x.var(1, unbiased=False).tolist() == x.var(1, correction=0).tolist() == [1, 9]
    assert x.var(False).item() == 14
    assert ts.std_mean(x, 0, False).std.tolist() == [2, 4]
    assert x.norm("fro").item() == x.norm().item() == pytest.approx(math.sqrt(156))
    with pytest.raises(ts.ArgumentError, match="but got both"):
        x.var(0, True, correction=1)
    with pytest.raises(ts.UnsupportedError, match="no complex dtype"):
        x.stft(2, 1, return_complex=True)
    with pytest.raises(ts.UnsupportedError, match="allclose"):
        ts.compile(lambda x: x * ts.allclose(x, x))(x)
