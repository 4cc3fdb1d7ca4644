"""Checks that includes point down the layers of docs/internals/architecture.md."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

# A layer may include itself, its peers in the same group, and every group before its own.
GROUPS = [
    {"base"},
    {"ir"},
    {"runtime"},
    {"graph"},
    {"tensor"},
    {"autograd"},
    {"ops"},
    {"nn", "optim", "io"},
    {"distributed"},
    {"umbrella"},
    {"models", "media", "onnx"},
    {"hub", "server"},
    {"bench"},
    {"cli", "python"},
]
HEIGHT = {layer: height for height, group in enumerate(GROUPS) for layer in group}

# The public headers that are not named after their layer.
PUBLIC_HEADERS = {
    "activations": "ops",
    "autograd": "tensor",
    "bundle": "io",
    "compile": "tensor",
    "convolution": "ops",
    "convolution_layers": "nn",
    "decoding": "ops",
    "packed_attention": "ops",
    "deepcopy": "nn",
    "dependencies": "tensor",
    "eager": "tensor",
    "numerics": "ops",
    "quantize": "ops",
    "quantized_layers": "nn",
    "quantized_weight": "ops",
    "device": "base",
    "download": "tensor",
    "dtype": "base",
    "error": "base",
    "export": "base",
    "files": "io",
    "indexing": "ops",
    "image_layers": "nn",
    "creation": "ops",
    "shaping": "ops",
    "gguf": "io",
    "interop": "tensor",
    "lora": "nn",
    "lora_dropout": "nn",
    "compact_masters": "optim",
    "losses": "ops",
    "math": "ops",
    "media": "media",
    "memory": "base",
    "normalization": "ops",
    "module": "nn",
    "output_file": "io",
    "profile": "base",
    "resampling": "ops",
    "recurrent": "nn",
    "sampling": "ops",
    "settings": "base",
    "sha256": "base",
    "shape": "base",
    "shorthands": "ops",
    "spectral": "ops",
    "stateless": "nn",
    "stateless_layers": "nn",
    "sorting": "ops",
    "stored_layers": "nn",
    "stream": "runtime",
    "tenslet": "umbrella",
    "warm_up": "tensor",
    "weight_format": "base",
}

# Other projects' headers that only one folder may see.
CONFINED = {
    "curl": "hub/http.cpp",
    "microhttpd.h": "server/http/http_server.cpp",
    "pcre2.h": "models/text/pattern.cpp",
    "cuda.h": "src/backends/cuda",
    "nvrtc.h": "src/backends/cuda",
    "webgpu.h": "src/backends/webgpu/device",
    "wgpu.h": "src/backends/webgpu/device/library.cpp",
    "protozero": "onnx/proto.cpp",
    "hwy": "src/backends/cpu",
    "libavcodec": "media/codecs",
    "libavformat": "media/codecs",
    "libavutil": "media/codecs",
}

# It times kernels that the planners would not choose, so like a test it reaches inside the library.
EXEMPT = "bench/sweep"

INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)')


def layer_of(path: PurePosixPath) -> str:
    """The layer of a file, from its path in the repository. Back ends are "backends/NAME"."""
    match path.parts:
        case ("src", "backends", backend, _, *_):
            return f"backends/{backend}"
        case ("src", layer, *_):
            return layer
        case ("include", "tenslet", "models", *_):
            return "models"
        case ("include", *_):
            return PUBLIC_HEADERS.get(path.stem, path.stem)
    return path.parts[0]


def may_include(layer: str, target: str) -> bool:
    if layer == target:
        return True
    if target == "backends/common":
        return layer.startswith("backends")
    if target.startswith("backends"):
        return layer == "backends"
    if layer.startswith("backends"):
        layer = "runtime"
    return layer in HEIGHT and target in HEIGHT and HEIGHT[target] <= HEIGHT[layer]


def objection(root: Path, path: PurePosixPath, name: str, quoted: bool) -> str | None:
    """What is wrong with the file at `path` including `name`, if anything is."""
    if path.suffix == ".cuh":
        is_sibling = quoted and "/" not in name and (root / path.parent / name).is_file()
        return None if is_sibling else "kernels include only one another"
    if ".." in name.split("/"):
        return "a path with .. hides which layer it reaches"

    if name.startswith("tenslet/"):
        target = layer_of(PurePosixPath("include", name))
    elif "include" in path.parts:
        return None if re.fullmatch(r"\w+", name) else "the public API shows only standard headers"
    elif (root / "src" / name).is_file():
        if path.parts[0] != "src":
            return "only the public API is open to what lies outside src/"
        target = layer_of(PurePosixPath("src", name))
    else:
        home = CONFINED.get(name.split("/")[0])
        return f"only {home} may" if home and not path.is_relative_to(home) else None

    layer = layer_of(path)
    return None if may_include(layer, target) else f"{layer} may not depend on {target}"


def objections(root: Path) -> Iterator[str]:
    folders = "include src media models onnx hub server bench cli python"
    for folder in folders.split():
        for file in sorted((root / folder).rglob("*")):
            path = PurePosixPath(file.relative_to(root))
            if path.suffix not in (".cpp", ".hpp", ".cuh") or path.is_relative_to(EXEMPT):
                continue
            for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), start=1):
                found = INCLUDE.match(line)
                if found and (reason := objection(root, path, found[2], found[1] == '"')):
                    yield f"{path}:{number}: includes {found[2]}, but {reason}"


if __name__ == "__main__":
    sys.exit("\n".join(objections(Path(__file__).resolve().parent.parent)) or None)
