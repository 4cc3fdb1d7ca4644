#!/usr/bin/env python3
"""Measures what int8 and bfloat16 cost real models on the CPU, against their results in float32."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import english
import numpy as np
import tenslet as ts
from numpy.typing import NDArray

DTYPES = (ts.bfloat16, ts.int8)
NEIGHBOURS = 10
QUERIES = 12
DOCUMENTS = 30


def compare(name: str, what: str, run: Callable[[Any], Any], judge: Callable[..., str]) -> None:
    """`judge` takes what `run` gives in float32, and then in another dtype."""
    print(f"{name}: {what}")
    exact = run(ts.models.load(name, dtype=ts.float32, device="cpu"))
    for dtype in DTYPES:
        rounded = run(ts.models.load(name, dtype=dtype, device="cpu"))
        print(f"  {dtype.name:<9} {judge(exact, rounded)}", flush=True)


def ranking_agreement(exact: NDArray[Any], rounded: NDArray[Any]) -> str:
    """Of scores [queries, documents]."""
    ours, theirs = (
        np.argsort(-scores, kind="stable")[:, :NEIGHBOURS] for scores in (rounded, exact)
    )
    shared = (ours[:, :, None] == theirs[:, None]).any(2).mean()
    return f"same best {(ours[:, 0] == theirs[:, 0]).mean():.1%}, same top ten {shared:.1%}"


def judge_vectors(*both: NDArray[Any]) -> str:
    units = [each / np.linalg.norm(each.astype(np.float64), axis=1, keepdims=True) for each in both]
    cosines = (units[0] * units[1]).sum(axis=1)
    # A sentence is not its own neighbour.
    agreement = ranking_agreement(*(each @ each.T - 2 * np.eye(len(each)) for each in units))
    return f"cosine: mean {cosines.mean():.5f}, least {cosines.min():.5f}; {agreement}"


def judge_logits(exact: NDArray[Any], rounded: NDArray[Any]) -> str:
    error = np.abs(exact - rounded)
    agreement = ranking_agreement(exact, rounded)
    return f"logits off by: mean {error.mean():.3f}, most {error.max():.3f}; {agreement}"


def judge_labels(exact: list[Any], rounded: list[Any]) -> str:
    same = [a[0].label == b[0].label for a, b in zip(exact, rounded, strict=True)]
    return f"same label {np.mean(same):.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--text", type=Path, default=english.TEXT, help="English, in UTF-8")
    add("--sentences", type=int, default=200, help="the most to read (default: %(default)s)")
    add("--spoken", type=int, default=20, help="of those, to transcribe (default: %(default)s)")
    embedders = [f"sentence-transformers/all-{name}-v2" for name in ("MiniLM-L6", "mpnet-base")]
    add("--embedders", nargs="*", default=embedders, metavar="MODEL")
    add("--rerankers", nargs="*", default=["cross-encoder/ms-marco-MiniLM-L6-v2"], metavar="MODEL")
    classifier = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    add("--classifiers", nargs="*", default=[classifier], metavar="MODEL")
    add("--transcribers", nargs="*", default=["openai/whisper-base"], metavar="MODEL")
    options = parser.parse_args()
    texts = english.sentences(english.read(options.text))[: options.sentences]

    for name in options.embedders:
        what = f"{len(texts)} sentences, each a query for the others"
        compare(name, what, lambda model: model.embed(texts).numpy(), judge_vectors)

    documents = texts[:DOCUMENTS]
    queries = english.excerpts(" ".join(documents), QUERIES, 3, 8)
    for name in options.rerankers:
        compare(
            name,
            f"{len(queries)} runs of their words as queries for {len(documents)} sentences",
            lambda model: np.array([model.rerank(query, documents) for query in queries]),
            judge_logits,
        )

    for name in options.classifiers:
        compare(name, f"{len(texts)} sentences", lambda model: model.classify(texts), judge_labels)

    # The first sentences of a licence are its title and addresses.
    spoken = " ".join(texts[2 : 2 + options.spoken])

    def judge_words(exact: str, rounded: str) -> str:
        errors = [english.word_error_rate(spoken, heard) for heard in (rounded, exact)]
        return (
            f"{english.word_error_rate(exact, rounded):.1%} of the words differ;"
            f" word error rate {errors[0]:.1%}, and in float32 {errors[1]:.1%}"
        )

    for name in options.transcribers:
        what = f"{len(english.words_of(spoken))} words in espeak-ng's voice"
        compare(name, what, lambda model: model.transcribe(english.speak(spoken)).text, judge_words)


if __name__ == "__main__":
    main()
