"""The worker of the rows train-1b and the like, on a tiny Llama."""

import os
import sys
from contextlib import closing
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("TENSLET_BUILD") or ROOT / "build")
sys.path.insert(0, str(ROOT / "bench"))

from children import Child, package_path  # noqa: E402

SIZES = {"vocabulary": 300, "heads": 4, "kv_heads": 2, "layers": 2, "width": 64, "hidden": 96}


def test_each_kind_of_step_is_checked_and_measured():
    pytest.importorskip("peft")
    command = [sys.executable, str(ROOT / "bench/finetuning_worker.py")]
    common = {"on": "cpu", "batch": 2, "micro_batch": 1, "length": 16, "times_peer": False}
    with closing(Child("worker", command, 300, package_path(BUILD / "bin/tenslet"))) as worker:
        full, lora, qlora = (
            worker.ask(
                common | {"config": SIZES | {"tied_head": not rank}, "rank": rank, "quantize": kind}
            )
            for rank, kind in ((None, None), (4, None), (4, "q4_0"))
        )
    assert max(full["difference"], lora["difference"]) < 2e-3
    assert full["tenslet_bytes"] > lora["tenslet_bytes"] > qlora["tenslet_bytes"] > 0
