"""The rows that time an exported BERT-base beside Tenslet's own. onnx_worker.py runs them."""

import argparse
import fnmatch
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from children import Child, Json, package_path, recording_failure

# By id: whether PyTorch's default exporter writes the file, or its older one, as most on the hub.
USES_DYNAMO = {"onnx-bert": True, "onnx-bert-torchscript": False}
LAYERS, HEADS, BATCH, LENGTH = 12, 12, 32, 512


def matching(pattern: str) -> list[str]:
    """The ids that a pattern selects. "onnx" selects them all, and "*" none."""
    if pattern == "onnx":
        return list(USES_DYNAMO)
    return fnmatch.filter(USES_DYNAMO, pattern) if pattern.startswith("onnx-") else []


def describe(name: str, options: argparse.Namespace) -> Json:
    layers, heads, batch, length = (
        max(2, round(size * (options.scale or 1))) for size in (LAYERS, HEADS, BATCH, LENGTH)
    )
    return {
        "kind": "onnx",
        "sizes": [layers, 64 * heads, heads, batch, length],
        "dtype": "float16",
        "dynamo": USES_DYNAMO[name],
        "target": 0.9,
        "peer": "Tenslet's own BERT",
    }


def measure(options: argparse.Namespace, rows: list[Json]) -> Iterator[Json]:
    command = [sys.executable, str(Path(__file__).with_name("onnx_worker.py"))]
    child = Child("The worker", command, 6 * options.timeout, package_path(options.tenslet))
    with closing(child) as worker:
        for row in rows:
            with recording_failure(row), tempfile.TemporaryDirectory(prefix="tenslet-") as folder:
                row.update(worker.ask({"row": row, "folder": folder, "seconds": options.seconds}))
            yield row
