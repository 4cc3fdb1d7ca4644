"""Both sides of the wide sweep's rows, in one child process of compare.py.

It holds each row that it has prepared until that row is timed. The two sides have the same values
in the same layouts, and the same number of calls in a graph, each call with inputs of its own.
"""

import gc
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import peer
import tenslet as ts
import torch
import torch.nn.functional as F
from children import Json, RowError, require_within, time_in_turns
from torch.utils.dlpack import from_dlpack
from wide_rows import ROWS, Row

Timer = Callable[[], float]

# Tenslet's error may be the dtype's tolerance, and this many times PyTorch's own in that dtype.
ERROR_FACTOR = 2
# Well past the cache's size, since it does not always evict its oldest line.
CACHE_FACTOR = 2.5
# Enough that the gap between two replays does not count.
MOST_CALLS = 32
MOST_LAUNCHES = 256
# About 2 ms, in which the host queues two replays, so that the card never waits for Python.
HEAD_START_CYCLES = 4_000_000


class TorchFunctions:
    """PyTorch's functions in one namespace, as Tenslet has them."""

    def __getattr__(self, name: str) -> Any:
        return getattr(F if hasattr(F, name) else torch, name)

    @staticmethod
    def attention(q: Any, k: Any, v: Any, mask: Any = None, causal: bool = False) -> Any:
        is_grouped = q.shape[1] != k.shape[1]
        return F.scaled_dot_product_attention(q, k, v, mask, 0, causal, enable_gqa=is_grouped)


def random_input(row: Json, shape: list[int], suffix: str) -> torch.Tensor:
    if suffix in row["named_sizes"]:
        return torch.randint(row["named_sizes"][suffix], shape, device=row["on"])
    x = peer.random_tensor(row, shape)
    makers: dict[str, Callable[[], torch.Tensor]] = {
        "": lambda: x,
        "last": lambda: x.contiguous(memory_format=torch.channels_last),
        "unit": x.uniform_,
        "signed": lambda: x.uniform_(-1, 1),
        "sorted": lambda: x.uniform_(-1, 1).sort().values,
        "mask": lambda: x > 0,
    }
    return makers[suffix]()


def to_tenslet(x: torch.Tensor, device: str, count: int = 1) -> list[ts.Tensor]:
    """Copies of a tensor without gaps, in its layout."""
    elements = ts.from_dlpack(x.detach().as_strided([x.numel()], [1]).cpu()).to(device)
    return [elements.clone().as_strided(tuple(x.shape), x.stride()) for _ in range(count)]


def to_torch(x: ts.Tensor, device: str) -> torch.Tensor:
    return from_dlpack(x.detach().to("cpu")).to(device)


def error_of(got: torch.Tensor, want: torch.Tensor) -> float:
    if want.is_floating_point():
        return peer.relative_error(got.double(), want)
    return 0 if torch.equal(got.long(), want.long()) else math.inf


def as_list(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple) else [result]


def is_differentiable(row: Row, sizes: dict[str, int]) -> list[bool]:
    return [suffix in ("", "last") for _, suffix in row.inputs(sizes)]


class TorchCall:
    """Gives the results. Given the first one's gradient as a last input, the gradients follow."""

    def __init__(self, row: Row, sizes: dict[str, int], module: torch.nn.Module | None) -> None:
        self.function = partial(row.work.function, module or TorchFunctions())
        self.is_leaf = is_differentiable(row, sizes)
        self.parameters = list(module.parameters()) if module else []

    def __call__(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        if len(inputs) == len(self.is_leaf):
            return as_list(self.function(*inputs))
        with torch.enable_grad():
            pairs = zip(inputs[:-1], self.is_leaf, strict=True)
            operands = [x.detach().requires_grad_(is_leaf) for x, is_leaf in pairs]
            results = as_list(self.function(*operands))
            leaves = [x for x in operands if x.requires_grad] + self.parameters
            gradients = torch.autograd.grad(results[0], leaves, inputs[-1])
        return [*(result.detach() for result in results), *gradients]


class TensletCall:
    """As TorchCall. A module gets the weights of PyTorch's."""

    def __init__(
        self, row: Row, sizes: dict[str, int], theirs: torch.nn.Module | None, device: str
    ) -> None:
        self.function = partial(row.work.function, ts)
        self.is_leaf = is_differentiable(row, sizes)
        self.parameters = []
        if row.work.module and theirs:
            module = row.work.module(ts.nn, **sizes).to(device).to(getattr(ts, row.dtype))
            weights = {name: to_tenslet(x, device)[0] for name, x in theirs.named_parameters()}
            module.load_state_dict(weights)
            self.function = partial(row.work.function, module)
            self.parameters = [getattr(module, name) for name in weights]

    def __call__(self, *inputs: ts.Tensor) -> list[ts.Tensor]:
        if len(inputs) == len(self.is_leaf):
            with ts.no_grad():
                return as_list(self.function(*inputs))
        pairs = zip(inputs[:-1], self.is_leaf, strict=True)
        operands = [x.detach().requires_grad_(is_leaf) for x, is_leaf in pairs]
        results = as_list(self.function(*operands))
        # A loss is float32 here, whatever it is of.
        results[0].backward(inputs[-1].to(results[0].dtype))
        gradients: list[Any] = [x.grad for x in operands if x.requires_grad]
        for parameter in self.parameters:
            gradients.append(parameter.grad)
            parameter.grad = None
        return [*(result.detach() for result in results), *gradients]


class Replay:
    """Some calls as one compiled function, which has run already."""

    def __init__(self, call: TensletCall, calls: Sequence[Sequence[ts.Tensor]]) -> None:
        self.run = ts.compile(lambda: [call(*inputs) for inputs in calls])
        self.count = len(calls)
        self.device = calls[0][0].device
        # The first run may also launch what is done once, such as seeding a generator.
        self.run()
        before = ts.stats(self.device).launches
        self.run()
        self.launches = ts.stats(self.device).launches - before

    def time(self) -> float:
        stream = ts.current_stream(self.device)
        if self.device.kind != "cpu":
            self.run()
        start = ts.Event(stream)
        self.run()
        return ts.Event(stream).seconds_since(start) * 1e6 / self.count


def replay_of_separate_calls(
    call: TensletCall, inputs: list[torch.Tensor], device: str, wanted: int
) -> Replay:
    """Of at most `wanted` calls, and of so few that `compile` joins none with another."""
    calls = list(zip(*(to_tenslet(x, device, wanted) for x in inputs), strict=True))
    single = Replay(call, calls[:1])
    count = min(wanted, max(2, MOST_LAUNCHES // max(single.launches, 1)))
    while count > 1:
        replay = Replay(call, calls[:count])
        if replay.launches == count * single.launches:
            return replay
        # It takes four small kernels to share a launch.
        count = min(count - 1, 3)
    return single


def with_head_start(timer: Timer, stream: Any) -> Timer:
    def time() -> float:
        with torch.cuda.stream(stream):
            torch.cuda._sleep(HEAD_START_CYCLES)  # type: ignore[no-untyped-call]
        return timer()

    return time


class Sides:
    """One row, compiled and checked."""

    def __init__(self, row: Json, has_peer: bool) -> None:
        self.row = ROWS[row["id"]]
        self.sizes = row["named_sizes"]
        self.device = row["on"]
        self.settings = peer.as_pytorch_runs_it(row | {"tf32": False})
        self.on = self.settings["on"]
        peer.configure(self.settings)
        # cuDNN tunes a convolution once for each setting. These runs only load its libraries, and
        # leave the tuning to the row's turn, when nothing else runs.
        torch.backends.cudnn.benchmark = False
        torch.backends.cudnn.deterministic = True

        self.theirs = TorchCall(self.row, self.sizes, module := self.module(row["dtype"]))
        self.inputs = [random_input(self.settings, *each) for each in self.row.inputs(self.sizes)]
        if self.row.has_backward:
            self.inputs.append(torch.randn_like(self.theirs(*self.inputs)[0]))
        results = self.theirs(*self.inputs)
        size = sum(x.nbytes for x in self.inputs + results)
        calls = math.ceil(CACHE_FACTOR * ts.describe(self.device).cache_bytes / size)
        least = 1 if self.device == "cpu" else 3
        ours = TensletCall(self.row, self.sizes, module, self.device)
        wanted = min(max(calls, least), MOST_CALLS)
        self.replay = replay_of_separate_calls(ours, self.inputs, self.device, wanted)
        self.difference = self.check(results, row["tolerance"])

        torch.backends.cudnn.deterministic = False
        self.has_peer = has_peer
        self.is_tuned = self.row.work.name.startswith("conv")
        self.peer = self.capture_peer() if has_peer and not self.is_tuned else None

    def module(self, dtype: str) -> torch.nn.Module | None:
        """Its weights are the same in any dtype that holds the row's."""
        torch.manual_seed(0)
        if not self.row.work.module:
            return None
        module: torch.nn.Module = self.row.work.module(torch.nn, **self.sizes)
        return module.to(getattr(torch, self.row.dtype)).to(self.on, getattr(torch, dtype))

    def check(self, theirs: list[torch.Tensor], tolerance: float) -> float:
        """Holds the last call that is timed to float64's results, and gives its worst error."""
        inputs = [x.double() if x.is_floating_point() else x for x in self.inputs]
        exact = TorchCall(self.row, self.sizes, self.module("float64"))(*inputs)
        sides = [[to_torch(x, self.on) for x in self.replay.run()[-1]], theirs, exact]
        if invariant := self.row.work.invariant:
            sides = [invariant(inputs[0], *results) for results in sides]
        errors = []
        for at, (got, rounded, want) in enumerate(zip(*sides, strict=True)):
            errors.append(error_of(got, want))
            slack = ERROR_FACTOR * error_of(rounded, want) if want.is_floating_point() else 0
            require_within(f"result {at}", errors[-1], tolerance + slack)
        return max(errors)

    def capture_peer(self) -> peer.HostTimer | peer.GraphTimer | peer.FastestTimer:
        # The timers pass inputs by name.
        calls = [
            {f"x{at}": x.clone() for at, x in enumerate(self.inputs)}
            for _ in range(self.replay.count)
        ]
        theirs = self.theirs

        def function(**inputs: torch.Tensor) -> Any:
            return theirs(*inputs.values())

        if self.on == "cpu":
            return peer.HostTimer(function, calls)
        if self.row.work.name.startswith("attention"):
            return peer.FastestTimer(function, calls, peer.ENCODER_BACKENDS)
        return peer.GraphTimer(function, calls)

    def time(self, seconds: float) -> Json:
        answer: Json = {}
        timers: list[Timer] = [self.replay.time]
        if self.device.startswith("cuda"):
            handle = ts.current_stream(self.device).native_handle
            stream = torch.cuda.ExternalStream(handle)  # type: ignore[no-untyped-call]
            timers = [with_head_start(self.replay.time, stream)]
        if self.has_peer:
            peer.configure(self.settings)
            torch.backends.cudnn.deterministic = False
            timer = self.peer or self.capture_peer()
            if isinstance(timer, peer.FastestTimer):
                answer["peer"] = timer.choose()
            if self.on == "cpu":
                timers.append(timer.time)
            else:
                timers.append(with_head_start(timer.time, torch.cuda.current_stream()))
        times = time_in_turns(timers, seconds, self.on)
        return answer | dict(zip(("tenslet_us", "peer_us"), times, strict=False))


class Worker:
    def __init__(self) -> None:
        self.prepared: dict[str, Sides] = {}

    def answer(self, request: Json) -> Json:
        row = request["row"]
        try:
            if request["do"] == "time":
                return self.prepared.pop(row["id"]).time(request["seconds"])
            sides = self.prepared[row["id"]] = Sides(row, request["has_peer"])
            calls, launches = sides.replay.count, sides.replay.launches
            return {"difference": sides.difference, "calls": calls, "launches": launches // calls}
        except (RowError, ts.Error) as error:
            # An "error" would end this process, with the rows that it holds. After a CUDA fault
            # it must end, and then this raises.
            ts.ones(1, device=row["on"]).item()
            return {"failure": f"Tenslet: {error}"}
        finally:
            if request["do"] == "prepare":
                # Other processes share the card, and a check in float64 takes gigabytes.
                gc.collect()
                ts.release_cached_memory(row["on"])
                torch.cuda.empty_cache()


if __name__ == "__main__":
    # A collection that freed a plan or a graph would spoil the capture that it interrupted.
    gc.disable()
    peer.serve(Worker().answer)
