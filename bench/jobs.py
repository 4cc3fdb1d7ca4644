"""The rows that time a task's whole job, from its files to its answers.

Each job has a row through the command and one, whose id ends in -python, through the package. Its
worker, such as job_embed.py, writes a model and inputs, checks the results, and does the timing.
"""

import argparse
import fnmatch
import itertools
import statistics
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from children import Child, Json, package_path, recording_failure


@dataclass(frozen=True)
class Job:
    worker: str
    model: str
    unit: str
    peer: str
    # In units a second, or else for the peer's time over Tenslet's.
    rate: int | None = None
    ratio: float | None = None


JOBS = {
    "job-embed-minilm": Job("job_embed.py", "MiniLM-L6", "tokens", "sentence-transformers", 10**7),
    "job-embed-bert": Job(
        "job_embed.py", "BERT-base", "tokens", "sentence-transformers", 2_500_000
    ),
    "job-classify": Job("job_classify.py", "ResNet-50", "pictures", "PyTorch", ratio=2.0),
    "job-transcribe": Job(
        "job_transcribe.py", "large-v3-turbo", "seconds of sound", "transformers", ratio=2.0
    ),
}
LATENCY = "job-embed-minilm-latency"
REPEATS = 3
# What a job takes of a card at most, with its check and its peer.
BYTES_PER_JOB = 30e9


def job_of(name: str) -> str:
    return name.removesuffix("-python").removesuffix("-latency")


def matching(pattern: str) -> list[str]:
    """The ids that a pattern selects. "jobs" selects them all, and "*" none."""
    ids = sorted([*JOBS, *(f"{name}-python" for name in JOBS), LATENCY])
    if pattern == "jobs":
        return ids
    return fnmatch.filter(ids, pattern) if pattern.startswith("job-") else []


def describe(name: str, _options: argparse.Namespace) -> Json:
    if name == LATENCY:
        what = "One short text through a loaded MiniLM, from Python"
        return {"kind": "startup", "what": what, "unit": "us", "limit": 250}
    job = JOBS[job_of(name)]
    return {
        "kind": "job",
        "model": job.model,
        "sizes": [],
        "unit": job.unit,
        "target": job.ratio,
        "target_rate": job.rate,
        "peer": job.peer,
    }


def time_row(worker: Child, row: Json, through: str, units: float) -> None:
    if row["id"] == LATENCY:
        row["tenslet_us"] = row["tenslet_value"] = worker.ask({"do": "latency"})["us"]
        row["peer_value"] = None
        return
    runs = [worker.ask({"do": "time", "through": through}) for _ in range(REPEATS)]
    seconds = statistics.median(run.pop("seconds") for run in runs)
    row.update(runs[-1], tenslet_us=1e6 * seconds, rate=units / seconds)


class Rows:
    """The rows of one job. A failure ends their worker, and so those that have no time yet."""

    def __init__(self, options: argparse.Namespace, rows: list[Json], cleanup: ExitStack) -> None:
        self.options = options
        self.rows = rows
        self.name = job_of(rows[0]["id"])
        self.folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tenslet-"))
        command = [sys.executable, str(Path(__file__).with_name(JOBS[self.name].worker))]
        variables = package_path(options.tenslet)
        child = Child(self.name, command, 6 * options.timeout, variables, has_group=True)
        self.worker = cleanup.enter_context(closing(child))
        self.units = 0.0
        self.failure: Json = {}

    def through(self, row: Json) -> str:
        return "command" if row["id"] == self.name else "python"

    def prepare(self) -> None:
        request = {"do": "prepare", "id": self.name, "folder": self.folder}
        request |= {"on": self.rows[0]["on"], "tenslet": str(self.options.tenslet)}
        with recording_failure(self.failure):
            work = self.worker.ask(request | {"scale": self.options.scale or 1})
            self.units = work["units"]
            for row in self.rows:
                row["sizes"] = work["sizes"]
                row.update(self.worker.ask({"do": "check", "through": self.through(row)}))

    def time_peer(self) -> None:
        rated = [row for row in self.rows if row["kind"] == "job"]
        if rated and not self.options.no_peer:
            with recording_failure(rated[0], "peer_error"):
                seconds = self.worker.ask({"do": "time", "through": "peer"})["seconds"]
                for row in rated:
                    row["peer_us"] = 1e6 * seconds

    def time(self) -> list[Json]:
        with closing(self.worker), recording_failure(self.failure):
            if not self.failure:
                for row in self.rows:
                    time_row(self.worker, row, self.through(row), self.units)
                self.time_peer()
        for row in self.rows:
            if row["tenslet_us"] is None:
                row.update(self.failure)
        return self.rows


def measure(options: argparse.Namespace, rows: list[Json]) -> Iterator[Json]:
    """Jobs are prepared and checked side by side, as memory allows. Then each is timed alone."""
    in_order = sorted(rows, key=lambda row: row["id"])
    groups = [list(own) for _, own in itertools.groupby(in_order, lambda row: job_of(row["id"]))]
    at_once = options.jobs or max(1, int(rows[0]["memory_bytes"] / BYTES_PER_JOB))
    for first in range(0, len(groups), at_once):
        with ExitStack() as cleanup:
            jobs = [Rows(options, own, cleanup) for own in groups[first : first + at_once]]
            with ThreadPoolExecutor(len(jobs)) as threads:
                list(threads.map(Rows.prepare, jobs))
            for job in jobs:
                yield from job.time()
