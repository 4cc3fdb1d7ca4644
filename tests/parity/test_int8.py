"""The dtype int8: real models stay near their float32 results, and what cannot have it says so."""

import numpy as np
import pytest
import tenslet as ts

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
TEXTS = ["A cat sits on the mat.", "Rain fell on the harbour all night. " * 9, "Süße Grüße!"]


def both(name):
    return [ts.models.load(name, dtype=dtype, device="cpu") for dtype in (ts.float32, ts.int8)]


def quantized_names(model):
    return [name for name, tensor in model.state_dict().items() if tensor.dtype == ts.uint8]


def test_embeddings(tmp_path, cpu):
    exact, rounded = both(MINILM)
    assert len(quantized_names(rounded)) == 6 * 4
    cosines = (exact.embed(TEXTS).numpy() * rounded.embed(TEXTS).numpy()).sum(axis=1)
    assert cosines.min() > 0.99 and cosines.max() < 0.99999
    with pytest.raises(ts.UnsupportedError, match="quantized weights"):
        rounded.save(tmp_path)


def test_a_reranker_keeps_its_order_and_its_head_in_floats(cpu):
    exact, rounded = both(RERANKER)
    assert all(name.startswith("encoder.") for name in quantized_names(rounded))
    expected, got = (np.array(each.rerank("Where is the cat?", TEXTS)) for each in (exact, rounded))
    np.testing.assert_allclose(got, expected, rtol=0, atol=0.5)
    assert got.argmax() == expected.argmax() == 0


@pytest.mark.parametrize(
    ("name", "message"),
    [("distilbert/distilgpt2", "is a decoder.*q8_0"), ("microsoft/resnet-50", "for pictures")],
)
def test_other_models_refuse_it(name, message, cpu):
    with pytest.raises(ts.UnsupportedError, match=f"int8 is for text encoders.*{message}"):
        ts.models.load(name, dtype=ts.int8)


def test_other_devices_refuse_it(device):
    if device.startswith("cpu"):
        pytest.skip("the CPU takes it")
    with pytest.raises(
        ts.UnsupportedError, match=f"int8 is for the CPU, but the device is {device}"
    ):
        ts.models.load(MINILM, dtype=ts.int8, device=device)
