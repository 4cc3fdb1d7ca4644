"""The recurrent layers and their cells, against PyTorch's."""

import pytest
import tenslet as ts
import torch
from twins import assert_twins, skip_unless_thorough

# A class, its options, the shape of x, and those of the state.
LAYERS = {
    "lstm": ("LSTM", {}, (4, 3, 5), [(1, 3, 6), (1, 3, 6)]),
    "gru": ("GRU", {}, (4, 3, 5), [(1, 3, 6)]),
    "lstm-deep": (
        "LSTM",
        {"num_layers": 2, "bidirectional": True, "batch_first": True},
        (3, 4, 5),
        [],
    ),
    "lstm-projected": (
        "LSTM",
        {"num_layers": 2, "bidirectional": True, "proj_size": 2},
        (4, 3, 5),
        [(4, 3, 2), (4, 3, 6)],
    ),
    "lstm-unbatched": ("LSTM", {"bias": False, "batch_first": True}, (9, 5), [(1, 6), (1, 6)]),
    "gru-deep": ("GRU", {"num_layers": 2, "bidirectional": True}, (4, 3, 5), [(4, 3, 6)]),
    "gru-one-step": ("GRU", {"bias": False}, (1, 5), []),
    "rnn": ("RNN", {"bidirectional": True}, (4, 3, 5), [(2, 3, 6)]),
    "rnn-relu": ("RNN", {"num_layers": 2, "nonlinearity": "relu"}, (4, 3, 5), []),
    "lstm-cell": ("LSTMCell", {}, (3, 5), [(3, 6), (3, 6)]),
    "gru-cell": ("GRUCell", {}, (5,), [(6,)]),
    "rnn-cell": ("RNNCell", {"nonlinearity": "relu"}, (3, 5), []),
}


def check(name, dtype, **options):
    kind, settings, shape, state_shapes = LAYERS[name]
    torch.manual_seed(0)
    ours = getattr(ts.nn, kind)(5, 6, **settings, dtype=ts.DType[dtype])
    x, *state = (torch.randn(each).to(getattr(torch, dtype)) for each in (shape, *state_shapes))
    state = [tuple(state)] if len(state) == 2 else state
    assert_twins(ours, getattr(torch.nn, kind)(5, 6, **settings), x, *state, **options)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", LAYERS)
def test_values_and_gradients(device, name, compiled):
    if compiled or name not in ("lstm", "gru"):
        skip_unless_thorough(device)
    check(name, "float32", compiled=compiled)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("name", ["lstm", "gru", "lstm-projected"])
def test_half_precision(device, name):
    skip_unless_thorough(device)
    check(name, "bfloat16", roundings=4)


@pytest.mark.parametrize("kind", [ts.nn.LSTM, ts.nn.GRU])
def test_inference_gives_the_same_bits_without_keeping_the_steps(cpu, kind):
    layer, x = kind(5, 6), ts.randn((4, 3, 5))
    with ts.no_grad():
        inferred = layer(x)[0]
    assert inferred.tolist() == layer(x)[0].tolist()


@pytest.mark.parametrize("kind", [ts.nn.LSTM, ts.nn.GRU])
def test_a_step_is_two_launches_each_way_for_both_directions(cpu, kind):
    layer = kind(5, 6, bidirectional=True)

    def launches(steps):
        x = ts.randn((steps, 3, 5))
        layer.zero_grad()
        before = ts.stats().launches
        layer(x)[0].sum().backward()
        return ts.stats().launches - before

    assert launches(13) - launches(3) == 10 * 4


def test_dropout_lies_between_the_layers_in_training(cpu):
    layer, x = ts.nn.GRU(5, 6, num_layers=2, dropout=1), ts.randn((4, 3, 5))
    output, h = layer(x)
    other_output, other_h = layer(2 * x)
    assert output.tolist() == other_output.tolist()
    assert h[0].tolist() != other_h[0].tolist()
    assert layer.eval()(x)[0].tolist() != output.tolist()


def test_an_empty_batch(cpu):
    layer = ts.nn.LSTM(5, 6, bidirectional=True)
    output, (h, c) = layer(ts.zeros((4, 0, 5)))
    assert (output.shape, h.shape, c.shape) == ((4, 0, 12), (2, 0, 6), (2, 0, 6))
    output.sum().backward()
    assert layer.weight_hh_l0.grad.abs().max().item() == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ts.nn.LSTM(5, 6)(ts.zeros((4, 3, 7))), r"LSTM: expected x \[length, batch, 5\]"),
        (lambda: ts.nn.GRU(5, 6)(ts.zeros((0, 3, 5))), "at least one step"),
        (
            lambda: ts.nn.GRU(5, 6)(ts.zeros((4, 3, 5)), ts.zeros((3, 6))),
            r"h must be .* \[1, 3, 6\]",
        ),
        (lambda: ts.nn.RNN(5, 6)(ts.zeros((4, 5), ts.float16)), "weight_ih_l0 must be float16"),
        (lambda: ts.nn.LSTMCell(5, 6)(ts.zeros((4, 3, 5))), r"LSTMCell: expected x \[batch, 5\]"),
        (lambda: ts.nn.LSTM(5, 6, proj_size=6), r"proj_size must be in \[0, 6\)"),
        (lambda: setattr(ts.nn.GRUCell(5, 6), "dropout", 0.5), "a cell takes no"),
    ],
)
def test_bad_calls(cpu, call, message):
    with pytest.raises(ts.ArgumentError, match=message):
        call()
