"""The worker of the CPU's jobs, on a few texts and random weights."""

import os
import sys
from contextlib import closing
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("TENSLET_BUILD") or ROOT / "build")
sys.path.insert(0, str(ROOT / "bench"))

import english  # noqa: E402
from children import Child, package_path  # noqa: E402


@pytest.mark.parametrize(
    ("heard", "errors"),
    [("A cat, sat down.", 0), ("a hat sat down", 1), ("cat sat sat down now", 3), ("", 4)],
)
def test_word_errors_count_changes_additions_and_omissions(heard, errors):
    assert english.word_error_rate("a cat sat down", heard) == errors / 4


def test_both_sides_of_a_row_are_checked_and_timed(tmp_path):
    pytest.importorskip("onnxruntime")
    command = [sys.executable, str(ROOT / "bench/cpu_worker.py")]
    request = {"id": "cpu-embed-int8", "folder": str(tmp_path), "scale": 0.004, "seconds": 0}
    with closing(Child("worker", command, 300, package_path(BUILD / "bin/tenslet"))) as worker:
        row = worker.ask(request | {"has_peer": True, "is_random": True})
    assert row["sizes"][0] == 4 and "random weights" in row["model"]
    assert 0 < row["difference"] < 0.03
    assert row["tenslet_us"] > 0 and row["peer_us"] > 0
