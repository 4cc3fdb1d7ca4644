"""Jobs of several ranks, on this machine's CPU."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SKIPPED = 77
BUILD = Path(os.environ.get("TENSLET_BUILD") or HERE.parents[1] / "build").resolve()


@pytest.fixture(scope="session")
def build():
    return BUILD


@pytest.fixture(scope="session")
def start():
    """Starts a command on some ranks, or alone for None. Both its streams go to `stdout`."""
    if shutil.which("mpirun") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("openmpi-bin is not installed")
    if subprocess.run([HERE / "mpirun.sh", "--version"], capture_output=True).returncode == SKIPPED:
        pytest.skip("this machine gives no network namespace")
    jobs = []

    def start_job(ranks, *command, **variables):
        launcher = [] if ranks is None else [HERE / "mpirun.sh", "-n", ranks]
        own = {"PYTHONPATH": str(BUILD / "python"), "CUDA_VISIBLE_DEVICES": ""}
        job = subprocess.Popen(
            [str(word) for word in (*launcher, *command)],
            env=os.environ | own | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        jobs.append(job)
        return job

    yield start_job
    for job in jobs:
        job.terminate()


@pytest.fixture(scope="session")
def run(start):
    """Runs a job to its end, which must be a success unless it `fails`, and gives its output."""

    def run_job(ranks, *command, fails=False, **variables):
        job = start(ranks, *command, **variables)
        output, _ = job.communicate(timeout=200)
        assert (job.returncode != 0) == fails, output
        return output

    return run_job
