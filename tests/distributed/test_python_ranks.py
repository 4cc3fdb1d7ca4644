"""The Python package on several ranks. The C++ tests beside this one have the details."""

import re
import sys
from pathlib import Path

import pytest

COLLECTIVES = """
import tenslet as ts
group = ts.distributed.init(ts.Device("cpu"), timeout=100)
assert (group.size, group.local_rank, str(group.device)) == (2, group.rank, "cpu")
own = lambda: ts.tensor([1.0, 2.0]) * (group.rank + 1)
assert group.all_reduce(own()).tolist() == [3, 6]
assert group.all_reduce(own(), "max").tolist() == [2, 4]
assert group.reduce_scatter(own(), op="mean").tolist() == [1.5 * (group.rank + 1)]
assert group.all_gather(own()).tolist() == [1, 2, 2, 4]
assert group.broadcast(own(), root=1).tolist() == [2, 4]
tensors = [own(), own().to(ts.int32)]
group.broadcast(tensors)
assert [tensor.tolist() for tensor in tensors] == [[1, 2], [1, 2]]
"""


def test_collectives(run):
    run(2, sys.executable, "-c", COLLECTIVES)


def test_a_checkpoint_resumes_on_other_numbers_of_ranks(run, tmp_path_factory):
    def losses(ranks, folder, last_step):
        script = Path(__file__).with_name("regression.py")
        output = run(ranks, sys.executable, script, folder, last_step)
        return [float(loss) for loss in re.findall(r"^loss (\S+)", output, re.MULTILINE)]

    alone = losses(None, tmp_path_factory.mktemp("alone"), 12)
    folder = tmp_path_factory.mktemp("ranks")
    resumed = []
    for ranks, last_step in ((3, 3), (None, 6), (4, 9), (2, 12)):
        resumed += losses(ranks, folder, last_step)
    assert len(alone) == 12
    assert resumed == pytest.approx(alone, rel=1e-5)
