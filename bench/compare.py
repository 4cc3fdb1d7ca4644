#!/usr/bin/env python3
"""Checks Tenslet's benchmark rows against PyTorch, and then times the two in turns.

A ratio is the peer's time over Tenslet's, so above 1 is faster. Each side runs in a child process,
so a row that fails, crashes or hangs is reported and the others still run. The exit code is 1 if
any did. `tenslet bench --help` explains the patterns. Here "startup" is one too, for the rows of
start-up, overhead and size. So are "language", for language models' whole jobs, "serving", for
the same over HTTP, "jobs", for those of the other tasks, "finetuning", for a Trainer's steps,
"onnx", for exported models, "cpu", for jobs on the CPU beside other runtimes, and "wide", for all
families of operations through the Python package, of which 'wide-sort*' selects some. So a whole
run is:
compare.py '*' sweep startup language serving jobs finetuning onnx cpu wide

Rows are checked and prepared several at a time, while torch.compile works on the whole models.
Timed turns have the machine to themselves: the compilers are paused, and all else waits.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from types import ModuleType

import cpu_jobs
import finetuning
import jobs
import language
import onnx_rows
import serve
import startup
import tables
import wide
from ceilings import Ceilings
from children import (
    TOLERANCES,
    Child,
    Json,
    RowError,
    paused,
    recording_failure,
    require_within,
    time_in_turns,
)

FOLDER = Path(__file__).resolve().parent

# A model's layers add up.
MODEL_TOLERANCE_FACTOR = 4
# The reference has the same weights, but does not round activations to E4M3, which costs up to 2^-4
# of each. BERT-base on the CPU is off by 0.044.
FP8_MODEL_TOLERANCE = 2**-4
# Rounding can flip a ReLU, so no bound on a deep model's gradients follows from the dtype. Beside
# that tolerance, each may be this many times as far from float64's as PyTorch's is in that dtype.
GRADIENT_ERROR_FACTOR = 2

ENCODER_KINDS = ("bert", "whisper_encoder")
COMPILED_KINDS = (*ENCODER_KINDS, "gpt2_step", "resnet", "resnet_step")
# cuDNN picks their kernels by timing each once, so they are prepared while nothing else runs.
TUNED_KINDS = ("convolution", "conv_gradients")

# Importing PyTorch and compiling with it take longer than anything that Tenslet does.
PEER_TIMEOUT_FACTOR = 6
# The sweep's rows are many, and are judged together.
SWEEP_SHARE_OF_SECONDS = 1 / 6
# What both sides of the larger rows take of a card, with their check and their contexts.
BYTES_PER_JOB = 12e9
MOST_JOBS = 6


def is_compiled(row: Json) -> bool:
    return bool(row["kind"] in COMPILED_KINDS and row["on"].startswith("cuda"))


def tolerance_of(row: Json) -> float:
    if row["kind"] == "fp8_bert":
        return FP8_MODEL_TOLERANCE
    precision = "tf32" if row["tf32"] and row["dtype"] == "float32" else row["dtype"]
    is_model = row["kind"] in (*COMPILED_KINDS, "gpt2_token", "llama_step", "llama_step_q4")
    return TOLERANCES[precision] * (MODEL_TOLERANCE_FACTOR if is_model else 1)


def take_turn(row: Json, side: Child) -> float:
    answer = side.ask({"do": "time"})
    microseconds: float = answer.pop("us")
    # A peer that had several kernels to choose from says which it took.
    row.update(answer)
    return microseconds


def start_tenslet(options: argparse.Namespace, timeout_factor: float = 1) -> Child:
    return Child("Tenslet", bench_command(options, "--serve"), options.timeout * timeout_factor)


def start_pytorch(options: argparse.Namespace, compilers: int = 0) -> Child:
    return Child(
        "PyTorch",
        [sys.executable, str(FOLDER / "peer.py")],
        options.timeout * PEER_TIMEOUT_FACTOR,
        {"TORCHINDUCTOR_COMPILE_THREADS": str(max(compilers, 1))},
        has_group=compilers > 0,
    )


class Worker:
    """A process for each side, which hold one row at a time."""

    def __init__(self, options: argparse.Namespace, cleanup: ExitStack) -> None:
        self.options = options
        self.cleanup = cleanup
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tenslet-")))
        self.tenslet = cleanup.enter_context(closing(start_tenslet(options)))
        self.pytorch = cleanup.enter_context(closing(start_pytorch(options)))
        # How the row is called, and the process that is ready to be timed against it.
        self.calls: Json = {}
        self.peer: Child | None = None

    def prepare(self, row: Json) -> None:
        """Readies Tenslet's side and checks it, and readies a peer that needs no quiet."""
        self.peer = None
        with recording_failure(row):
            request = {"do": "prepare", "id": row["id"]}
            if "is_probe" in row:
                request |= {"on": row["on"], "dtype": row["dtype"], "zeros": True}
            self.calls = self.tenslet.ask(request)
            row.update({key: self.calls[key] for key in ("launches", "flops", "bytes")})
            row["tenslet_peak_bytes"] = self.calls["peak_bytes"]
            if "is_probe" not in row:
                self.check(row)
            if row["kind"] not in TUNED_KINDS:
                self.prepare_peer(row)

    def check(self, row: Json) -> None:
        path = self.folder / "sample.safetensors"
        self.tenslet.ask({"do": "sample", "path": str(path)})
        errors = self.pytorch.ask({"do": "check", "row": row, "path": str(path)})
        path.unlink()
        tolerance = tolerance_of(row)
        require_within("result", errors["difference"], tolerance)
        row["difference"] = errors["difference"]
        for name, (ours, theirs) in errors.get("gradients", {}).items():
            require_within(f"gradient of {name}", ours, tolerance + GRADIENT_ERROR_FACTOR * theirs)
            row["gradient_difference"] = max(row.get("gradient_difference", 0), ours)
            row["peer_gradient_difference"] = max(row.get("peer_gradient_difference", 0), theirs)

    def prepare_peer(self, row: Json) -> None:
        if self.options.no_peer or is_compiled(row):
            return
        with recording_failure(row, "peer_error"):
            if row["kind"] == "fp8_bert":
                self.peer = self.start_without_fp8(row)
            else:
                row.update(self.pytorch.ask({"do": "prepare", "row": row} | self.calls))
                self.peer = self.pytorch

    def start_without_fp8(self, row: Json) -> Child:
        """Another Tenslet, with the same encoder left in the row's dtype."""
        peer = self.cleanup.enter_context(closing(start_tenslet(self.options)))
        name = f"encoder:{tables.sizes_of(row)}"
        peer.ask({"do": "prepare", "id": name, "on": row["on"], "dtype": row["dtype"]})
        return peer

    def time(self, row: Json) -> None:
        if row["kind"] in TUNED_KINDS:
            self.prepare_peer(row)
        sides = [self.tenslet, self.peer] if self.peer else [self.tenslet]
        share = SWEEP_SHARE_OF_SECONDS if tables.is_sweep(row) else 1
        timers = [partial(take_turn, row, side) for side in sides]
        times = time_in_turns(timers, self.options.seconds * share, row["on"])
        row["tenslet_us"] = times[0]
        row["peer_us"] = times[1] if self.peer else None


class Comparison:
    def __init__(self, options: argparse.Namespace, rows: list[Json], cleanup: ExitStack) -> None:
        self.options = options
        self.rows = rows
        self.cleanup = cleanup
        self.ceilings = Ceilings([] if options.no_ceilings else rows)
        # By id: the processes that each compile one peer. Training steps and ResNet have dozens of
        # Triton kernels, and set the length of a run, so they get a pool of compilers.
        self.compilers = {
            row["id"]: cleanup.enter_context(
                closing(start_pytorch(options, 1 if row["kind"] in ENCODER_KINDS else 4))
            )
            for row in rows
            if is_compiled(row) and not options.no_peer
        }
        count = min(options.jobs or default_jobs(rows), len(rows) + len(self.ceilings.probes()))
        self.workers = [Worker(options, cleanup) for _ in range(count)]
        self.threads = cleanup.enter_context(ThreadPoolExecutor(count))

    def run(self) -> Iterator[Json]:
        """Gives each row as it is finished."""
        self.compile_sweep()
        self.start_compilers()
        for probe in self.measure(self.ceilings.probes()):
            if problem := probe.get("error") or probe.get("peer_error"):
                print(f"Ceiling {probe['id']}: {tables.summary(problem)}", file=sys.stderr)
        waiting = [row for row in self.rows if row["id"] in self.compilers]
        # Encoders compile soonest.
        waiting.sort(key=lambda row: row["kind"] not in ENCODER_KINDS)
        others = [row for row in self.rows if row["id"] not in self.compilers]
        for row in self.measure(others + waiting):
            if "error" not in row:
                self.ceilings.annotate(row)
            yield row

    def compile_sweep(self) -> None:
        """Fills the cache of CUDA kernels on all the cores, while PyTorch is being imported."""
        ids = [r["id"] for r in self.rows if tables.is_sweep(r) and r["on"].startswith("cuda")]
        if len(ids) > len(self.workers):
            server = start_tenslet(self.options, PEER_TIMEOUT_FACTOR)
            # A row that fails here does so again at its turn.
            with closing(server), suppress(RowError):
                server.ask({"do": "compile", "ids": ids})

    def start_compilers(self) -> None:
        # An encoder's attention is chosen by timing, so all is chosen before any work starts.
        requests = {}
        for row in self.rows:
            if row["id"] in self.compilers:
                with recording_failure(row, "peer_error"):
                    calls = self.workers[0].tenslet.ask({"do": "describe", "id": row["id"]})
                    choice = self.workers[0].pytorch.ask({"do": "choose", "row": row})
                    requests[row["id"]] = {"do": "prepare", "row": row} | calls | choice
        for name, request in requests.items():
            self.compilers[name].send(request)

    def measure(self, rows: list[Json]) -> Iterator[Json]:
        for first in range(0, len(rows), len(self.workers)):
            wave = rows[first : first + len(self.workers)]
            list(self.threads.map(Worker.prepare, self.workers, wave))
            for worker, row in zip(self.workers, wave, strict=False):
                if row["id"] in self.compilers and not {"error", "peer_error"} & row.keys():
                    with recording_failure(row, "peer_error"):
                        row.update(self.compilers[row["id"]].receive())
                        worker.peer = self.compilers[row["id"]]
            timed = [worker.peer for worker in self.workers[: len(wave)]]
            for row in wave:
                if row["id"] in self.compilers and self.compilers[row["id"]] not in timed:
                    self.compilers.pop(row["id"]).close()
            with paused([child for child in self.compilers.values() if child not in timed]):
                for worker, row in zip(self.workers, wave, strict=False):
                    with recording_failure(row):
                        if "error" not in row:
                            worker.time(row)
            for row in wave:
                if row["id"] in self.compilers:
                    self.compilers.pop(row["id"]).close()
                yield row


def default_jobs(rows: list[Json]) -> int:
    memory = min((row["memory_bytes"] for row in rows if row["memory_bytes"]), default=0)
    return max(1, min(MOST_JOBS, len(os.sched_getaffinity(0)) // 2, int(memory / BYTES_PER_JOB)))


def save(path: Path | None, rows: list[Json]) -> None:
    """By rename, so that a run that is cut short leaves the rows that it finished."""
    if path:
        draft = path.with_name(path.name + ".partial")
        finished = [
            row for row in rows if row["tenslet_us"] or {"error", "tenslet_value"} & row.keys()
        ]
        draft.write_text(json.dumps(finished, indent=1) + "\n")
        draft.replace(path)


def bench_command(options: argparse.Namespace, *flags: str) -> list[str]:
    command = [str(options.tenslet), "bench", *flags]
    for name in ("device", "dtype", "scale"):
        if getattr(options, name) is not None:
            command.append(f"--{name}={getattr(options, name)}")
    return [*command, *options.patterns]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("patterns", nargs="*", metavar="ID-PATTERN", help="default: the device's rows")
    add("--json", type=Path, metavar="FILE", help="write the rows here as they finish")
    add("--no-peer", action="store_true", help="check results, but time only Tenslet")
    add("--no-ceilings", action="store_true", help="do not measure the hardware's limits")
    add("--device", help="cpu, cuda, webgpu, or one such as cuda:1 (default: the best present)")
    add("--dtype", help="f32, f16 or bf16 (default: each row's own)")
    add("--scale", type=float, help="multiply the sizes, in steps of 8")
    add("--seed", type=int, default=0, help="draws the wide rows' sizes (default: %(default)s)")
    add("--seconds", type=float, default=0.6, help="to time a row for (default: %(default)s)")
    add("--timeout", type=float, default=40, help="seconds for one step (default: %(default)s)")
    add("--jobs", type=int, help="rows to prepare at once (default: as cores and memory allow)")
    add("--tenslet", type=Path, default=FOLDER.parent / "build/bin/tenslet", help="the command")
    add("--llama-bench", type=Path, metavar="FILE", help="llama.cpp's, as language models' peer")
    add("--llama-bench-cpu", type=Path, metavar="FILE", help="the same, built for this processor")
    add("--random-weights", action="store_true", help="in the CPU's jobs, instead of checkpoints")
    add("--voice", metavar="FILE", help="Piper's, for cpu-onnx-piper (default: from the hub)")
    options = parser.parse_intermixed_args()
    if options.jobs is not None and options.jobs < 1:
        parser.error(f"--jobs must be at least 1, but is {options.jobs}")
    if options.dtype and any(map(wide.matching, options.patterns)):
        parser.error("wide rows have their own dtypes: select one with a pattern, as 'wide-*-f32*'")
    return options


def list_rows(options: argparse.Namespace) -> list[Json]:
    listing = subprocess.run(bench_command(options, "--list", "--json"), stdout=subprocess.PIPE)
    if listing.returncode != 0:
        sys.exit(listing.returncode)
    return [row | {"tenslet_us": None, "peer_us": None} for row in json.loads(listing.stdout)]


# Each has `matching`, for the ids of a pattern, and `describe`. They run in this order.
GROUPS = (startup, language, serve, jobs, finetuning, onnx_rows, cpu_jobs, wide)


def take_matches(options: argparse.Namespace) -> dict[ModuleType, list[str]]:
    """Each group's ids that some of the patterns match. Those patterns are removed."""
    patterns = options.patterns
    options.patterns = [each for each in patterns if not any(g.matching(each) for g in GROUPS)]
    return {
        group: list(dict.fromkeys(name for each in patterns for name in group.matching(each)))
        for group in GROUPS
    }


def select_rows(options: argparse.Namespace) -> tuple[list[Json], dict[ModuleType, list[Json]]]:
    """The rows that `tenslet bench` times, whose patterns it leaves, and those of each group."""
    names = take_matches(options)
    if not any(names.values()):
        return list_rows(options), {}
    if "startup-memory" in names[startup]:
        options.patterns.append("train-gpt2")
    rows = list_rows(options) if options.patterns else []
    # A row that follows --device, to say which device that is.
    place = list_rows(argparse.Namespace(**vars(options) | {"patterns": ["gemm-small"]}))[0]
    keys = ("on", "device", "memory_bytes", "compute_units", "tenslet_us", "peer_us")
    common = {key: place[key] for key in keys}
    return rows, {
        group: [{"id": name} | group.describe(name, options) | common for name in own]
        for group, own in names.items()
        if own
    }


def measure_startup(
    options: argparse.Namespace, rows: list[Json], others: list[Json]
) -> Iterator[Json]:
    meter = startup.Startup(options.tenslet, rows[0]["on"], options.timeout, not options.no_peer)
    for row in rows:
        if row["id"] == "startup-python" and not meter.has_python_package():
            print("startup-python is left out: the package is not built.", file=sys.stderr)
            continue
        with recording_failure(row):
            meter.measure(row, others)
        yield row


def main() -> int:
    options = parse_options()
    rows, groups = select_rows(options)
    everything = rows + [row for own in groups.values() for row in own]
    if options.json and not os.access(options.json.parent, os.W_OK):
        raise PermissionError(f"cannot write to the folder of {options.json}")

    def show(finished: Iterator[Json]) -> None:
        for row in finished:
            print(tables.format_row(row), flush=True)
            save(options.json, everything)

    print(", ".join(dict.fromkeys(row["device"] for row in everything)))
    print(tables.HEADINGS, flush=True)
    if rows:
        with ExitStack() as cleanup:
            show(Comparison(options, rows, cleanup).run())
    for group, own in groups.items():
        is_startup = group is startup
        show(measure_startup(options, own, rows) if is_startup else group.measure(options, own))
    print(tables.format_sweep(rows), wide.format_summary(groups.get(wide, [])), sep="", end="")
    return int(any("error" in row or "peer_error" in row for row in everything))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        sys.exit(f"compare.py: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
