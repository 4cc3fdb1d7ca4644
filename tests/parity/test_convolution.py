"""Convolution, pooling and batch norm against PyTorch's, over random geometries."""

from functools import partial

import pytest
import tenslet as ts
import torch
import torch.nn.functional as F
from parity import Case, Draw, assert_close, convert, over, to_tenslet, widen


def pair(draw, low, high):
    return (draw.random.randint(low, high), draw.random.randint(low, high))


def image(draw, channels=None):
    return draw.tensor([draw.choice((1, 3)), channels or draw.size(), *pair(draw, 7, 12)])


def filtering(draw):
    groups = draw.choice((1, 1, 2, 5))
    channels, filters = draw.choice((1, 3, 8)), groups * draw.choice((1, 4, 17))
    weight = draw.tensor([filters, channels, *pair(draw, 1, 4)])
    window = [pair(draw, 1, 3), pair(draw, 0, 2), pair(draw, 1, 2)]
    return [image(draw, groups * channels), weight, draw.tensor([filters]), *window, groups]


def filtering_rows(draw):
    x, weight, bias, *window, groups = filtering(draw)
    return [x[:, :, 0], weight[:, :, 0], bias, *(both[1] for both in window), groups]


def sliding(draw):
    return [image(draw), pair(draw, 2, 4), pair(draw, 1, 3), pair(draw, 0, 1)]


def flag(draw):
    return draw.choice((False, True))


def unfold(x, size, stride, padding, dilation):
    return F.unfold(x, size, dilation, padding, stride).transpose(0, 1).flatten(1)


def normalising(training, draw):
    x = image(draw)
    return [x, *(draw.tensor([x.shape[1]], low=0.5, high=2) for _ in range(4)), training]


CASES = [
    Case("conv2d", ts.conv2d, F.conv2d, filtering),
    Case("conv1d", ts.conv1d, F.conv1d, filtering_rows),
    Case("im2col", ts.im2col, unfold, lambda draw: [*sliding(draw), pair(draw, 1, 2)]),
    Case(
        "max_pool2d",
        ts.max_pool2d,
        F.max_pool2d,
        lambda draw: [*sliding(draw), pair(draw, 1, 2), flag(draw)],
    ),
    Case(
        "avg_pool2d",
        ts.avg_pool2d,
        F.avg_pool2d,
        lambda draw: [*sliding(draw), flag(draw), flag(draw)],
    ),
    Case("global_pool", ts.global_avg_pool2d, lambda x: x.mean((2, 3)), lambda draw: [image(draw)]),
    Case("batch_norm_frozen", ts.batch_norm, F.batch_norm, partial(normalising, False)),
    Case("batch_norm_training", ts.batch_norm, F.batch_norm, partial(normalising, True)),
]


@over(CASES)
def test_operation(case, dtype, device):
    case.check(dtype)


@pytest.mark.parametrize("number", range(4))
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_gradients(case, number, device):
    draw = Draw(f"{case.name}/gradients/{number}")
    arguments = case.arguments(draw)
    ours, theirs = convert(arguments, to_tenslet), convert(arguments, widen)
    statistics = (1, 2) if case.name.startswith("batch_norm") else ()
    tensors = [at for at, value in enumerate(arguments) if isinstance(value, torch.Tensor)]
    leaves = [at for at in tensors if at not in statistics]
    for at in leaves:
        ours[at] = ours[at].detach()
        ours[at].requires_grad = theirs[at].requires_grad = True

    expected = case.theirs(*theirs)
    gradient = draw.tensor(expected.shape)
    expected.backward(widen(gradient))
    case.ours(*ours).backward(to_tenslet(gradient))
    for at in leaves:
        assert_close(ours[at].grad, theirs[at].grad)
    for at in statistics:
        assert_close(ours[at], theirs[at])


@pytest.mark.parametrize(
    ("name", "arguments", "shape"),
    [
        ("Conv2d", (6, 4, (3, 2), 2, 1, 1, 2), (2, 6, 7, 8)),
        ("Conv1d", (6, 4, 3, 2, 1), (2, 6, 9)),
        ("BatchNorm2d", (6,), (2, 6, 3, 4)),
    ],
)
def test_layer(name, arguments, shape, device):
    ours, theirs = getattr(ts.nn, name)(*arguments), getattr(torch.nn, name)(*arguments)
    ours.load_state_dict({key: to_tenslet(value) for key, value in theirs.state_dict().items()})
    x = Draw(name).tensor(shape)
    assert_close(ours(to_tenslet(x)).detach(), theirs(x))
    assert len(ours.parameters()) == len(list(theirs.parameters()))
    for key, value in theirs.state_dict().items():
        assert_close(ours.state_dict()[key].detach(), value)
