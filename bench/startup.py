"""The rows for start-up, overhead and size. Each has a value in a unit of its own, and a limit."""

import argparse
import fnmatch
import importlib.metadata
import importlib.util
import os
import re
import statistics
import struct
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from children import Child, Json, RowError, package_path

# By id: what it is, its unit, and the most that it should be.
ROWS: dict[str, tuple[str, str, float | None]] = {
    "startup-process": ("Process start to a first result, kernels cached", "s", 0.4),
    "startup-encoder": ("The same to encoder-bert-32's first result, cache empty", "s", 5),
    "startup-eager": ("One eager operation, from C++ (PyTorch's from Python)", "us", None),
    "startup-python": ("One eager operation, from Python", "us", None),
    "startup-size": ("The core library alone, stripped", "MB", 10),
    "startup-installed": (
        "The core library and its kernel compiler (PyTorch as installed)",
        "MB",
        None,
    ),
    "startup-memory": ("Peak memory of train-gpt2", "GB", None),
}
# By id, for the limits that are a share of PyTorch's figure in the same run.
MOST_OF_PEERS = {"startup-eager": 1.0, "startup-python": 1.0, "startup-memory": 0.75}

# By kind of device: how the libraries that build its kernels are named.
COMPILERS = {"cuda": "libnvrtc", "webgpu": "libwgpu_native"}

# Prints a line at its first result, and then the microseconds that adding two small vectors takes.
# `tenslet bench --serve` does the same from C++.
PROGRAM = """
import statistics, sys, time
library = __import__(sys.argv[1])
x = library.ones((1024,), device=sys.argv[2])
print((x + x).sum().item(), flush=True)
def measure():
    start = time.perf_counter()
    for _ in range(5000):
        y = x + x
    y.sum().item()
    return (time.perf_counter() - start) / 5000 * 1e6
print(statistics.median(measure() for _ in range(7)))
"""


def matching(pattern: str) -> list[str]:
    """The ids that a pattern selects. Only one that starts with "startup" selects any."""
    return fnmatch.filter(ROWS, pattern + "*") if pattern.startswith("startup") else []


def describe(_name: str, _options: argparse.Namespace) -> Json:
    return {"kind": "startup", "peer": "PyTorch"}


def stripped_bytes(library: Path) -> int:
    """Up to the end of the last segment of a 64-bit ELF file, after which strip keeps no code."""
    with library.open("rb") as file:
        start, size, count = struct.unpack("<32xQ14xHH", file.read(58))
        file.seek(start)
        segments = [struct.unpack_from("<8xQ16xQ", file.read(size)) for _ in range(count)]
    return int(max(offset + length for offset, length in segments))


def installed_bytes() -> int:
    """Of PyTorch, and of the wheels of NVIDIA's and Triton's that it has brought along."""
    sizes: dict[str, int] = {}
    waiting = ["torch"]
    while waiting:
        name = waiting.pop()
        try:
            found = importlib.metadata.distribution(name)
        except importlib.metadata.PackageNotFoundError:
            continue
        sizes[name] = sum(file.size or 0 for file in found.files or [])
        names = (re.match(r"(nvidia-|cuda-|triton)[\w.-]*", need) for need in found.requires or [])
        waiting += [match[0] for match in names if match and match[0] not in sizes]
    return sum(sizes.values())


class Startup:
    """Measures with processes of its own, so nothing else may be running."""

    def __init__(self, tenslet: Path, on: str, timeout: float, has_peer: bool) -> None:
        self.tenslet = tenslet
        self.on = on
        self.timeout = timeout
        self.has_peer = has_peer
        self.peer_figures: tuple[float, float] | None = None

    def answer_time(self, request: Json, variables: dict[str, str] | None = None) -> float:
        """Seconds from the start of a process to its first answer."""
        start = time.perf_counter()
        with closing(self.server(variables)) as server:
            server.ask(request)
            return time.perf_counter() - start

    def server(self, variables: dict[str, str] | None = None) -> Child:
        command = [str(self.tenslet), "bench", "--serve", f"--device={self.on}", "encoder-bert-32"]
        return Child("Tenslet", command, self.timeout, variables)

    def run_program(self, library: str, on: str) -> tuple[float, float]:
        """Seconds to its first result, and microseconds for an operation."""
        start = time.perf_counter()
        variables = package_path(self.tenslet)
        command = [sys.executable, "-c", PROGRAM, library, on]
        with closing(Child(library, command, 3 * self.timeout, variables)) as program:
            program.read_line()
            seconds = time.perf_counter() - start
            return seconds, float(program.read_line())

    def peer(self, position: int) -> float | None:
        """PyTorch takes seconds to start, so one process serves all the rows."""
        if not self.has_peer or self.on.startswith("webgpu"):
            return None
        self.peer_figures = self.peer_figures or self.run_program("torch", self.on)
        return self.peer_figures[position]

    def process(self) -> tuple[float, float | None]:
        # The first fills the cache.
        times = [self.answer_time({"do": "first_result"}) for _ in range(4)]
        return statistics.median(times[1:]), self.peer(0)

    def encoder(self) -> tuple[float, float | None]:
        with tempfile.TemporaryDirectory(prefix="tenslet-") as cache:
            request = {"do": "prepare", "id": "encoder-bert-32"}
            return self.answer_time(request, {"TENSLET_CACHE_DIR": cache}), None

    def eager(self) -> tuple[float, float | None]:
        # A launch can cost a third more in one process than in the next, for as long as it lives.
        times = []
        for _ in range(5):
            with closing(self.server()) as server:
                times.append(server.ask({"do": "time_eager"})["us"])
        return statistics.median(times), self.peer(1)

    def python(self) -> tuple[float, float | None]:
        return self.run_program("tenslet", self.on)[1], self.peer(1)

    def size(self) -> tuple[float, float | None]:
        library = self.tenslet.resolve().parents[1] / "lib/libtenslet.so"
        return stripped_bytes(library) / 1e6, None

    def installed(self) -> tuple[float, float | None]:
        megabytes = self.size()[0] + self.compiler_bytes() / 1e6
        return megabytes, installed_bytes() / 1e6 if self.has_peer else None

    def compiler_bytes(self) -> int:
        """Of NVRTC or wgpu-native, as a process has loaded it once it has built a kernel."""
        name = COMPILERS.get(self.on.partition(":")[0])
        if not name:
            return 0
        with (
            tempfile.TemporaryDirectory(prefix="tenslet-") as cache,
            closing(self.server({"TENSLET_CACHE_DIR": cache})) as server,
        ):
            server.ask({"do": "first_result"})
            mapped = Path(f"/proc/{server.start().pid}/maps").read_text()
        paths = set(re.findall(rf" (/.*/{name}[^/\n]*)$", mapped, re.MULTILINE))
        if not paths:
            raise RowError(f"a kernel was built without {name}")
        return sum(map(os.path.getsize, paths))

    def has_python_package(self) -> bool:
        built = self.tenslet.resolve().parents[1] / "python/tenslet"
        return any(built.glob("_core*.so")) or importlib.util.find_spec("tenslet") is not None

    def measure(self, row: Json, others: list[Json]) -> None:
        """Fills in a row that has only its id. `others` holds train-gpt2, if memory is wanted."""
        row["what"], row["unit"], row["limit"] = ROWS[row["id"]]
        if row["id"] == "startup-memory":
            step = next(other for other in others if other["id"] == "train-gpt2")
            if "tenslet_peak_bytes" not in step:
                raise RowError("train-gpt2 did not run")
            theirs = step["peer_peak_bytes"] / 1e9 if "peer_peak_bytes" in step else None
            ours = step["tenslet_peak_bytes"] / 1e9
        else:
            ours, theirs = getattr(self, row["id"].removeprefix("startup-"))()
        row["tenslet_value"], row["peer_value"] = ours, theirs
        if row["id"] in MOST_OF_PEERS:
            row["limit"] = theirs and theirs * MOST_OF_PEERS[row["id"]]
        if scale := {"s": 1e6, "us": 1}.get(row["unit"]):
            row["tenslet_us"] = row["tenslet_value"] * scale
            row["peer_us"] = row["peer_value"] and row["peer_value"] * scale
