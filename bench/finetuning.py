"""The rows that time a Trainer's whole step on a Llama, and those of its peak memory."""

import argparse
import fnmatch
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from children import Child, Json, package_path, recording_failure

COMMON = {"vocabulary": 128_256, "heads": 32, "kv_heads": 8}
MODELS = {
    "1B": COMMON | {"layers": 16, "width": 2048, "hidden": 8192, "tied_head": True},
    "8B": COMMON | {"layers": 32, "width": 4096, "hidden": 14336, "tied_head": False},
}
LENGTH = 2048


@dataclass(frozen=True)
class Step:
    model: str
    batch: int
    # Of LoRA, on every linear layer.
    rank: int | None
    # The peer's time over Tenslet's. Without it there is no peer, and only the memory has a row.
    ratio: float | None
    gigabytes: float
    quantize: str | None = None
    # The rows that Tenslet runs at once, if not all.
    micro_batch: int | None = None


STEPS = {
    "train-1b": Step("1B", 8, None, 1.12, 25.9, micro_batch=4),
    "train-1b-lora": Step("1B", 8, 16, 1.3, 21.5),
    "train-8b-lora": Step("8B", 4, 16, 1.15, 44.2),
    "train-8b-qlora": Step("8B", 1, 16, None, 8, quantize="q4_0"),
}


def matching(pattern: str) -> list[str]:
    """The ids that a pattern selects. "finetuning" selects them all, and "*" none."""
    timed = [name for name, step in STEPS.items() if step.ratio]
    ids = sorted([*timed, *(f"{name}-memory" for name in STEPS)])
    if pattern == "finetuning":
        return ids
    return fnmatch.filter(ids, pattern) if pattern.startswith(("train-1b", "train-8b")) else []


def describe(name: str, _options: argparse.Namespace) -> Json:
    step = STEPS[name.removesuffix("-memory")]
    if name not in STEPS:
        what = f"Peak memory of {name.removesuffix('-memory')}"
        return {"kind": "startup", "what": what, "unit": "GB", "limit": step.gigabytes}
    return {
        "kind": "finetuning",
        "model": step.model,
        "sizes": [step.batch, LENGTH],
        "target": step.ratio,
        "target_rate": None,
        "peer": "transformers with peft" if step.rank else "transformers",
    }


def measure_step(options: argparse.Namespace, step: Step, rows: list[Json]) -> None:
    length = max(1, round(LENGTH * (options.scale or 1)))
    request = {
        "on": rows[0]["on"],
        "config": MODELS[step.model],
        "batch": step.batch,
        "length": length,
        "rank": step.rank,
        "quantize": step.quantize,
        "micro_batch": step.micro_batch,
        "times_peer": not options.no_peer,
    }
    command = [sys.executable, str(Path(__file__).with_name("finetuning_worker.py"))]
    variables = package_path(options.tenslet)
    with closing(
        Child("finetuning", command, 6 * options.timeout, variables, has_group=True)
    ) as worker:
        result = worker.ask(request)
    peer_bytes = result.pop("peer_bytes", None)
    for row in rows:
        if row["kind"] == "startup":
            row["tenslet_value"] = result["tenslet_bytes"] / 1e9
            row["peer_value"] = peer_bytes and peer_bytes / 1e9
        else:
            rate = 1e6 * step.batch * length / result["tenslet_us"]
            row.update(result, sizes=[step.batch, length], rate=rate)


def measure(options: argparse.Namespace, rows: list[Json]) -> Iterator[Json]:
    """A step's two rows come from one run."""
    for name, step in STEPS.items():
        own = [row for row in rows if row["id"].removesuffix("-memory") == name]
        failure: Json = {}
        if own:
            with recording_failure(failure):
                measure_step(options, step, own)
        for row in own:
            row.update(failure)
            yield row
