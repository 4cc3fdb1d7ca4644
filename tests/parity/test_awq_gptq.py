"""AWQ and GPTQ folders, against folders of the floats that they stand for."""

import numpy as np
import pytest
import tenslet as ts
from tiny_decoders import logits_of, write_decoder, write_folder

AWQ = {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "GEMM", "zero_point": True}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 64, "desc_act": False, "sym": False}
SETTINGS = {
    "awq": AWQ,
    "awq, whole rows": AWQ | {"group_size": -1},
    "gptq": GPTQ,
    "gptq_v2": GPTQ | {"checkpoint_format": "gptq_v2"},
    "act-order": GPTQ | {"desc_act": True, "group_size": 32},
}


def packed(codes, order=range(8)):
    """Each eight along the last axis become a word, with `order[0]` in its lowest bits."""
    eights = codes.reshape(len(codes), -1, 8)[..., list(order)].astype(np.uint32)
    return (eights << np.arange(0, 32, 4, dtype=np.uint32)).sum(-1, dtype=np.uint32)


def quantized_layer(out, columns, settings, random):
    """Its stored tensors, and its matrix."""
    size = columns if settings["group_size"] < 0 else settings["group_size"]
    groups = np.arange(columns, dtype=np.int32) // size
    codes = random.integers(0, 16, (columns, out))
    zeros = random.integers(0, 16, (groups[-1] + 1, out))
    stored = {"scales": random.uniform(0.01, 0.03, zeros.shape).astype(np.float16)}
    if settings["quant_method"] == "awq":
        order = [0, 2, 4, 6, 1, 3, 5, 7]
        words = {"qweight": packed(codes, order), "qzeros": packed(zeros, order)}
    else:
        if settings["desc_act"]:
            random.shuffle(groups)
        ones = 0 if "checkpoint_format" in settings else 0x11111111
        words = {"qweight": packed(codes.T).T.copy(), "qzeros": packed(zeros) - np.uint32(ones)}
        stored |= {"g_idx": groups, "bias": np.zeros(out, np.float16)}
    stored |= {name: values.view(np.int32) for name, values in words.items()}
    matrix = stored["scales"][groups] * (codes - zeros[groups])
    return stored, matrix.T.astype(np.float32).copy()


def write_both(tmp_path, settings, family="qwen2"):
    config, floats = write_decoder(tmp_path / "floats", family)
    random = np.random.default_rng(0)
    stored = dict(floats)
    # One layer is left as it is, as `modules_to_not_convert` would leave it.
    for name in [name for name in floats if name.endswith("proj.weight")][1:]:
        layer, floats[name] = quantized_layer(*stored.pop(name).shape, settings, random)
        prefix = name.removesuffix("weight")
        stored = {prefix + part: values for part, values in layer.items()} | stored
    write_folder(tmp_path / "floats", config, floats)
    config["quantization_config"] = settings
    write_folder(tmp_path / "packed", config, stored)
    return config, stored


@pytest.mark.parametrize("kind", SETTINGS)
def test_a_folder_stays_in_4_bits_and_gives_the_logits_of_its_values(kind, tmp_path, device):
    write_both(tmp_path, SETTINGS[kind])
    got, want = logits_of(tmp_path / "packed"), logits_of(tmp_path / "floats")
    np.testing.assert_allclose(got, want, atol=1e-3 * np.abs(want).max())
    state = ts.models.load(tmp_path / "packed").state_dict()
    assert state["layers.1.mlp.down_proj.weight"].dtype == ts.uint8
    assert ts.models.load(tmp_path / "packed", device="cpu").norm.weight.dtype == ts.bfloat16


@pytest.mark.parametrize("kind", SETTINGS)
def test_its_floats_are_exact(kind, tmp_path):
    write_both(tmp_path, SETTINGS[kind], "phi3")
    for name in "packed", "floats":
        ts.models.convert_to_gguf(tmp_path / name, tmp_path / f"{name}.gguf", "f32")
    assert (tmp_path / "packed.gguf").read_bytes() == (tmp_path / "floats.gguf").read_bytes()


@pytest.mark.parametrize(
    "settings, key, value",
    [
        (AWQ, "quant_method", "bitsandbytes"),
        (AWQ, "version", "gemv"),
        (AWQ, "zero_point", False),
        (AWQ, "backend", "llm-awq"),
        (GPTQ, "bits", 8),
        (GPTQ, "group_size", 16),
        (GPTQ, "checkpoint_format", "marlin"),
        (GPTQ, "pack_dtype", "int16"),
    ],
)
def test_another_packing_is_refused_by_name(settings, key, value, tmp_path):
    write_decoder(tmp_path, "qwen2", quantization_config=settings | {key: value})
    with pytest.raises(ts.UnsupportedError, match=f"quantization_config.{key} is"):
        ts.models.load(tmp_path)


@pytest.mark.parametrize(
    "part, change, cause",
    [
        ("qzeros", lambda values: None, "qzeros is missing"),
        ("qzeros", lambda values: values.repeat(2, 1), "qzeros should be int32"),
        ("scales", lambda values: values[0], "should be matrices"),
        ("g_idx", lambda values: values - 1, "g_idx or group_size gives -1 to 0"),
        ("g_idx", lambda values: np.append(values[1:], values[-1]), "not a multiple of 32 columns"),
        ("bias", lambda values: values + 1, "bias is not expected"),
    ],
)
def test_tensors_that_do_not_belong_together_are_named(part, change, cause, tmp_path, cpu):
    config, stored = write_both(tmp_path, GPTQ)
    name = f"model.layers.1.mlp.down_proj.{part}"
    if (values := change(stored.pop(name))) is not None:
        stored[name] = values
    write_folder(tmp_path / "packed", config, stored)
    with pytest.raises((ts.FileError, ts.UnsupportedError), match=f"down_proj.*{cause}"):
        ts.models.load(tmp_path / "packed")
