"""`sample` keeps the tokens that transformers' processors keep."""

import pytest
import tenslet as ts
import torch
import transformers


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "min_p"),
    [(0.7, 9, 1.0, 0.0), (0.4, 0, 0.6, 0.0), (0.5, 0, 1.0, 0.1), (1.3, 20, 0.7, 0.3)],
)
def test_the_tokens_that_are_drawn(device, temperature, top_k, top_p, min_p):
    logits = torch.randn((1, 300), generator=torch.Generator().manual_seed(0))
    scores = transformers.TemperatureLogitsWarper(temperature)(None, logits)
    if top_k:
        scores = transformers.TopKLogitsWarper(top_k)(None, scores)
    scores = transformers.TopPLogitsWarper(top_p)(None, scores)
    scores = transformers.MinPLogitsWarper(min_p)(None, scores)

    rows = 800
    tokens = ts.sample(
        ts.tensor(logits.numpy(), device=device).expand((rows, -1)),
        temperature=ts.full(rows, temperature, device=device),
        top_k=ts.full(rows, top_k, dtype=ts.int32, device=device),
        top_p=ts.full(rows, top_p, device=device),
        min_p=ts.full(rows, min_p, device=device),
        seed=ts.zeros((rows, 2), dtype=ts.int32, device=device),
        counter=ts.arange(rows, device=device),
    )
    assert set(tokens.tolist()) == set(scores[0].isfinite().nonzero().flatten().tolist())
