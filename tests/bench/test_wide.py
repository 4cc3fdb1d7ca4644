"""The wide sweep at tiny sizes on the CPU. Nothing here depends on how long a row takes."""

import os
import shutil
import sys

from test_compare import ROOT, TENSLET, compare

sys.path.insert(0, str(ROOT / "bench"))

from wide_rows import ROWS  # noqa: E402

FAULTY_ROWS = """
import os

def wrong_gradient(f, x):
    return x * 1 if f.__name__ == "tenslet" else 2 * x - x.detach()

FAULTS = {
    "lost": lambda f, x: x * 2,
    "crash": lambda f, x: os._exit(3),
    "refused": lambda f, x: x.reshape(7) if f.__name__ == "tenslet" else x * 1,
    "value": lambda f, x: x * (1.001 if f.__name__ == "tenslet" else 1),
    "gradient": wrong_gradient,
}
ROWS = {
    f"wide-{name}": Row(Work(name, function, "n,8", {"n": 4}, ""), "f32-back")
    for name, function in FAULTS.items()
}
"""


def test_rows_are_checked_and_timed(tmp_path):
    """Between them, these have every sort of input and of check."""
    some = [
        "wide-attention-causal-bf16-back",
        "wide-conv-transposed-bf16-back",
        "wide-masked-fill-bf16",
        "wide-dropout-bf16",
        "wide-topk-experts-bf16",
        "wide-searchsorted-f32",
        "wide-cross-entropy-bf16-back",
        "wide-lstm-bf16-back",
    ]
    ids = list(ROWS) if os.environ.get("TENSLET_THOROUGH") == "1" else some
    done, rows = compare(tmp_path, "--scale=0.02", "--jobs=1", *ids)
    assert done.returncode == 0, done.stdout
    assert [row["id"] for row in rows] == ids
    for row in rows:
        assert row["tenslet_us"] > 0 and row["peer_us"] > 0
        assert row["peer"] == "PyTorch" and row["device"]
    assert f"Of {len(ids)} wide rows the worst is" in done.stdout


def test_a_bad_row_is_reported_and_stops_no_other(tmp_path):
    bench = shutil.copytree(ROOT / "bench", tmp_path / "bench")
    with (bench / "wide_rows.py").open("a") as file:
        file.write(FAULTY_ROWS)
    done, rows = compare(tmp_path, "--tenslet", TENSLET, "--jobs=1", "wide", bench=bench)
    assert done.returncode == 1
    assert rows[0]["tenslet_us"] > 0 and "error" not in rows[0]
    causes = ["ended with status 3", "reshape", "wrong result 0", "wrong result 1"]
    for row, cause in zip(rows[1:], causes, strict=True):
        assert cause in row["error"] and row["tenslet_us"] is None
    assert "4 more have no ratio" in done.stdout


def test_a_seed_draws_the_sizes_of_all_but_the_pinned_rows():
    drawn, pinned = ROWS["wide-sort-f32"], ROWS["wide-conv-grouped-bf16"]
    assert drawn.draw_sizes(1, 1) == drawn.draw_sizes(1, 1) != drawn.draw_sizes(2, 1)
    assert pinned.inputs(pinned.draw_sizes(1, 1))[0] == ([64, 256, 28, 28], "last")
