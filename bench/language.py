"""The rows that time a language model's whole job, through the command, from a file.

Files are written, and rows compiled and checked, side by side. Then each is timed alone.
"""

import argparse
import fnmatch
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

from children import Child, Json, RowError, recording_failure


@dataclass(frozen=True)
class Job:
    model: str
    prompt: int
    # With one new token, it is the prefill that is timed, and otherwise a decoding step.
    tokens: int = 128
    batch: int = 1
    # In tokens a second, or else for the peer's time over Tenslet's.
    rate: int | None = None
    ratio: float | None = None
    dtype: str = "bf16"
    # A row with a device of its own does not follow --device, and its ratio is to llama.cpp.
    device: str | None = None

    def is_against_pytorch(self) -> bool:
        return self.ratio is not None and self.device is None


JOBS = {
    "decode-8b-q4": Job("8b-q4_0", 960, rate=650),
    "decode-1b-q4": Job("1b-q4_0", 960, rate=2350),
    "decode-8b-q4k": Job("8b-q4_k_m", 960, rate=570),
    "decode-8b": Job("8b-bf16", 960, rate=260),
    "decode-1b": Job("1b-bf16", 960, rate=1400),
    "decode-gpt2-job": Job("gpt2", 896, rate=4000),
    "decode-8b-long": Job("8b-q4_0", 32_000, rate=370),
    "decode-8b-64": Job("8b-bf16", 960, batch=64, ratio=1.15),
    "prefill-8b": Job("8b-bf16", 2048, tokens=1, ratio=1.15),
    "prefill-8b-q4": Job("8b-q4_0", 2048, tokens=1, rate=35_000),
    "cpu-decode-q4": Job("1b-q4_0", 960, ratio=1.1, device="cpu"),
    "cpu-prefill-q4": Job("1b-q4_0", 512, tokens=1, ratio=1.3, device="cpu"),
    "webgpu-decode": Job("1b-f16", 960, ratio=1.1, dtype="f16", device="webgpu"),
    "webgpu-decode-q4": Job("8b-q4_0", 960, ratio=1.1, dtype="f16", device="webgpu"),
    "webgpu-prefill": Job("1b-f16", 512, tokens=1, ratio=0.32, dtype="f16", device="webgpu"),
}
# By id: what it is, its unit, and the most that it should be. All are of decode-8b-q4's model.
LIMITS = {
    "decode-8b-q4-first-token": ("Process start to a first token of 8B in Q4_0", "s", 3.0),
    "decode-8b-q4-host-memory": ("Its peak memory on the host", "GB", 1.5),
    "decode-8b-q4-device-memory": ("Its device memory beyond weights and KV cache", "GB", 1.0),
}
KV_BYTES_PER_TOKEN = 32 * 2 * 8 * 128 * 2
# Tenslet's error may be this many times PyTorch's in the same dtype. A wrong layer gives about 1.
ERROR_FACTOR = 2
CHECKED_TOKENS = 48
# What a row takes of a card at most, with its check.
BYTES_PER_JOB = 30e9


def matching(pattern: str) -> list[str]:
    """The ids that a pattern selects. "language" and "cpu" select theirs, and "*" none."""
    ids = [*JOBS, *LIMITS]
    if pattern in ("language", "cpu"):
        return [name for name in ids if name.startswith("cpu-") == (pattern == "cpu")]
    is_own = re.match("(cpu-|webgpu-)?(decode|prefill)", pattern)
    return fnmatch.filter(ids, pattern) if is_own else []


def describe(name: str, _options: argparse.Namespace) -> Json:
    if name in LIMITS:
        return dict(zip(("what", "unit", "limit"), LIMITS[name], strict=True), kind="startup")
    job = JOBS[name]
    return {
        "kind": "language",
        "model": job.model,
        "sizes": [job.batch, job.prompt, job.tokens],
        "target": job.ratio,
        "target_rate": job.rate,
        "peer": "PyTorch, compiled" if job.is_against_pytorch() else "llama.cpp",
    }


def output_of(command: list[str], timeout: float) -> bytes:
    result = subprocess.run(command, capture_output=True, timeout=timeout, check=False)
    if result.returncode != 0:
        raise RowError(f"{Path(command[0]).name}: {result.stderr.decode()[-300:]}")
    return result.stdout


class Language:
    def __init__(self, options: argparse.Namespace, on: str, cleanup: ExitStack) -> None:
        self.options = options
        self.on = on
        self.cleanup = cleanup
        self.timeout = 6 * options.timeout
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tenslet-")))
        self.files: dict[str, Future[Json]] = {}
        self.peers: dict[str, Child] = {}

    def path(self, model: str) -> Path:
        return self.folder / (model if model == "gpt2" else f"{model}.gguf")

    def start_pytorch(self) -> Child:
        command = [sys.executable, str(Path(__file__).with_name("peer_language.py"))]
        return self.cleanup.enter_context(closing(Child("PyTorch", command, self.timeout)))

    def ask(self, peer: Child, model: str, request: Json) -> Json:
        return peer.ask(request | {"model": model, "path": str(self.path(model))})

    def write(self, model: str) -> Json:
        with closing(self.start_pytorch()) as peer:
            return self.ask(peer, model, {"do": "write"})

    def command(self, name: str, job: Job, *flags: str) -> list[str]:
        self.files[job.model].result()
        start = [str(self.options.tenslet), name, f"--device={job.device or self.on}"]
        return [*start, f"--dtype={job.dtype}", f"--model={self.path(job.model)}", *flags]

    def throughput(self, job: Job, *flags: str) -> Json:
        sizes = [f"--prompt-tokens={job.prompt}", f"--batch={job.batch}"]
        sampling = ["--temperature=1", "--top-k=0", "--top-p=0.9"]
        command = self.command("throughput", job, "--json", *sizes, *sampling, *flags)
        result: Json = json.loads(output_of(command, self.timeout))
        return result

    def check(self, row: Json) -> None:
        with recording_failure(row), closing(self.start_pytorch()) as peer:
            job = JOBS[row["id"]]
            if job.device == "cpu":
                # PyTorch's float16 is slow there, and a short prompt takes the same kernels.
                job = replace(job, prompt=CHECKED_TOKENS)
            flags = (f"--tokens={CHECKED_TOKENS}", "--repeats=1", "--log-probabilities")
            request = {"do": "check", "text": self.throughput(job, *flags)["text"]}
            row.update(self.ask(peer, job.model, request))
            if not row["difference"] <= ERROR_FACTOR * row["peer_difference"]:
                raise RowError(f"wrong log-probabilities: off by {row['difference']:.2g}")

    def compile_peer(self, row: Json) -> None:
        job = JOBS[row["id"]]
        is_prefill = job.tokens == 1
        sizes = {
            "batch": job.batch,
            "tokens": job.prompt if is_prefill else 1,
            "cached": 0 if is_prefill else job.prompt + job.tokens // 2,
        }
        with recording_failure(row, "peer_error"):
            peer = self.start_pytorch()
            self.ask(peer, job.model, {"do": "prepare", "sizes": sizes})
            self.peers[row["id"]] = peer

    def cpu_threads(self) -> int:
        found = json.loads(
            output_of([str(self.options.tenslet), "devices", "--json"], self.timeout)
        )
        return int(next(it["compute_units"] for it in found["devices"] if it["device"] == "cpu"))

    def llama_bench(self, program: Path, job: Job) -> Json:
        """It does not sample."""
        sizes = (job.prompt, 0, 0) if job.tokens == 1 else (0, job.tokens, job.prompt)
        flags = "-fa 1 -r 2 -ub 2048 -o json -p {} -n {} -d {}".format(*sizes).split()
        if job.device == "cpu":
            flags += ["-ngl", "0", "-t", str(self.cpu_threads())]
        command = [str(program), "-m", str(self.path(job.model)), *flags]
        (result,) = json.loads(output_of(command, self.timeout))
        return {
            "peer_us": 1e6 / result["avg_ts"] * max(sizes[0], 1),
            "mode": result["backends"].split(",")[0],
        }

    def time(self, row: Json) -> None:
        job = JOBS[row["id"]]
        row["on"] = job.device or self.on
        repeats = 1 if job.batch * job.prompt > 10_000 else 2 if job.device == "cpu" else 5
        result = self.throughput(job, f"--tokens={job.tokens}", f"--repeats={repeats}")
        row["tenslet_us"] = 1e6 * result["prefill_seconds" if job.tokens == 1 else "step_seconds"]
        row["rate"] = 1e6 * job.batch * (job.prompt if job.tokens == 1 else 1) / row["tenslet_us"]
        program = self.options.llama_bench_cpu if job.device == "cpu" else self.options.llama_bench
        with recording_failure(row, "peer_error"):
            if peer := self.peers.pop(row["id"], None):
                with closing(peer):
                    row["peer_us"] = self.ask(peer, job.model, {"do": "time"})["us"]
            elif program and job.model != "gpt2" and not job.is_against_pytorch():
                row.update(self.llama_bench(program, job))

    def first_token(self) -> tuple[float, float]:
        """The seconds that it takes, and the gigabytes on the host."""
        job = JOBS["decode-8b-q4"]
        command = self.command("generate", job, "--prompt=Once upon a time", "--max-tokens=1")
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            raise RowError(f"tenslet generate ended with status {status}")
        return time.perf_counter() - start, usage.ru_maxrss / 1e6

    def measure_limit(self, row: Json) -> None:
        job = JOBS["decode-8b-q4"]
        if row["id"].endswith("device-memory"):
            peak = self.throughput(job, f"--tokens={job.tokens}", "--repeats=1")["device_bytes"]
            cache = (job.prompt + job.tokens) * KV_BYTES_PER_TOKEN
            value = (peak - self.path(job.model).stat().st_size - cache) / 1e9
        elif row["id"].endswith("host-memory"):
            value = self.first_token()[1]
        else:
            # The first fills the kernel cache.
            value = statistics.median([self.first_token()[0] for _ in range(3)][1:])
            row["tenslet_us"] = 1e6 * value
        row["tenslet_value"], row["peer_value"] = value, None

    def run(self, rows: list[Json], memory_bytes: int) -> Iterator[Json]:
        timed = [row for row in rows if row["id"] in JOBS]
        models = {JOBS.get(row["id"], JOBS["decode-8b-q4"]).model for row in rows}
        with (
            ThreadPoolExecutor(len(models)) as writers,
            ThreadPoolExecutor(max(1, int(memory_bytes / BYTES_PER_JOB))) as checkers,
        ):
            self.files = {model: writers.submit(self.write, model) for model in models}
            for row in timed:
                if JOBS[row["id"]].is_against_pytorch() and not self.options.no_peer:
                    checkers.submit(self.compile_peer, row)
            list(checkers.map(self.check, timed))
        for row in rows:
            with recording_failure(row):
                if "error" not in row:
                    (self.time if row["id"] in JOBS else self.measure_limit)(row)
            yield row


def measure(options: argparse.Namespace, rows: list[Json]) -> Iterator[Json]:
    with ExitStack() as cleanup:
        yield from Language(options, rows[0]["on"], cleanup).run(rows, rows[0]["memory_bytes"])
