"""What the workers of jobs.py and cpu_jobs.py share."""

import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tenslet as ts
import torch
from children import Json, RowError
from peer import serve


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def onnx_session(path: str | Path, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


class JobWorker:
    """A subclass writes its files when it is made, and sets `units` and `sizes`."""

    units: int
    sizes: list[int]

    def __init__(self, request: Json) -> None:
        self.folder = Path(request["folder"])
        self.model = self.folder / "model"
        self.on: str = request["on"]
        self.tenslet: str = request["tenslet"]
        is_cuda = self.on.startswith("cuda")
        # The command is left to its default, which is this.
        self.dtype = ts.float16 if is_cuda else ts.float32
        self.peer_dtype = torch.float16 if is_cuda else torch.float32
        self.peer_device = self.on if is_cuda else "cpu"
        torch.manual_seed(0)

    def run(self, task: str, *arguments: str | Path) -> None:
        """What the command prints goes to the file `printed`."""
        command = [self.tenslet, task, f"--device={self.on}", f"--model={self.model}", *arguments]
        with (self.folder / "printed").open("wb") as printed:
            done = subprocess.run(command, stdout=printed, stderr=subprocess.PIPE, check=False)
        if done.returncode != 0:
            raise RowError(done.stderr.decode()[-300:])

    def without_start(self, whole: Callable[[], object], one: Callable[[], object]) -> Json:
        """A job of one input stands for the start of the process, which is given apart."""
        start = min(seconds_of(one) for _ in range(2))
        total = seconds_of(whole)
        if total <= start:
            raise RowError("the job is too short to tell from the start of the process")
        return {"seconds": total - start, "start_us": 1e6 * start}

    def answer(self, request: Json) -> Json:
        """Calls a method such as `check_command`, `time_python`, `time_peer` or `latency`."""
        name = "_".join(request[key] for key in ("do", "through") if key in request)
        result: Json = getattr(self, name)()
        return result


def serve_job(make: Callable[[Json], JobWorker]) -> None:
    workers: list[JobWorker] = []

    def answer(request: Json) -> Json:
        if request["do"] != "prepare":
            return workers[-1].answer(request)
        workers.append(make(request))
        return {"units": workers[-1].units, "sizes": workers[-1].sizes}

    serve(answer)
