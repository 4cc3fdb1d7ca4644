"""Making, reading, indexing and printing tensors, and the package's errors and scopes."""

import _thread
import functools
import operator
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import tenslet as ts
import torch
from parity import Draw, assert_close, to_tenslet


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1.5, ts.float32),
        ([[1, 2], [3, -(2**31)]], ts.int32),
        ([True, False], ts.bool),
        ([], ts.float32),
        (np.arange(6.0).reshape(2, 3).T[::-1], ts.float32),
        (np.arange(3, dtype=">u2"), ts.int32),
        (np.float16(2), ts.float16),
        (torch.arange(3), ts.int32),
    ],
)
def test_tensor_copies_data(data, dtype, device):
    x = ts.tensor(data)
    assert (x.dtype, x.device, x.shape) == (dtype, device, np.shape(data))
    assert x.tolist() == np.asarray(data).tolist()


def test_tensor_takes_a_dtype_and_shares_nothing(device):
    array = np.array([1 + 2**-8 + 2**-10, 3], np.float32)
    rounded, exact = ts.tensor(array, ts.bfloat16), ts.tensor(array)
    array[:] = 0
    exact.numpy()[:] = 0
    assert rounded.tolist() == [1 + 2**-7, 3]
    assert exact[1].item() == 3
    assert ts.tensor(2**60 + 1, ts.int64).item() == 2**60 + 1
    assert ts.tensor(torch.ones(1, dtype=torch.bfloat16)).dtype == ts.bfloat16


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ([2**31], None),
        ([2**70], None),
        ([-1], ts.uint8),
        ([float("nan")], ts.int32),
        ([[1], [2, 3]], None),
        ("12", None),
        ([1j], None),
        (None, None),
        (np.zeros([1] * 11), None),
    ],
)
def test_tensor_refuses_what_it_would_lose(data, dtype, cpu):
    with pytest.raises(ts.ArgumentError):
        ts.tensor(data, dtype)


def test_creation(device):
    assert_close(ts.zeros((2, 3)), torch.zeros(2, 3))
    assert_close(ts.ones(3, dtype=ts.int32, device=device), torch.ones(3, dtype=torch.int32))
    assert_close(ts.full([2], -1.5, ts.float16, ts.Device(device)), torch.full([2], -1.5))
    for bounds in (5,), (7, -2, -3), (0, 1, 0.125):
        assert_close(ts.arange(*bounds), torch.arange(*bounds))


def test_a_dtype_of_none_is_the_default(cpu):
    none = {"device": None, "dtype": None}
    makers = ts.zeros, ts.ones, ts.empty, ts.rand, ts.randn, ts.eye
    made = [make(*sizes, **none) for make in makers for sizes in [(2,), (2, 3)]]
    made += [ts.full([2], 1, **none), ts.linspace(0, 1, 2, **none), ts.hann_window(2, **none)]
    for layer in ts.nn.Linear, ts.nn.Embedding, ts.nn.GroupNorm, ts.nn.LSTM, ts.nn.GRUCell:
        made += layer(2, 2, **none).parameters()
    for layer in ts.nn.LayerNorm, ts.nn.BatchNorm2d:
        made += layer(2, **none).parameters()
    made += ts.nn.Conv2d(1, 1, 1, **none).parameters()
    assert {each.dtype for each in made} == {ts.float32}
    assert ts.randint(2, [2], **none).dtype == ts.randperm(2, **none).dtype == ts.int32


def test_random_numbers_follow_the_seed(device):
    ts.manual_seed(7)
    normal, uniform = ts.randn(10_000).numpy(), ts.rand(10_000).numpy()
    assert abs(normal.mean()) < 0.05 and abs(normal.std() - 1) < 0.05
    assert abs(uniform.mean() - 0.5) < 0.02 and 0 <= uniform.min() <= uniform.max() < 1
    ts.manual_seed(7)
    assert (ts.randn(10_000).numpy() == normal).all()


def random_key(draw, shape):
    def part(size):
        start, stop = (draw.choice((None, draw.random.randint(-size - 1, size + 1))) for _ in "ab")
        step = draw.choice((None, 1, 2, 3))
        return draw.choice((draw.random.randrange(-size, size), *[slice(start, stop, step)] * 2))

    key = [part(size) for size in shape]
    first, last = sorted(draw.random.randint(0, len(key)) for _ in "ab")
    key = draw.choice((key, key[:first], [*key[:first], ..., *key[last:]]))
    if draw.choice((True, False)):
        key.insert(draw.random.randint(0, len(key)), None)
    return key[0] if len(key) == 1 else tuple(key)


@pytest.mark.parametrize("number", range(12))
def test_reading_and_assigning_through_a_key(number, device):
    draw = Draw(f"key/{number}")
    theirs = draw.tensor(draw.shape(1))
    ours = to_tenslet(theirs)
    key = random_key(draw, theirs.shape)
    assert_close(ours[key], theirs[key])
    value = draw.tensor(draw.broadcastable(theirs[key].shape))
    ours[key], theirs[key] = to_tenslet(value), value
    assert_close(ours, theirs)
    ours[key] += 2
    theirs[key] += 2
    assert_close(ours, theirs)
    ours[key] = theirs[key] = -3
    assert_close(ours, theirs)


@pytest.mark.parametrize("key", [2, -3, 2**80, (0, 0, 0), (..., ...), 1.0, "a"])
def test_a_bad_key_is_an_index_error(key, cpu):
    with pytest.raises(IndexError):
        ts.zeros((2, 2))[key]


def test_python_protocols(cpu):
    x = ts.tensor([[1.5, 2], [3, 4]])
    assert [row.tolist() for row in x] == x.tolist()
    assert (len(x), float(x[0, 0]), int(x[0, 0]), f"{x[np.int64(1), 0]:.2f}") == (2, 1.5, 1, "3.00")
    assert x[0, 0] < 2 and x in {x}
    assert (np.float32(0.5) * x[1]).tolist() == (x[1] * np.float32(0.5)).tolist() == [1.5, 2]
    assert x.reshape(4).shape == x.reshape((-1,)).shape == x.mT.reshape([4]).shape
    alias = x
    x += 1
    x **= 2
    assert x is alias and x[1].tolist() == [16, 25]
    with pytest.raises(ts.ArgumentError, match="one element"):
        bool(x)
    with pytest.raises(ts.ArgumentError, match="step"):
        x[::0]


def test_repr(cpu):
    assert repr(ts.tensor([[1.5, -2], [3, 4]])) == (
        "tensor([[1.5,  -2],\n        [  3,   4]], dtype=float32, device='cpu')"
    )
    assert repr(ts.tensor(True)) == "tensor(True, dtype=bool, device='cpu')"
    assert "..., 997, 998, 999], shape=[1000]" in repr(ts.arange(1000))


def test_errors_are_typed(cpu, tmp_path):
    x = ts.ones((1, 1, 2, 8))
    for error, text, call in [
        (ts.ArgumentError, "matmul", lambda: x @ x),
        (ts.ArgumentError, "'none', 'tanh'", lambda: ts.gelu(x, approximate="fast")),
        (ts.ArgumentError, "tpu", lambda: x.to("tpu")),
        (ts.ArgumentError, "bottom_right", lambda: ts.attention(x[:, :, :1], x, x, causal=True)),
        (ts.ArgumentError, "zeros: .* at most 10 axes", lambda: ts.zeros((1,) * 11)),
        (ts.ArgumentError, "reshape: .* at most 10 axes", lambda: x.reshape((1,) * 10 + (16,))),
        (ts.ArgumentError, "tensor: .* at most 10 axes", lambda: ts.tensor(np.ones((1,) * 11))),
        (ts.ArgumentError, "from_dlpack: .* 10 axes", lambda: ts.from_dlpack(np.ones((1,) * 11))),
        (ts.DeviceError, "cuda", lambda: ts.zeros(1, device="cuda:63")),
        (ts.OutOfMemoryError, "memory", lambda: ts.empty(2**50)),
        (ts.UnsupportedError, "host", lambda: ts.compile(lambda y: y.sum().item())(x)),
        (ts.FileError, "absent", lambda: ts.load(tmp_path / "absent\udcff")),
    ]:
        with pytest.raises(error, match=text):
            call()


def test_what_could_be_misread_is_a_type_error(cpu):
    x = ts.ones(2)
    for call in [
        lambda: ts.zeros((2,), 3),
        lambda: x.to(1),
        lambda: ts.tensor([1], "float32"),
        lambda: x + np.ones(2),
        lambda: np.ones(2) * x,
    ]:
        with pytest.raises(TypeError):
            call()


def test_only_a_tensor_of_no_axes_stands_for_an_int(cpu):
    array = np.arange(6).reshape(3, 2)
    assert array[ts.tensor([1])].tolist() == [[2, 3]]
    assert array[ts.tensor(1)].tolist() == [2, 3]
    assert list(range(ts.tensor(2))) == [0, 1]
    with pytest.raises(TypeError, match="no axes"):
        range(ts.tensor([2]))


@pytest.mark.parametrize("make", [ts.empty, ts.zeros, ts.ones, ts.rand, ts.randn])
def test_each_size_may_be_an_argument(cpu, make):
    x = make(2, 3, 4, dtype=ts.float16, requires_grad=True)
    assert (x.shape, x.dtype, x.requires_grad) == ((2, 3, 4), ts.float16, True)
    assert (make(2, 3).shape, make(2, 3).dtype) == ((2, 3), ts.float32)
    assert (make(2, ts.float16).shape, make(2, ts.float16).dtype) == ((2,), ts.float16)


def test_to_takes_a_device_and_a_dtype_or_another_tensor(device):
    x = ts.ones(2, device="cpu")
    for moved in x.to(device, ts.float16), x.to(ts.ones(1, ts.float16)):
        assert (moved.dtype, moved.device, moved.tolist()) == (ts.float16, device, [1, 1])


def test_the_limits_of_dtypes(cpu):
    for name, dtype in ts.DType.__members__.items():
        theirs = getattr(torch, name.replace("e4m3", "e4m3fn"))
        if theirs.is_floating_point:
            for field in "bits", "eps", "max", "min", "tiny", "smallest_normal":
                assert getattr(ts.finfo(dtype), field) == getattr(torch.finfo(theirs), field)
        elif name != "bool":
            for field in "bits", "max", "min":
                assert getattr(ts.iinfo(dtype), field) == getattr(torch.iinfo(theirs), field)
    for limits in ts.finfo, ts.iinfo:
        with pytest.raises(ts.ArgumentError, match="but got"):
            limits(ts.bool)


def test_files(device, tmp_path):
    path = tmp_path / "weights.safetensors"
    ts.save(path, {"w": ts.tensor([[1, 2]], ts.bfloat16).T}, {"by": "test"})
    loaded = ts.load(str(path))["w"]
    assert (loaded.tolist(), loaded.dtype, loaded.device) == ([[1], [2]], ts.bfloat16, device)
    assert ts.load_metadata(path) == {"by": "test"}


def test_streams_nest_and_order_their_work(device):
    first, second = ts.Stream(device), ts.Stream()
    outer = ts.current_stream().native_handle
    x = ts.ones(1000)
    with first as entered, pytest.raises(KeyError):
        assert entered is first
        x += 1
        with second:
            x *= 3
            raise KeyError
    assert ts.current_stream().native_handle == outer
    assert x.tolist() == [6] * 1000


def test_a_setting_holds_in_its_scope_and_thread_alone(cpu):
    # A compiled function traces again exactly when the settings are new to it.
    traces = []
    probe = ts.compile(lambda: traces.append(None))
    with ts.precision("tf32"):
        probe()
        thread = threading.Thread(target=probe)
        thread.start()
        thread.join()
        assert len(traces) == 2
    probe()
    assert len(traces) == 2
    ts.kernel_path("simt")(probe)()
    assert len(traces) == 3


def test_exact_precision_is_the_default_and_outranks_a_scope(device):
    a, b = ts.full((128, 128), 1 + 2**-12), ts.ones((128, 128))
    assert (a @ b)[0, 0].item() == 128.03125
    with ts.precision("tf32"):
        assert ts.matmul(a, b, precision="exact")[0, 0].item() == 128.03125


def test_other_threads_run_during_an_operation(cpu):
    x = ts.ones((256, 256))
    start, has_run = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: (start.wait(), has_run.set()))
    thread.start()
    interval = sys.getswitchinterval()
    # Now the GIL changes hands only when it is let go.
    sys.setswitchinterval(1000)
    try:
        start.set()
        assert any((x @ x).ndim and has_run.is_set() for _ in range(10_000))
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_nothing_is_left_behind_at_exit():
    """In development mode, the bindings list each object that outlives the interpreter."""
    program = """
import numpy, tenslet as ts
ts.set_default_device("cpu")
model = ts.nn.Sequential(ts.nn.Linear(2, 2))
model.run = ts.compile(lambda x, module: {"y": module(x), "module": module})
shared = numpy.from_dlpack(model.run(ts.from_dlpack(numpy.ones(2, "f")), model)["y"])
with ts.Stream(), ts.precision("tf32"):
    kept = ts.from_dlpack(numpy.ones(2))
"""
    environment = os.environ | {"PYTHONPATH": str(Path(ts.__file__).parents[1])}
    command = [sys.executable, "-X", "dev", "-c", program]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_generator_can_be_put_back(device):
    state = ts.rng_state(device)
    drawn = ts.rand((5,), device=device).tolist()
    assert ts.rand((5,), device=device).tolist() != drawn
    ts.set_rng_state(state.to("cpu"), device)
    assert ts.rand((5,), device=device).tolist() == drawn


@pytest.mark.parametrize("operation", [operator.add, operator.eq, operator.ne, operator.lt])
def test_an_array_is_never_an_operand(operation):
    tensor, array = ts.ones((3,), device="cpu"), np.ones(3, np.float32)
    for operands in (tensor, array), (array, tensor):
        with pytest.raises(TypeError):
            operation(*operands)


@pytest.mark.parametrize("dtype", [ts.int64, ts.uint64])
def test_a_long_integer_fills_a_tensor_exactly(device, dtype):
    x = ts.full(2, 2**63 - 1, dtype)
    x[1] = 2**60 + 1
    assert x.tolist() == [2**63 - 1, 2**60 + 1]


@pytest.mark.parametrize("start", [0, 1])
def test_any_byte_but_zero_is_true(device, start):
    array = np.array([2, 0, 255, 1] * 4, np.uint8)[start:]
    x = ts.from_dlpack(array.view(bool)).to(device)
    ones = (array != 0).astype(int).tolist()
    assert (x * 1).tolist() == ones
    assert x.to(ts.int64).tolist() == ones
    assert x.sum().item() == sum(ones)


def test_ctrl_c_stops_a_save_and_leaves_the_old_file(cpu, tmp_path):
    # A process that was started in the background ignores the signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    path = tmp_path / "weights.safetensors"
    ts.save(path, {"old": ts.ones(1)})
    # Both are called from C, so the interpreter itself has no chance to raise between them.
    calls = _thread.interrupt_main, functools.partial(ts.save, str(path), {"new": ts.ones(1)})
    with pytest.raises(KeyboardInterrupt):
        list(map(operator.call, calls))
    assert list(ts.load(path)) == ["old"]
    assert list(tmp_path.iterdir()) == [path]
