"""tenslet.compile on Python's kinds of arguments and results."""

import collections
import dataclasses
import gc
import json
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tenslet as ts

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Batch:
    x: ts.Tensor
    name: str


def test_nested_arguments_and_results(device):
    traces = []

    @ts.compile
    def function(pair, batch, *, options):
        """Its own words."""
        traces.append(None)
        y = (pair.first + pair.second[0]) * options["gain"] + batch.x
        return {"y": [y, (None, 2.5)], "batch": Batch(-y, batch.name), "dtype": y.dtype}

    for value in 1.0, 2.0:
        x = ts.full(2, value)
        result = function(Pair(x, [x + 1]), Batch(x * 10, "b"), options={"gain": 2})
        assert result["y"][0].tolist() == [14 * value + 2] * 2
        assert result["batch"].x.tolist() == [-14 * value - 2] * 2
        assert (result["y"][1], result["batch"].name, result["dtype"]) == (
            (None, 2.5),
            "b",
            x.dtype,
        )
    assert len(traces) == 1
    assert function.__doc__ == "Its own words."


def test_equal_numbers_of_other_types_trace_again(cpu):
    identity = ts.compile(lambda value: value)
    for value in 1, 1.0, True, 0.0, -0.0, float("nan"), "1", [1], (1,), *range(300), 1:
        assert repr(identity(value)) == repr(value)


def test_it_fuses_and_sees_updates_in_place(device):
    weight = ts.ones(4)
    function = ts.compile(lambda x: ts.relu(x * weight + 1))
    x = ts.arange(4.0)
    function(x)
    weight *= 2
    before = ts.stats().launches
    y = function(x)
    assert ts.stats().launches - before == 1
    assert y.tolist() == [1, 3, 5, 7]
    assert function.dump(x)


def test_what_a_replay_could_not_follow_is_refused(cpu):
    for value in np.ones(2), {1}, object():
        with pytest.raises(ts.ArgumentError, match="cannot take"):
            ts.compile(lambda _: None)(value)


def test_an_exception_passes_through_and_leaves_no_trace_open(cpu):
    @ts.compile
    def function(x):
        raise KeyError(repr(x))

    with pytest.raises(KeyError, match=r"<traced>, shape=\[2\]"):
        function(ts.ones(2))
    assert ts.ones(2).sum().item() == 2


def test_a_method_has_plans_for_each_instance_and_frees_them(cpu):
    class Scale(ts.nn.Module):
        def __init__(self, gain):
            super().__init__()
            self.gain = ts.full(1000, gain)

        @ts.compile
        def forward(self, x):
            return self.gain * x, self

    gc.collect()
    x = ts.ones(1)
    before = ts.stats().bytes_in_use
    double, triple = Scale(2), Scale(3)
    assert [double(x)[0][0].item(), triple(x)[0][0].item()] == [2, 3]
    watcher = weakref.ref(double)
    del double, triple
    gc.collect()
    assert watcher() is None
    assert ts.stats().bytes_in_use == before


def test_threads_trace_and_replay_at_once(device):
    function = ts.compile(lambda x, gain: x * gain + 1)

    def work(number):
        with ts.Stream():
            return function(ts.tensor([number, 0.0]), number % 5).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(100))) == [[n * (n % 5) + 1, 1] for n in range(100)]


def test_profile(device, tmp_path):
    total = ts.zeros((4,), device=device)
    step = ts.compile(lambda: total.copy_(total + 1))
    profile = ts.profile(step, repeats=2)
    assert total.tolist() == [profile.calls] * 4 == [5] * 4
    assert [kernel.kind for kernel in profile.kernels] == ["map"]
    assert profile.kernels[0].name in str(profile)
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["cat"] for event in events if event["ph"] == "X"] == ["map"]
    with pytest.raises(ZeroDivisionError):
        ts.profile(lambda: 1 / 0)


def test_warm_up(device):
    total = ts.zeros((), device=device)
    add = ts.compile(lambda x: total.copy_(total + x.sum()))
    ts.warm_up(1, 20, lambda size: add(ts.ones((size,), device=device)))
    assert total.item() == 0
    compiles = ts.stats(device).compiles
    for size in range(1, 21):
        add(ts.ones((size,), device=device))
    assert (total.item(), ts.stats(device).compiles) == (210, compiles)
    with pytest.raises(ZeroDivisionError):
        ts.warm_up(0, 3, lambda size: 1 / size)
