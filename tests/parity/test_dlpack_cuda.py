"""Sharing memory with PyTorch on CUDA.

The tests of order hold one stream back, so that work which failed to wait for it would run first.
Each runs twice: compiling, loading a kernel and allocating can all wait for the device, which would
hide a fault the first time.
"""

import pytest
import tenslet as ts
import torch

COUNT = 1 << 16
TWICE = range(2)


@pytest.fixture(autouse=True)
def pytorch_on_cuda(cuda):
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch cannot use CUDA")
    yield
    torch.cuda.synchronize()


@pytest.fixture(params=["default", "side"])
def theirs(request, pytorch_on_cuda):
    """PyTorch's current stream."""
    stream = torch.cuda.Stream() if request.param == "side" else torch.cuda.default_stream()
    with torch.cuda.stream(stream):
        yield stream


def hold_back(stream):
    if isinstance(stream, ts.Stream):
        stream = torch.cuda.ExternalStream(stream.native_handle)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)


def distinct(x):
    return sorted(set(x.tolist()))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32], ids=str)
def test_a_round_trip_counts_no_transfer(dtype):
    original = torch.arange(48, device="cuda").reshape(6, 8).to(dtype)[1:, 1::2].T
    before = ts.stats()
    ours = ts.from_dlpack(original)
    same, doubled = torch.from_dlpack(ours), torch.from_dlpack(ours * 2)
    after = ts.stats()
    assert ours.device == "cuda:0"
    assert (after.uploads, after.downloads) == (before.uploads, before.downloads)
    assert (after.syncs, after.launches) == (before.syncs, before.launches + 1)
    assert (same.data_ptr(), same.stride()) == (original.data_ptr(), original.stride())
    assert doubled.is_cuda
    assert torch.equal(doubled, original * 2)


def test_a_product_of_imports_at_odd_addresses():
    values = (torch.arange(130 * 136, device="cuda") % 7 - 3).reshape(130, 136).bfloat16()
    for a in values[:128, :64], values[1:129, 1:65]:
        product = ts.from_dlpack(a) @ ts.from_dlpack(a.T)
        expected = a.cpu().double() @ a.cpu().double().T
        assert torch.equal(torch.from_dlpack(product).cpu(), expected.bfloat16())


def test_an_import_waits_for_pytorch(theirs):
    ours = ts.Stream()
    for _ in TWICE:
        x = torch.zeros(COUNT, device="cuda")
        torch.cuda.synchronize()
        hold_back(theirs)
        x.fill_(3)
        imported = ts.from_dlpack(x)
        # The import was made on the default stream, and is used on another.
        with ours:
            assert distinct(imported * 2) == [6]


def test_an_export_waits_for_tenslet(theirs):
    ours = ts.Stream()
    for _ in TWICE:
        x = ts.zeros(COUNT)
        ts.synchronize()
        with ours:
            hold_back(ours)
            x += 3
        assert distinct(torch.from_dlpack(x) * 2) == [6]


def test_an_exported_block_is_not_reused_under_pytorch(theirs):
    for _ in TWICE:
        exported = torch.from_dlpack(ts.full(COUNT, 3))
        hold_back(theirs)
        result = exported * 2
        del exported
        others = [ts.full(COUNT, -1) for _ in range(8)]
        assert distinct(result) == [6]
        del others, result


def test_what_pytorch_wrote_is_seen_once_it_lets_go(theirs):
    for _ in TWICE:
        x = ts.zeros(COUNT)
        exported = torch.from_dlpack(x)
        hold_back(theirs)
        exported.fill_(3)
        del exported
        assert distinct(x * 2) == [6]


def test_an_imported_block_is_not_reused_under_tenslet(theirs):
    for _ in TWICE:
        imported = ts.from_dlpack(torch.full([COUNT], 3.0, device="cuda"))
        hold_back(ts.current_stream())
        result = imported * 2
        del imported
        others = [torch.full([COUNT], -1.0, device="cuda") for _ in range(8)]
        assert distinct(result) == [6]
        del others, result


def test_an_import_is_given_back_by_the_next_synchronisation():
    ts.synchronize()
    x = torch.ones(COUNT, device="cuda")
    held = torch.cuda.memory_allocated()
    result = ts.from_dlpack(x) * 2
    del x
    ts.synchronize()
    assert torch.cuda.memory_allocated() <= held - 4 * COUNT
    assert distinct(result) == [2]


def test_overlapping_imports_act_as_views_of_one_tensor():
    x = torch.arange(COUNT, device="cuda", dtype=torch.float32)
    target = ts.from_dlpack(x[1:])
    target += ts.from_dlpack(x[:-1])
    assert torch.from_dlpack(target).tolist() == [2 * at + 1 for at in range(COUNT - 1)]
