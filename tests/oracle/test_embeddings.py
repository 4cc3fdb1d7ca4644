import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from samples import SCRIPTS, SENTENCES
from sentence_transformers import SentenceTransformer
from transformers import AutoTokenizer, BertConfig, BertModel

try:
    from sentence_transformers.sentence_transformer import modules
except ImportError:
    from sentence_transformers import models as modules


def reference(folder, texts):
    """In float32 on the CPU, even if the weights are stored as halves."""
    return SentenceTransformer(str(folder), device="cpu").float().encode(texts)


def embed(probe, folder, groups, device, dtype="f32"):
    values = probe("embed", model=folder, groups=groups, device=device, dtype=dtype)["values"]
    return np.array(values, dtype=np.float32).reshape(sum(map(len, groups)), -1)


def assert_matches(actual, expected, dtype="f32"):
    assert actual.shape == expected.shape
    if dtype == "f32":
        assert np.abs(actual - expected).max() <= 1e-4
    else:
        norms = np.linalg.norm(actual, axis=1), np.linalg.norm(expected, axis=1)
        assert ((actual * expected).sum(axis=1) / norms[0] / norms[1]).min() >= 0.999
        np.testing.assert_allclose(*norms, rtol=0.01)


@pytest.fixture(scope="module")
def minilm_expected(minilm):
    return reference(minilm, SENTENCES)


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_minilm(probe, minilm, minilm_expected, device, dtype):
    assert_matches(embed(probe, minilm, [SENTENCES], device, dtype), minilm_expected, dtype)


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_padded_batch_equals_its_sentences_alone(probe, minilm, device, dtype):
    groups = [SCRIPTS] + [[text] for text in SCRIPTS]
    together, alone = np.split(embed(probe, minilm, groups, device, dtype), 2)
    assert_matches(together, alone, dtype)
    if dtype == "f32":
        assert np.abs(together - alone).max() <= 2e-6


def test_command(tenslet, minilm, minilm_expected, device, tmp_path):
    rows = [0, 6, 13, len(SENTENCES) - 1]
    lines = "\n\n".join(SENTENCES[row] for row in rows).encode()
    out = tmp_path / "out.safetensors"
    options = ["--device", device, "--dtype=f32", "-f", "-", "-o", out]
    printed = tenslet("embed", "-m", minilm, *options, input=lines)
    saved = load_file(out)
    assert_matches(saved["embeddings"], minilm_expected[rows])
    assert np.array_equal(np.array(printed["embeddings"], np.float32), saved["embeddings"])
    assert printed["lines"] == saved["lines"].tolist() == [1, 3, 5, 7]


@pytest.fixture(scope="module")
def bert_base_expected(bert_base):
    return reference(bert_base, SENTENCES[:4] + SENTENCES[-1:])


@pytest.mark.other_checkpoints
def test_bert_base(probe, bert_base, bert_base_expected, device):
    texts = SENTENCES[:4] + SENTENCES[-1:]
    assert_matches(embed(probe, bert_base, [texts], device), bert_base_expected)


@pytest.mark.parametrize(
    "pooling", ["cls", "max", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
)
def test_what_sentence_transformers_saves(probe, minilm, device, tmp_path, pooling):
    torch.manual_seed(1)
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 48}
    config = BertConfig(num_hidden_layers=1, hidden_act="gelu_new", initializer_range=0.3, **sizes)
    BertModel(config).save_pretrained(tmp_path / "bert")
    AutoTokenizer.from_pretrained(minilm).save_pretrained(tmp_path / "bert")
    stages = [
        modules.Transformer(str(tmp_path / "bert"), max_seq_length=20),
        modules.Pooling(32, pooling_mode=pooling),
        modules.Dense(32, 24),
        modules.Normalize(),
    ]
    prompt = {"prompts": {"query": "query: "}, "default_prompt_name": "query"}
    folder = tmp_path / "model"
    SentenceTransformer(modules=stages, device="cpu", **prompt).save(
        str(folder), create_model_card=False
    )
    assert_matches(embed(probe, folder, [SCRIPTS], device), reference(folder, SCRIPTS))
