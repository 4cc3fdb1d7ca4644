"""The cpu-embed rows: MiniLM on short texts, from the strings to their vectors.

The peers run an ONNX export as sentence-transformers would: on texts that are sorted by length,
and padded in batches of 32.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import english
import numpy as np
import random_bert
import tenslet as ts
import torch
import transformers
from children import Json, require_within
from huggingface_hub import hf_hub_download
from job_worker import onnx_session
from numpy.typing import NDArray
from tokenizers import Tokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
EXPORTS = "Xenova/all-MiniLM-L6-v2"
INPUTS = ("input_ids", "attention_mask", "token_type_ids")
TEXTS = 1000
PEER_BATCH = 32
CHECKED_TEXTS = 64
# How far a vector of length one may lie from float32's: cosines of 0.9995, 0.99 and, for the peers,
# 0.95.
TOLERANCES = {ts.bfloat16: 0.03, ts.int8: 0.14, None: 0.3}

Network = Callable[[dict[str, NDArray[Any]]], NDArray[Any]]


class LastHiddenState(torch.nn.Module):
    def __init__(self, bert: torch.nn.Module) -> None:
        super().__init__()
        self.bert = bert

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.bert(**dict(zip(INPUTS, inputs, strict=True))).last_hidden_state


@functools.cache
def random_model(folder: Path) -> Path:
    words = {word for word in english.words_of(english.read()) if len(word) > 1}
    torch.manual_seed(0)
    random_bert.save(folder, 384, 6, sorted(words))
    return folder


@functools.cache
def export(folder: Path) -> Path:
    bert = transformers.BertModel.from_pretrained(folder, attn_implementation="eager")
    sample = torch.tensor([[1, 1, 1], [1, 1, 0]])
    torch.onnx.export(
        LastHiddenState(bert).eval(),
        (sample, sample.clone(), sample.clone()),
        folder / "model.onnx",
        input_names=list(INPUTS),
        dynamic_axes={name: {0: "batch", 1: "length"} for name in INPUTS},
        dynamo=False,
    )
    return folder / "model.onnx"


class Embed:
    def __init__(self, request: Json, dtype: ts.DType) -> None:
        self.dtype = dtype
        self.is_random = request["is_random"]
        self.model_name = "MiniLM-L6" + ", random weights" * self.is_random
        self.scratch = Path(request["folder"])
        source = random_model(self.scratch / "bert") if self.is_random else MODEL
        self.model: Any = ts.models.load(source, dtype=dtype, device="cpu")
        words = (
            f"{source}/tokenizer.json"
            if self.is_random
            else hf_hub_download(MODEL, "tokenizer.json")
        )
        self.folder = Path(words).parent
        self.tokenizer = Tokenizer.from_file(words)
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()

        self.texts = english.excerpts(
            english.read(), max(round(TEXTS * request["scale"]), 1), 8, 40
        )
        self.units = len(self.texts)
        tokens = sum(map(len, self.tokenizer.encode_batch(self.texts)))
        self.sizes = [self.units, round(tokens / self.units)]

        bert = transformers.BertModel.from_pretrained(self.folder)
        self.expected = self.embed_with(
            lambda feed: bert(**{name: torch.tensor(feed[name]) for name in feed})[0].numpy(),
            self.texts[:CHECKED_TEXTS],
        )

    def embed_with(self, network: Network, texts: list[str]) -> NDArray[Any]:
        ids = [each.ids for each in self.tokenizer.encode_batch_fast(texts)]
        order = np.argsort([-len(each) for each in ids], kind="stable")
        vectors = []
        for first in range(0, len(order), PEER_BATCH):
            rows = [ids[at] for at in order[first : first + PEER_BATCH]]
            padded = np.array([row + [0] * (len(rows[0]) - len(row)) for row in rows])
            mask = (padded > 0).astype(np.int64)
            states = network(dict(zip(INPUTS, (padded, mask, 0 * mask), strict=True)))
            vectors.append((mask[:, None].astype(np.float32) @ states)[:, 0])
        sums = np.concatenate(vectors)[np.argsort(order)]
        units: NDArray[Any] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        return units

    def distance(self, vectors: NDArray[Any]) -> float:
        return float(np.linalg.norm(vectors[:CHECKED_TEXTS] - self.expected, axis=1).max())

    def run(self) -> Any:
        return self.model.embed(self.texts)

    def check(self) -> float:
        difference = self.distance(self.run().numpy())
        require_within("vectors", difference, TOLERANCES[self.dtype])
        return difference

    def make_peer(self, threads: int) -> Callable[[], object]:
        path = (
            export(self.folder) if self.is_random else hf_hub_download(EXPORTS, "onnx/model.onnx")
        )
        make = self.openvino if self.dtype == ts.bfloat16 else self.onnx_runtime
        run = functools.partial(self.embed_with, make(Path(path), threads), self.texts)
        require_within("vectors of the peer", self.distance(run()), TOLERANCES[None])
        return run

    def openvino(self, path: Path, threads: int) -> Network:
        import openvino

        settings = {"INFERENCE_PRECISION_HINT": "bf16", "INFERENCE_NUM_THREADS": threads}
        request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
        return lambda feed: request.infer(feed, share_inputs=True, share_outputs=True)[0]

    def onnx_runtime(self, path: Path, threads: int) -> Network:
        """Quantized as sentence-transformers does it for AVX-512 VNNI."""
        from onnxruntime.quantization import quantize_dynamic

        quantized = self.scratch / "int8.onnx"
        quantize_dynamic(path, quantized, per_channel=True)
        session = onnx_session(quantized, threads)
        return lambda feed: session.run(None, feed)[0]
