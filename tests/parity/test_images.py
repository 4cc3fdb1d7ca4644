"""What PyTorch's OpInfo samples leave out of the operations on images, and their layers."""

import copy
import itertools
import math

import pytest
import tenslet as ts
import torch
import torch.nn.functional as F
from parity import Draw, assert_close, to_tenslet, to_torch, widen


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def normal(*shape):
    generator = torch.Generator().manual_seed(math.prod(shape))
    return torch.randn(shape, generator=generator)


def check(name, *tensors, compiled=False, **options):
    """Compares the result and every gradient, and gives our result."""
    ours = [to_tenslet(x).detach().requires_grad_() for x in tensors]
    theirs = [widen(x).requires_grad_() for x in tensors]
    expected = getattr(F, name)(*theirs, **options)
    gradient = normal(*expected.shape)
    expected.backward(widen(gradient))
    function = getattr(ts, name)

    def run(sent):
        result = function(*ours, **options)
        result.backward(sent)
        return result.detach()

    result = (ts.compile(run) if compiled else run)(to_tenslet(gradient))
    assert_close(result, expected)
    for leaf, reference in zip(ours, theirs, strict=True):
        assert_close(leaf.grad, reference.grad)
    return result


IMAGE = (2, 4, 5, 6)
VOLUME = (2, 4, 3, 4, 5)
GRID = (2, 3, 4, 2)

CALLS = [
    ("conv_transpose2d", [IMAGE, (4, 3, 4, 4), (3,)], {"stride": 2, "padding": 1}),
    ("interpolate", [IMAGE], {"scale_factor": 2, "mode": "bilinear"}),
    ("group_norm", [IMAGE], {"num_groups": 2}),
    ("grid_sample", [IMAGE, GRID], {"align_corners": False}),
    ("conv2d", [IMAGE, (3, 4, 2, 4)], {"padding": "same"}),
    ("conv_transpose2d", [IMAGE, (4, 3, 2, 6)], {"stride": (2, 3), "padding": (0, 3)}),
    ("conv_transpose2d", [IMAGE, (4, 3, 3, 4)], {"stride": (1, 2), "padding": (1, 3)}),
    ("conv_transpose2d", [IMAGE, (4, 1, 3, 3)], {"stride": 2, "output_padding": 1, "groups": 4}),
    ("conv_transpose1d", [(2, 4, 5), (4, 3, 8), (3,)], {"stride": 4, "padding": 2}),
    (
        "conv_transpose1d",
        [(2, 4, 5), (4, 3, 8), (3,)],
        {"stride": 4, "padding": 1, "output_padding": 2},
    ),
    ("conv_transpose3d", [VOLUME, (4, 3, 2, 2, 2), (6,)], {"stride": 2, "groups": 2}),
    ("conv3d", [(2, 26, 4, 5, 6), (6, 13, 3, 3, 3), (6,)], {"padding": 1, "groups": 2}),
    ("conv3d", [VOLUME, (6, 2, 3, 2, 3), (6,)], {"stride": (2, 1, 2), "padding": 1, "groups": 2}),
    ("max_pool3d", [VOLUME], {"kernel_size": 2, "padding": 1}),
    ("avg_pool2d", [IMAGE], {"kernel_size": 4, "ceil_mode": True, "divisor_override": 3}),
    ("adaptive_avg_pool2d", [IMAGE], {"output_size": (3, 2)}),
    ("adaptive_max_pool2d", [IMAGE], {"output_size": (7, 3)}),
    ("instance_norm", [VOLUME], {}),
    ("pixel_shuffle", [(2, 8, 3, 5)], {"upscale_factor": 2}),
    ("pixel_unshuffle", [(2, 3, 4, 6)], {"downscale_factor": 2}),
    ("interpolate", [IMAGE], {"scale_factor": (3, 2)}),
    ("interpolate", [IMAGE], {"size": (10, 4), "mode": "nearest-exact"}),
    ("interpolate", [IMAGE], {"scale_factor": (4, 2), "mode": "bicubic"}),
    ("interpolate", [IMAGE], {"scale_factor": (1, 6), "mode": "bilinear"}),
    ("interpolate", [VOLUME], {"scale_factor": 2, "mode": "trilinear"}),
    *[
        ("interpolate", [(1, 2, 17, 6)], {"size": (4, 9), "mode": mode, "antialias": True})
        for mode in ("bilinear", "bicubic")
    ],
    *[
        ("grid_sample", [IMAGE, GRID], {"mode": m, "padding_mode": p, "align_corners": a})
        for m, p, a in itertools.product(
            ("bilinear", "bicubic"), ("border", "reflection"), (False, True)
        )
    ],
]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("number", range(len(CALLS)), ids=lambda at: f"{CALLS[at][0]}-{at}")
def test_channels_last_stays_so(number, device):
    name, shapes, options = CALLS[number]
    x, *others = [normal(*shape) for shape in shapes]
    result = check(name, channels_last(x), *others, compiled=number % 2 == 1, **options)
    assert result.movedim(1, -1).is_contiguous()


@pytest.mark.parametrize("number", range(len(CALLS)), ids=lambda at: f"{CALLS[at][0]}-{at}")
def test_row_major_stays_so_but_for_convolutions(number, cpu):
    name, shapes, options = CALLS[number]
    result = check(name, *[normal(*shape) for shape in shapes], compiled=number % 2 == 0, **options)
    assert result.is_contiguous() != name.startswith("conv")


@pytest.mark.parametrize("shape", [(2, 12, 12), (12, 12)])
def test_fold(shape, cpu):
    options = {"dilation": (2, 1), "padding": (1, 0), "stride": (1, 2)}
    check("fold", normal(*shape), output_size=(4, 7), kernel_size=(2, 3), **options)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("size", [(2, 1, 3, 4), (2, 1, 2, 3, 4)])
def test_affine_grid(size, align_corners, cpu):
    theta = normal(2, len(size) - 2, len(size) - 1)
    check("affine_grid", theta, size=size, align_corners=align_corners)


def test_bicubic_sampling_far_outside_gives_the_border(device):
    x, grid = ts.tensor([[[[1.0, 2.0], [3.0, 4.0]]]]), ts.tensor([[[[1e8, 1e8], [-1e30, 1e8]]]])
    result = ts.grid_sample(x, grid, mode="bicubic", padding_mode="border")
    assert result.flatten().tolist() == pytest.approx([4, 3])


def test_an_infinite_gradient_reaches_only_the_pixels_that_were_read(device):
    x = ts.zeros((1, 1, 7)).requires_grad_()
    ts.interpolate(x, 2, mode="linear").backward(ts.tensor([[[math.inf, 1.0]]]))
    assert x.grad.flatten().tolist() == [0, math.inf, math.inf, 0, 0.25, 0.75, 0]


@pytest.mark.parametrize("side", [8, 368], ids=["small", "large"])
def test_group_norm_survives_a_large_mean(side, device):
    x = channels_last(
        normal(2, 4, side, side) + torch.tensor([1e4, 1e4 + 2, -3e3, -3e3])[:, None, None]
    )
    x[0, 0, 0, 0] += 100
    expected = F.group_norm(x.double(), 2)
    # float32 holds a mean of 1e4 to 5e-4. Raw moments would lose the whole variance.
    torch.testing.assert_close(
        to_torch(ts.group_norm(to_tenslet(x), 2)).double(), expected, rtol=1e-5, atol=2e-3
    )


def test_large_group_norm(cpu):
    x, weight = normal(1, 4, 520, 520), normal(4)
    actual = ts.compile(ts.group_norm)(to_tenslet(x), 2, to_tenslet(weight), to_tenslet(-weight))
    assert_close(actual, F.group_norm(x.double(), 2, weight.double(), -weight.double()))


def test_indices_among_ties_infinities_and_nans(cpu):
    x = normal(2, 3, 6, 7).round()
    x[x < 0] = -math.inf
    x[x > 1] = math.nan
    for name, arguments in ("max_pool2d", (3, 2, 1)), ("adaptive_max_pool2d", (4,)):
        values, indices = getattr(ts, name)(to_tenslet(x), *arguments, return_indices=True)
        expected = getattr(F, name)(x, *arguments, return_indices=True)
        assert_close(values, expected[0])
        assert_close(indices, expected[1])


def test_what_lies_outside_a_window_does_not_leak_into_it(cpu):
    x = normal(1, 1, 5, 5)
    x[0, 0, 0, 0] = x[0, 0, 3, 3] = math.inf
    assert_close(ts.adaptive_avg_pool2d(to_tenslet(x), 3), F.adaptive_avg_pool2d(x, 3))
    outside = ts.tensor([[[[-3.0, -3.0], [math.nan, 0.0], [1e30, 0.0]]]])
    assert ts.grid_sample(to_tenslet(x), outside).tolist() == [[[[0, 0, 0]]]]


def test_dropout_of_channels(cpu):
    ts.manual_seed(0)
    layer, x = ts.nn.Dropout2d(0.75), ts.ones((20, 20, 2, 3))
    rows = to_torch(layer(x)).flatten(2)
    assert rows.unique().tolist() == [0, 4] and (rows == rows[..., :1]).all()
    assert 0.15 < rows.count_nonzero() / rows.numel() < 0.35
    assert_close(layer.eval()(x), to_torch(x))


LAYERS = [
    ("Conv1d", (4, 2, (4,)), {"padding": "same", "padding_mode": "circular"}, (4, 6)),
    ("Conv2d", (4, 2, 3), {"padding": (1, 2), "padding_mode": "reflect"}, IMAGE),
    ("Conv3d", (4, 2, 2), {"padding": "valid", "bias": False}, VOLUME),
    ("ConvTranspose1d", (4, 6, 3, 2, 1, 1, 2), {}, (4, 5)),
    ("ConvTranspose2d", (4, 2, 4, 2, 1), {}, IMAGE),
    ("ConvTranspose3d", (4, 2, 3), {"dilation": (2, 1, 1)}, VOLUME),
    ("BatchNorm1d", (4,), {"momentum": None}, (6, 4)),
    ("BatchNorm2d", (4,), {"affine": False}, IMAGE),
    ("BatchNorm3d", (4,), {"track_running_stats": False}, VOLUME),
    ("InstanceNorm1d", (4,), {}, (4, 6)),
    ("InstanceNorm2d", (4,), {"affine": True, "track_running_stats": True}, IMAGE),
    ("GroupNorm", (2, 4), {}, IMAGE),
    ("GroupNorm", (4, 4), {"affine": False}, VOLUME),
    ("MaxPool1d", (3, 2, 1), {"ceil_mode": True}, (4, 6)),
    ("AvgPool3d", (2,), {"divisor_override": 3}, VOLUME),
    ("AdaptiveAvgPool2d", ((None, 1),), {}, IMAGE),
    ("AdaptiveMaxPool3d", (2,), {}, VOLUME),
    ("Unfold", (2, 2, 1), {}, IMAGE),
    ("Fold", ((3, 4), 2), {}, (2, 8, 6)),
    ("Upsample", (), {"scale_factor": 1.5, "mode": "bicubic"}, IMAGE),
    ("UpsamplingBilinear2d", (7,), {}, IMAGE),
    ("UpsamplingNearest2d", (), {"scale_factor": 2}, IMAGE),
    ("PixelShuffle", (2,), {}, IMAGE),
    ("ZeroPad2d", ((0, 1, 0, 1),), {}, IMAGE),
    ("ConstantPad1d", (2, 0.5), {}, (4, 6)),
    ("ReflectionPad2d", (2,), {}, IMAGE),
    ("ReplicationPad3d", (1,), {}, VOLUME),
    ("CircularPad1d", ((1, 2),), {}, (2, 4, 6)),
]


@pytest.mark.parametrize(
    ("name", "arguments", "options", "shape"), LAYERS, ids=[row[0] for row in LAYERS]
)
def test_layer_follows_its_twin(name, arguments, options, shape, cpu):
    ours, theirs = (getattr(nn, name)(*arguments, **options) for nn in (ts.nn, torch.nn))
    for key, value in theirs.state_dict().items():
        if name.startswith("Conv"):
            bound = theirs.weight[0].numel() ** -0.5
            assert to_torch(ours.state_dict()[key].detach()).abs().max() <= bound
        else:
            assert_close(ours.state_dict()[key].detach(), value)
    ours.load_state_dict({key: to_tenslet(value) for key, value in theirs.state_dict().items()})
    ours = copy.deepcopy(ours)
    run, draw = ts.compile(ours), Draw(name)
    for is_training in True, True, False:
        x = draw.tensor(shape)
        ours.train(is_training)
        assert_close(run(to_tenslet(x)).detach(), theirs.train(is_training)(x))
    for key, value in theirs.state_dict().items():
        assert_close(ours.state_dict()[key].detach(), value)


def test_options_of_layers(cpu):
    x = ts.zeros((1, 2, 5, 5))
    conv, up = ts.nn.Conv2d(2, 2, 2), ts.nn.ConvTranspose2d(2, 2, 3, 2)
    conv.padding, conv.padding_mode = "same", "replicate"
    assert (conv.padding, conv.padding_mode, conv(x).shape) == ("same", "replicate", x.shape)
    assert up(x, output_size=(1, 2, 12, 11)).shape == (1, 2, 12, 11)
    norm = ts.nn.BatchNorm2d(2, affine=False)
    norm.momentum = None
    assert norm.weight is None and norm.bias is None and norm.momentum is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ts.conv2d(x, x, stride=2, padding="same"), "conv2d.*stride of one"),
        (lambda x: ts.conv2d(x, x, stride=(1, 2, 3)), "conv2d: stride"),
        (lambda x: ts.conv_transpose2d(x, x, output_padding=1), "output_padding must be less"),
        (lambda x: ts.conv_transpose2d(x, x, padding=4), "leaves an image"),
        (lambda x: ts.nn.ConvTranspose2d(2, 2, 3)(x, (9, 9)), "output_size has 9"),
        (lambda x: ts.avg_pool2d(x, 2, divisor_override=0), "divisor_override"),
        (lambda x: ts.adaptive_max_pool2d(x, -2), "not negative"),
        (lambda x: ts.group_norm(x, 3), "groups must divide"),
        (lambda x: ts.instance_norm(x[:, :, :1, :1]), "more than one value"),
        (lambda x: ts.layer_norm(x, (2, 4)), "must end in normalized_shape"),
        (lambda x: ts.interpolate(x), "either size or scale_factor"),
        (lambda x: ts.interpolate(x, scale_factor=0.1), "must be positive"),
        (lambda x: ts.interpolate(x, 3, mode="linear"), r"channels, length\]"),
        (lambda x: ts.interpolate(x, 3, antialias=True), "antialias"),
        (lambda x: ts.interpolate(x, 3, align_corners=True), "align_corners"),
        (lambda x: ts.grid_sample(x, x), "grid_sample: expected"),
        (lambda x: ts.pixel_shuffle(x, 2), "does not divide"),
        (lambda x: ts.fold(x[0], 4, 2), "fold: expected"),
    ],
)
def test_a_bad_call_is_refused(call, message, cpu):
    with pytest.raises(ts.ArgumentError, match=message):
        call(ts.zeros((2, 2, 4, 4)))
