"""Python writes a file, Tenslet loads it and saves it again, and Python reads that."""

import pytest
import torch
from huggingface_hub import save_torch_state_dict
from safetensors import safe_open
from safetensors.torch import load_file, save_file

DTYPES = [
    "float64",
    "float32",
    "float16",
    "bfloat16",
    "int64",
    "int32",
    "int16",
    "int8",
    "uint64",
    "uint32",
    "uint16",
    "uint8",
    "float8_e4m3fn",
    "float8_e5m2",
]


@pytest.fixture
def tensors():
    torch.manual_seed(1)
    noise = torch.randint(256, (3, 5, 8), dtype=torch.uint8)
    return {name: noise.clone().view(getattr(torch, name)) for name in DTYPES} | {
        "bool": torch.rand(7) < 0.5,
        "scalar": torch.tensor(-0.0),
        "empty": torch.zeros(2, 0, 3),
        'a "name"\n名前': torch.arange(3.0),
    }


def contents(tensors):
    return {
        name: (tensor.dtype, tensor.shape, tensor.flatten().view(torch.uint8).tolist())
        for name, tensor in tensors.items()
    }


def test_round_trip(probe, tensors, tmp_path, device):
    metadata = {"format": "pt", "ключ": 'a "value"\n'}
    save_file(tensors, tmp_path / "theirs", metadata)
    probe("copy", source=tmp_path / "theirs", target=tmp_path / "ours", device=device)
    assert contents(load_file(tmp_path / "ours")) == contents(tensors)
    with safe_open(tmp_path / "ours", "pt") as ours:
        assert ours.metadata() == metadata


def test_shards(probe, tensors, tmp_path):
    save_torch_state_dict(tensors, tmp_path, max_shard_size=300)
    index = tmp_path / "model.safetensors.index.json"
    probe("copy", source=index, target=tmp_path / "ours", device="cpu")
    assert contents(load_file(tmp_path / "ours")) == contents(tensors)


@pytest.mark.parametrize("zipped", [True, False])
def test_pickles_are_named(probe, tmp_path, zipped):
    torch.save({"a": torch.ones(2)}, tmp_path / "a.bin", _use_new_zipfile_serialization=zipped)
    with pytest.raises(RuntimeError, match=r"a\.bin: is a pickle"):
        probe("copy", source=tmp_path / "a.bin", target=tmp_path / "ours", device="cpu")


def test_other_dtypes_are_named(probe, tmp_path):
    save_file({"a": torch.ones(2, dtype=torch.complex64)}, tmp_path / "theirs")
    with pytest.raises(RuntimeError, match="dtype C64"):
        probe("copy", source=tmp_path / "theirs", target=tmp_path / "ours", device="cpu")
