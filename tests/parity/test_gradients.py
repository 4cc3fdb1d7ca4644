"""Every gradient against PyTorch's in float64: those of the operations' table, and the edges."""

import math
from functools import partial

import pytest
import tenslet as ts
import torch
from parity import FLOATS, Case, Draw, assert_close, convert, over, to_tenslet, to_torch, widen
from test_operations import CASES, heads, masked_heads, matrices, one, positive, sdpa, shared, two
from torch.nn import functional as F

# How many values on the way to a half-precision gradient are themselves rounded, in any one sum.
ROUNDINGS = 4


def as_leaves(arguments, make, is_frozen):
    """The arguments for one library, and those of them that now require gradients."""
    leaves = []
    floats = []

    def visit(tensor):
        made = make(tensor)
        if tensor.is_floating_point():
            if not is_frozen(len(floats)):
                leaves.append(made.requires_grad_())
            floats.append(made)
        return made

    return convert(arguments, visit), leaves


def check_gradients(case, dtype, number, *, compiled=False):
    """The second draw freezes the first operand if there are others."""
    draw = Draw(f"{case.name}/{number}", dtype)
    arguments = case.arguments(draw)
    print(convert(arguments, lambda x: (x.dtype, tuple(x.shape), x.stride())))
    several = len(as_leaves(arguments, torch.clone, lambda _: False)[1]) > 1

    def is_frozen(position):
        return several and number == 1 and position == 0

    ours, our_leaves = as_leaves(arguments, to_tenslet, is_frozen)
    theirs, their_leaves = as_leaves(arguments, widen, is_frozen)
    expected = case.theirs(*theirs)
    given = draw.tensor(expected.shape, case.gives or dtype)
    expected.backward(widen(given))

    def run(gradient):
        case.ours(*ours).backward(gradient)

    (ts.compile(run) if compiled else run)(to_tenslet(given))
    for leaf, wanted in zip(our_leaves, their_leaves, strict=True):
        assert leaf.grad.dtype == leaf.dtype
        if dtype == torch.float32 and case.gives in (None, dtype):
            assert_close(leaf.grad, wanted.grad, roundings=100)
        else:
            # A float32 operand beside a half has only the half's precision to go on.
            coarsest = max(dtype, case.gives or dtype, key=lambda kind: torch.finfo(kind).eps)
            assert_close(to_torch(leaf.grad).to(coarsest), wanted.grad, roundings=ROUNDINGS)


def logits_and_targets(draw):
    rows = draw.shape(1, 2)
    classes = draw.choice((1, 5, 33, 301))
    kind = draw.choice((torch.int32, torch.int64))
    targets = draw.tensor(rows, kind, low=0, high=classes)
    return [draw.tensor([*rows, classes]), targets.masked_fill(targets % 3 == 1, -100)]


def torch_cross_entropy(logits, targets, reduction):
    flat = F.cross_entropy(logits.flatten(0, -2), targets.flatten(), reduction=reduction)
    return flat.reshape(targets.shape) if reduction == "none" else flat


def equal_shapes(draw):
    shape = draw.shape()
    return [draw.tensor(shape), draw.tensor(shape)]


def whole_numbers(count):
    """With many ties and zeros, where functions have no derivative."""
    return lambda draw: [
        draw.tensor([4, 9], low=-2.5, high=2.5).round().clone() for _ in range(count)
    ]


def gemm(a, b, c):
    c = c.clone()
    ts.gemm(a, b, c, alpha=0.5, beta=-2)
    return c


def gemm_operands(draw):
    a, b = matrices(draw, 0)
    return [a, b, draw.tensor([a.shape[0], b.shape[1]])]


def vectors_and_batches(draw):
    shapes = draw.choice((([5], [5]), ([5], [2, 5, 3]), ([2, 3, 5], [5]), ([3, 5], [2, 5, 4])))
    return [draw.tensor(shape) for shape in shapes]


def shapes(*sizes):
    return lambda draw: [draw.tensor(shape) for shape in sizes]


def packed(attend):
    return lambda x: attend(*(x[:, :, part].transpose(1, 2) for part in range(3)))


def hidden_rows(draw):
    q, k, v = heads(draw, (5, 7))
    mask = draw.tensor([5, 7]).clone()
    mask[2] = -math.inf
    return [q, k, v, mask]


def write_through_views(x, y):
    x = x * 1
    x[1:, ::2] = y
    x[0] *= x[2].clone()
    return x.T


def narrow_indices(draw):
    return [draw.tensor([4, 5]), 0, draw.tensor([7, 3], torch.int32, low=0, high=4)]


LOSSES = [
    Case(
        f"{name}_{reduction}",
        partial(ours, reduction=reduction),
        partial(theirs, reduction=reduction),
        arguments,
        gives=torch.float32,
    )
    for name, ours, theirs, arguments in (
        ("cross_entropy", ts.cross_entropy, torch_cross_entropy, logits_and_targets),
        ("mse", ts.mse_loss, F.mse_loss, equal_shapes),
    )
    for reduction in ("mean", "sum", "none")
]

F32 = (torch.float32,)
EDGES = [
    Case("gemm", gemm, lambda a, b, c: 0.5 * a @ b - 2 * c, gemm_operands),
    Case("tied_maximum", ts.maximum, torch.maximum, whole_numbers(2), F32),
    Case("tied_minimum", ts.minimum, torch.minimum, whole_numbers(2), F32),
    Case("tied_clamp", ts.clamp, torch.clamp, whole_numbers(3), F32),
    Case("tied_max", partial(ts.max, axis=1), partial(torch.amax, dim=1), whole_numbers(1), F32),
    Case("kinked_abs", ts.abs, torch.abs, whole_numbers(1), F32),
    Case("kinked_relu", ts.relu, torch.relu, whole_numbers(1), F32),
    shared("zero_powers", lambda a, b: abs(a) ** abs(b), whole_numbers(2), F32),
    shared("number_to_power", lambda x: 2**x + 1 / x, positive, F32),
    Case("far_gelu", lambda x: ts.gelu(x * 8), lambda x: F.gelu(x * 8), one, F32),
    Case(
        "far_gelu_tanh",
        lambda x: ts.gelu(x * 8, "tanh"),
        lambda x: F.gelu(x * 8, approximate="tanh"),
        one,
        F32,
    ),
    shared("used_twice", lambda a, b: a * a + b * a, two),
    shared("expand", lambda x: x[:, None].expand(2, 3, 4, 5), shapes([3, 5])),
    shared("write_through_views", write_through_views, shapes([3, 5], [3]), F32),
    *(shared(f"vectors_{at}", lambda a, b: a @ b, vectors_and_batches, F32) for at in range(3)),
    shared("square", lambda a: a @ a, shapes([9, 9])),
    shared("empty_product", lambda a, b: a @ b, shapes([2, 0, 3], [3, 4]), F32),
    shared("no_terms", lambda a, b: a @ b, shapes([2, 0], [0, 4]), F32),
    Case("narrow_gather", ts.gather, torch.gather, narrow_indices, F32),
    Case(
        "norm_beside_residual",
        lambda x: x + ts.layer_norm(x),
        lambda x: x + F.layer_norm(x, (33,)),
        shapes([5, 33]),
    ),
    Case(
        "norm_of_its_weight",
        lambda x: ts.layer_norm(x, x, x),
        lambda x: F.layer_norm(x, (8,), x, x),
        shapes([8]),
        F32,
    ),
    Case("packed_attention", packed(ts.attention), packed(sdpa), shapes([2, 70, 3, 2, 16])),
    Case(
        "attention_to_itself",
        lambda x: ts.attention(x, x, x),
        lambda x: sdpa(x, x, x),
        shapes([1, 2, 9, 8]),
        F32,
    ),
    Case("attention_hidden_rows", ts.attention, sdpa, hidden_rows, F32),
    Case("attention_more_masks", ts.attention, sdpa, masked_heads, F32),
]


def differentiable(case):
    floats = tuple(dtype for dtype in case.dtypes if dtype in FLOATS)
    has_result = case.gives in (None, *FLOATS) and case.name != "gemm"
    return Case(**{**vars(case), "dtypes": floats if has_result else ()})


@over([*map(differentiable, CASES), *LOSSES, *EDGES])
def test_gradient(case, dtype, device):
    for number in range(2):
        check_gradients(case, dtype, number)


@pytest.mark.parametrize("case", LOSSES + EDGES, ids=lambda case: case.name)
def test_compiled_gradient(case, device):
    check_gradients(case, torch.float32, 2, compiled=True)


@over(LOSSES)
def test_loss(case, dtype, device):
    case.check(dtype)


def test_ignored_rows_have_no_gradient_whatever_they_hold(device):
    logits = ts.tensor([[math.nan, 0.0], [-math.inf, -math.inf]], requires_grad=True)
    loss = ts.cross_entropy(logits, ts.tensor([7, 7]), ignore_index=7)
    loss.backward()
    assert math.isnan(loss.item())
    assert logits.grad.numpy().tolist() == [[0, 0], [0, 0]]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("learns_mask", [False, True])
def test_attention_drops_the_same_weights_both_ways(dtype, learns_mask, device):
    """With the identity for values, the result shows which weights were dropped."""
    draw = Draw("attention dropout", dtype)
    arguments = [*(draw.tensor([2, 2, size, 32]) for size in (40, 32, 32)), draw.tensor([40, 32])]

    def is_frozen(position):
        return position == 3 and not learns_mask

    (q, k, v, mask), leaves = as_leaves(arguments, to_tenslet, is_frozen)
    ts.manual_seed(3)
    identity = to_tenslet(torch.eye(32, dtype=dtype)).expand(2, 2, 32, 32)
    kept = to_torch(ts.attention(q * 0, k, identity, mask, dropout=0.25)) != 0
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.03)
    ts.manual_seed(3)
    result = ts.attention(q, k, v, mask, dropout=0.25)
    given = draw.tensor(result.shape)
    result.backward(to_tenslet(given))

    (q, k, v, mask), wanted = as_leaves(arguments, widen, is_frozen)
    expected = ((q @ k.mT / 32**0.5 + mask).softmax(-1) * kept / 0.75) @ v
    expected.backward(widen(given))
    assert_close(result, expected, roundings=1)
    for ours, theirs in zip(leaves, wanted, strict=True):
        assert_close(ours.grad, theirs.grad, roundings=ROUNDINGS)


@pytest.mark.parametrize("norm_first", [True, False])
def test_encoder_block(norm_first, device):
    torch.manual_seed(0)
    theirs = torch.nn.TransformerEncoderLayer(
        32, 4, 48, 0, "gelu", batch_first=True, norm_first=norm_first
    )
    ours = ts.nn.EncoderBlock(32, 4, 48, norm_first=norm_first, dropout=0.5).eval()
    ours.load_state_dict({name: to_tenslet(value) for name, value in theirs.state_dict().items()})
    x, target = torch.randn(2, 3, 17, 32)
    F.mse_loss(theirs.double()(x.double()), target.double(), reduction="sum").backward()
    step = ts.compile(lambda x, target: ts.mse_loss(ours(x), target, "sum").backward())
    step(to_tenslet(x), to_tenslet(target))
    for name, parameter in theirs.named_parameters():
        assert_close(ours.state_dict()[name].grad, parameter.grad, roundings=100)


def test_gradients_cross_devices(device):
    x = ts.tensor([1.0, 2.0], device="cpu", requires_grad=True)
    (x.to(device) * 3).sum().backward()
    assert x.grad.device == x.device
    assert x.grad.numpy().tolist() == [3, 3]


def test_the_python_names(cpu):
    x = ts.ones(2, requires_grad=True)
    assert x.grad is None and x.is_leaf
    (x * x).sum().backward()
    x.grad *= 2
    assert x.grad.numpy().tolist() == [4, 4]
    x.grad = None
    assert x.grad is None
    with ts.no_grad():
        x -= 1
        assert not ts.is_grad_enabled() and not (x * 2).requires_grad
        with ts.enable_grad():
            assert (x * 2).requires_grad
    assert not ts.tensor(x * 2).requires_grad
    x.requires_grad = False
    assert not (x * 2).requires_grad

    model = ts.nn.Sequential(ts.nn.Linear(2, 2), ts.nn.Dropout(1))
    assert model.training and model(x).sum().item() == 0
    assert not model.eval()[1].training and model(x).sum().item() != 0
    with pytest.raises(ts.ArgumentError, match="detach"):
        model.scale = model(x)
