"""The processes that compare.py drives, their turns, and how a failure is kept to one row."""

import json
import os
import select
import signal
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

Json = dict[str, Any]

# Against float64. Storing a result costs up to 2^-8 in bfloat16 and 2^-11 in float16, and attention
# rounds its weights too. TF32 drops up to 2^-10 of each operand.
TOLERANCES = {"bfloat16": 1e-2, "float16": 1.5e-3, "tf32": 2e-3, "float32": 2e-5}
# A paused process may have left work on the GPU. None that a peer queues at once takes this long.
DRAIN_SECONDS = 0.1


class RowError(Exception):
    """Ends one row, and leaves the others to run."""


def require_within(what: str, difference: float, tolerance: float) -> None:
    if not difference <= tolerance:
        raise RowError(f"wrong {what}: off by {difference:.2g}, where {tolerance:.2g} is allowed")


def package_path(tenslet: Path) -> dict[str, str]:
    """The variables under which Python finds the package that was built with this command."""
    paths = [os.environ.get("PYTHONPATH"), str(tenslet.resolve().parents[1] / "python")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


def time_in_turns(sides: Sequence[Callable[[], float]], seconds: float, on: str) -> list[float]:
    """The median of each side's times. Taking turns, they meet the same clocks and heat."""
    turns: list[list[float]] = []
    deadline = time.monotonic() + seconds
    while len(turns) < 5 or time.monotonic() < deadline:
        turns.append([])
        for side in sides:
            if on == "cpu":
                # Lets the other side's threads stop spinning.
                time.sleep(0.05)
            turns[-1].append(side())
    # The first quarter is the warm-up.
    return [statistics.median(times) for times in zip(*turns[len(turns) // 4 :], strict=True)]


class Child:
    """A process that answers each line of JSON with one. After any fault it starts afresh."""

    def __init__(
        self,
        name: str,
        command: list[str],
        timeout: float,
        variables: dict[str, str] | None = None,
        *,
        has_group: bool = False,
        log: IO[bytes] | None = None,
    ) -> None:
        """With `has_group`, whatever the process starts is paused and ended with it. `log` takes
        its standard error."""
        self.name = name
        self.command = command
        self.timeout = timeout
        self.has_group = has_group
        self.log = log
        self.environment = dict(os.environ) | (variables or {})
        self.process: subprocess.Popen[bytes] | None = None
        self.start()

    def start(self) -> subprocess.Popen[bytes]:
        if self.process is None:
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(
                self.command,
                bufsize=0,
                stdin=pipe,
                stdout=pipe,
                stderr=self.log,
                env=self.environment,
                process_group=0 if self.has_group else None,
            )
        return self.process

    def signal(self, number: int) -> None:
        # Until the process has been waited for, no other can have its id.
        if self.process is not None and self.process.returncode is None:
            with suppress(ProcessLookupError):
                (os.killpg if self.has_group else os.kill)(self.process.pid, number)

    def close(self) -> None:
        if self.process is not None:
            self.signal(signal.SIGKILL)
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
    except Exception as error:
        # A fault of this program's own, or a full disk, must not cost the other rows either.
        row.setdefault(key, repr(error))


@contextmanager
def paused(children: list[Child]) -> Iterator[None]:
    """Meanwhile they take nothing of the CPU or the GPU."""
    try:
        for child in children:
            child.signal(signal.SIGSTOP)
        if children:
            time.sleep(DRAIN_SECONDS)
        yield
    finally:
        for child in children:
            child.signal(signal.SIGCONT)
