"""The worker of cpu_jobs.py. It checks both sides of a row, and then times them in turns."""

import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

import cpu_embed
import cpu_speech
import tenslet as ts
from children import Json, time_in_turns
from job_worker import seconds_of
from peer import serve

# By id: what makes the job, and the package of its peer.
JOBS: dict[str, tuple[Callable[[Json], Any], str]] = {
    "cpu-embed-bf16": (partial(cpu_embed.Embed, dtype=ts.bfloat16), "openvino"),
    "cpu-embed-int8": (partial(cpu_embed.Embed, dtype=ts.int8), "onnxruntime"),
    "cpu-transcribe": (cpu_speech.Transcribe, "faster_whisper"),
    "cpu-onnx-piper": (cpu_speech.Piper, "onnxruntime"),
}


def answer(request: Json) -> Json:
    make, package = JOBS[request["id"]]
    device = ts.describe("cpu")
    job = make(request)
    row = {"on": "cpu", "device": device.name, "compute_units": device.compute_units}
    row |= {"model": job.model_name, "sizes": job.sizes, "difference": job.check()}
    sides = [job.run]
    if importlib.util.find_spec(package) is None:
        row["peer_absent"] = package
    elif request["has_peer"]:
        sides.append(job.make_peer(device.compute_units))
    ours, *theirs = time_in_turns(
        [partial(seconds_of, s) for s in sides], request["seconds"], "cpu"
    )
    row |= {"tenslet_us": 1e6 * ours, "rate": job.units / ours}
    return row | {"peer_us": 1e6 * theirs[0] if theirs else None}


if __name__ == "__main__":
    serve(answer)
