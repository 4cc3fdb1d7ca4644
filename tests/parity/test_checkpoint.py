"""checkpoint and custom_gradient. A checkpoint's oracle is the same function without it."""

import functools
import types

import pytest
import tenslet as ts
from tenslet import nn

both_modes = pytest.mark.parametrize("run", [lambda f: f, ts.compile], ids=["eager", "compiled"])


def leaf(*values):
    return ts.tensor([float(value) for value in values], requires_grad=True)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 2, 1)
        self.norm = nn.BatchNorm2d(2)
        self.dropout = nn.Dropout(0.5)
        self.add_buffer("gain", ts.ones(()))

    def forward(self, x, other, *, power):
        y = self.dropout(self.norm(self.conv(x))) * self.gain.clone()
        self.gain *= 2
        return {"y": ts.tanh(y + other) ** power, "same": other, "rank": y.ndim}


def train(wrap, run, dtype=ts.float32):
    """Two steps, of a block that runs three times in nested checkpoints."""
    ts.manual_seed(1)
    block = Block().to(dtype)
    x = ts.randn((3, 2, 2, 2), dtype).requires_grad_()

    def step():
        computed = ts.sin(x)

        def outer(h):
            first = wrap(block)(h, computed, power=2)
            return wrap(block)(first["y"].to(dtype), first["same"], power=1)["y"].to(dtype)

        loss = wrap(block)(wrap(outer)(x), computed, power=2)["y"].sum()
        loss.backward()
        return loss

    step = run(step)
    losses = [step(), step()]
    gradients = [each.grad for each in (x, *block.parameters())]
    return [each.detach().numpy() for each in (*losses, *gradients, *block.buffers(), ts.rand(2))]


@pytest.mark.parametrize("dtype", [ts.float32, ts.float16])
def test_gradients_statistics_and_the_generator_keep_their_bits(cpu, dtype):
    plain = train(lambda f: f, lambda f: f, dtype)
    checkpointed = train(ts.checkpoint, lambda f: f, dtype)
    assert [each.tobytes() for each in checkpointed] == [each.tobytes() for each in plain]


def test_a_compiled_step_agrees(cpu):
    plain = train(lambda f: f, lambda f: f)
    for actual, expected in zip(train(ts.checkpoint, ts.compile), plain, strict=True):
        assert actual == pytest.approx(expected, rel=1e-4, abs=1e-4)


@both_modes
def test_a_copy_of_the_state_serves_on_each_device(device, run):
    x, gain = leaf(1, 2), ts.tensor(3.0)

    @ts.checkpoint
    def scale(x):
        y = x * x * gain.clone()
        gain.copy_(gain + 1)
        return y

    run(lambda: scale(x).sum().backward())()
    assert (x.grad.tolist(), gain.item()) == ([6, 12], 4)


def peak_bytes(step):
    ts.reset_peak_bytes()
    before = ts.stats().bytes_in_use
    step()
    return ts.stats().peak_bytes - before


@both_modes
@pytest.mark.parametrize("kind", ["products", "maps"])
def test_the_peak_of_memory_falls(cpu, run, kind):
    def gated(x):
        for _ in range(6):
            x = ts.tanh(x) * gate
        return x

    gate = ts.ones(16).requires_grad_()
    blocks = [nn.EncoderBlock(16, 2, 64) if kind == "products" else gated for _ in range(12)]
    x = ts.randn((16, 8, 16))

    def measure(wrap):
        def step():
            h = x
            for block in blocks:
                h = wrap(block)(h)
            (h * h).sum().backward()

        return peak_bytes(run(step))

    assert measure(ts.checkpoint) < 0.5 * measure(lambda f: f)


def test_an_outer_checkpoint_frees_the_arguments_of_inner_ones(cpu):
    x = ts.randn(1 << 12).requires_grad_()

    @ts.checkpoint
    def chain(x):
        for _ in range(8):
            x = ts.checkpoint(ts.sin)(x)
        return x

    before = ts.stats().bytes_in_use
    y = chain(x)
    assert ts.stats().bytes_in_use - before == y.numel() * 4


def test_a_retained_history_is_recomputed_each_time(cpu):
    x, calls = leaf(1, 2), []
    y = ts.checkpoint(lambda x: calls.append(None) or x * x * x)(x).sum()
    y.backward(retain_graph=True)
    y.backward()
    assert (x.grad.tolist(), len(calls)) == ([6, 24], 3)


def test_a_changed_tensor_is_an_error_even_if_no_gradient_saves_it(cpu):
    x, shift = leaf(1, 2), ts.ones(2)
    y = ts.checkpoint(lambda x: ts.exp(x + shift))(x).sum()
    shift += 1
    with pytest.raises(ts.ArgumentError, match="changed in place"):
        y.backward()
    assert x.grad is None


def test_a_loop_variable_that_has_moved_on_is_an_error(cpu):
    x = leaf(1, 2)
    for layer in nn.Linear(2, 2), nn.Linear(2, 2):
        x = ts.checkpoint(lambda x: layer(x))(x)  # noqa: B023
    with pytest.raises(ts.ArgumentError, match="did not use the first time"):
        x.sum().backward()


@both_modes
@pytest.mark.parametrize(
    "use",
    [
        lambda y, k: y * (k + 2.0),
        lambda y, k: y[k] + y,
        lambda y, k: y[[k]] + y,
        lambda y, k: y * ts.tensor(k + 2.0),
        lambda y, k: y.sort(descending=k == 1).values,
    ],
    ids=["scale", "view", "list", "upload", "option"],
)
def test_a_number_that_has_moved_on_is_an_error(cpu, run, use):
    def gradient(wrap, is_argument):
        x = leaf(1, 2)

        def step():
            y = x
            for k in 0, 1:
                if is_argument:
                    y = wrap(lambda y, k: use(y, k).sin())(y, k)
                else:
                    y = wrap(lambda y: use(y, k).sin())(y)  # noqa: B023
            y.sum().backward()

        run(step)()
        return x.grad.tolist()

    assert gradient(ts.checkpoint, True) == pytest.approx(gradient(lambda f: f, True))
    with pytest.raises(ts.ArgumentError, match="a number, an index or a mode has changed"):
        gradient(ts.checkpoint, False)


def test_a_number_is_followed_between_devices(device):
    x, k = leaf(1, 2), 2
    y = ts.checkpoint(lambda x: (x * k).cpu().sin())(x).sum()
    k = 3
    with pytest.raises(ts.ArgumentError, match="a number, an index or a mode has changed"):
        y.backward()


def test_the_first_run_may_fill_a_cache(cpu):
    x, table = leaf(1, 2), functools.cache(lambda: ts.arange(2.0) + 3)
    ts.checkpoint(lambda x: x * table() * x)(x).sum().backward()
    assert x.grad.tolist() == [6, 16]


@both_modes
def test_an_lstm_agrees(cpu, run):
    def gradient(wrap):
        ts.manual_seed(1)
        lstm, x = nn.LSTM(2, 2, 2, dropout=0.5), ts.randn((3, 2, 2)).requires_grad_()
        run(lambda: wrap(lstm)(x)[0].sum().backward())()
        return x.grad.numpy()

    assert gradient(ts.checkpoint) == pytest.approx(gradient(lambda f: f), abs=1e-6)


def test_a_changed_mode_is_an_error(cpu):
    layers = nn.Sequential(nn.Dropout(), nn.Tanh())
    y = ts.checkpoint(layers)(leaf(1, 2)).sum()
    layers.eval()
    with pytest.raises(ts.ArgumentError, match="ran other operations"):
        y.backward()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.sum().backward(), "inside a checkpointed function"),
        (lambda x: x.copy_(2 * x), "write to a clone"),
        (ts.compile(ts.sin), "compile the step"),
    ],
)
def test_what_a_checkpoint_refuses(cpu, function, message):
    with pytest.raises(ts.UnsupportedError, match=message):
        ts.checkpoint(function)(leaf(1, 2) + 1)


@both_modes
@pytest.mark.parametrize("wrap", [lambda f: f, ts.checkpoint], ids=["plain", "checkpointed"])
def test_a_custom_gradient_of_several_inputs_and_outputs(device, run, wrap):
    a, b, captured = leaf(1, 2), leaf(3, 4), leaf(5, 6)

    def forward(a, count, b, *, shift):
        return a * captured + shift, b * count, a > 1

    def backward(inputs, outputs, gradients, *, shift):
        assert (inputs[1], gradients[2]) == (7, None)
        return gradients[0] * outputs[0], None, gradients[1] + inputs[2] * shift

    function = wrap(ts.custom_gradient(forward, backward))
    run(lambda: (2 * function(a, 7, b, shift=10)[0]).sum().backward())()
    assert [each.grad.tolist() for each in (a, b, captured)] == [[30, 44], [30, 40], [2, 4]]


def test_a_result_that_is_an_input_gets_elements_of_its_own(cpu):
    x = leaf(1, 2)
    y = ts.custom_gradient(lambda x: x, lambda inputs, y, gradient: -gradient)(x)
    (3 * y).sum().backward(retain_graph=True)
    y *= 3
    assert (x.tolist(), x.grad.tolist()) == ([1, 2], [-3, -3])
    # The rule is given the result, so it cannot run once that has changed.
    with pytest.raises(ts.ArgumentError, match="changed in place"):
        y.sum().backward()


@both_modes
@pytest.mark.parametrize(
    ("backward", "error", "message"),
    [
        (lambda _, y, g: (g, g), ts.ArgumentError, "for each of 1 inputs, but returned 2"),
        (lambda _, y, g: g[:, None], ts.ArgumentError, r"gradient \[2\] for input 0.*\[2, 1\]"),
        (lambda _, y, g: g > 0, ts.ArgumentError, "a float gradient"),
        (lambda _, y, g: 1.0, ts.ArgumentError, "returned float"),
        (lambda _, y, g: g.copy_(y), ts.ArgumentError, "wrote to a gradient"),
        (lambda _, y, g: {}["absent"], KeyError, "absent"),
    ],
)
def test_a_bad_backward(cpu, run, backward, error, message):
    x = leaf(1, 2)
    with pytest.raises(error, match=message):
        run(lambda: (ts.custom_gradient(ts.sin, backward)(x) * x).sum().backward())()


def test_a_replay_sees_what_the_functions_read(cpu):
    x, inner, outer, rule = leaf(1), 2, types.SimpleNamespace(scale=3), 5
    custom = ts.custom_gradient(lambda x: x * inner, lambda _, y, g: g * y * rule)
    function = ts.checkpoint(lambda x, settings: custom(x) * settings.scale)

    @ts.compile
    def gradient():
        x.grad = None
        function(x, outer).backward()
        return x.grad

    seen = [gradient().item()]
    inner = 20
    seen.append(gradient().item())
    outer.scale = 30
    seen.append(gradient().item())
    rule = 50
    assert [*seen, gradient().item()] == [30, 300, 3000, 30000]
