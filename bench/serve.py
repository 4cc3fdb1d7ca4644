"""The rows that time `tenslet serve` over HTTP, from a model's file to its clients' last tokens."""

import argparse
import fnmatch
import itertools
import json
import math
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import load_generator
from children import Child, Json, RowError, recording_failure, require_within
from language import output_of


@dataclass(frozen=True)
class Job:
    model: str
    flags: tuple[str, ...]
    # The target for the most clients, in tokens a second.
    rate: int
    prompt: int = 1000
    tokens: int = 1000
    clients: tuple[int, ...] = (1, 16, 256)


JOBS = {
    "serve-8b": Job("8b-bf16", ("--dtype=bf16",), 9000),
    "serve-8b-fp8": Job("8b-bf16", ("--dtype=fp8", "--cache-dtype=fp8"), 15_500),
}
SAMPLING = {"temperature": 1, "top_k": 0, "top_p": 0.9}
# Prompts are drawn from the ids below this, none of which is special.
PROMPT_IDS = 128_000
CHECKED_TOKENS = 8
# For log-probabilities that come from the same kernels.
TOLERANCE = 1e-2
# Enough that the first client still decodes when the last prompt ends, so every size of step comes.
WARM_UP_TOKENS = 160
# A lone client sends this many requests in turn.
LONE_REQUESTS = 2


def matching(pattern: str) -> list[str]:
    """The ids that a pattern selects. "serving" selects them all, and "*" none."""
    if pattern == "serving":
        return list(JOBS)
    return fnmatch.filter(JOBS, pattern) if pattern.startswith("serve-") else []


def describe(name: str, _options: argparse.Namespace) -> Json:
    job = JOBS[name]
    sizes = [max(job.clients), job.prompt, job.tokens]
    targets = {"target": None, "target_rate": job.rate}
    return {"kind": "serving", "model": job.model, "sizes": sizes} | targets


def percentiles_ms(seconds: list[float]) -> list[float]:
    """The median and the 99th, by nearest rank."""
    ordered = sorted(seconds)
    return [1e3 * ordered[math.ceil(share * len(ordered)) - 1] for share in (0.5, 0.99)]


class Serving:
    """One row's runs. Only one process has the device at a time."""

    def __init__(self, options: argparse.Namespace, row: Json, path: Path) -> None:
        self.row = row
        self.job = JOBS[row["id"]]
        self.timeout = 6 * options.timeout
        self.tenslet = str(options.tenslet)
        self.flags = ["--json", f"--device={row['on']}", f"--model={path}", *self.job.flags]
        self.random = random.Random(0)
        self.port = 0
        self.model = ""

    def without_server(self, tokens: int, *flags: str) -> Json:
        sizes = [f"--prompt-tokens={self.job.prompt}", f"--tokens={tokens}", "--repeats=1"]
        command = [self.tenslet, "throughput", *self.flags, *sizes, *flags]
        result: Json = json.loads(output_of(command, self.timeout))
        return result

    @contextmanager
    def server(self) -> Iterator[None]:
        """It logs every request, so only the end of its log is shown, and only after a failure."""
        command = [self.tenslet, "serve", *self.flags, "--port=0"]
        with (
            tempfile.TemporaryFile() as log,
            closing(Child("tenslet serve", command, self.timeout, log=log)) as server,
        ):
            try:
                ready = server.receive()
                self.port, (self.model,) = int(ready["url"].rpartition(":")[2]), ready["models"]
                yield
            except Exception:
                log.seek(0)
                print(log.read()[-1000:].decode(errors="replace"), file=sys.stderr)
                raise

    def record(self, requests: list[Json]) -> list[load_generator.Recording]:
        common = {"model": self.model, "ignore_eos": True}
        return load_generator.record(
            self.port, [common | request for request in requests], self.timeout
        )

    def requests(self, clients: int, tokens: int) -> list[Json]:
        """No two prompts start alike, so the KV cache has none of them."""
        prompts = (
            self.random.choices(range(PROMPT_IDS), k=self.job.prompt) for _ in range(clients)
        )
        return [
            SAMPLING | {"prompt": prompt, "max_tokens": tokens, "seed": seed}
            for seed, prompt in enumerate(prompts)
        ]

    def check(self, text: Json) -> None:
        """The server must give what the engine gives without it."""
        request = {"prompt": text["prompt"], "max_tokens": CHECKED_TOKENS}
        (recording,) = self.record([request | {"temperature": 0, "logprobs": 0}])
        parts = [choice["logprobs"] for choice in recording.parse().choices if choice["logprobs"]]
        served = [value for part in parts for value in part["token_logprobs"]]
        pairs = zip(served, text["log_probabilities"], strict=True)
        self.row["difference"] = max(abs(ours - expected) for ours, expected in pairs)
        require_within("log-probabilities", self.row["difference"], TOLERANCE)

    def time_load(self, clients: int) -> Json:
        self.record(self.requests(clients, min(WARM_UP_TOKENS, self.job.tokens)))
        turns = LONE_REQUESTS if clients == 1 else 1
        waves = [self.requests(clients, self.job.tokens) for _ in range(turns)]
        start, processor_start = time.perf_counter(), time.process_time()
        recordings = [recording for wave in waves for recording in self.record(wave)]
        seconds, busy = time.perf_counter() - start, time.process_time() - processor_start

        streams = [recording.parse() for recording in recordings]
        if any(stream.tokens != self.job.tokens for stream in streams):
            raise RowError(f"an answer did not have its {self.job.tokens} tokens")
        gaps = [b - a for stream in streams for a, b in itertools.pairwise(stream.times)]
        return {
            "clients": clients,
            "rate": len(streams) * self.job.tokens / seconds,
            "decoding_rate": len(streams) * (self.job.tokens - 1) / sum(gaps),
            "first_ms": percentiles_ms([stream.times[0] - stream.sent for stream in streams]),
            "between_ms": percentiles_ms(gaps),
            "busy": busy / seconds,
        }

    def run(self) -> None:
        text = self.without_server(CHECKED_TOKENS, "--temperature=0", "--log-probabilities")["text"]
        sampling = [f"--{name.replace('_', '-')}={value}" for name, value in SAMPLING.items()]
        step_seconds = self.without_server(self.job.tokens, *sampling)["step_seconds"]

        with self.server():
            self.check(text)
            loads = [self.time_load(clients) for clients in self.job.clients]
        self.row["loads"] = loads
        self.row["share_of_generate"] = loads[0]["decoding_rate"] * step_seconds
        self.row["rate"] = loads[-1]["rate"]
        self.row["tenslet_us"] = 1e6 / loads[-1]["rate"]


def measure(options: argparse.Namespace, rows: list[Json]) -> Iterator[Json]:
    with tempfile.TemporaryDirectory(prefix="tenslet-") as folder:
        for row in rows:
            with recording_failure(row):
                # Only these rows need numpy and gguf in this process.
                from random_llama import MODELS

                path = Path(folder, f"{row['model']}.gguf")
                if not path.exists():
                    MODELS[row["model"]].write(path)
                Serving(options, row, path).run()
            yield row
