"""The models through Python. TENSLET_TEST_MINILM names a folder to use in place of the hub's."""

import os

import pytest
import tenslet as ts
import torch
from parity import to_torch

MINILM = os.environ.get("TENSLET_TEST_MINILM") or "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["A cat sits on the mat.", "Süße Grüße aus 東京!", ""]


@pytest.fixture(scope="module")
def expected():
    library = pytest.importorskip("sentence_transformers")
    return torch.from_numpy(library.SentenceTransformer(MINILM, device="cpu").encode(TEXTS))


def test_embeddings(expected, device):
    model = ts.models.load(MINILM, device=device)
    torch.testing.assert_close(to_torch(model.embed(TEXTS)), expected, rtol=0, atol=1e-4)
    torch.testing.assert_close(to_torch(model.embed(TEXTS[0])), expected[0], rtol=0, atol=1e-4)
    assert model.embed([]).shape == (0, model.dimensions)
    with pytest.warns(UserWarning, match="first 256 tokens"):
        model.embed(["word " * 300])


def test_embeddings_in_fp8(expected, device):
    model = ts.models.load(MINILM, dtype=ts.float8_e4m3, device=device)
    cosines = torch.cosine_similarity(to_torch(model.embed(TEXTS)), expected)
    assert cosines.min() > 0.99 and cosines.max() < 0.9999


def test_a_folder_without_a_model_is_a_file_error(tmp_path, cpu):
    with pytest.raises(ts.FileError, match=tmp_path.name):
        ts.models.load(tmp_path)
