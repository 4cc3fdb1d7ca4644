"""Each layer against PyTorch's, through its state dict, and modules that Python defines."""

import gc
import weakref
from functools import partial

import pytest
import tenslet as ts
import torch
from parity import FLOATS, Case, assert_close, over, tenslet_dtype, to_tenslet


def layer(name, ours, theirs, arguments, call=None, **options):
    """`ours` and `theirs` make the layers. `call(layer, *inputs)` runs PyTorch's, if it differs."""

    def with_weights(draw):
        state = theirs().state_dict()
        weights = [
            draw.tensor(value.shape, low=0.5, high=1)
            if value.ndim == 1
            else draw.tensor(value.shape, low=-0.25, high=0.25)
            for value in state.values()
        ]
        return [draw.dtype, list(state), weights, *arguments(draw)]

    def run_ours(dtype, names, weights, *inputs):
        module = ours(dtype=tenslet_dtype(dtype))
        module.load_state_dict(dict(zip(names, weights, strict=True)))
        return module(*inputs)

    def run_theirs(dtype, names, weights, *inputs):
        module = theirs().double()
        module.load_state_dict(dict(zip(names, weights, strict=True)))
        return call(module, *inputs) if call else module(*inputs)

    return Case(name, run_ours, run_theirs, with_weights, FLOATS, **options)


def sequence(draw):
    return [draw.tensor([2, draw.size(), 32])]


def padded(draw):
    (x,) = sequence(draw)
    keep = draw.tensor([2, 1, 1, x.shape[1]], torch.bool)
    keep[..., 0] = True
    return [x, keep]


def ids(draw):
    return [draw.tensor(draw.shape(0, 2), torch.int32, low=0, high=50)]


encoder_layer = partial(torch.nn.TransformerEncoderLayer, 32, 4, 64, 0.0, "gelu", batch_first=True)

CASES = [
    layer("Linear", partial(ts.nn.Linear, 32, 24), partial(torch.nn.Linear, 32, 24), sequence),
    layer("LayerNorm", partial(ts.nn.LayerNorm, 32), partial(torch.nn.LayerNorm, 32), sequence),
    layer("RMSNorm", partial(ts.nn.RMSNorm, 32), partial(torch.nn.RMSNorm, 32, 1e-6), sequence),
    layer("Embedding", partial(ts.nn.Embedding, 50, 8), partial(torch.nn.Embedding, 50, 8), ids),
    layer(
        "MultiHeadAttention",
        partial(ts.nn.MultiHeadAttention, 32, 4),
        partial(torch.nn.MultiheadAttention, 32, 4, batch_first=True),
        sequence,
        lambda module, x: module(x, x, x)[0],
        roundings=4,
    ),
    layer(
        "EncoderBlock",
        partial(ts.nn.EncoderBlock, 32, 4, 64),
        partial(encoder_layer, norm_first=True),
        sequence,
        roundings=8,
    ),
    layer(
        "EncoderBlock_norm_after",
        partial(ts.nn.EncoderBlock, 32, 4, 64, norm_first=False),
        encoder_layer,
        padded,
        lambda module, x, keep: module(x, src_key_padding_mask=~keep[:, 0, 0]),
        roundings=8,
    ),
]


@over(CASES)
def test_layer(case, dtype, device):
    case.check(dtype)


class Net(ts.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = ts.nn.Sequential(ts.nn.Linear(4, 3), ts.nn.Linear(3, 2, bias=False))
        self.gain = ts.ones(2)
        self.label = "net"
        self._offset = ts.zeros(2)

    def forward(self, x, scale=1):
        return self.layers(x) * self.gain * scale + self._offset


def test_a_subclass_matches_pytorch(device):
    theirs = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Linear(3, 2, bias=False))
    net = Net()
    net.layers.load_state_dict({k: to_tenslet(v) for k, v in theirs.state_dict().items()})
    x = torch.linspace(-1, 1, 20).reshape(5, 4)
    assert_close(net(to_tenslet(x), scale=3), 3 * theirs(x))
    assert_close(ts.compile(net)(to_tenslet(x), scale=3), 3 * theirs(x))


def test_attributes_register_and_unregister_themselves(cpu):
    net = Net()
    names = {"layers.0.weight", "layers.0.bias", "layers.1.weight", "gain"}
    assert set(net.state_dict()) == names
    net.gain = ts.full(2, 5)
    assert net.state_dict()["gain"].tolist() == [5, 5]
    net.gain = None
    del net.layers
    assert net.parameters() == []


def test_to_reaches_attributes_and_returns_the_module(cpu):
    net = Net()
    assert net.to(ts.bfloat16) is net
    assert net.gain.dtype == net.layers[1].weight.dtype == ts.bfloat16
    assert net.layers[1].bias is None


def test_a_built_in_layer_shows_its_children_but_keeps_them(cpu):
    block = ts.nn.EncoderBlock(8, 2, 16)
    assert block.linear1(ts.ones((1, 8))).shape == (1, 16)
    with ts.no_grad():
        block.norm1.weight += 1
    assert block.state_dict()["norm1.weight"].tolist() == [2] * 8
    with pytest.raises(AttributeError, match="linear3"):
        _ = block.linear3


def test_a_refused_assignment_changes_nothing(cpu):
    net = Net()
    with pytest.raises(ts.ArgumentError, match="ModuleList"):
        net.layers = [ts.nn.Linear(1, 1)]
    with pytest.raises(ts.ArgumentError, match="contains"):
        net.layers = net
    assert len(net.layers) == 2
    assert len(net.parameters()) == 4


def test_a_module_cannot_hide_in_nested_containers_or_in_compile(cpu):
    net = ts.nn.Module()
    with pytest.raises(ts.ArgumentError, match="ModuleList"):
        net.stages = [{"pair": (1, ts.nn.Linear(1, 1))}]
    net.block = ts.nn.Linear(1, 1)
    with pytest.raises(ts.ArgumentError, match="wraps a module"):
        net.block = ts.compile(net.block)
    net.fast = ts.compile(net.block)
    loop = []
    loop.append(loop)
    net.loop = loop
    assert len(net.parameters()) == 2


def test_a_compiled_function_follows_a_member_that_is_replaced(cpu):
    net = ts.nn.Module()
    net.gain = ts.ones(1)
    net.head = ts.nn.Linear.from_tensors(ts.ones((1, 1)))
    run = ts.compile(lambda x: net.head(x) * net.gain)
    assert run(ts.ones((1, 1))).item() == 1
    net.gain = ts.full(1, 2)
    assert run(ts.ones((1, 1))).item() == 2
    net.head = ts.nn.Linear.from_tensors(ts.full((1, 1), 3))
    assert run(ts.ones((1, 1))).item() == 6


def test_a_compiled_function_cannot_replace_a_buffer_that_it_read(cpu):
    net = ts.nn.Module()
    net.add_buffer("total", ts.zeros(1))

    def replace(x):
        net.total = net.total + x

    @ts.compile
    def update(x):
        net.total += x
        net.total = net.total.to(x.dtype)

    with pytest.raises(ts.UnsupportedError, match=r"'total'.*copy_"):
        ts.compile(replace)(ts.ones(1))
    for _ in range(3):
        update(ts.ones(1))
    assert net.state_dict()["total"].item() == 3


@pytest.mark.filterwarnings("error")
def test_forgetting_the_base_class_is_explained(cpu):
    class Forgetful(ts.nn.Module):
        def __init__(self):
            self.weight = ts.ones(1)

    with pytest.raises(AttributeError, match=r"super\(\).__init__"):
        Forgetful()


def test_a_module_in_a_cycle_is_collected(cpu):
    net = Net()
    net.run = ts.compile(net)
    net.run(ts.ones((1, 4)))
    watcher = weakref.ref(net)
    del net
    gc.collect()
    assert watcher() is None


def test_repr(cpu):
    assert repr(Net()).splitlines() == [
        "Net(",
        "  layers=Sequential(",
        "    0=Linear(weight=[3, 4], bias=[3]),",
        "    1=Linear(weight=[2, 3]),",
        "  ),",
        "  gain=[2],",
        ")",
    ]


def test_a_buffer_is_saved_and_moved_but_not_trained_or_cast(device):
    net = Net().to("cpu")
    count = len(net.parameters())
    mean = net.add_buffer("mean", ts.zeros(2, device="cpu"))
    assert net.mean is mean
    net.mean = net.mean + 2
    net.mean += 1
    net.to(ts.bfloat16).to(device)
    assert (net.mean.dtype, str(net.mean.device)) == (ts.float32, device)
    assert not net.mean.requires_grad
    assert len(net.parameters()) == count
    assert net.state_dict()["mean"].tolist() == [3, 3]
    net.load_state_dict(net.state_dict() | {"mean": ts.ones(2)})
    assert net.mean.tolist() == [1, 1]


def test_a_refused_buffer_changes_nothing(cpu):
    net = Net()
    net.add_buffer("mean", ts.zeros(2))
    for name in "mean", "gain", "forward":
        with pytest.raises(ts.ArgumentError, match="taken"):
            net.add_buffer(name, ts.ones(2))
    with pytest.raises(ts.ArgumentError, match="requires a gradient"):
        net.mean = net.gain
    assert net.state_dict()["mean"].tolist() == [0, 0]
    del net.mean
    assert "mean" not in net.state_dict()
    net.mean = ts.ones(2)
    assert net.mean.requires_grad
