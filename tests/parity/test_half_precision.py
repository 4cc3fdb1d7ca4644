"""What training in half precision must not lose."""

import numpy as np
import pytest
import tenslet as ts


def maybe_compiled(function, is_compiled):
    return ts.compile(function) if is_compiled else function


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("dtype", [ts.bfloat16, ts.float16])
def test_gradients_accumulate_in_float32(device, dtype, is_compiled):
    weight = ts.zeros((2, 3), dtype).T.detach().requires_grad_()
    term = ts.full((), 0.7 / 1024, dtype)
    optimizer = ts.optim.SGD([weight], lr=1)
    add = maybe_compiled(lambda leaf: (leaf * term).sum().backward(), is_compiled)
    for _ in range(1024):
        add(weight)
    expected = 1024 * term.item()
    assert weight.grad.dtype == dtype
    assert weight.grad.tolist() == [[expected] * 2] * 3
    norm = maybe_compiled(lambda: optimizer.step(max_grad_norm=10), is_compiled)()
    assert norm.item() == pytest.approx(expected * 6**0.5)
    assert weight.tolist() == [[-expected] * 2] * 3

    # A write to the gradient overrules the sum.
    weight.grad.copy_(ts.zeros(()))
    add(weight)
    assert weight.grad.tolist() == [[term.item()] * 2] * 3


@pytest.mark.parametrize("is_compiled", [False, True])
def test_assigning_a_gradient_to_itself_keeps_its_sum(device, is_compiled):
    weight = ts.zeros(1, ts.bfloat16).requires_grad_()
    term = ts.full((), 0.7 / 512, ts.bfloat16)

    def add():
        (weight * term).sum().backward()
        weight.grad = weight.grad.detach()

    add = maybe_compiled(add, is_compiled)
    for _ in range(512):
        add()
    assert weight.grad.item() == 512 * term.item()


def test_calls_accumulate_within_and_across_compiled_steps(device):
    weight = ts.zeros(1, ts.bfloat16).requires_grad_()

    def add(count):
        for _ in range(count):
            weight.sum().backward()

    compiled = ts.compile(add)
    for _ in range(128):
        compiled(3)
        add(1)
    assert weight.grad.item() == 512


def test_one_backward_call_keeps_no_sum(cpu):
    weight = ts.zeros(1 << 16, ts.bfloat16).requires_grad_()
    before = ts.stats().bytes_in_use
    for calls, bytes_each in (1, 2), (2, 6), (1, 2):
        weight.grad = None
        for _ in range(calls):
            weight.sum().backward()
        assert ts.stats().bytes_in_use - before == bytes_each << 16


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("overflow", [np.inf, np.nan])
def test_running_statistics_skip_a_batch_that_overflowed(device, overflow, is_compiled):
    norm, twin = (ts.nn.BatchNorm2d(3, dtype=ts.float16) for _ in range(2))
    good = np.random.default_rng(0).normal(size=(4, 3, 2, 2)).astype(np.float16)
    bad = good.copy()
    bad[3, 1, 0, 0] = overflow
    run = maybe_compiled(norm, is_compiled)
    for batch in good, bad, good:
        run(ts.tensor(batch))
    for _ in range(2):
        twin(ts.tensor(good))
    for name, expected in twin.state_dict().items():
        np.testing.assert_allclose(norm.state_dict()[name].numpy(), expected.numpy(), atol=1e-6)
