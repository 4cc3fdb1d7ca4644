#!/usr/bin/env python3
"""Measures what FP8 costs real models: MiniLM's cosines to float32, and GPT-2's perplexity."""

import argparse
import math
from pathlib import Path

import english
import numpy as np
import tenslet as ts

DTYPES = (ts.float32, ts.bfloat16, ts.float8_e4m3)


def report_cosines(name: str, text: str, count: int) -> None:
    sentences = english.sentences(text)[:count]
    vectors = [ts.models.load(name, dtype=dtype).embed(sentences).numpy() for dtype in DTYPES]
    units = [each / np.linalg.norm(each, axis=1, keepdims=True) for each in vectors]
    print(f"{name}: cosine to float32, over {len(sentences)} sentences")
    for dtype, each in zip(DTYPES[1:], units[1:], strict=True):
        cosines = (each.astype(np.float64) * units[0]).sum(axis=1)
        print(f"  {dtype.name:<12} mean {cosines.mean():.5f}, least {cosines.min():.5f}")


def perplexity(model: ts.models.Gpt2, tokens: list[int]) -> float:
    """Over windows of the model's full length, which do not overlap."""

    @ts.compile
    def total_loss(ids: ts.Tensor) -> ts.Tensor:
        logits = model(ids[None, :-1])[0].to(ts.float32)
        return ts.cross_entropy(logits, ids[1:], reduction="sum")

    length = model.config.positions
    starts = range(0, len(tokens) - 1, length)
    with ts.no_grad():
        total = sum(total_loss(ts.tensor(tokens[at : at + length + 1])).item() for at in starts)
    return math.exp(total / (len(tokens) - 1))


def report_perplexities(name: str, text: str, count: int) -> None:
    tokens = ts.models.Tokenizer.load(name).encode(text)[: count + 1]
    print(f"{name}: perplexity, over {len(tokens) - 1} tokens")
    for dtype in DTYPES:
        model = ts.models.Gpt2.load(name, dtype=dtype)
        print(f"  {dtype.name:<12} {perplexity(model, tokens):.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--text", type=Path, default=english.TEXT, help="in UTF-8")
    add("--embedder", default="sentence-transformers/all-MiniLM-L6-v2", help="a folder or an id")
    add("--generator", default="openai-community/gpt2", help="a folder or an id")
    add("--sentences", type=int, default=200, help="the most to embed (default: %(default)s)")
    add("--tokens", type=int, default=4096, help="the most to predict (default: %(default)s)")
    add("--device", help="default: the best present")
    options = parser.parse_args()
    if options.device:
        ts.set_default_device(options.device)
    text = english.read(options.text)
    print(ts.describe(ts.default_device()).name)
    report_cosines(options.embedder, text, options.sentences)
    report_perplexities(options.generator, text, options.tokens)


if __name__ == "__main__":
    main()
