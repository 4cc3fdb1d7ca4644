"""PyTorch's side of compare.py: the reference for results, and the peer for times.

It runs as a child process, and answers each line of JSON on standard input with one on standard
output, as `tenslet bench --serve` does.
"""

import json
import math
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any

import peer_encoders
import peer_fp8
import peer_gpt2
import peer_llama
import peer_paged
import peer_resnet
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

Json = dict[str, Any]
Tensors = dict[str, Tensor]

BACKENDS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention-2": SDPBackend.FLASH_ATTENTION}
# FlashAttention-2 takes no mask, so an encoder has a third to choose from.
ENCODER_BACKENDS = BACKENDS | {"memory-efficient": SDPBackend.EFFICIENT_ATTENTION}

TRAINED = {"gpt2_step": peer_gpt2.gradients, "resnet_step": peer_resnet.gradients}

KERNELS: dict[str, Callable[..., Tensor]] = {
    "linear": lambda x, weight: F.linear(x, weight),
    "quantized_linear": lambda x, weight: F.linear(x, weight),
    "linear_gelu": lambda x, weight, bias: F.gelu(F.linear(x, weight, bias)),
    "batched": lambda x, weight: torch.bmm(x, weight.mT),
    "attention": lambda q, k, v: F.scaled_dot_product_attention(q, k, v),
    "causal_attention": lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
    "grouped_attention": lambda q, k, v: F.scaled_dot_product_attention(q, k, v, enable_gqa=True),
    "layer_norm": lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias),
    "softmax": lambda x: x.softmax(-1),
    "sum": lambda x: x.sum(),
    "column_sum": lambda x: x.sum(0),
    "gelu": lambda x: F.gelu(x),
}

# Each in its fastest form.
OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adamw": partial(torch.optim.AdamW, fused=True),
    "rmsprop": partial(torch.optim.RMSprop, foreach=True),
}


def attention_step(q: Tensor, k: Tensor, v: Tensor, gradient: Tensor) -> tuple[Tensor, ...]:
    with torch.enable_grad():
        leaves = [x.detach().requires_grad_() for x in (q, k, v)]
        return torch.autograd.grad(KERNELS["causal_attention"](*leaves), leaves, gradient)


def convolve(stride: int, x: Tensor, weight: Tensor, gradient: Tensor | None = None) -> Any:
    """On operands whose last axis is the channels. Given the result's gradient, it gives theirs."""
    x, weight = x.permute(0, 3, 1, 2), weight.permute(0, 3, 1, 2)
    strides, padding = [stride] * 2, [weight.shape[2] // 2] * 2
    if gradient is None:
        return F.conv2d(x, weight, None, strides, padding).permute(0, 2, 3, 1)
    window = (strides, padding, [1, 1], False, [0, 0], 1)
    gradients = torch.ops.aten.convolution_backward(
        gradient.permute(0, 3, 1, 2), x, weight, None, *window, [True, True, False]
    )
    return [each.permute(0, 2, 3, 1) for each in gradients[:2]]


# These give the gradients of the inputs that are named, in that order.
GRADIENTS: dict[str, tuple[tuple[str, ...], Callable[..., Any]]] = {
    "linear_gradients": (
        ("x", "weight"),
        lambda x, weight, gradient: (gradient @ weight, gradient.T @ x),
    ),
    "conv_gradients": (("x", "weight"), convolve),
    "attention_step": (("q", "k", "v"), attention_step),
}


def optimize(row: Json, weight: Tensor, gradient: Tensor, steps: Tensor) -> Tensor:
    weight.grad = gradient
    optimizer = OPTIMIZERS[row["kind"]]([weight])
    for _ in range(int(steps)):
        optimizer.step()
    return weight


def optimizer_step(row: Json) -> Callable[..., Any]:
    """On tensors of GPT-2's shapes."""
    layers, width, vocabulary, positions = row["sizes"]
    matrices = [[width, 3 * width], [width, width], [width, 4 * width], [4 * width, width]]
    layer = [[width]] * 4 + matrices + [matrix[1:] for matrix in matrices]
    shapes = [[vocabulary, width], [positions, width], [width], [width], *layer * layers]
    parameters = [random_tensor(row, shape, 0.02) for shape in shapes]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    return OPTIMIZERS[row["kind"]](parameters, capturable=row["on"] != "cpu").step


def function_of(row: Json) -> Callable[..., Tensor]:
    if row["kind"] in ("convolution", "conv_gradients"):
        return lambda **inputs: convolve(row["sizes"][5], **inputs)
    if row["kind"] in GRADIENTS:
        return GRADIENTS[row["kind"]][1]
    if row["kind"] in OPTIMIZERS:
        return partial(optimize, row)
    if row["kind"].startswith("fp8_"):
        return peer_fp8.function_of(row)
    if row["kind"].startswith("paged_"):
        return peer_paged.function_of(row)
    return KERNELS[row["kind"]]


def random_tensor(row: Json, shape: list[int], deviation: float = 1) -> Tensor:
    values = torch.empty(shape, dtype=getattr(torch, row["dtype"]), device=row["on"])
    return values.normal_(std=deviation)


def forcing(backend: str | None) -> AbstractContextManager[Any]:
    return sdpa_kernel(ENCODER_BACKENDS[backend]) if backend else nullcontext()


def as_pytorch_runs_it(row: Json) -> Json:
    """PyTorch has no WebGPU. It meets such a row in eager mode, on CUDA or else on the CPU."""
    if not row["on"].startswith("webgpu"):
        return row
    on = "cuda:0" if torch.cuda.is_available() else "cpu"
    return row | {"on": on, "eager": True, "compute_units": torch.get_num_threads()}


def configure(row: Json) -> None:
    if row["on"] == "cpu":
        torch.set_num_threads(row["compute_units"])
    else:
        torch.cuda.set_device(row["on"])
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = row["tf32"]
    torch.set_float32_matmul_precision("high" if row["tf32"] and row["on"] != "cpu" else "highest")


class HostTimer:
    """Times eager calls on the CPU."""

    def __init__(self, function: Callable[..., Tensor], calls: list[Tensors]) -> None:
        self.function = function
        self.calls = calls
        self.time()

    def time(self) -> float:
        start = time.perf_counter()
        results = [self.function(**inputs) for inputs in self.calls]
        return (time.perf_counter() - start) * 1e6 / len(results)


class GraphTimer:
    """Times calls that are replayed as one CUDA graph."""

    def __init__(self, function: Callable[..., Tensor], calls: list[Tensors]) -> None:
        # The graph holds only addresses, so the inputs and the function's weights are kept here.
        self.function = function
        self.calls = calls
        self.graph = torch.cuda.CUDAGraph()

        # Compiling, tuning and making handles cannot happen during a capture, so they come first.
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for inputs in calls[:2]:
                function(**inputs)
        torch.cuda.synchronize()
        with torch.cuda.graph(self.graph, stream=stream):
            # Holding every result gives each call its own.
            self.results = [function(**inputs) for inputs in calls]
        self.time()

    def time(self) -> float:
        start = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
        end = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
        # The GPU is kept busy while the host queues the timed replay, as on Tenslet's side.
        self.graph.replay()
        start.record()
        self.graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3 / len(self.calls)


class FastestTimer:
    """Times the fastest of PyTorch's attention kernels. It chooses at its first turn, in quiet."""

    def __init__(
        self, function: Callable[..., Tensor], calls: list[Tensors], backends: Iterable[str]
    ) -> None:
        self.timers = {}
        for backend in backends:
            # Each refuses some inputs, which it says before anything is captured.
            with forcing(backend), suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
                self.timers[backend] = GraphTimer(function, calls)
        self.timers = self.timers or {"PyTorch": GraphTimer(function, calls)}

    def choose(self) -> str:
        def median(name: str) -> float:
            return statistics.median(self.timers[name].time() for _ in range(3))

        name = min(self.timers, key=median) if len(self.timers) > 1 else next(iter(self.timers))
        self.timers = {name: self.timers[name]}
        return name

    def time(self) -> float:
        return self.timers[self.choose()].time()


def relative_error(got: Tensor, want: Tensor) -> float:
    if got.shape != want.shape:
        return float("inf")
    difference = got - want
    overall = difference.square().sum().sqrt() / want.square().sum().sqrt()
    return float(torch.maximum(overall, difference.abs().max() / want.abs().max()))


def gradient_errors(row: Json, tensors: Tensors) -> dict[str, tuple[float, float]]:
    """By parameter, the errors of Tenslet's gradient and of PyTorch's in the same dtype."""
    got = {name[:-5]: tensors.pop(name) for name in list(tensors) if name.endswith(".grad")}
    with torch.enable_grad():
        want = TRAINED[row["kind"]](row, tensors, torch.float64)
        rounded = TRAINED[row["kind"]](row, tensors, getattr(torch, row["dtype"]))

    def error(name: str, gradients: Tensors) -> float:
        return float((gradients[name] - want[name]).norm() / want[name].norm())

    return {name: (error(name, got), error(name, rounded)) for name in want}


def check(row: Json, path: str) -> Json:
    tensors = {name: value.to(row["on"]).double() for name, value in load_file(path).items()}
    # Tuning a convolution that runs once would take longer than it does.
    torch.backends.cudnn.benchmark = False
    answer = {"gradients": gradient_errors(row, tensors)} if row["kind"] in TRAINED else {}
    return answer | {"difference": measure_error(row, tensors)}


def measure_error(row: Json, tensors: Tensors) -> float:
    """How far Tenslet's result is from float64's, overall or at its worst element, relatively."""
    got = tensors.pop("result")
    if row["kind"].startswith("gpt2_"):
        # A fresh model's losses all lie near the log of its vocabulary, which proves nothing.
        level = math.log(row["sizes"][3]) if row["kind"] == "gpt2_step" else 0
        return relative_error(got - level, peer_gpt2.expected(row, tensors) - level)
    if row["kind"].startswith("paged_"):
        return relative_error(got, peer_paged.expected(row, tensors))
    if row["kind"].startswith("llama_"):
        return relative_error(got, peer_llama.expected(row, tensors))
    if row["kind"].startswith("resnet"):
        return relative_error(got, peer_resnet.expected(row, tensors))
    if row["kind"] == "fp8_quantize":
        return peer_fp8.rounding_excess(got, tensors["x"])
    if row["kind"] == "fp8_linear":
        return relative_error(got, peer_fp8.expected_product(**tensors))
    if row["kind"] == "fp8_bert":
        row, tensors = row | {"kind": "bert"}, peer_fp8.dequantized(tensors)
    if row["kind"] in peer_encoders.KINDS:
        return relative_error(got, peer_encoders.expected(row, tensors))
    if row["kind"] in GRADIENTS:
        names, function = GRADIENTS[row["kind"]][0], function_of(row)
        gradients = [tensors.pop(f"{name}.grad") for name in names]
        errors = map(relative_error, gradients, function(**tensors))
        return float(torch.tensor(list(errors)).max())
    want = function_of(row)(**tensors)
    if row["kind"] == "sum" and got.shape == want.shape:
        # One sum may come near zero by chance. This is the size to expect of it.
        return float((got - want).abs() / tensors["x"].square().sum().sqrt())
    return relative_error(got, want)


def fastest_backend(row: Json) -> str | None:
    """For an encoder's attention. None leaves the choice to PyTorch."""
    _, width, heads, batch, length = row["sizes"]
    q, k, v = peer_encoders.split_heads(random_tensor(row, [batch, length, 3 * width]), heads)
    inputs = {"query": q, "key": k, "value": v}
    if row["kind"] == "bert":
        keep = peer_encoders.padded_texts(row)["keep"]
        inputs["attn_mask"] = peer_encoders.additive_mask(keep, q.dtype)
    timer = FastestTimer(F.scaled_dot_product_attention, [inputs] * 32, ENCODER_BACKENDS)
    return name if (name := timer.choose()) in ENCODER_BACKENDS else None


def compiled(function: Callable[..., Tensor], backend: str | None) -> Callable[..., Tensor]:
    def traced(*arguments: Tensor, **named: Tensor) -> Tensor:
        # Chosen inside, where it is part of the graph and so of the keys of PyTorch's caches.
        with forcing(backend):
            return function(*arguments, **named)

    return torch.compile(traced, fullgraph=True, dynamic=False)


class Peer:
    def __init__(self) -> None:
        self.timer: HostTimer | GraphTimer | FastestTimer | None = None

    def answer(self, request: Json) -> Json:
        if request["do"] == "time":
            assert self.timer, "no row has been prepared"
            chosen = {"peer": self.timer.choose()} if isinstance(self.timer, FastestTimer) else {}
            return {"us": self.timer.time()} | chosen
        self.timer = None
        row = as_pytorch_runs_it(request["row"])
        configure(row)
        if request["do"] == "check":
            errors = check(row, request["path"])
            # Other processes share the card, and a model's check in float64 takes gigabytes.
            torch.cuda.empty_cache()
            return errors
        if request["do"] == "choose":
            if row["kind"] == "gpt2_step":
                return {"backend": None if row["dtype"] == "float32" else "cuDNN"}
            if row["kind"].startswith("resnet"):
                return {"backend": None}
            return {"backend": fastest_backend(row)}
        if row["kind"] in ("gpt2_token", "llama_step", "llama_step_q4"):
            return self.prepare_reading(row, request)
        if row["kind"] == "gpt2_step":
            return self.prepare_gpt2(row, request)
        return self.prepare(row, request)

    def prepare_reading(self, row: Json, request: Json) -> Json:
        """The least that decoding a token could cost: one pass over its weights and KV cache."""
        timer = HostTimer if row["on"] == "cpu" else GraphTimer
        floats = torch.randn(int(row["bytes"]) // 4, device=row["on"])
        self.timer = timer(floats.sum, [{}] * request["calls"])
        return {"peer": "reading the weights"}

    def prepare_gpt2(self, row: Json, request: Json) -> Json:
        calls: list[Tensors] = [{}] * request["calls"]
        on_cpu = row["on"] == "cpu"
        timer = HostTimer if on_cpu else GraphTimer
        if "backend" not in request:
            self.timer = timer(peer_gpt2.training_step(row, lambda forward: forward), calls)
            return {"mode": "eager"}
        backend = request["backend"]
        step = peer_gpt2.training_step(row, lambda forward: compiled(forward, backend))
        self.timer = timer(step, calls)
        mode = f"compiled, {backend or 'default'} attention"
        return {"mode": mode, "peer_peak_bytes": torch.cuda.max_memory_allocated()}

    def prepare_resnet(self, row: Json, calls: list[Tensors], is_compiled: bool) -> Json:
        if not is_compiled:
            timer = HostTimer if row["on"] == "cpu" else GraphTimer
            self.timer = timer(peer_resnet.function_of(row, lambda forward: forward), calls)
            return {"mode": "eager"}
        function = peer_resnet.function_of(row, lambda forward: compiled(forward, None))
        self.timer = GraphTimer(function, calls)
        return {"mode": "compiled", "peer_peak_bytes": torch.cuda.max_memory_allocated()}

    def prepare_encoder(
        self, function: Callable[..., Tensor], calls: list[Tensors], backend: str | None
    ) -> Json:
        try:
            self.timer = GraphTimer(compiled(function, backend), calls)
        except RuntimeError as error:
            if not backend:
                raise
            print(f"PyTorch cannot compile with {backend} attention: {error}", file=sys.stderr)
            return self.prepare_encoder(function, calls, None)
        return {"mode": f"compiled, {backend or 'default'} attention"}

    def prepare(self, row: Json, request: Json) -> Json:
        calls = [
            {
                spec["name"]: random_tensor(row, spec["shape"], spec["deviation"])
                for spec in request["inputs"]
            }
            for _ in range(request["calls"])
        ]
        if row["kind"].startswith("resnet"):
            return self.prepare_resnet(row, calls, is_compiled="backend" in request)
        calls = [peer_fp8.as_stored(row, inputs) for inputs in calls]
        if row["kind"] == "bert":
            calls = [peer_encoders.padded_texts(row) for _ in calls]
        if row["kind"] in peer_encoders.KINDS:
            weights = peer_encoders.random_weights(row, request["weights"])
            function = peer_encoders.function_of(row, weights)
        else:
            function = (optimizer_step if row["kind"] in OPTIMIZERS else function_of)(row)
        if row["on"] == "cpu":
            self.timer = HostTimer(function, calls)
            return {"mode": f"eager, {torch.get_num_threads()} threads"}
        if row.get("eager"):
            self.timer = GraphTimer(function, calls)
            return {"mode": "eager, on CUDA"}
        if row["kind"] in peer_encoders.KINDS:
            return self.prepare_encoder(function, calls, request["backend"])
        if row["peer"] == "fastest attention":
            self.timer = FastestTimer(function, calls, BACKENDS)
            return {}
        # Neither of the forced backends takes float32.
        forced = row["peer"] in BACKENDS and row["dtype"] != "float32"
        with forcing(row["peer"] if forced else None):
            self.timer = GraphTimer(function, calls)
        return {"peer": "PyTorch"} if row["peer"] in BACKENDS and not forced else {}


def serve(answer_to: Callable[[Json], Json]) -> None:
    # Whatever a library prints goes to standard error, and not among the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    torch.set_grad_enabled(False)
    for line in sys.stdin:
        try:
            answer = answer_to(json.loads(line))
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    serve(Peer().answer)
