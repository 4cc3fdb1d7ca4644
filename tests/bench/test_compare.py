"""bench/compare.py on small rows on the CPU. Nothing here depends on how long they take."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TENSLET = ROOT / "build/bin/tenslet"

# Stands in for the command. It passes everything on to the real one, except that rows with m = 1,
# 2 and 3 crash, hang, and have the last value of their sample spoilt, that a training row has one
# gradient halved, and that an encoder's sample claims to have had no padding.
FAULTY = """#!{python}
import json, os, struct, subprocess, sys
from safetensors.numpy import load_file, save_file
command = [{tenslet!r}, *sys.argv[1:]]
if "--serve" not in command:
    os.execv(command[0], command)
real = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        row = request["id"]
    if row.startswith("gemm:1x"):
        sys.exit(3)
    if row.startswith("gemm:2x"):
        continue
    print(line, end="", file=real.stdin, flush=True)
    answer = real.stdout.readline()
    if row.startswith("gemm:3x") and "path" in request:
        with open(request["path"], "r+b") as file:
            file.seek(-4, os.SEEK_END)
            file.write(struct.pack("f", float("nan")))
    if row.startswith(("train-", "encoder")) and "path" in request:
        tensors = load_file(request["path"])
        if row.startswith("encoder"):
            tensors["keep"][:] = True
        else:
            tensors[max(name for name in tensors if name.endswith(".grad"))] /= 2
        save_file(tensors, request["path"])
    print(answer, end="", flush=True)
"""


def compare(folder, *arguments, bench=ROOT / "bench"):
    path = folder / "rows.json"
    command = [sys.executable, bench / "compare.py", "--device=cpu", "--seconds=0"]
    command += ["--json", path, *arguments]
    # On busy cores, PyTorch's threads would spin for far longer than they work.
    variables = os.environ | {"OMP_WAIT_POLICY": "passive"}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert path.exists(), done.stderr
    return done, json.loads(path.read_text())


def test_every_kind_of_row_is_checked_and_timed(tmp_path):
    ids = [
        "gemm:200x600x30",
        "gemm-gelu:200x600x30",
        "gemm-batched:5x20x30x40",
        "attention:3x4x50x16",
        "attention-causal:3x4x50x16",
        "attention-gqa-1:2x4x2x50x16",
        "attention-paged-fp8:2x4x2x70x16",
        "attention-prefill:2x4x2x70x16",
        "conv-stem:4x3x8x12x3x2",
        "conv-gradients:4x8x8x6x3x1",
        "memory-norm:200x70",
        "memory-softmax:200x70",
        "memory-sum:200x70",
        "memory-columns:20x700",
        "memory-gelu:70000",
        "encoder:2x32x2x4x10",
        "encoder-whisper:2x32x2x2x10",
        "train-gpt2:1x32x2x50x2x10",
        "decode-gpt2:1x32x2x50x9",
        "step-1b-q4:2x128x96x600x9",
        "resnet-1:4x4x32",
        "train-resnet:16x8x64",
        "train-gemm:200x60x30",
        "fp8-4096:208x608x32",
        "fp8-quantize:70000",
        "q4-16:3x600x64",
        "encoder-bert-32-fp8:2x32x2x4x10",
        "train-attention-gpt2:3x4x50x16",
    ]
    done, rows = compare(tmp_path, "--no-ceilings", *ids)
    assert done.returncode == 0, done.stdout
    assert [row["id"] for row in rows] == ids
    for row in rows:
        assert row["tenslet_us"] > 0 and row["peer_us"] > 0
        others = dict.fromkeys(("gpt2_token", "llama_step_q4"), "reading the weights")
        others["fp8_bert"] = "Tenslet without FP8"
        assert row["peer"] == others.get(row["kind"], "PyTorch") and row["device"]
        assert row["id"] in done.stdout


def test_a_bad_row_is_reported_and_stops_no_other(tmp_path):
    faulty = tmp_path / "tenslet"
    faulty.write_text(FAULTY.format(python=sys.executable, tenslet=str(TENSLET)))
    faulty.chmod(0o755)
    causes = {
        "gemm:1x8x8": "ended with status 3",
        "gemm:2x8x8": "no answer within 10 s",
        "gemm:9999999x9999999x9999999": "allocate",
        "gemm:3x8x8": "wrong result",
        "encoder:2x32x2x4x10": "wrong result",
        "train-gpt2:1x32x2x50x2x10": "wrong gradient of wte.weight",
        "train-resnet:4x8x64": "wrong gradient of resnet.",
    }
    options = ["--tenslet", faulty, "--timeout=10", "--dtype=f32", "--no-peer", "--no-ceilings"]
    done, rows = compare(tmp_path, *options, *causes, "gemm:4x8x8")
    assert done.returncode == 1
    for row, cause in zip(rows[:-1], causes.values(), strict=True):
        assert cause in row["error"] and cause in done.stdout
        assert row["tenslet_us"] is None
    assert rows[-1]["tenslet_us"] > 0 and rows[-1]["peer_us"] is None


def test_the_sweep_and_the_start_up_rows(tmp_path):
    ids = ["sweep-0[01]", "sweep-99", "startup-process", "startup-eager", "startup-installed"]
    done, rows = compare(tmp_path, "--scale=0.02", "--dtype=f32", "--jobs=2", *ids)
    assert done.returncode == 0, done.stdout
    assert [row["id"] for row in rows] == ["sweep-00", "sweep-01", *ids[1:]]
    assert "geometric mean" in done.stdout
    for row in rows[:3]:
        limit = max(row[name] / row[f"ceiling_{name}_per_s"] for name in ("flops", "bytes"))
        assert abs(row["share_of_limit"] * row["tenslet_us"] / (limit * 1e6) - 1) < 1e-9
    for row in rows[3:]:
        assert row["tenslet_value"] > 0 and row["peer_value"] > 0
    assert rows[-2]["limit"] == rows[-2]["peer_value"]
    assert 1 < rows[-1]["tenslet_value"] <= (ROOT / "build/lib/libtenslet.so").stat().st_size / 1e6


def test_a_job_is_checked_and_gets_a_rate(tmp_path):
    done, (row,) = compare(tmp_path, "--scale=3e-5", "--no-peer", "job-embed-minilm-python")
    assert done.returncode == 0, done.stdout
    assert row["sizes"][0] == 10 and row["difference"] < 1e-5
    assert row["rate"] > 0 and "tokens a second of 10,000,000" in done.stdout
