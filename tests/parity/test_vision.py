"""ViT, DINOv2 and ConvNeXt with random weights against transformers. Nothing is downloaded."""

import json

import numpy as np
import pytest
import tenslet as ts
import torch
from parity import to_tenslet, to_torch
from PIL import Image

transformers = pytest.importorskip("transformers")

BLOCKS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
# By name: how transformers' classes start, the configuration, and the processor with its settings.
KINDS = {
    "vit": (
        "ViT",
        BLOCKS | {"image_size": 32, "intermediate_size": 48, "qkv_bias": False},
        ("ViT", {"size": {"height": 32, "width": 32}}),
    ),
    "vit-oblong": (
        "ViT",
        BLOCKS | {"image_size": [24, 40], "intermediate_size": 48},
        ("ViT", {"size": {"height": 24, "width": 40}}),
    ),
    # Its position embeddings are for larger pictures.
    "dinov2": (
        "Dinov2",
        BLOCKS | {"image_size": 56, "mlp_ratio": 2, "drop_path_rate": 0.1},
        ("Bit", {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}),
    ),
    "dinov2-swiglu": (
        "Dinov2",
        BLOCKS | {"image_size": 32, "use_swiglu_ffn": True, "use_mask_token": False},
        ("DeiT", {"size": {"height": 37, "width": 37}, "crop_size": {"height": 32, "width": 32}}),
    ),
    "convnext": (
        "ConvNext",
        {"hidden_sizes": [8, 16], "depths": [2, 1], "num_stages": 2, "drop_path_rate": 0.1},
        ("ConvNext", {"size": {"shortest_edge": 32}}),
    ),
}


def save_random(folder, kind, ending):
    """Every norm, bias and scale has values of its own."""
    start, settings, (processor_start, processor_settings) = KINDS[kind]
    torch.manual_seed(0)
    config = getattr(transformers, f"{start}Config")(num_labels=5, **settings)
    model = getattr(transformers, start + ending)(config).eval()
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) * (0.3 if parameter.ndim == 1 else 0.1)
    model.save_pretrained(folder)
    processor = getattr(transformers, f"{processor_start}ImageProcessorPil")(**processor_settings)
    processor.save_pretrained(folder)
    return model, processor


def pictures(count):
    random = np.random.default_rng(0)
    return [
        Image.fromarray(random.integers(0, 256, (*random.integers(20, 70, 2), 3), np.uint8))
        for _ in range(count)
    ]


@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_classify(kind, tmp_path, device):
    theirs, processor = save_random(tmp_path, kind, "ForImageClassification")
    images = pictures(3)
    want = theirs(**processor(images, return_tensors="pt")).logits.softmax(1)
    for predictions, scores in zip(ts.models.load(tmp_path).classify(images), want, strict=True):
        assert [each.index for each in predictions] == scores.argsort(descending=True).tolist()
        got = [each.score for each in predictions]
        np.testing.assert_allclose(got, scores.sort(descending=True).values, rtol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_without_a_head_it_embeds(kind, tmp_path, device):
    theirs, processor = save_random(tmp_path, kind, "Model")
    # More than a batch, of both files and arrays.
    images = pictures(40)
    result = theirs(**processor(images, return_tensors="pt"))
    want = result.last_hidden_state[:, 0] if "vit" in kind else result.pooler_output
    for at in range(0, len(images), 3):
        images[at].save(tmp_path / f"{at}.png")
        images[at] = tmp_path / f"{at}.png"
    ours = ts.models.load(tmp_path)
    np.testing.assert_allclose(ours.embed(images).numpy(), want, rtol=0, atol=2e-5)
    assert ours.embed(images[0]).shape == (ours.dimensions,)
    assert ours.embed([]).shape == (0, ours.dimensions)
    with pytest.raises(ts.FileError, match=r"index 35: .*absent\.png"):
        ours.embed([*images[:35], tmp_path / "absent.png"])
    for bad, cause in (np.zeros((8, 8)), "expected a picture as uint8"), ("a\0.png", "a path"):
        with pytest.raises(ts.ArgumentError, match=f"index 35: {cause}"):
            ours.embed([*images[:35], bad])
    with pytest.raises(ts.UnsupportedError, match="embed pictures with, and not to classify"):
        ts.models.ImageClassifier.load(tmp_path)


@pytest.mark.parametrize("ending", ["ForImageClassification", "Model"])
@pytest.mark.parametrize("kind", KINDS)
def test_transformers_opens_what_is_saved(kind, ending, tmp_path, cpu):
    original, _ = save_random(tmp_path / "old", kind, ending)
    ts.models.load(tmp_path / "old").save(tmp_path / "new")
    saved, faults = type(original).from_pretrained(tmp_path / "new", output_loading_info=True)
    assert not any(faults.values())
    torch.testing.assert_close(saved.state_dict(), original.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("ending", ["ForImageClassification", "Model"])
@pytest.mark.parametrize("kind", ["vit", "dinov2", "convnext"])
def test_a_fresh_head_trains_on_the_stored_backbone(kind, ending, tmp_path, cpu):
    original, processor = save_random(tmp_path / "old", kind, ending)
    family = ts.models.ConvNext if kind == "convnext" else ts.models.Vit
    ours = family.load(tmp_path / "old", labels=["cat", "dog", "bird"])
    ours.save(tmp_path / "new")
    theirs, faults = transformers.AutoModelForImageClassification.from_pretrained(
        tmp_path / "new", output_loading_info=True
    )
    assert not any(faults.values())
    assert theirs.config.id2label == {0: "cat", 1: "dog", 2: "bird"}
    stored = original.base_model.state_dict()
    for name, weight in theirs.base_model.state_dict().items():
        assert torch.equal(weight, stored[name]), name

    pixels = processor(pictures(2), return_tensors="pt").pixel_values
    want = theirs(pixels).logits
    logits = ours(to_tenslet(pixels))
    torch.testing.assert_close(to_torch(logits.detach()), want, rtol=1e-4, atol=1e-5)
    (logits * logits).sum().backward()
    want.square().sum().backward()
    gradient = to_torch(ours.classifier.weight.grad)
    torch.testing.assert_close(gradient, theirs.classifier.weight.grad, rtol=1e-3, atol=1e-5)
    assert ts.models.load(tmp_path / "new").classify(pictures(1)[0])[0].label in ours.labels


@pytest.mark.parametrize("kind", ["dinov2", "convnext"])
def test_gradients_and_stochastic_depth(kind, tmp_path, cpu):
    theirs, _ = save_random(tmp_path, kind, "ForImageClassification")
    ours = ts.models.load(tmp_path).model
    pixels = torch.randn(1, 3, 32, 48, requires_grad=True)
    theirs(pixels).logits.square().sum().backward()
    same = to_tenslet(pixels.detach()).requires_grad_()
    logits = ours(same)
    (logits * logits).sum().backward()
    torch.testing.assert_close(to_torch(same.grad), pixels.grad, rtol=1e-3, atol=1e-5)

    ts.manual_seed(0)
    ours.train()
    rows = ours(to_tenslet(pixels.detach().expand(64, -1, -1, -1))).detach().numpy().round(3)
    assert 1 < len(np.unique(rows, axis=0)) < 20


@pytest.mark.parametrize(
    ("start", "settings"),
    [
        ("ViT", {}),
        ("ViT", {"size": 30, "do_center_crop": True, "crop_size": 21, "resample": 1}),
        ("DeiT", {}),
        ("Bit", {}),
        ("Bit", {"size": 40, "crop_size": 33}),
        ("Bit", {"size": 40, "crop_size": {"height": 21, "width": 38}}),
        ("DeiT", {"size": {"height": 48, "width": 31}, "crop_size": {"height": 41, "width": 20}}),
    ],
)
def test_a_processors_defaults_are_transformers(start, settings, tmp_path):
    named = settings | {"image_processor_type": f"{start}ImageProcessor"}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(named))
    ours = ts.models.ImageProcessor.load(tmp_path)
    theirs = getattr(transformers, f"{start}ImageProcessorPil").from_pretrained(tmp_path)
    for image in pictures(4):
        want = theirs(image).pixel_values[0]
        assert want.shape == (3, ours.height, ours.width)
        np.testing.assert_allclose(ours(image).numpy(), want, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    "settings",
    [{"size": {"height": 224, "width": 48}}, {"crop_size": 300}, {"do_center_crop": False}],
)
def test_a_processor_that_pads_or_gives_unequal_sizes_is_refused(settings, tmp_path):
    named = settings | {"image_processor_type": "BitImageProcessor"}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(named))
    with pytest.raises(ts.UnsupportedError, match="size"):
        ts.models.ImageProcessor.load(tmp_path)
