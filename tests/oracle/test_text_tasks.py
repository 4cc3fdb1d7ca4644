"""Real encoders and their heads, against transformers and sentence-transformers."""

import functools
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from downloads import download
from samples import SCRIPTS, SENTENCES
from sentence_transformers import SentenceTransformer

BUILD = Path(os.environ.get("TENSLET_BUILD") or Path(__file__).parents[2] / "build").resolve()
sys.path.insert(0, str(BUILD / "python"))

import tenslet as ts  # noqa: E402

pytestmark = pytest.mark.other_checkpoints
large = pytest.mark.skipif(
    not os.environ.get("TENSLET_THOROUGH"), reason="a large checkpoint needs TENSLET_THOROUGH=1"
)

TEXTS = [*SCRIPTS[:4], SCRIPTS[13], SCRIPTS[17], "", "a <pad> b", SENTENCES[-2]]


@functools.cache
def folder_of(model_id):
    return download(model_id, ["*.json", "vocab.txt", "merges.txt", "model.safetensors"])


@functools.cache
def reference(model_id, kind):
    folder = folder_of(model_id)
    model = getattr(transformers, kind).from_pretrained(folder)
    return model, transformers.AutoTokenizer.from_pretrained(folder)


@torch.no_grad()
def logits_of(model_id, kind, *texts):
    model, tokenizer = reference(model_id, kind)
    return model(**tokenizer(*texts, truncation=True, padding=True, return_tensors="pt")).logits


@functools.cache
def vectors_of(model_id):
    return SentenceTransformer(str(folder_of(model_id)), device="cpu").encode(TEXTS)


@large
@pytest.mark.filterwarnings("ignore:embed. read only")
@pytest.mark.parametrize(
    "model_id",
    [
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "FacebookAI/roberta-base",
    ],
)
def test_embed(model_id, device):
    vectors = ts.models.load(folder_of(model_id), device=device).embed(TEXTS).numpy()
    assert np.abs(vectors - vectors_of(model_id)).max() <= 1e-4


def test_rerank(device):
    if device.startswith("webgpu") and not os.environ.get("TENSLET_THOROUGH"):
        pytest.skip("on WebGPU it needs TENSLET_THOROUGH=1")
    model_id = "cross-encoder/ms-marco-MiniLM-L6-v2"
    query = "When did the boat leave?"
    documents = [*SCRIPTS[:4], *SENTENCES[-5:-3], SENTENCES[-1]]
    pairs = [query] * len(documents), documents
    expected = logits_of(model_id, "AutoModelForSequenceClassification", *pairs)[:, 0].numpy()
    with pytest.warns(UserWarning, match="first 512 tokens"):
        logits = ts.models.load(folder_of(model_id), device=device).rerank(query, documents)
    assert np.abs(logits - expected).max() <= 2e-3


@large
def test_classify(device):
    model_id = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    texts = ["I loved every minute.", "A dull, tired film.", *TEXTS[:6]]
    expected = logits_of(model_id, "AutoModelForSequenceClassification", texts)
    found = ts.models.load(folder_of(model_id), device=device).classify(texts)
    assert [best.label for best, _ in found[:2]] == ["POSITIVE", "NEGATIVE"]
    for (best, other), logits in zip(found, expected, strict=True):
        gap = logits[best.index] - logits[other.index]
        assert abs(np.log(best.score / other.score) - gap.item()) <= 2e-3


@large
def test_tag(device):
    model_id, kind = "dslim/bert-base-NER", "AutoModelForTokenClassification"
    texts = ["😀 Émile Zola wrote to L'Aurore in Paris, France.", *TEXTS[:4]]
    theirs, tokenizer = reference(model_id, kind)
    model = ts.models.load(folder_of(model_id), device=device)
    with ts.no_grad():
        logits = model(ts.tensor([tokenizer.encode(texts[0])], device=device)).numpy()
    assert np.abs(logits - logits_of(model_id, kind, texts[0]).numpy()).max() <= 2e-3

    pipeline = transformers.pipeline(
        "ner", theirs, tokenizer=tokenizer, aggregation_strategy="first", device="cpu"
    )
    found = model.tag(texts)
    assert "Paris" in [texts[0][entity.start : entity.end] for entity in found[0]]
    for entities, expected in zip(found, pipeline(texts), strict=True):
        spans = [(entity.label, entity.start, entity.end) for entity in entities]
        assert spans == [(e["entity_group"], e["start"], e["end"]) for e in expected]
        scores = [entity.score for entity in entities]
        assert scores == pytest.approx([e["score"] for e in expected], abs=1e-4)
