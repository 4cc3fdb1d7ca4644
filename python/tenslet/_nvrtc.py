"""Finds CUDA's compiler and NCCL in NVIDIA's wheels, where the system's loader does not look."""

import contextlib
import ctypes
import importlib.util
import os
from pathlib import Path

LIBRARIES = ("cu13/lib/libnvrtc.so.13", "cuda_nvrtc/lib/libnvrtc.so.12")


def preload() -> None:
    """A library that is loaded answers to its name, which is the first that Tenslet asks for."""
    wheels = importlib.util.find_spec("nvidia")
    has_bundle = os.environ.get("TENSLET_CUDA_BUNDLE") and not os.environ.get("TENSLET_CUDA_RECORD")
    if wheels is None or has_bundle or os.environ.get("TENSLET_NVRTC"):
        return
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return
    for folder in wheels.submodule_search_locations or ():
        for library in LIBRARIES:
            with contextlib.suppress(OSError):
                ctypes.CDLL(str(Path(folder, library)))


def find_nccl() -> None:
    """Names the file and does not load it, since it is large and one process has no use for it."""
    wheels = importlib.util.find_spec("nvidia")
    if wheels is None or os.environ.get("TENSLET_NCCL"):
        return
    for folder in wheels.submodule_search_locations or ():
        library = Path(folder, "nccl/lib/libnccl.so.2")
        if library.is_file():
            os.environ["TENSLET_NCCL"] = str(library)
            return
