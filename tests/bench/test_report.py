"""bench/report.py, and the figures that compare.py derives, on made-up runs."""

import json
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

BENCH = Path(__file__).resolve().parents[2] / "bench"
sys.path.insert(0, str(BENCH))

from ceilings import Ceilings  # noqa: E402

PAGE = """# Performance

## Whole models

Before.

| Old |
|---|
| figure |

After.

## Method

Kept.
"""


def row(name, ours, theirs, **others):
    return {
        "id": name,
        "kind": "linear",
        "sizes": [8, 16, 32],
        "dtype": "bfloat16",
        "tf32": False,
        "on": "cuda:0",
        "device": "A <card>",
        "compute_units": 1,
        "is_software": False,
        "peer": "PyTorch",
        "target": 1.0,
        "tenslet_us": ours,
        "peer_us": theirs,
    } | others


def report(folder, *runs):
    files = [f"run{at}.json" for at in range(len(runs))]
    for file, rows in zip(files, runs, strict=True):
        (folder / file).write_text(json.dumps(rows))
    command = [sys.executable, BENCH / "report.py", *files, "--page=page.md", "--chart=c.svg"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_tables_show_losses_and_failures_and_keep_the_prose(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(PAGE)
    memory = {"what": "Memory", "unit": "GB", "limit": 6, "tenslet_value": 7, "peer_value": 8}
    rows = [
        row("encoder-bert-1", 100, 800, mode="compiled"),
        row("train-gpt2", 2000, 1000, mode="compiled"),
        row("decode-gpt2", 10, 1, target=None),
        row("gemm-up", None, None, error="crashed"),
        row("sweep-00", 4, 1, target=0.6),
        row("sweep-01", 1, 4, target=0.6, sizes=[8, 15, 32]),
        row("wide-add-f32", 2, 1, target=0.8),
        row("wide-sort-f32", 1, 8),
        row("startup-memory", None, None, kind="startup", **memory),
    ]
    assert report(tmp_path, rows).returncode == 0
    text = page.read_text()
    assert "Before.\n\n| Row" in text and "|\n\nAfter.\n" in text and "figure" not in text
    assert "| train-gpt2 | 8x16x32 | 2,000 | PyTorch, compiled | 1,000 | **0.50** | 1.00 |" in text
    assert "| gemm-up | 8x16x32 | **failed** |" in text
    assert "| All | 2 | **0.25** | 1.00 |" in text and "| Other products | 1 | 4.00 |" in text
    assert "| 2 | **0.50** | 2.00 |" in text and "| wide-add-f32 | 8x16x32 |" in text
    assert "| Memory | **7.00 GB** | 8.00 GB | 6.00 GB |" in text
    assert text.endswith("## Method\n\nKept.\n")

    assert report(tmp_path, rows).returncode == 0
    assert page.read_text() == text


def test_the_chart_shows_wins_losses_and_failures_and_names_each_peer(tmp_path):
    (tmp_path / "page.md").write_text(PAGE)
    job = {"kind": "language", "model": "8b", "target_rate": None}
    rows = [
        row("train-gpt2", 2000, 1000),
        row("decode-8b-q4", 1000, 4000, rate=1000, peer="llama.cpp", mode="Vulkan", **job),
        row("prefill-8b", None, None, error="crashed", **job),
        row("gemm-up", 1, 2),
    ]
    assert report(tmp_path, rows).returncode == 0
    picture = ElementTree.parse(tmp_path / "c.svg")
    words = [node.text for node in picture.findall("{*}text")]
    assert words[1].startswith("A <card>,") and "Vulkan build" in words[-1]
    assert words[4:7] == ["Tenslet: 1,000 tokens a second", "llama.cpp, Vulkan: 250", "4.00×"]
    assert words[9] == "Tenslet failed"
    assert words[12:15] == ["Tenslet: 2.0 ms a step", "PyTorch: 1.0 ms", "0.50×"]
    lengths = [float(node.get("width")) for node in picture.findall("{*}rect")[1:]]
    assert [length / max(lengths) for length in lengths] == [1, 0.25, 0.5, 1]


def test_a_later_runs_row_replaces_an_earlier_one_in_its_place(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(PAGE)
    first = [row("gemm-up", 1, 2), row("gemm-down", 1, 3)]
    assert report(tmp_path, first, [row("gemm-row", 1, 4), row("gemm-up", 1, 5)]).returncode == 0
    ratios = re.findall(r"^\| (gemm-\w+) .* (\S+) \| 1.00 \|", page.read_text(), re.MULTILINE)
    assert ratios == [("gemm-up", "5.00"), ("gemm-down", "3.00"), ("gemm-row", "4.00")]


def test_each_processors_jobs_keep_a_table_of_their_own(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(PAGE)
    job = {"kind": "job", "model": "MiniLM", "rate": 5, "target_rate": None}
    runs = [[row("cpu-embed-int8", 1, 2, device=name, **job)] for name in ("One", "Other")]
    assert report(tmp_path, *runs).returncode == 0
    assert re.findall(r"A second on (\w+)", page.read_text()) == ["One", "Other"]


def test_a_file_that_is_no_run_changes_nothing(tmp_path):
    (tmp_path / "page.md").write_text(PAGE)
    done = report(tmp_path, [{"id": "gemm-up"}])
    assert done.returncode == 1 and "is not a run of compare.py" in done.stderr
    assert (tmp_path / "page.md").read_text() == PAGE


def test_the_limit_is_the_longer_time_at_the_faster_sides_rates():
    rows = [row("a", 10, 1, flops=8e6, bytes=1e3), row("b", 10, 1, flops=0, bytes=2e4)]
    ceilings = Ceilings(rows)
    products, memory = ceilings.probes()
    products.update(flops=1e9, tenslet_us=1000, peer_us=2000)
    memory.update(bytes=1e6, tenslet_us=300, peer_us=100)
    for each in rows:
        ceilings.annotate(each)
    assert [each["bound"] for each in rows] == ["operations", "memory"]
    assert [each["share_of_limit"] for each in rows] == pytest.approx([0.8, 0.2])


def test_a_language_models_rate_is_marked_where_it_misses_its_target(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(PAGE)
    job = {"kind": "language", "model": "1b", "peer": "llama.cpp", "target": None}
    rows = [
        row("decode-1b", 1000, 4000, rate=1000, target_rate=1400, **job),
        row("decode-1b-q4", 250, None, rate=4000, target_rate=2350, **job),
    ]
    assert report(tmp_path, rows).returncode == 0
    text = page.read_text()
    assert "| decode-1b | 1b, 8x16x32 | **1,000** | llama.cpp | 250 | 4.00 | 1,400 |" in text
    assert "| decode-1b-q4 | 1b, 8x16x32 | 4,000 |  |  |  | 2,350 |" in text


def test_a_peer_on_the_cpu_that_is_not_installed_is_absent(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(PAGE)
    job = {"kind": "job", "model": "M", "peer": "P", "rate": 500, "target_rate": None}
    rows = [
        row("cpu-embed-bf16", 2, None, peer_absent="p", **job),
        row("cpu-transcribe", 2, 6, **job),
    ]
    assert report(tmp_path, rows).returncode == 0
    section = page.read_text().partition("## Jobs on the CPU")[2]
    assert "| cpu-embed-bf16 | M, 8x16x32 | 500 | P | absent |  | 1.00 |" in section
    assert "| cpu-transcribe | M, 8x16x32 | 500 | P | 167 | 3.00 | 1.00 |" in section
