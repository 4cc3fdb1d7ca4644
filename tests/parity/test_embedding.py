"""Tenslet inside a program that it must not bring down."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import tenslet as ts


def assert_exits_cleanly(program, device):
    environment = os.environ | {"PYTHONPATH": str(Path(ts.__file__).parents[1])}
    start = f"import tenslet as ts\nts.set_default_device('{device}')\n"
    command = [sys.executable, "-c", start + program]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")


def test_memory_can_be_capped_and_released(device):
    mebibyte = 1 << 20
    assert ts.memory_limit() is None
    ts.release_cached_memory()
    before = ts.reserved_bytes()
    ts.set_memory_limit(before + 64 * mebibyte, device)
    try:
        assert ts.memory_limit(device) == before + 64 * mebibyte
        with pytest.raises(ts.OutOfMemoryError, match="set_memory_limit"):
            ts.zeros(before + 65 * mebibyte, dtype=ts.uint8)
        assert ts.ones(2 * mebibyte).sum().item() == 2 * mebibyte
    finally:
        ts.set_memory_limit(None)
    ts.release_cached_memory()
    assert ts.reserved_bytes() <= before
    with pytest.raises(ts.ArgumentError, match="zero or more"):
        ts.set_memory_limit(-1)


def test_exit_with_work_in_flight(device):
    program = """
x = ts.randn((64, 64))
ts.Stream().__enter__()
square = ts.compile(lambda x: x @ x)
for _ in range(50):
    x = square(x)
"""
    assert_exits_cleanly(program, device)


@pytest.mark.parametrize(
    "work",
    ["(ts.ones(1 << 16) + 1).sum().item()", "ts.compile(trace_for_ever)(ts.ones(1))"],
    ids=["computing", "tracing"],
)
def test_exit_while_daemon_threads_work(device, work):
    program = f"""
import threading, time

started = threading.Event()

def trace_for_ever(x):
    started.set()
    while True:
        time.sleep(0.001)

def serve():
    with ts.Stream():
        while True:
            {work}
            started.set()

class Slow:
    # Lets the threads ask for the GIL once the interpreter has begun to exit.
    def __del__(self, sleep=time.sleep):
        sleep(0.1)

for _ in range(3):
    threading.Thread(target=serve, daemon=True).start()
started.wait()
ts.slow = Slow()
"""
    assert_exits_cleanly(program, device)


def test_a_wait_through_pytorch_covers_every_launch(cuda):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("this PyTorch cannot use CUDA")
    program = """
import torch
torch.ones(4, device="cuda").max().item()
x = ts.zeros((4,))
for _ in range(20_000):
    x += 1
torch.cuda.synchronize()
# A stream of -1 asks for no ordering.
theirs = torch.from_dlpack(x.__dlpack__(stream=-1))
assert theirs.max().item() == 20_000
for _ in range(20_000):
    x += 1
torch.cuda.synchronize()
assert theirs.max().item() == 40_000
"""
    assert_exits_cleanly(program, "cuda")
