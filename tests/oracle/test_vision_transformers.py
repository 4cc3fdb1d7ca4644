"""DINOv2-small and ViT-base with their real weights, from a file, against transformers."""

import os

import numpy as np
import pytest
import torch
import transformers
from downloads import download
from test_pictures import scene, ts
from transformers.image_utils import load_image

pytestmark = pytest.mark.other_checkpoints
FILES = ["*.json", "model.safetensors"]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("pictures") / "scene.jpg"
    scene().save(path)
    return path


@torch.no_grad()
def test_dinov2_small(tenslet, path):
    folder = download("facebook/dinov2-small", FILES)
    processor = transformers.BitImageProcessorPil.from_pretrained(folder)
    pixels = processor(load_image(str(path)), return_tensors="pt")
    want = transformers.AutoModel.from_pretrained(folder)(**pixels).pooler_output
    got = tenslet("embed", "--device=cpu", "-m", folder, path)["embeddings"]
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-4)


@pytest.mark.skipif(
    not os.environ.get("TENSLET_THOROUGH"), reason="a large checkpoint needs TENSLET_THOROUGH=1"
)
@torch.no_grad()
def test_vit_base(path):
    folder = download("google/vit-base-patch16-224", FILES)
    processor = transformers.ViTImageProcessorPil.from_pretrained(folder)
    theirs = transformers.AutoModelForImageClassification.from_pretrained(folder)
    want = theirs(**processor(load_image(str(path)), return_tensors="pt")).logits
    ours = ts.models.load(folder, device="cpu")
    with ts.no_grad():
        got = ours.model(ours.processor(path).unsqueeze(0))
    np.testing.assert_allclose(got.numpy(), want, rtol=0, atol=2e-3)
    assert ours.classify(path)[0].label == theirs.config.id2label[int(want.argmax())]
