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
from contextlib import closing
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


def job_of(name: str) -> str:
    return name.removesuffix("-python").removesuffix("-latency")


def matching(pattern: str) -> list[str]:
    """The ids that a pattern selects. "jobs" selects them all, and "*" none."""
    ids = sorted([*JOBS, *(f"{name}-python" for name in JOBS), LATENCY])
    if pattern == "jobs":
        return ids
    return fnmatch.filter(ids, pattern) if pattern.startswith("job-") else []


def describe(name: str) -> Json:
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


def measure_job(options: argparse.Namespace, name: str, rows: list[Json], folder: str) -> None:
    command = [sys.executable, str(Path(__file__).with_name(JOBS[name].worker))]
    child = Child(name, command, 6 * options.timeout, package_path(options.tenslet), has_group=True)
    with closing(child) as worker:
        request = {"do": "prepare", "id": name, "folder": folder, "on": rows[0]["on"]}
        work = worker.ask(request | {"tenslet": str(options.tenslet), "scale": options.scale or 1})
        for row in rows:
            through = "command" if row["id"] == name else "python"
            row["sizes"] = work["sizes"]
            row.update(worker.ask({"do": "check", "through": through}))
            time_row(worker, row, through, work["units"])
        rated = [row for row in rows if row["kind"] == "job"]
        if rated and not options.no_peer:
            with recording_failure(rated[0], "peer_error"):
                seconds = worker.ask({"do": "time", "through": "peer"})["seconds"]
                for row in rated:
                    row["peer_us"] = 1e6 * seconds


def measure(options: argparse.Namespace, rows: list[Json]) -> Iterator[Json]:
    """A failure ends its worker, and so the rows of that job that have no time yet."""
    in_order = sorted(rows, key=lambda row: row["id"])
    for name, group in itertools.groupby(in_order, lambda row: job_of(row["id"])):
        own = list(group)
        failure: Json = {}
        with recording_failure(failure), tempfile.TemporaryDirectory(prefix="tenslet-") as folder:
            measure_job(options, name, own, folder)
        for row in own:
            if row["tenslet_us"] is None:
                row.update(failure)
            yield row
