"""No sample gives a wrong answer, and nearly all of them run.

The tests share this file so that `--dist loadfile` keeps them in one process, where the totals
reuse what the rest have found. Any other distribution works too.
"""

import functools
import os
import random
from collections import Counter
from dataclasses import dataclass, field

import pytest
import tenslet as ts
import torch

from opinfo.comparison import EAGER, Mode, Refused, check, describe
from opinfo.database import ROWS, TABLES, label, main_dtype, samples_of, seed_of, variants_of

LEAST_NAMES = 260
LEAST_SHARE = 0.9

OTHER_DTYPES = (torch.bfloat16, torch.int32, torch.int64, torch.bool)
# How many variations of each row a device gets, on average. Each costs a GPU a few new kernels.
if os.environ.get("TENSLET_THOROUGH") == "1":
    VARIATIONS = {"cpu": 60, "cuda": 12, "webgpu": 3}
else:
    VARIATIONS = {"cpu": 10, "cuda": 3, "webgpu": 0.25}

# PyTorch warns of what its own samples do.
pytestmark = pytest.mark.filterwarnings("ignore")

each_row = pytest.mark.parametrize(
    "row",
    [pytest.param(row, id=f"{name}-{row.name}") for name, table in TABLES.items() for row in table],
)


@dataclass
class Tally:
    ran: int = 0
    refusals: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def add(self, row, op, sample, mode=EAGER):
        def report(error):
            call = f"{label(op)}{describe([sample.input, *sample.args])} {describe(sample.kwargs)}"
            return f"{call} {'' if mode == EAGER else mode}\n    {error}"

        try:
            check(row, op, sample, mode)
            self.ran += 1
        except Refused as refusal:
            self.refusals.append(report(refusal))
        except Exception as error:
            self.faults.append(report(f"{type(error).__name__}: {' '.join(str(error).split())}"))

    def assert_no_faults(self):
        if self.faults:
            pytest.fail("\n".join([f"{len(self.faults)} wrong", *self.faults[:4]]), pytrace=False)


@functools.cache
def run_every_sample(row):
    tally = Tally()
    for op in variants_of(row):
        for sample in samples_of(op, main_dtype(op)):
            tally.add(row, op, sample)
    return tally


def runs_eagerly_on_cpu(row, op, sample):
    device = ts.default_device()
    ts.set_default_device("cpu")
    try:
        tally = Tally()
        tally.add(row, op, sample)
        return not tally.refusals
    finally:
        ts.set_default_device(device)


@each_row
def test_every_sample(row, cpu):
    tally = run_every_sample(row)
    print(f"{tally.ran} ran, {len(tally.refusals)} refused", *tally.refusals[:8], sep="\n")
    tally.assert_no_faults()
    assert tally.ran > 0


@each_row
def test_variations(row, device):
    """A seeded share of the samples: in other dtypes, compiled, strided, and through methods."""
    kind = device.partition(":")[0]
    draw = random.Random(seed_of(row.name, kind))
    samples = {}
    variants = [op for op in variants_of(row) if main_dtype(op)]
    tally = Tally()
    for _ in range(int(VARIATIONS[kind] + draw.random())):
        op = draw.choice(variants)
        others = [dtype for dtype in OTHER_DTYPES if dtype in op.supported_dtypes("cpu")]
        dtype = draw.choice(others) if others and draw.random() < 0.6 else main_dtype(op)
        key = label(op), dtype
        if key not in samples:
            samples[key] = samples_of(op, dtype)
        if not samples[key]:
            continue
        sample = draw.choice(samples[key])
        mode = Mode(
            compiled=draw.random() < 0.5 and not row.eager_only,
            noncontiguous=draw.random() < 0.5,
            as_method=draw.random() < 0.5 and op.method_variant is not None,
        )
        tally.add(row, op, sample, mode)
        # What is taken depends on the sample, and never on the device, the layout or the mode.
        if tally.refusals and runs_eagerly_on_cpu(row, op, sample):
            tally.faults += tally.refusals
        tally.refusals.clear()
    tally.assert_no_faults()


def test_what_is_a_method_in_pytorch_is_one_here():
    names = {row.operation for row in ROWS if row.ours is None}
    assert not {
        name for name in names if hasattr(torch.Tensor, name) and not hasattr(ts.Tensor, name)
    }


def test_totals(cpu):
    assert len({row.name for row in ROWS}) == len(ROWS), "a name has two rows"
    ran, offered = Counter(), Counter()
    for row in ROWS:
        tally = run_every_sample(row)
        ran[row.operation] += tally.ran
        offered[row.operation] += tally.ran + len(tally.refusals) + len(tally.faults)
    share = ran.total() / offered.total()
    # A few pools have a third of all the samples, and would hide the rest.
    mean_share = sum(ran[name] / offered[name] for name in offered) / len(offered)
    print(f"{len(offered)} names, {ran.total()} of {offered.total()} samples, {mean_share=:.3f}")
    assert len(offered) >= LEAST_NAMES
    assert min(share, mean_share) >= LEAST_SHARE
