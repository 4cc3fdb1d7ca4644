"""Exports a random BERT, checks both sides of a row of onnx_rows.py, and times them in turns."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import peer
import peer_encoders
import tenslet as ts
import torch
import transformers
from children import TOLERANCES, Json, require_within, time_in_turns

# A model's layers add up.
TOLERANCE = 4 * TOLERANCES["float16"]
CALLS = 10
CHECKED_TEXTS = 2


class LastHiddenState(torch.nn.Module):
    def __init__(self, bert: Any) -> None:
        super().__init__()
        self.bert = bert

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> Any:
        return self.bert(input_ids=ids, attention_mask=mask).last_hidden_state


def microseconds_of(call: Callable[[], ts.Tensor], on: str) -> float:
    ts.synchronize(on)
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    ts.synchronize(on)
    return 1e6 * (time.perf_counter() - start) / CALLS


def answer(request: Json) -> Json:
    row, folder = request["row"], Path(request["folder"])
    on = row["on"]
    layers, width, heads, _, _ = row["sizes"]
    torch.manual_seed(0)
    config = transformers.BertConfig(
        num_hidden_layers=layers,
        hidden_size=width,
        num_attention_heads=heads,
        intermediate_size=4 * width,
    )
    source = LastHiddenState(transformers.BertModel(config, add_pooling_layer=False)).eval()
    # The exporters would merge, or leave out, biases that are all zero.
    for name, parameter in source.named_parameters():
        if name.endswith("bias"):
            parameter.normal_(0, 0.02)
    source.bert.save_pretrained(folder)
    texts = peer_encoders.padded_texts(row | {"on": "cpu"})
    sample = (texts["ids"][-CHECKED_TEXTS:], texts["keep"][-CHECKED_TEXTS:].long())
    torch.onnx.export(
        source,
        sample,
        folder / "model.onnx",
        input_names=["ids", "mask"],
        output_names=["states"],
        dynamic_axes={name: {0: "batch", 1: "length"} for name in ("ids", "mask")},
        dynamo=row["dynamo"],
        verbose=False,
    )
    expected = source(*sample)[sample[1] > 0]

    ids = ts.tensor(texts["ids"].numpy(), ts.int64, on)
    keep = ts.tensor(texts["keep"].numpy(), device=on)
    inputs = {"ids": ids, "mask": keep.to(ts.int64)}
    imported = ts.onnx.load(folder / "model.onnx", ts.float16, on)
    own = ts.compile(ts.models.Bert.load(folder, dtype=ts.float16, device=on))
    sides: list[Callable[[], ts.Tensor]] = [
        lambda: imported(inputs)["states"],
        lambda: own(ids, keep),
    ]
    with ts.no_grad():
        differences = []
        for side in sides:
            states = torch.from_numpy(side()[-CHECKED_TEXTS:].to(ts.float32).numpy())
            differences.append(float((states[sample[1] > 0] - expected).norm() / expected.norm()))
            require_within("result", differences[-1], TOLERANCE)
        timers = [partial(microseconds_of, side, on) for side in sides]
        ours, theirs = time_in_turns(timers, request["seconds"], on)
    return {"tenslet_us": ours, "peer_us": theirs, "difference": differences[0]}


if __name__ == "__main__":
    # The exporters warn of every branch that they trace.
    warnings.simplefilter("ignore")
    peer.serve(answer)
