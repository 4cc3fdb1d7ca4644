"""Whatever is changed between two calls takes effect, eagerly and compiled."""

import collections
import copy
import cProfile
import dataclasses
import functools
import gc
import sys
import threading
import types
import weakref

import numpy as np
import pytest
import tenslet as ts

GAIN = 1


class Scale(ts.nn.Module):
    def __init__(self, scale=1):
        super().__init__()
        self.scale = scale
        self.extra = None

    def forward(self, x):
        return x * self.scale if self.extra is None else self.extra(x)


class Adapter(ts.nn.Module):
    def __init__(self, base, scale):
        super().__init__()
        self.base = base
        self.scale = scale

    def forward(self, x, **options):
        return self.base(x, **options) * self.scale


@dataclasses.dataclass(slots=True)
class Slotted:
    gain: float = 1


def make_state():
    class Holder:
        shared = 1
        large = np.ones((2, 100_000))

        def __init__(self):
            self.gain = 1
            self.tensor = ts.ones(1)
            self.table = {"gain": 1}
            self.gains = [1]
            self.array = np.ones(1)
            self.slotted = Slotted()
            self.parts = [types.SimpleNamespace(gain=1)]
            self.layers = ts.nn.Sequential(Scale(), ts.nn.Dropout(0))
            self.function = ts.relu
            self.user_dict = collections.UserDict(gain=1)
            self.chain = collections.ChainMap({}, self.table)
            self.proxy = types.MappingProxyType(self.table)
            self.local = threading.local()
            self.local.gain = 1
            self.cached = functools.cache(lambda: Slotted())
            self.bounded = functools.lru_cache(lambda: {"gain": 1})
            self.cached(), self.bounded()

        @property
        def first(self):
            return self.parts[0]

    return Holder()


def through_a_local(state):
    part = state.parts[-1]
    return part.gain


def by_keyword(state):
    match state.slotted:
        case Slotted(gain=gain):
            return gain


def by_position(state):
    match state.slotted:
        case Slotted(gain):
            return gain


def set_slot(state):
    state.slotted.gain = 5


def set_gain(state):
    state.gain = 5


def set_part(state):
    state.parts[0].gain = 5


CHANGES = {
    "attribute": (lambda s: s.gain, set_gain),
    "named attribute": (lambda s: getattr(s, "absent", 1), lambda s: setattr(s, "absent", 5)),
    "computed name": (lambda s: getattr(s, "".join("gain")), set_gain),
    "class attribute": (lambda s: s.shared, lambda s: setattr(type(s), "shared", 5)),
    "shadowed class attribute": (lambda s: s.shared, lambda s: setattr(s, "shared", 5)),
    "tensor": (lambda s: s.tensor, lambda s: setattr(s, "tensor", ts.full(1, 5))),
    "item": (lambda s: s.table["gain"], lambda s: s.table.update(gain=5)),
    "get": (lambda s: s.table.get("new", 1), lambda s: s.table.update(new=5)),
    "element": (lambda s: s.gains[-1], lambda s: s.gains.append(5)),
    "whole list": (lambda s: sum(s.gains), lambda s: s.gains.append(4)),
    "array": (lambda s: float(s.array[0]), lambda s: s.array.fill(5)),
    "large array": (lambda s: float(s.large[1, 2]), lambda s: s.large.fill(5)),
    "slot": (lambda s: s.slotted.gain, set_slot),
    "asdict": (lambda s: dataclasses.asdict(s.slotted)["gain"], set_slot),
    "copy": (lambda s: copy.copy(s.parts[0]).gain, set_part),
    "match by keyword": (by_keyword, set_slot),
    "match by position": (by_position, set_slot),
    "UserDict": (lambda s: s.user_dict["gain"], lambda s: s.user_dict.update(gain=5)),
    "UserDict.get": (lambda s: s.user_dict.get("gain"), lambda s: s.user_dict.update(gain=5)),
    "ChainMap": (lambda s: s.chain["gain"], lambda s: s.chain.update(gain=5)),
    "proxy": (lambda s: s.proxy["gain"], lambda s: s.table.update(gain=5)),
    "thread's own": (lambda s: s.local.gain, lambda s: setattr(s.local, "gain", 5)),
    "cache": (lambda s: s.cached().gain, lambda s: setattr(s.cached(), "gain", 5)),
    "lru_cache": (lambda s: s.bounded()["gain"], lambda s: s.bounded().update(gain=5)),
    "comprehension": (lambda s: sum(part.gain for part in s.parts), set_part),
    "local": (through_a_local, set_part),
    "property": (lambda s: s.first.gain, set_part),
    "branch": (lambda s: (s.parts[0] if s.gain else s).gain, set_part),
    "child's attribute": (
        lambda s: s.layers(ts.ones(1)),
        lambda s: setattr(s.layers[0], "scale", 5),
    ),
    "None to a layer": (
        lambda s: s.layers(ts.ones(1)),
        lambda s: setattr(s.layers[0], "extra", Scale(5)),
    ),
    "append": (lambda s: s.layers(ts.ones(1)), lambda s: s.layers.append(Scale(5))),
    "insert": (lambda s: s.layers(ts.ones(1)), lambda s: s.layers.insert(0, Scale(5))),
    "replace": (lambda s: s.layers(ts.ones(1)), lambda s: s.layers.__setitem__(1, Scale(5))),
    "function": (
        lambda s: s.function(ts.ones(1)),
        lambda s: setattr(s, "function", lambda x: 5 * x),
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_compiled_function_sees_what_it_read_change(cpu, name):
    read, change = CHANGES[name]
    state, traces = make_state(), []

    @ts.compile
    def function(x):
        traces.append(None)
        return x * read(state)

    assert [function(ts.ones(size)).tolist()[0] for size in (1, 2, 1)] == [1, 1, 1]
    change(state)
    assert [function(ts.ones(size)).tolist()[0] for size in (1, 2, 1)] == [5, 5, 5]
    assert len(traces) == 4


def test_a_computed_name_in_a_python_module_leaves_its_imports_alone(cpu):
    settings, imported, traces = types.ModuleType("settings"), types.ModuleType("imported"), []
    settings.gain, settings.imported, imported.count = 1, imported, 0

    @ts.compile
    def function(x):
        traces.append(None)
        return getattr(ts, "".join("relu"))(x * getattr(settings, "".join("gain")))

    for imported.count, settings.gain in enumerate((1, 1, 5)):
        assert function(ts.ones(1)).item() == settings.gain
    assert len(traces) == 2


def test_a_compiled_module_sees_its_attributes_and_globals(cpu, monkeypatch):
    module = Scale()
    run, by_global = ts.compile(module), ts.compile(lambda layer, x: layer(x) * GAIN)
    assert (run(ts.ones(1)).item(), by_global(module, ts.ones(1)).item()) == (1, 1)
    module.scale = 5
    assert (run(ts.ones(1)).item(), by_global(module, ts.ones(1)).item()) == (5, 5)
    monkeypatch.setitem(globals(), "GAIN", 2)
    assert by_global(module, ts.ones(1)).item() == 10


def test_a_flag_that_a_helper_sets_is_followed(cpu):
    class Centre(ts.nn.Module):
        def __init__(self):
            super().__init__()
            self.ready = False
            self.add_buffer("mean", ts.zeros(1))

        def calibrate(self, x):
            self.mean.copy_(x.mean())
            self.ready = True

        def forward(self, x):
            if not self.ready:
                self.calibrate(x)
            return x - self.mean

    module = Centre()
    run = ts.compile(module)
    for _ in range(2):
        assert [run(ts.full(1, value)).item() for value in (1, 5, 9)] == [0, 4, 8]
        module.ready = False


def test_a_value_that_only_one_branch_assigns_is_followed(cpu):
    state = types.SimpleNamespace(gain=1)

    def advance():
        state.gain = 5

    @ts.compile
    def function(x, resets=False):
        if resets:
            state.gain = 0
        y = x * state.gain
        advance()
        return y

    assert [function(ts.ones(1)).item() for _ in range(2)] == [1, 5]


def test_a_count_that_a_helper_reads_is_followed(cpu):
    state = types.SimpleNamespace(calls=0)

    def scaled(x):
        return x * state.calls

    @ts.compile
    def function(x):
        state.calls += 1
        return scaled(x)

    assert [function(ts.ones(1)).item() for _ in range(3)] == [1, 2, 3]


@pytest.mark.parametrize("wrap", [lambda module: module, ts.nn.Sequential])
@pytest.mark.parametrize("is_on_class", [False, True])
def test_a_compiled_module_runs_its_new_forward(cpu, wrap, is_on_class):
    module = type("Derived", (Scale,), {})()
    run = ts.compile(wrap(module))
    assert run(ts.ones(1)).item() == 1
    (type(module) if is_on_class else module).forward = lambda *arguments: arguments[-1] * 7
    assert run(ts.ones(1)).item() == 7


def test_a_module_that_a_function_imports_is_followed(cpu, monkeypatch, tmp_path):
    (tmp_path / "late_settings.py").write_text("gain = 1\n")
    monkeypatch.syspath_prepend(tmp_path)

    @ts.compile
    def whole(x):
        import late_settings

        return x * late_settings.gain

    @ts.compile
    def part(x):
        from late_settings import gain

        return x * gain

    for gain in 1, 5, 7:
        assert (whole(ts.ones(1)).item(), part(ts.ones(1)).item()) == (gain, gain)
        sys.modules["late_settings"].gain = 5 if gain == 1 else 7
    del sys.modules["late_settings"]


def test_an_object_that_the_trace_caches_is_followed(cpu):
    settings = functools.cache(lambda: Slotted())
    run = ts.compile(lambda x: x * settings().gain)
    assert run(ts.ones(1)).item() == 1
    settings().gain = 5
    assert run(ts.ones(1)).item() == 5
    settings.cache_clear()
    assert run(ts.ones(1)).item() == 1


def test_the_whole_of_a_large_array_must_be_read_only(cpu):
    large = np.ones(200_000)
    assert ts.compile(lambda x: x * large.size)(ts.ones(1)).item() == 200_000
    run = ts.compile(lambda x: x * float(large.sum()))
    with pytest.raises(ts.UnsupportedError, match="ndarray of more than 1 MiB"):
        run(ts.ones(1))
    large.setflags(write=False)
    assert run(ts.ones(1)).item() == 200_000


def test_a_new_optimizer_steps_and_the_old_one_is_freed(device):
    weight = ts.zeros(1).requires_grad_()
    opt = ts.optim.SGD([weight], lr=1)

    @ts.compile
    def step():
        opt.zero_grad()
        weight.sum().backward()
        opt.step()

    step()
    old = weakref.ref(opt)
    opt = ts.optim.SGD([weight], lr=10)
    step()
    gc.collect()
    assert (weight.item(), old()) == (-11, None)


def test_what_a_function_does_not_read_causes_no_trace(cpu):
    class Loop(ts.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = Scale()
            self.opt = ts.optim.SGD([ts.ones(1).requires_grad_()], lr=1)
            self.step = self.traces = 0
            self.history = []
            self._mask = None

        @ts.compile
        def forward(self, x):
            self.traces += 1
            self.opt.step()
            if self._mask is None:
                self._mask = ts.ones(1)
            self._parts = []
            self._parts.append(Scale(2)(self.layer(x)) * self._mask)
            return ts.concat(self._parts)

    loop = Loop()
    for scale in 1, 2.5, 1, 2.5:
        loop.step += 1
        loop.history.append(scale)
        assert loop(ts.ones(1)).item() == 2
    assert loop.traces == 1


def test_an_earlier_value_finds_its_plan_again(cpu):
    module, traces = Scale(), []
    run = ts.compile(lambda x: (traces.append(None), module(x))[1])
    for text in "1.5", "2.5", "1.5", "2.5":
        module.scale = float(text)
        assert run(ts.ones(1)).item() == module.scale
    assert len(traces) == 2


def test_a_count_that_the_result_depends_on_is_followed(cpu):
    count = 0

    @ts.compile
    def function(x):
        nonlocal count
        count += 1
        return x * count

    assert [function(ts.ones(1)).item() for _ in range(3)] == [1, 2, 3]


def test_a_profiler_outlives_a_trace(cpu):
    with cProfile.Profile() as profiler:
        ts.compile(Scale())(ts.ones(1))
        assert sys.getprofile() is profiler or sys.version_info >= (3, 12)


OPTIONS = [
    (lambda **o: ts.nn.Dropout(**{"p": 1, **o}), {"p": 0}, (4,)),
    (lambda **o: ts.nn.LayerNorm(4, **o), {"eps": 0.3}, (2, 4)),
    (lambda **o: ts.nn.RMSNorm(4, **o), {"eps": 0.3}, (2, 4)),
    (lambda **o: ts.nn.BatchNorm2d(2, **o), {"eps": 0.3, "momentum": 1}, (2, 2, 3, 3)),
    (lambda **o: ts.nn.Conv1d(2, 2, 2, **o), {"stride": 2, "padding": 1}, (1, 2, 6)),
    (lambda **o: ts.nn.Conv2d(2, 2, 2, **o), {"stride": (2, 1), "dilation": (2, 2)}, (1, 2, 6, 6)),
    (lambda **o: ts.nn.MultiHeadAttention(4, 2, **o), {"dropout": 1}, (3, 4)),
    (
        lambda **o: ts.nn.EncoderBlock(4, 2, 8, **o),
        {"eps": 0.3, "norm_first": False, "gelu": "tanh"},
        (3, 4),
    ),
]


@pytest.mark.parametrize("make, options, shape", OPTIONS)
def test_an_option_that_is_set_takes_effect(cpu, make, options, shape):
    layer, twin, x = make(), make(**options), ts.randn(shape)
    run = ts.compile(layer)
    run(x)
    twin.load_state_dict(layer.state_dict())
    for name, value in options.items():
        setattr(layer, name, value)
        assert getattr(layer, name) == value
    for call in run, layer:
        np.testing.assert_allclose(call(x).numpy(), twin(x).numpy(), atol=1e-5)
    for name, value in twin.state_dict().items():
        np.testing.assert_allclose(layer.state_dict()[name].numpy(), value.numpy(), atol=1e-5)


def test_an_option_that_cannot_change_is_refused_by_name(cpu):
    block, conv = ts.nn.EncoderBlock(4, 2, 8), ts.nn.Conv2d(2, 2, 3)
    for layer, name, value in [
        (block, "heads", 1),
        (block, "eps", -1),
        (block, "norm1", 3),
        (block.linear1, "in_features", 3),
        (block.linear1, "forward", ts.relu),
        (conv, "kernel_size", 1),
        (conv, "output_padding", 1),
    ]:
        with pytest.raises(ts.ArgumentError, match=name):
            setattr(layer, name, value)


def tiny_gpt2():
    config = ts.models.Gpt2Config(vocabulary=8, positions=8, width=16, layers=1, heads=2)
    return ts.models.Gpt2(config).eval()


def test_the_parts_of_a_model_refuse_options(cpu):
    model = tiny_gpt2()
    block = model.h[0]
    for part, name, value in [
        (model, "residual_dropout", 0.5),
        (block, "eps", 1),
        (block.attn, "dropout", 0.5),
        (block.attn, "attn_dropout", ts.nn.Dropout(0.5)),
        (block.attn, "heads", 4),
        (block.mlp, "gelu", "tanh"),
    ]:
        with pytest.raises(ts.ArgumentError, match=f"no option '{name}'"):
            setattr(part, name, value)
    block._depth, block.label = 1, "first"
    assert (model.h[0]._depth, model.h[0].label) == (1, "first")


def test_the_steps_of_a_model_follow_what_a_child_reads(cpu, monkeypatch):
    settings, calls = {"gain": 1}, []

    class Gain(Adapter):
        def forward(self, x):
            calls.append(None)
            return super().forward(x) * settings["gain"] * GAIN

    model = tiny_gpt2()
    model.ln_f = Gain(model.ln_f, 1)
    decoder = model.Decoder(model)

    def step():
        decoder.rewind()
        return decoder.feed([1]).numpy()

    first = step()
    count = len(calls)
    np.testing.assert_array_equal(step(), first)
    assert len(calls) == count
    settings["gain"] = 2
    np.testing.assert_allclose(step(), 2 * first, atol=1e-6)
    monkeypatch.setitem(globals(), "GAIN", 2)
    np.testing.assert_allclose(step(), 4 * first, atol=1e-6)
    model.ln_f.scale = 2
    np.testing.assert_allclose(step(), 8 * first, atol=1e-6)


def test_any_module_replaces_a_built_in_child(device):
    block, twin = ts.nn.EncoderBlock(4, 2, 8), ts.nn.EncoderBlock(4, 2, 8)
    twin.load_state_dict(block.state_dict())
    x = ts.randn((3, 4))
    run = ts.compile(lambda x: block(x, causal=True))
    run(x)
    block.self_attn.out_proj = Adapter(block.self_attn.out_proj, 1)
    block.self_attn = Adapter(block.self_attn, 3)
    block.linear2 = Adapter(block.linear2, 1)
    gc.collect()
    run(x)
    block.linear2.scale = 2
    with ts.no_grad():
        for layer, gain in (twin.self_attn.out_proj, 3), (twin.linear2, 2):
            layer.weight *= gain
            layer.bias *= gain
    for result in run(x), block(x, causal=True):
        np.testing.assert_allclose(result.numpy(), twin(x, causal=True).numpy(), atol=1e-5)
    assert type(block.linear2) is Adapter
    assert type(block.linear2.base) is ts.nn.Linear
    assert "self_attn.base.out_proj.base.weight" in block.state_dict()
    block(x).sum().backward()
    assert all(parameter.grad is not None for parameter in block.parameters())

    adapter = weakref.ref(block.linear2)
    block.linear2 = block.linear2.base
    run(x)
    gc.collect()
    assert adapter() is None


def test_a_built_in_layer_runs_its_new_parameters(cpu):
    words, head = ts.nn.Embedding(3, 2), ts.nn.Linear(2, 3)
    run = ts.compile(head)
    run(ts.ones(2))
    head.weight, head.bias = words.weight, None
    assert list(head.state_dict()) == ["weight"]
    np.testing.assert_allclose(run(ts.ones(2)).numpy(), words.weight.numpy().sum(1), atol=1e-6)


def test_a_cycle_through_a_child_is_collected(cpu):
    parent = ts.nn.Sequential(Scale())
    parent[0]._parent = parent
    watcher = weakref.ref(parent)
    del parent
    gc.collect()
    assert watcher() is None
