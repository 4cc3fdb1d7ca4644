"""ResNets with random weights against transformers, in float64. Nothing is downloaded."""

import copy

import pytest
import tenslet as ts
import torch
from parity import tenslet_dtype, to_tenslet, to_torch

transformers = pytest.importorskip("transformers")

SMALL = {"embedding_size": 16, "hidden_sizes": [32, 64], "depths": [2, 2], "num_labels": 5}
KINDS = {
    "bottleneck": {},
    "basic": {"layer_type": "basic", "downsample_in_first_stage": True},
    "early_stride": {"downsample_in_bottleneck": True, "num_channels": 1},
}


def random_model(**settings):
    """Each norm has values of its own. The last of a branch is small, as it is after training."""
    torch.manual_seed(0)
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(**settings))
    for name, tensor in model.state_dict().items():
        if name.endswith(("normalization.weight", "running_var")):
            tensor.uniform_(0.5, 1.5).mul_(0.2 if "layer.2.normalization.w" in name else 1)
        elif name.endswith(("normalization.bias", "running_mean")):
            tensor.normal_(std=0.1)
    return model.eval()


def error_of(got, want):
    return float((to_torch(got).double() - want).norm() / want.norm())


@pytest.fixture(scope="module")
def resnet_50(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resnet-50")
    model = random_model(num_labels=1000)
    model.save_pretrained(folder)
    pixels = torch.randn(2, 3, 224, 224)
    with torch.no_grad():
        return folder, pixels, model.double()(pixels.double()).logits


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
def test_resnet_50(resnet_50, dtype, tolerance, device):
    if ts.describe(device).is_software and dtype != torch.float32:
        pytest.skip("once is slow enough on a software adapter")
    folder, pixels, logits = resnet_50
    model = ts.models.ResNet.load(folder, dtype=tenslet_dtype(dtype))
    with ts.no_grad():
        assert error_of(ts.compile(model)(to_tenslet(pixels)), logits) < tolerance


@pytest.mark.parametrize(
    ("kind", "training", "compiled"),
    [
        ("bottleneck", True, True),
        ("bottleneck", False, True),
        ("basic", True, True),
        ("early_stride", True, False),
    ],
)
def test_gradients_and_running_statistics(kind, training, compiled, tmp_path, device):
    theirs = random_model(**SMALL, **KINDS[kind])
    theirs.save_pretrained(tmp_path)
    ours = ts.models.ResNet.load(tmp_path)
    ours.train(training)
    pixels, targets = torch.randn(6, theirs.config.num_channels, 40, 36), torch.arange(6) % 5
    want = theirs.double().train(training)(pixels.double(), labels=targets).loss
    want.backward()

    def step(x, y):
        loss = ts.cross_entropy(ours(x), y)
        loss.backward()
        return loss.detach()

    loss = (ts.compile(step) if compiled else step)(to_tenslet(pixels), to_tenslet(targets))
    assert error_of(loss, want.detach()) < 1e-5
    state = ours.state_dict()
    assert state.keys() == theirs.state_dict().keys()
    for name, parameter in theirs.named_parameters():
        assert error_of(state[name].grad, parameter.grad) < 1e-4, name
    for name, buffer in theirs.named_buffers():
        torch.testing.assert_close(to_torch(state[name]), buffer.to(to_torch(state[name]).dtype))


def test_bfloat16_gradients_are_as_close_as_pytorchs(tmp_path, device):
    rounded = random_model(**SMALL).bfloat16().train()
    rounded.save_pretrained(tmp_path)
    exact = copy.deepcopy(rounded).double()
    pixels, targets = torch.randn(16, 3, 48, 48).bfloat16(), torch.arange(16) % 5
    for model in exact, rounded:
        model(pixels.to(model.dtype), labels=targets).loss.backward()

    ours = ts.models.ResNet.load(tmp_path, dtype=ts.bfloat16)
    ours.train()
    step = ts.compile(lambda x, y: ts.cross_entropy(ours(x), y).backward())
    step(to_tenslet(pixels), to_tenslet(targets))

    def distance(gradient_of):
        parts = [(gradient_of(name) - p.grad).flatten() for name, p in exact.named_parameters()]
        return torch.cat(parts).norm()

    state = ours.state_dict()
    allowed = 1.5 * distance(lambda name: rounded.get_parameter(name).grad)
    assert distance(lambda name: to_torch(state[name].grad)) < allowed


def test_transformers_opens_what_is_saved(tmp_path, cpu):
    labels = ["café", 'a "quoted" one', "third"]
    config = ts.models.ResNetConfig(stem_width=8, widths=[16, 32], depths=[1, 2], labels=labels)
    ours = ts.models.ResNet(config)
    pixels = torch.randn(4, 3, 32, 32)
    ours(to_tenslet(pixels))
    ours.eval()
    ours.save(tmp_path / "new")

    theirs, faults = transformers.AutoModelForImageClassification.from_pretrained(
        tmp_path / "new", output_loading_info=True
    )
    assert not any(faults.values())
    assert theirs.config.id2label == dict(enumerate(labels))
    assert error_of(ours(to_tenslet(pixels)).detach(), theirs(pixels).logits.detach()) < 1e-5
    tuned = ts.models.ResNet.load(tmp_path / "new", labels=["no", "yes"])
    assert tuned(to_tenslet(pixels)).shape == (4, 2)


def test_fp8_is_not_saved_over_a_folder_that_opens(tmp_path, cpu):
    model = ts.models.ResNet(ts.models.ResNetConfig(stem_width=8, widths=[16], depths=[1]))
    model.save(tmp_path)
    with pytest.raises(ts.UnsupportedError, match="before to_fp8"):
        model.to_fp8().save(tmp_path)
    ts.models.ResNet.load(tmp_path)
