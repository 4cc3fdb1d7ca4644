"""Compares the Python package with PyTorch, on every device present.

TENSLET_DEVICES  the kinds of device to run on, such as "cpu,cuda" (default: all present)
TENSLET_REQUIRE  kinds of device whose absence is a failure
TENSLET_SEED     another draw of shapes, strides and values
TENSLET_BUILD    the build folder (default: build/), used unless `tenslet` can be imported already

On CUDA most of the time goes on compiling kernels, which `pytest -n auto` spreads over the cores.
"""

import importlib.util
import os
import sys
from pathlib import Path

import pytest

if importlib.util.find_spec("tenslet") is None:
    build = Path(os.environ.get("TENSLET_BUILD") or Path(__file__).parents[2] / "build")
    sys.path.insert(0, str(build.resolve() / "python"))

# Each worker of pytest-xdist would otherwise start a thread for every core.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("TENSLET_THREADS", "2")
    os.environ.setdefault("OMP_NUM_THREADS", "1")

pytest.register_assert_rewrite("parity")

import tenslet as ts  # noqa: E402


def listed(variable):
    return [name for name in os.environ.get(variable, "").split(",") if name]


def pytest_configure(config):
    for name in listed("TENSLET_REQUIRE") + listed("TENSLET_DEVICES"):
        try:
            ts.describe(name)
        except ts.Error as error:
            raise pytest.UsageError(f"{name} is required: {error}") from None


def chosen_devices():
    return [str(ts.Device(name)) for name in listed("TENSLET_DEVICES") or map(str, ts.devices())]


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", chosen_devices(), indirect=True)


def as_default(device):
    previous = ts.default_device()
    ts.set_default_device(device)
    yield device
    ts.set_default_device(previous)


@pytest.fixture
def device(request):
    """Runs the test on each device, which is the default one meanwhile."""
    yield from as_default(request.param)


@pytest.fixture
def cpu():
    """For what no back end takes part in."""
    yield from as_default("cpu")


@pytest.fixture
def cuda():
    if "cuda:0" not in chosen_devices():
        pytest.skip(ts.absent_devices().get("cuda", "TENSLET_DEVICES leaves CUDA out"))
    yield from as_default("cuda:0")
