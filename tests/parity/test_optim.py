"""Optimizers, clipping and loss scaling against torch.optim in float64."""

import inspect

import pytest
import tenslet as ts
import torch
from parity import to_tenslet, to_torch

SHAPES = [(30, 50), (7,), (), (3, 700)]

CASES = [
    ("SGD", {}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.02, "betas": (0.8, 0.7), "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.1, "weight_decay": 0.3, "amsgrad": True, "maximize": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "eps": 1e-3, "weight_decay": 0.1, "momentum": 0.8}),
    ("RMSprop", {"centered": True, "maximize": True}),
    ("Adagrad", {}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.2, "weight_decay": 0.1, "initial_accumulator_value": 1}),
]


class Twins:
    """The same parameters on both sides."""

    def __init__(self):
        self.generator = torch.Generator().manual_seed(0)
        values = [self.draw(shape) for shape in SHAPES]
        self.ours = [to_tenslet(value) for value in values]
        self.theirs = [value.double() for value in values]

    def draw(self, shape):
        return torch.randn(shape, generator=self.generator)

    def draw_gradients(self, without=None, scale=1):
        for at, (ours, theirs) in enumerate(zip(self.ours, self.theirs, strict=True)):
            gradient = self.draw(theirs.shape)
            ours.grad = None if at == without else to_tenslet(gradient * scale)
            theirs.grad = None if at == without else gradient.double()

    def assert_close(self):
        for ours, theirs in zip(self.ours, self.theirs, strict=True):
            assert_close(ours, theirs)


def assert_close(ours, theirs):
    torch.testing.assert_close(to_torch(ours).double(), theirs, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("name", "settings"), CASES)
def test_ten_steps(device, name, settings, compiled):
    twins = Twins()
    ours = getattr(ts.optim, name)(twins.ours, **settings)
    theirs = getattr(torch.optim, name)(twins.theirs, **settings)
    step = ts.compile(ours.step) if compiled else ours.step
    for number in range(10):
        twins.draw_gradients(without=1 if number % 3 == 0 else None)
        step()
        theirs.step()
    twins.assert_close()

    state = ours.state_dict()
    for position, slots in theirs.state_dict()["state"].items():
        for key, value in slots.items():
            if key == "step":
                assert state["group.0.steps"][position].item() == value
            else:
                assert_close(state[f"state.{position}.{key}"], value)


@pytest.mark.parametrize("name", sorted({name for name, _ in CASES}))
def test_signatures_are_pytorchs(name):
    ours = inspect.signature(getattr(ts.optim, name)).parameters
    theirs = inspect.signature(getattr(torch.optim, name)).parameters
    assert list(ours) == [key for key in theirs if key in ours]
    assert all(parameter.default == theirs[key].default for key, parameter in ours.items())


def test_groups_clipping_and_a_schedule(device):
    def groups(parameters):
        return [{"params": parameters[:1]}, {"params": parameters[1:], "lr": 0.1, "eps": 0.01}]

    twins = Twins()
    ours = ts.optim.AdamW(groups(twins.ours), lr=0.01)
    theirs = torch.optim.AdamW(groups(twins.theirs), lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(theirs, 10)

    @ts.compile
    def step():
        factor = ts.optim.cosine_schedule(ours.steps, total_steps=10)
        return ours.step(max_grad_norm=2, lr_factor=factor)

    for _ in range(10):
        twins.draw_gradients()
        assert_close(step(), torch.nn.utils.clip_grad_norm_(twins.theirs, 2))
        theirs.step()
        schedule.step()
    twins.assert_close()


def test_clip_grad_norm(device):
    twins = Twins()
    twins.draw_gradients(without=2)
    norm = ts.optim.clip_grad_norm(iter(twins.ours), 3)
    assert_close(norm, torch.nn.utils.clip_grad_norm_(twins.theirs, 3))
    assert_close(twins.ours[0].grad, twins.theirs[0].grad)
    assert ts.optim.grad_norm(twins.ours).item() == pytest.approx(3)


def test_a_loss_scaler_skips_and_recovers(device):
    twins = Twins()
    ours, theirs = ts.optim.Adam(twins.ours, lr=0.1), torch.optim.Adam(twins.theirs, lr=0.1)
    scaler = ts.optim.LossScaler(init_scale=8, growth_interval=2)
    for number, scale in enumerate([8, 8, 16, 8, 8, 16]):
        assert scaler.scale(ts.ones(())).item() == scaler.current_scale.item() == scale
        twins.draw_gradients(scale=scale)
        if number == 2:
            twins.ours[3].grad[2, 699] = float("inf")
        else:
            theirs.step()
        assert ts.isfinite(scaler.step(ours)).item() == (number != 2)
    twins.assert_close()


def test_lamb_and_its_state(device, tmp_path):
    weight = ts.tensor([3.0, 4.0])
    weight.grad = ts.tensor([2.0, -2.0])
    optimizer = ts.optim.Lamb([weight], lr=0.1)
    assert optimizer.step() is None
    assert weight.tolist() == pytest.approx([2.646447, 4.353553])

    ts.save(tmp_path / "state.safetensors", optimizer.to("cpu").state_dict())
    resumed = ts.optim.Lamb([weight])
    resumed.load_state_dict(ts.load(tmp_path / "state.safetensors"))
    assert (resumed.lr, resumed.steps.item(), str(resumed.device)) == (0.1, 1, device)
    resumed.zero_grad()
    assert weight.grad is None


def test_the_rate_reads_back_as_it_was_set(cpu):
    optimizer = ts.optim.SGD([ts.ones(2)], lr=3e-4)
    optimizer.lr *= 0.1
    assert optimizer.lr == 3e-5
    assert optimizer.add_group(ts.ones(2), lr=0.5) == 1
    assert optimizer.get_lr(1) == 0.5
    with pytest.raises(ts.ArgumentError, match="rates differ"):
        optimizer.lr *= 2
    optimizer.lr = ts.tensor(0.25)
    assert optimizer.lr == 0.25


def test_mistakes_are_named(cpu):
    weight = ts.ones(2)
    with pytest.raises(ts.ArgumentError, match="no parameters"):
        ts.optim.SGD([])
    with pytest.raises(ts.ArgumentError, match="betas must be in"):
        ts.optim.Adam([weight], betas=(0.9, 1))
    with pytest.raises(ts.ArgumentError, match="'momentum' is not among"):
        ts.optim.Adam([{"params": [weight], "momentum": 0.9}])
    with pytest.raises(ts.ArgumentError, match="needs 'params'"):
        ts.optim.Adam([{"params": [weight]}, {"lr": 0.1}])
    with pytest.raises(TypeError, match="lr cannot be 'fast'"):
        ts.optim.Adam([weight], lr="fast")
    with pytest.raises(TypeError, match="expected tensors, but got str"):
        ts.optim.Adam({"weight": weight})
