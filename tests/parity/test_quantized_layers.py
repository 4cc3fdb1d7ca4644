"""`nn.quantize`, against float layers that hold the rounded weights."""

import pytest
import tenslet as ts
import torch
from parity import to_torch


class Network(ts.nn.Module):
    def __init__(self):
        super().__init__()
        self.block = ts.nn.EncoderBlock(32, 2, 40)
        self.words = ts.nn.Embedding(7, 32)
        self.head = ts.nn.Linear.from_tensors(self.words.weight)

    def forward(self, x):
        return self.head(self.block.self_attn.cross(self.block(x), x))


# linear2 has 40 inputs, and the head is tied.
QUANTIZED = {
    "block.self_attn.in_proj_weight",
    "block.self_attn.out_proj.weight",
    "block.linear1.weight",
}


def pair(format):
    model, rounded = Network(), Network()
    rounded.load_state_dict(
        {
            name: ts.dequantize_weight(ts.quantize_weight(value, format))
            if name in QUANTIZED
            else value
            for name, value in model.state_dict().items()
        }
    )
    return model, rounded


def assert_alike(found, expected):
    torch.testing.assert_close(
        to_torch(found.detach()), to_torch(expected.detach()), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("format", ["q4_0", "q8_0"])
def test_values_and_gradients(format, device):
    model, rounded = pair(format)
    ts.nn.quantize(model, format)
    state = model.state_dict()
    assert {name for name in state if state[name].dtype == ts.uint8} == QUANTIZED
    assert (model.block.linear1.in_features, model.block.linear1.out_features) == (32, 40)

    x = ts.randn((2, 3, 32))
    inputs = [x.clone().requires_grad_() for _ in range(2)]
    results = [model(inputs[0]), rounded(inputs[1])]
    assert_alike(*results)
    for result in results:
        ts.sum(ts.sin(result)).backward()
    assert_alike(inputs[0].grad, inputs[1].grad)
    assert_alike(model.block.linear1.bias.grad, rounded.block.linear1.bias.grad)


def test_the_state_moves_through_a_file_and_between_devices(tmp_path, device):
    model, rounded = pair("q4_0")
    other = Network().to("cpu")
    for each in model, other:
        ts.nn.quantize(each, "q4_0")
    ts.save(tmp_path / "state.safetensors", model.state_dict())
    other.load_state_dict(ts.load(tmp_path / "state.safetensors"))
    x = ts.randn((1, 3, 32))
    assert_alike(other.to(device)(x), rounded(x))
    with pytest.raises(ts.ArgumentError, match="linear1.weight"):
        other.load_state_dict(rounded.state_dict())


def test_a_compiled_function_follows(cpu):
    model, rounded = pair("q4_0")
    compiled = ts.compile(model)
    x = ts.randn((1, 3, 32))
    with ts.no_grad():
        compiled(x)
        ts.nn.quantize(model, "q4_0")
        assert_alike(compiled(x), rounded(x))


def test_what_cannot_be_quantized_is_refused(cpu):
    layer = ts.nn.Linear(32, 4)
    with pytest.raises(ts.ArgumentError, match="q4_0 or q8_0"):
        ts.nn.quantize(layer, "q6_k")
    assert layer.weight.dtype == ts.float32
    ts.nn.quantize(layer, "q8_0")
    for module in layer, ts.nn.Linear(33, 4):
        with pytest.raises(ts.ArgumentError, match="no linear layer"):
            ts.nn.quantize(module, "q8_0")
