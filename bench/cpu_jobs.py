"""The rows that time jobs on the CPU, each beside the runtime that users would pick for it.

cpu_worker.py runs them, on real checkpoints unless --random-weights is given. Both sides get as
many threads as Tenslet's CPU device has. A peer that is not installed is reported as absent.
"""

import argparse
import fnmatch
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from children import Child, Json, package_path, recording_failure

# By id: the model, what the rate counts, the peer, and the least ratio.
ROWS = {
    "cpu-embed-bf16": ("MiniLM-L6", "texts", "OpenVINO in bf16", 1.1),
    "cpu-embed-int8": ("MiniLM-L6", "texts", "ONNX Runtime in int8", 1.6),
    "cpu-transcribe": ("whisper-base", "seconds of sound", "faster-whisper in int8", 2.0),
    "cpu-onnx-piper": ("Piper", "seconds of sound", "ONNX Runtime", 1.3),
}


def matching(pattern: str) -> list[str]:
    """The ids that a pattern selects. "cpu" selects them all, and "cpu-*" none."""
    if pattern == "cpu":
        return list(ROWS)
    is_own = pattern.startswith(("cpu-embed", "cpu-transcribe", "cpu-onnx"))
    return fnmatch.filter(ROWS, pattern) if is_own else []


def describe(name: str, _options: argparse.Namespace) -> Json:
    model, unit, peer, target = ROWS[name]
    return {
        "kind": "job",
        "model": model,
        "sizes": [],
        "unit": unit,
        "target": target,
        "target_rate": None,
        "peer": peer,
    }


def measure(options: argparse.Namespace, rows: list[Json]) -> Iterator[Json]:
    command = [sys.executable, str(Path(__file__).with_name("cpu_worker.py"))]
    child = Child("The worker", command, 15 * options.timeout, package_path(options.tenslet))
    with closing(child) as worker, tempfile.TemporaryDirectory(prefix="tenslet-") as folder:
        request = {
            "folder": folder,
            "scale": options.scale or 1,
            "seconds": options.seconds,
            "has_peer": not options.no_peer,
            "is_random": options.random_weights,
            "voice": options.voice,
        }
        for row in rows:
            with recording_failure(row):
                row.update(worker.ask(request | {"id": row["id"]}))
            yield row
