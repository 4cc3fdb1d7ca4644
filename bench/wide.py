"""The wide sweep: work that nobody tuned, through the Python package, beside eager PyTorch.

Rows are compiled and checked side by side, as many as the device's memory holds. Then each is timed
alone. wide_rows.py lists them, and wide_worker.py runs them.
"""

import argparse
import fnmatch
import math
import os
import statistics
import sys
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import tables
from children import TOLERANCES, Child, Json, RowError, package_path, recording_failure
from wide_rows import LEAST_RATIO, ROWS

MEAN_TARGET = 1.3
# The rows are many, and are judged together.
SHARE_OF_SECONDS = 1 / 12
# What a row takes of a card on average until it is timed, and a worker while it checks one.
BYTES_PER_ROW = 2e9
BYTES_PER_JOB = 8e9


def matching(pattern: str) -> list[str]:
    """The ids that a pattern selects. "wide" selects them all, and "*" none."""
    if pattern == "wide":
        return list(ROWS)
    return fnmatch.filter(ROWS, pattern) if pattern.startswith("wide-") else []


def describe(name: str, options: argparse.Namespace) -> Json:
    row = ROWS[name]
    sizes = row.draw_sizes(options.seed, options.scale or 1)
    return {
        "kind": "wide",
        "named_sizes": sizes,
        "sizes": row.inputs(sizes)[0][0],
        "dtype": row.dtype,
        "tolerance": TOLERANCES.get(row.dtype, 0),
        "target": row.work.target,
        "peer": "PyTorch",
        "mode": "eager",
    }


class Worker:
    def __init__(self, options: argparse.Namespace, cleanup: ExitStack) -> None:
        self.options = options
        command = [sys.executable, str(Path(__file__).with_name("wide_worker.py"))]
        child = Child("The worker", command, 6 * options.timeout, package_path(options.tenslet))
        self.child = cleanup.enter_context(closing(child))
        # The ids of the rows that it has ready. They are lost if its process ends.
        self.held: set[str] = set()

    def ask(self, row: Json, request: Json) -> None:
        with recording_failure(row):
            answer = self.child.ask(request | {"row": row})
            if "failure" in answer:
                raise RowError(answer["failure"])
            row.update(answer)
        if self.child.process is None:
            self.held.clear()

    def prepare(self, rows: deque[Json]) -> None:
        """Takes rows until none is left. Other workers do so at the same time."""
        with suppress(IndexError):
            while row := rows.popleft():
                self.ask(row, {"do": "prepare", "has_peer": not self.options.no_peer})
                if "error" not in row:
                    self.held.add(row["id"])

    def time(self, row: Json) -> None:
        self.held.remove(row["id"])
        self.ask(row, {"do": "time", "seconds": self.options.seconds * SHARE_OF_SECONDS})


def measure(options: argparse.Namespace, rows: list[Json]) -> Iterator[Json]:
    """Gives each row as it is finished."""
    memory = rows[0]["memory_bytes"]
    jobs = options.jobs or max(1, min(len(os.sched_getaffinity(0)), int(memory / BYTES_PER_JOB)))
    jobs = min(jobs, len(rows))
    most_held = max(jobs, int(memory / BYTES_PER_ROW))
    with ThreadPoolExecutor(jobs) as threads, ExitStack() as cleanup:
        workers = [Worker(options, cleanup) for _ in range(jobs)]
        # A row that was lost through another's fault comes again in a later round.
        while waiting := [row for row in rows if not row["tenslet_us"] and "error" not in row]:
            rounds = math.ceil(len(waiting) / most_held)
            batch = waiting[: math.ceil(len(waiting) / rounds)]
            list(threads.map(Worker.prepare, workers, [deque(batch)] * jobs))
            for row in batch:
                for worker in workers:
                    if row["id"] in worker.held:
                        worker.time(row)
                if row["tenslet_us"] or "error" in row:
                    yield row


def format_summary(rows: list[Json]) -> str:
    """Empty if no row has a ratio."""
    pairs = [(ratio, row) for row in rows if (ratio := tables.ratio_of(row))]
    if not pairs:
        return ""
    pairs.sort(key=lambda pair: pair[0])
    missed = [tables.format_row(row) for ratio, row in pairs if ratio < row["target"]]
    mean = statistics.geometric_mean(ratio for ratio, _ in pairs)
    lines = ["", "Under their targets:", *missed] if missed else []
    lines += [
        "",
        f"Of {len(pairs)} wide rows the worst is {pairs[0][0]:.2f} (target {LEAST_RATIO}), "
        f"and the geometric mean is {mean:.2f} (target {MEAN_TARGET}).",
    ]
    if missing := len(rows) - len(pairs):
        lines.append(f"{missing} more have no ratio.")
    return "\n".join(lines) + "\n"
