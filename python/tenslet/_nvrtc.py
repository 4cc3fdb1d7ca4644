"""Finds CUDA's compiler and NCCL in NVIDIA's wheels, where the system's loader does not look."""

import contextlib
import ctypes
import importlib.util
import os
from pathlib import Path


def installed(*libraries: str) -> list[Path]:
    """Those of these files that are in NVIDIA's wheels."""
    wheels = importlib.util.find_spec("nvidia")
    folders = (wheels and wheels.submodule_search_locations) or ()
    paths = [Path(folder, library) for folder in folders for library in libraries]
    return [path for path in paths if path.is_file()]


def compilers() -> list[Path]:
    return installed("cu13/lib/libnvrtc.so.13", "cuda_nvrtc/lib/libnvrtc.so.12")


def preload() -> None:
    """A library that is loaded answers to its name, which is the first that Tenslet asks for."""
    libraries = compilers()
    has_bundle = os.environ.get("TENSLET_CUDA_BUNDLE") and not os.environ.get("TENSLET_CUDA_RECORD")
    if not libraries or has_bundle or os.environ.get("TENSLET_NVRTC"):
        return
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return
    for library in libraries:
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(library))


def find_nccl() -> None:
    """Names the file and does not load it, since it is large and one process has no use for it."""
    libraries = installed("nccl/lib/libnccl.so.2")
    if libraries and not os.environ.get("TENSLET_NCCL"):
        os.environ["TENSLET_NCCL"] = str(libraries[0])
