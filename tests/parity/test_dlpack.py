"""Sharing memory with NumPy and PyTorch on the CPU."""

import ctypes
import gc
import weakref

import numpy as np
import pytest
import tenslet as ts
import torch
from parity import Draw, tenslet_dtype

DTYPES = [
    *(torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.bool),
    *(torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
    *(torch.float8_e4m3fn, torch.float8_e5m2),
]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_passes_through_without_a_copy(dtype, cpu):
    original = torch.arange(24).reshape(4, 6).to(dtype)[1:, ::2].T
    ours = ts.from_dlpack(original)
    back = torch.from_dlpack(ours)
    assert ours.dtype == tenslet_dtype(dtype)
    assert (back.dtype, back.data_ptr(), back.stride()) == (dtype, original.data_ptr(), (2, 6))
    assert torch.from_dlpack(ours.contiguous()).tolist() == original.tolist()


@pytest.mark.parametrize("number", range(8))
def test_writes_show_on_both_sides(number, cpu):
    array = Draw(f"shared/{number}").tensor().numpy()
    expected = array * 2 + 1
    ours = ts.from_dlpack(array, copy=False)
    ours *= 2
    np.from_dlpack(ours)[...] += 1
    np.testing.assert_array_equal(array, expected)
    np.testing.assert_array_equal(ours.numpy(), expected)


def test_both_kinds_of_capsule_are_taken_once(cpu):
    for version, name in (None, '"dltensor"'), ((1, 0), '"dltensor_versioned"'):
        capsule = ts.arange(3).__dlpack__(max_version=version)
        assert name in repr(capsule)
        assert ts.from_dlpack(capsule).tolist() == [0, 1, 2]
        with pytest.raises(ts.ArgumentError, match="used"):
            ts.from_dlpack(capsule)


def test_a_producer_from_before_versions(cpu):
    class Old:
        def __dlpack__(self, stream=None):
            return np.arange(3).__dlpack__()

        def __dlpack_device__(self):
            return 1, 0

    assert ts.from_dlpack(Old()).tolist() == [0, 1, 2]


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "view",
    [read_only, lambda a: a[::-1], lambda a: a[::-2, :, ::-1].T, lambda a: read_only(a[:, ::-1])],
)
@pytest.mark.parametrize("dtype", ["float32", "int64", "uint8"])
def test_what_cannot_be_shared_is_copied_or_refused(view, dtype, cpu):
    array = view(np.arange(24, dtype=dtype).reshape(4, 3, 2))
    expected = array.tolist()
    ours = ts.from_dlpack(array)
    assert ours.tolist() == expected
    ours[...] = 0
    assert array.tolist() == expected
    with pytest.raises(BufferError, match="takes a copy"):
        ts.from_dlpack(array, copy=False)


def test_what_cannot_be_read_is_refused(cpu):
    misaligned = np.zeros(17, np.uint8)[1:].view(np.float32)
    with pytest.raises(ts.ArgumentError, match="aligned"):
        ts.from_dlpack(misaligned)
    assert ts.tensor(misaligned).tolist() == [0] * 4
    with pytest.raises(ts.UnsupportedError, match="no dtype"):
        ts.from_dlpack(np.zeros(2, np.complex64))
    with pytest.raises(ts.ArgumentError, match="__dlpack__"):
        ts.from_dlpack([1])
    with pytest.raises(BufferError, match="compiled"):
        ts.compile(lambda x: x.__dlpack__())(ts.ones(1))


def test_empty_and_scalar_arrays(cpu):
    for array in np.zeros((2, 0, 3), np.float32), np.array(1.5, np.float32):
        np.testing.assert_array_equal(np.from_dlpack(ts.from_dlpack(array)), array, strict=True)


def test_a_copy_can_be_asked_for(device):
    ours = ts.arange(3)
    np.from_dlpack(ours, device="cpu", copy=True)[0] = 9
    assert ours.tolist() == [0, 1, 2]


def test_each_side_keeps_the_memory_alive_and_then_frees_it(cpu):
    array = np.ones(4, np.float32)
    watcher = weakref.ref(array)
    view = ts.from_dlpack(array)[1:]
    del array
    assert watcher() is not None
    del view
    assert watcher() is None

    gc.collect()
    before = ts.stats().bytes_in_use
    exported = np.from_dlpack(ts.full(4, 7))
    ts.zeros(4).__dlpack__()
    assert exported.tolist() == [7] * 4
    del exported
    assert ts.stats().bytes_in_use == before


def shift(target, source):
    target.copy_(source + source * 2)
    target += source


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("is_ours", [False, True])
def test_overlapping_imports_act_as_views_of_one_array(compiled, is_ours, cpu):
    function = ts.compile(shift) if compiled else shift
    # Disjoint at first, so that a plan for disjoint arguments exists and must not be reused.
    for start in 4096, 4, 0, 4:
        expected = np.arange(8192, dtype=np.float32)
        array = np.from_dlpack(ts.tensor(expected)) if is_ours else expected.copy()
        function(ts.from_dlpack(array[start:][:4096]), ts.from_dlpack(array[:4096]))
        expected[start:][:4096] = expected[:4096] * 3
        expected[start:][:4096] += expected[:4096].copy()
        np.testing.assert_array_equal(array, expected)


def test_an_argument_that_overlaps_a_closed_over_import(cpu):
    array = np.zeros(8192, np.float32)
    target = ts.from_dlpack(array[4096:])
    function = ts.compile(lambda source: target.copy_(source + 1))
    for start in 0, 4092:
        array[:] = np.arange(8192)
        function(ts.from_dlpack(array[start:][:4096]))
        np.testing.assert_array_equal(array[4096:], np.arange(4096) + start + 1)


def flags_of(capsule):
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return ctypes.c_uint64.from_address(pointer(capsule, b"dltensor_versioned") + 24).value


def test_a_copy_is_flagged(device):
    x, is_copied = ts.ones(3), 2
    for copy, is_expected in (True, True), (None, device != "cpu"):
        capsule = x.__dlpack__(max_version=(1, 0), dl_device=(1, 0), copy=copy)
        assert bool(flags_of(capsule) & is_copied) == is_expected


def test_from_dlpack_takes_a_device(device):
    array = np.ones(3, np.float32)
    for source in array, ts.from_dlpack(array):
        array[:] = 1
        moved = ts.from_dlpack(source, device=device, copy=True)
        array[:] = 2
        assert (str(moved.device), moved.tolist()) == (device, [1] * 3)
        if device == "cpu":
            assert ts.from_dlpack(source, device=device, copy=False).tolist() == [2] * 3
        else:
            with pytest.raises(BufferError, match="takes a copy"):
                ts.from_dlpack(source, device=device, copy=False)


@pytest.mark.parametrize(
    "name, dtype",
    [
        ("bfloat16", ts.bfloat16),
        ("float8_e4m3fn", ts.float8_e4m3),
        ("float8_e5m2", ts.float8_e5m2),
        ("float8_e4m3fnuz", ts.float32),
    ],
)
def test_arrays_of_ml_dtypes_are_read(cpu, name, dtype):
    kind = np.dtype(getattr(pytest.importorskip("ml_dtypes"), name))
    every = np.arange(256**kind.itemsize, dtype=f"u{kind.itemsize}").view(kind)
    for array in every, every.reshape(16, -1).T[::-1], every[60]:
        x = ts.tensor(array)
        assert (x.dtype, x.shape) == (dtype, array.shape)
        np.testing.assert_array_equal(x.numpy(), array.astype(np.float32))
    assert ts.tensor(np.array([1.5], kind), ts.float16).tolist() == [1.5]
