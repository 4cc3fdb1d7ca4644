#!/usr/bin/env python3
"""Checks Tenslet's benchmark rows against PyTorch, and then times the two in turns.

A ratio is the peer's time over Tenslet's, so above 1 is faster. Each side runs in a child process,
so a row that fails, crashes or hangs is reported and the others still run. The exit code is 1 if
any did. `tenslet bench --help` explains the patterns.
"""

import argparse
import json
import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

Json = dict[str, Any]

FOLDER = Path(__file__).resolve().parent

# Against float64. Storing a result costs up to 2^-8 in bfloat16 and 2^-11 in float16, and attention
# rounds its weights too. TF32 drops up to 2^-10 of each operand. A model's layers add up.
TOLERANCES = {"bfloat16": 1e-2, "float16": 1.5e-3, "tf32": 2e-3, "float32": 2e-5}
MODEL_TOLERANCE_FACTOR = 4

# Importing PyTorch and compiling with it take longer than anything that Tenslet does.
PEER_TIMEOUT_FACTOR = 6


class RowError(Exception):
    """Ends one row, and leaves the others to run."""


class Child:
    """A process that answers each line of JSON with one. After any fault it starts afresh."""

    def __init__(
        self, name: str, command: list[str], timeout: float, variables: dict[str, str] | None = None
    ) -> None:
        self.name = name
        self.command = command
        self.timeout = timeout
        self.environment = dict(os.environ) | (variables or {})
        self.process: subprocess.Popen[bytes] | None = None
        self.start()

    def start(self) -> subprocess.Popen[bytes]:
        if self.process is None:
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(
                self.command, bufsize=0, stdin=pipe, stdout=pipe, env=self.environment
            )
        return self.process

    def close(self) -> None:
        if self.process is not None:
            self.process.kill()
            with suppress(subprocess.TimeoutExpired):
                self.process.communicate(timeout=10)
            self.process = None

    def send(self, request: Json) -> None:
        stdin = self.start().stdin
        assert stdin
        # If it has died, `receive` says so.
        with suppress(BrokenPipeError):
            stdin.write(json.dumps(request).encode() + b"\n")

    def receive(self) -> Json:
        try:
            answer: Json = json.loads(self.read_line())
            if "error" in answer:
                raise RowError(answer["error"])
        except (RowError, ValueError, subprocess.TimeoutExpired) as error:
            # A CUDA fault spoils the process for good.
            self.close()
            raise RowError(f"{self.name}: {error}") from None
        return answer

    def ask(self, request: Json) -> Json:
        self.send(request)
        return self.receive()

    def read_line(self) -> bytes:
        assert self.process and self.process.stdout
        deadline = time.monotonic() + self.timeout
        line = b""
        while not line.endswith(b"\n"):
            left = max(deadline - time.monotonic(), 0)
            if not select.select([self.process.stdout], [], [], left)[0]:
                raise RowError(f"no answer within {self.timeout:g} s")
            piece = self.process.stdout.read(1 << 16)
            if not piece:
                raise RowError(f"the process ended with status {self.process.wait(self.timeout)}")
            line += piece
        return line


@contextmanager
def recording_failure(row: Json, key: str = "error") -> Iterator[None]:
    """Under "peer_error" the row goes on, since Tenslet's own time is still worth having."""
    try:
        yield
    except RowError as error:
        row.setdefault(key, str(error))


def is_compiled(row: Json) -> bool:
    return bool(row["kind"] in ("encoder", "gpt2_step") and row["on"].startswith("cuda"))


def tolerance_of(row: Json) -> float:
    precision = "tf32" if row["tf32"] and row["dtype"] == "float32" else row["dtype"]
    is_model = row["kind"] in ("encoder", "gpt2_step", "gpt2_token")
    return TOLERANCES[precision] * (MODEL_TOLERANCE_FACTOR if is_model else 1)


def time_in_turns(sides: list[Child], seconds: float, on_cpu: bool) -> list[float]:
    """The median microseconds of each side. Taking turns, they meet the same clocks and heat."""
    turns: list[list[float]] = []
    deadline = time.monotonic() + seconds
    while len(turns) < 5 or time.monotonic() < deadline:
        turns.append([])
        for side in sides:
            if on_cpu:
                # Lets the other side's threads stop spinning.
                time.sleep(0.05)
            turns[-1].append(side.ask({"do": "time"})["us"])
    # The first quarter is the warm-up.
    return [statistics.median(times) for times in zip(*turns[len(turns) // 4 :], strict=True)]


class Comparison:
    def __init__(self, options: argparse.Namespace, cleanup: ExitStack) -> None:
        self.options = options
        self.cleanup = cleanup
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tenslet-")))
        server = Child("Tenslet", bench_command(options, "--serve"), options.timeout)
        self.tenslet = cleanup.enter_context(closing(server))
        self.pytorch = self.start_peer()
        # By id: the processes that each hold one compiled peer, ready to be timed.
        self.compiled: dict[str, Child] = {}

    def start_peer(self) -> Child:
        peer = Child(
            "PyTorch",
            [sys.executable, str(FOLDER / "peer.py")],
            self.options.timeout * PEER_TIMEOUT_FACTOR,
            # A pool of compilers would outlive its work, and the peers compile side by side anyway.
            {"TORCHINDUCTOR_COMPILE_THREADS": "1"},
        )
        return self.cleanup.enter_context(closing(peer))

    def prepare(self, row: Json) -> Json:
        """Readies Tenslet's side, checks it if that is still to do, and says how it is called."""
        calls = self.tenslet.ask({"do": "prepare", "id": row["id"]})
        row["launches"] = calls["launches"]
        row["tenslet_peak_bytes"] = calls["peak_bytes"]
        if "difference" not in row:
            self.check(row)
        return calls

    def check(self, row: Json) -> None:
        path = self.folder / "sample.safetensors"
        self.tenslet.ask({"do": "sample", "path": str(path)})
        difference = self.pytorch.ask({"do": "check", "row": row, "path": str(path)})["difference"]
        path.unlink()
        tolerance = tolerance_of(row)
        if not difference <= tolerance:
            raise RowError(f"wrong result: off by {difference:.2g}, where {tolerance:g} is allowed")
        row["difference"] = difference

    def compile_peers(self, rows: list[Json]) -> None:
        """Compiles them all at once, and checks rows meanwhile, so that none is timed beside it."""
        models = [row for row in rows if is_compiled(row)]
        if self.options.no_peer or not models:
            return
        print(f"Compiling {len(models)} peers, and checking results meanwhile.", file=sys.stderr)
        peers = {row["id"]: self.start_peer() for row in models}
        requests = {}
        for row in models:
            with recording_failure(row):
                calls = self.tenslet.ask({"do": "prepare", "id": row["id"]})
                with recording_failure(row, "peer_error"):
                    choice = self.pytorch.ask({"do": "choose", "row": row})
                    requests[row["id"]] = {"do": "prepare", "row": row} | calls | choice
        for name, request in requests.items():
            peers[name].send(request)

        for row in rows:
            with recording_failure(row):
                if "error" not in row:
                    self.prepare(row)
            if "error" in row:
                print(f"{row['id']}: {summary(row['error'])}", file=sys.stderr)
        for row in models:
            if row["id"] in requests:
                with recording_failure(row, "peer_error"):
                    row.update(peers[row["id"]].receive())
                    self.compiled[row["id"]] = peers[row["id"]]

    def peer_for(self, row: Json, calls: Json) -> Child | None:
        """Ready to be timed."""
        if self.options.no_peer or is_compiled(row):
            return self.compiled.get(row["id"])
        with recording_failure(row, "peer_error"):
            row.update(self.pytorch.ask({"do": "prepare", "row": row} | calls))
            return self.pytorch
        return None

    def measure(self, row: Json) -> None:
        peer = self.peer_for(row, self.prepare(row))
        sides = [self.tenslet, peer] if peer else [self.tenslet]
        times = time_in_turns(sides, self.options.seconds, row["on"] == "cpu")
        row["tenslet_us"] = times[0]
        row["peer_us"] = times[1] if peer else None


def summary(message: str) -> str:
    return " ".join(message.split())[:300]


def table_line(*cells: str) -> str:
    return "{:<26} {:>11} {:>11} {:>6} {:>6} {:>6} {:>8}  {}".format(*cells)


def format_row(row: Json) -> str:
    if "error" in row:
        return f"{row['id']:<26} FAILED  {summary(row['error'])}"
    peer_us, target = row["peer_us"], row["target"]
    ratio = peer_us / row["tenslet_us"] if peer_us else None
    peer = ", ".join(row[key] for key in ("peer", "mode") if key in row) if peer_us else "-"
    return table_line(
        row["id"],
        f"{row['tenslet_us']:.1f}",
        f"{peer_us:.1f}" if peer_us else "-",
        f"{ratio:.2f}" if ratio else "-",
        f"{target:.2f}" if target else "-",
        f"{ratio / target:.0%}" if ratio and target else "-",
        f"{row['difference']:.1e}",
        f"FAILED  {summary(row['peer_error'])}" if "peer_error" in row else peer,
    )


def save(path: Path | None, rows: list[Json]) -> None:
    """By rename, so that a run that is cut short leaves the rows that it finished."""
    if path:
        partial = path.with_name(path.name + ".partial")
        partial.write_text(json.dumps(rows, indent=1) + "\n")
        partial.replace(path)


def bench_command(options: argparse.Namespace, *flags: str) -> list[str]:
    command = [str(options.tenslet), "bench", *flags]
    for name in ("device", "dtype", "scale"):
        if getattr(options, name) is not None:
            command.append(f"--{name}={getattr(options, name)}")
    return [*command, *options.patterns]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", metavar="ID-PATTERN", help="default: the device's rows")
    add("--json", type=Path, metavar="FILE", help="write the rows here as they finish")
    add("--no-peer", action="store_true", help="check results, but time only Tenslet")
    add("--device", help="cpu, cuda, webgpu, or one such as cuda:1 (default: the best present)")
    add("--dtype", help="f32, f16 or bf16 (default: each row's own)")
    add("--scale", type=float, help="multiply the sizes, in steps of 8")
    add("--seconds", type=float, default=0.6, help="to time a row for (default: %(default)s)")
    add("--timeout", type=float, default=40, help="seconds for one step (default: %(default)s)")
    add("--tenslet", type=Path, default=FOLDER.parent / "build/bin/tenslet", help="the command")
    return parser.parse_intermixed_args()


def main() -> int:
    options = parse_options()
    listing = subprocess.run(bench_command(options, "--list", "--json"), stdout=subprocess.PIPE)
    if listing.returncode != 0:
        return listing.returncode
    rows = [row | {"tenslet_us": None, "peer_us": None} for row in json.loads(listing.stdout)]
    if options.json and not os.access(options.json.parent, os.W_OK):
        raise PermissionError(f"cannot write to the folder of {options.json}")

    with ExitStack() as cleanup:
        comparison = Comparison(options, cleanup)
        comparison.compile_peers(rows)
        print(", ".join(dict.fromkeys(row["device"] for row in rows)))
        print(
            table_line("id", "Tenslet us", "peer us", "ratio", "target", "share", "error", "peer")
        )
        for done, row in enumerate(rows, 1):
            with recording_failure(row):
                if "error" not in row:
                    comparison.measure(row)
            print(format_row(row), flush=True)
            save(options.json, rows[:done])
    return int(any("error" in row or "peer_error" in row for row in rows))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        sys.exit(f"compare.py: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
