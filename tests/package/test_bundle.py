"""Making a kernel bundle with each of the two commands and using it, on the driver's double."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

BUILD = Path(__file__).resolve().parents[2] / "build"
TENSLET = BUILD / "bin/tenslet"
JOB = [TENSLET, "bench", "--json", "memory-gelu:4096"]

pytestmark = pytest.mark.skipif(not (BUILD / "fake-cuda").exists(), reason="built without CUDA")


@pytest.fixture
def run(tmp_path):
    def run_with(*command, **variables):
        paths = {
            "LD_LIBRARY_PATH": BUILD / "fake-cuda",
            "PYTHONPATH": BUILD / "python",
            "TENSLET_CACHE_DIR": BUILD / "kernel-cache",
        }
        environment = os.environ | paths | variables
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return run_with


DEPLOYED = {"TENSLET_NVRTC": "absent", "TENSLET_CACHE_DIR": "absent", "TENSLET_FAKE_ARCH": "80"}


def test_the_command(run, tmp_path):
    made = run(TENSLET, "bundle", "--json", "--arch", "sm_80, 120", "-o", "k", "--", *JOB)
    assert list(json.loads(made.stdout)["kernels"]) == ["sm_120", "sm_80"], made.stderr

    used = run(*JOB, "--profile", TENSLET_CUDA_BUNDLE="k", **DEPLOYED)
    assert used.returncode == 0 and json.loads(used.stdout)[0]["on"] == "cuda:0"
    other = run(TENSLET, "bench", "memory-softmax:8x8", TENSLET_CUDA_BUNDLE="k", **DEPLOYED)
    assert other.returncode == 1 and "this kernel bundle lacks" in other.stdout

    saved = (tmp_path / "k").read_bytes()
    for architecture, job, code, cause in [
        ("sm_61", JOB, 2, "are among sm_75"),
        ("80", ["false"], 1, "ended with status 1"),
        ("80", ["true"], 1, "no kernels were recorded"),
        ("80", ["./absent"], 1, "cannot run ./absent"),
    ]:
        failed = run(TENSLET, "bundle", "--arch", architecture, "-o", "k", "--", *job)
        assert failed.returncode == code and cause in failed.stderr
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("k", saved)]


PROGRAM = """
import pytest, tenslet as ts
ts.use_kernel_bundle("k")
scaled = ts.compile(lambda x: x * 2 + 1)
{work}
assert str(ts.default_device()) == "cuda:0"
with pytest.raises(ts.UnsupportedError, match="looked for already"):
    ts.use_kernel_bundle("k")
"""


def test_a_python_program_that_warms_up_serves_every_size(run):
    warms = PROGRAM.format(work="ts.warm_up(1, 40, lambda size: scaled(ts.empty((size,))))")
    serves = PROGRAM.format(work="[scaled(ts.empty((size,))) for size in range(1, 41)]")
    python = sys.executable
    made = run(python, "-m", "tenslet.bundle", "--arch=80", "-o", "k", "--", python, "-c", warms)
    assert made.returncode == 0, made.stderr
    used = run(python, "-c", serves, **DEPLOYED)
    assert used.returncode == 0, used.stderr


def test_python_leaves_a_wheels_compiler_unloaded_beside_a_bundle(run, tmp_path):
    # Any library will do for the wheel's.
    wheels = tmp_path / "nvidia/cu13/lib/libnvrtc.so.13"
    wheels.parent.mkdir(parents=True)
    wheels.write_bytes((BUILD / "fake-cuda/libcuda.so.1").read_bytes())
    code = f"import tenslet; print({str(wheels)!r} in open('/proc/self/maps').read())"
    assert run(sys.executable, "-c", code, TENSLET_NVRTC="").stdout == "True\n"
    beside = run(sys.executable, "-c", code, TENSLET_NVRTC="", TENSLET_CUDA_BUNDLE="k")
    assert beside.stdout == "False\n"
