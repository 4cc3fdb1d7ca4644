"""Reading and writing GGUF files, against the gguf package, tokenizers and llama.cpp."""

import json
import re
import shutil
import struct
import subprocess

import gguf
import numpy as np
import pytest
import tenslet as ts
from test_weight_formats import gguf_type, random_blocks
from tiny_decoders import (
    FAMILIES,
    TEXT,
    assert_same_logits,
    logits_of,
    tokenizer_of,
    write_decoder,
    write_folder,
)

TEXTS = [
    "",
    "The  kernels' I'LL 12345 tiles\n\n\tand  rows ",
    " naïve cafe\u0301 日本語 🙂",
    "<s>a</s> b<|turn|>c <think>  d",
    TEXT[:1500],
]
needs_llama_cpp = pytest.mark.skipif(
    not shutil.which("llama-perplexity"), reason="llama.cpp's programs are not on the PATH"
)


def converted(tmp_path, family, type="f32", **settings):
    write_decoder(tmp_path / "folder", family, **settings)
    ts.models.convert_to_gguf(tmp_path / "folder", tmp_path / "model.gguf", type)
    return tmp_path / "folder", tmp_path / "model.gguf"


@pytest.mark.parametrize("family", FAMILIES)
def test_a_file_runs_as_its_folder_does_and_becomes_one_again(family, tmp_path, cpu):
    folder, file = converted(tmp_path, family)
    for length in 12, 24:
        assert_same_logits(file, folder, length)
    model = ts.models.load(file)
    assert (model.config.model_type, model.config.end_tokens) == (family, [2, 3])
    model.save(tmp_path / "saved")
    assert_same_logits(tmp_path / "saved", folder)

    want = tokenizer_of(family)
    chat = [{"role": "user", "content": "hello"}]
    for path in file, tmp_path / "saved":
        tokenizer = ts.models.Tokenizer.load(path)
        assert tokenizer.apply_chat_template(chat) == "<s><|turn|>hello</s>"
        for text in TEXTS:
            ids = want.encode(text).ids
            assert (tokenizer.encode(text), tokenizer.decode(ids)) == (ids, want.decode(ids))


def window_losses(folder, text, context):
    """[windows, tokens], for what the second half of each window predicts."""
    tokenizer = ts.models.Tokenizer.load(folder)
    ids = tokenizer.encode(text)
    windows = np.array(ids[: len(ids) // context * context], np.int32).reshape(-1, context)
    for start in tokenizer.encode(""):
        windows[:, 0] = start
    with ts.no_grad():
        scores = ts.log_softmax(ts.models.load(folder)(ts.tensor(windows))).numpy()
    half = context // 2
    return -np.take_along_axis(scores[:, half:-1], windows[:, half + 1 :, None], 2)[..., 0]


@needs_llama_cpp
@pytest.mark.parametrize("family", FAMILIES)
def test_llama_cpp_scores_a_text_with_the_file_as_we_do_with_the_folder(family, tmp_path, cpu):
    # llama.cpp has a window only for Gemma.
    settings = {"sliding_window": None} if family in ("mistral", "phi3") else {}
    folder, file = converted(tmp_path, family, **settings)
    text = TEXT[:700] + "."
    (tmp_path / "text").write_text(text, encoding="utf-8")
    command = ["llama-perplexity", "-m", file, "-f", tmp_path / "text", "-c", "64", "-b", "64"]
    command += ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "-dev", "none", "-t", "1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    # It prints the perplexity so far after each window, but may exit before the last is out.
    theirs = [float(value) for value in re.findall(r"\[\d+\]([\d.]+),", done.stdout)]
    assert done.returncode == 0 and len(theirs) >= 2, done.stderr[-2000:]
    losses = window_losses(folder, text, 64)
    ours = [np.exp(losses[: count + 1].mean()) for count in range(len(theirs))]
    assert ours == pytest.approx(theirs, rel=1e-3)


@pytest.mark.parametrize("type", ["f16", "q8_0", "q4_0"])
def test_tensors_are_written_as_the_gguf_package_rounds_them(type, tmp_path):
    _, weights = write_decoder(tmp_path, "qwen3", intermediate_size=40)
    ts.models.convert_to_gguf(tmp_path, tmp_path / "model.gguf", type)
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(tmp_path / "model.gguf").tensors}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, 2)
    for name, values in weights.items():
        tensor = stored.pop(names.get_name(name, [".weight"]))
        want = "f32" if values.ndim == 1 else "f16" if values.shape[1] % 32 else type
        want = gguf_type("q8_0" if (name, want) == ("lm_head.weight", "q4_0") else want)
        assert tensor.tensor_type == want, name
        np.testing.assert_array_equal(tensor.data, gguf.quantize(values, want))
    assert not stored


def write_mixed_file(path, tmp_path, keys=(), **options):
    """A Llama of every tensor type from the gguf package's writer, and a folder of its values."""
    sizes = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1}
    plain = {"attention_bias": False, "mlp_bias": False, "rope_parameters": None}
    config, weights = write_decoder(tmp_path / "folder", "llama", **sizes, **plain)
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_block_count(1)
    writer.add_context_length(256)
    writer.add_embedding_length(256)
    writer.add_feed_forward_length(256)
    writer.add_head_count(4)
    writer.add_head_count_kv(2)
    writer.add_layer_norm_rms_eps(0.01)
    for key, value in dict(keys).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 1)
    types = iter(["q4_k", "q6_k", "q5_k", "q5_0", "q8_0", "q4_0", "q4_1", "q5_1", "bf16"])
    for name, values in weights.items():
        type = gguf_type(next(types) if values.ndim == 2 else "f32")
        if type.name.endswith("K"):
            stored = random_blocks(type.name.lower(), len(values), 1, deviation=1e-4)
        else:
            stored = gguf.quantize(values / 4, type)
        weights[name] = gguf.dequantize(stored, type)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            stored = stored.reshape(-1, 2, 32, stored.shape[1]).swapaxes(1, 2).reshape(stored.shape)
        writer.add_tensor(names.get_name(name, [".weight"]), stored, raw_dtype=type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    write_folder(tmp_path / "folder", config, weights)
    return tmp_path / "folder"


def test_a_mix_of_types_stays_quantized_and_gives_the_logits_of_its_values(tmp_path, device):
    # Some tools keep such files under names without an extension.
    folder = write_mixed_file(tmp_path / "blob", tmp_path)
    got, want = logits_of(tmp_path / "blob"), logits_of(folder)
    np.testing.assert_allclose(got, want, atol=1e-3 * np.abs(want).max())
    state = ts.models.load(tmp_path / "blob").state_dict()
    assert state["embed_tokens.weight"].dtype == state["lm_head.weight"].dtype == ts.uint8
    with pytest.raises(ts.FileError, match="has no tokenizer"):
        ts.models.Tokenizer.load(tmp_path / "blob")


def test_any_part_of_a_split_file_opens_them_all(tmp_path, cpu):
    write_mixed_file(tmp_path / "whole.gguf", tmp_path)
    write_mixed_file(tmp_path / "m.gguf", tmp_path, split_max_tensors=5)
    parts = sorted(tmp_path.glob("m-*-of-00003.gguf"))
    assert len(parts) == 3
    for part in parts:
        np.testing.assert_array_equal(logits_of(part), logits_of(tmp_path / "whole.gguf"))
    parts[1].rename(tmp_path / "renamed.gguf")
    with pytest.raises(ts.FileError, match="has no m-00002-of-00003.gguf"):
        ts.models.load(parts[0])
    with pytest.raises(ts.FileError, match="is part 2 of 3, so its name must end in"):
        ts.models.load(tmp_path / "renamed.gguf")
    shutil.copy(parts[2], parts[1])
    with pytest.raises(ts.FileError, match="is not one of its 3 parts"):
        ts.models.load(parts[0])


@pytest.mark.parametrize(
    "key, value",
    [
        ("llama.expert_count", 8),
        ("llama.rope.dimension_count", 32),
        ("llama.rope.scaling.type", "dynamic"),
        ("llama.attention.value_length", 32),
        ("llama.attention.causal", False),
        ("general.sampling.mirostat", 2),
    ],
)
def test_a_key_that_cannot_be_followed_is_refused_by_name(key, value, tmp_path):
    write_mixed_file(tmp_path / "model.gguf", tmp_path, {key: value})
    with pytest.raises(ts.UnsupportedError, match=f"model.gguf: {key} is"):
        ts.models.load(tmp_path / "model.gguf")


def after(marker, skipped, new):
    """Overwrites some bytes that follow the first occurrence of others."""

    def change(data):
        at = data.index(marker) + len(marker) + skipped
        return data[:at] + new + data[at + len(new) :]

    return change


HUGE = struct.pack("<Q", 2**62)
TENSOR = b"blk.0.attn_v.weight"
DAMAGE = {
    "is empty": lambda data: b"",
    "Git LFS pointer": lambda data: b"version https://git-lfs.github.com/spec/v1\n",
    "is a web page": lambda data: b"<!DOCTYPE html>",
    "is not a GGUF file": lambda data: b"ggjt" + data[4:],
    "of version 1": after(b"GGUF", 0, b"\1"),
    "big-endian": after(b"GGUF", 0, b"\0\0\0\3"),
    "tensors are past the limit": after(b"GGUF", 4, HUGE),
    "keys are past the limit": after(b"GGUF", 12, HUGE),
    "is truncated or damaged: its header": lambda data: data[:3000],
    "is truncated: its tensors need": lambda data: data[:-100],
    "has the unknown type 77": after(b"general.architecture", 0, b"\x4d"),
    "past the limit of 4000000 elements": after(b"ggml.tokens", 8, HUGE),
    "has 9 axes": after(TENSOR, 0, b"\x09"),
    "too large, or is not rows of whole blocks of 32": after(TENSOR, 4, b"\x21"),
    "'blk.0.attn_v.weight' has the type Q2_K": after(TENSOR, 20, b"\x0a"),
    "has the unknown type 200": after(TENSOR, 20, b"\xc8"),
    "inside another tensor": after(TENSOR, 24, bytes(8)),
    "has tensor 'blk.0.attn_k.weight' twice": lambda data: data.replace(b"0.attn_v", b"0.attn_k"),
    "blk.0.attn_.+ is not expected": lambda data: data.replace(b"0.attn_v", b"0.attn_\xff"),
    'general.architecture is "qwen9"': after(b"general.architecture", 12, b"qwen9"),
    'tokenizer.ggml.pre is "bloom2"': after(b"ggml.pre", 12, b"bloom2"),
    "token 0 is not UTF-8": after(b"ggml.tokens", 24, b"\xff"),
    "merge 0 is not of two tokens": after(b"ggml.merges", 24, b"\1"),
    "eos_token_id should be an integer from 0 to 519": after(b"eos_token_id", 4, b"\xff\xff"),
}


@pytest.fixture(scope="module")
def good_bytes(tmp_path_factory):
    return converted(tmp_path_factory.mktemp("gguf"), "qwen3", "q4_0")[1].read_bytes()


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_file_gets_an_error_that_names_the_cause(cause, good_bytes, tmp_path, cpu):
    (tmp_path / "bad.gguf").write_bytes(DAMAGE[cause](good_bytes))
    with pytest.raises((ts.FileError, ts.UnsupportedError), match=f"(?s)bad.gguf: .*{cause}"):
        ts.models.load(tmp_path / "bad.gguf")
        ts.models.Tokenizer.load(tmp_path / "bad.gguf")


@pytest.mark.parametrize(
    "family, settings",
    [
        ("llama", {"hidden_act": "relu"}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 0}),
        ("gemma3_text", {"query_pre_attn_scalar": 7}),
        ("mistral", {"layer_types": ["sliding_attention", "full_attention"]}),
    ],
)
def test_a_setting_that_gguf_cannot_hold_is_refused_by_name(family, settings, tmp_path):
    with pytest.raises(ts.UnsupportedError, match=f"cannot hold its {next(iter(settings))}"):
        converted(tmp_path, family, **settings)


def keep_one_merge_for_each_token(root):
    root["model"]["merges"] = [*{"".join(pair): pair for pair in root["model"]["merges"]}.values()]


@pytest.mark.parametrize(
    "family, change, cause",
    [
        ("llama", lambda root: root.update(normalizer={"type": "NFKC"}), "NFKC"),
        ("qwen2", lambda root: root["model"].update(ignore_merges=True), "has no name"),
        ("phi3", keep_one_merge_for_each_token, "merges, which lack a way"),
    ],
)
def test_a_tokenizer_that_gguf_cannot_hold_is_refused(family, change, cause, tmp_path):
    write_decoder(tmp_path, family)
    root = json.loads((tmp_path / "tokenizer.json").read_text(encoding="utf-8"))
    change(root)
    (tmp_path / "tokenizer.json").write_text(json.dumps(root))
    with pytest.raises(ts.UnsupportedError, match=cause):
        ts.models.convert_to_gguf(tmp_path, tmp_path / "model.gguf")


@pytest.mark.parametrize("value", [1e5, np.nan])
def test_a_failure_halfway_leaves_the_old_file_whole(value, tmp_path):
    config, weights = write_decoder(tmp_path / "folder", "qwen3")
    weights["lm_head.weight"][3, 3] = value
    write_folder(tmp_path / "folder", config, weights)
    (tmp_path / "model.gguf").write_bytes(b"old")
    with pytest.raises(ts.UnsupportedError, match="lm_head.weight has the value"):
        ts.models.convert_to_gguf(tmp_path / "folder", tmp_path / "model.gguf", "f16")
    assert (tmp_path / "model.gguf").read_bytes() == b"old"
    assert len(list(tmp_path.iterdir())) == 2


def test_the_defaults_for_sampling_come_along(tmp_path, cpu):
    write_decoder(tmp_path, "qwen3")
    defaults = {"do_sample": True, "temperature": 3.0, "top_k": 4, "repetition_penalty": 1.5}
    (tmp_path / "generation_config.json").write_text(json.dumps(defaults))
    ts.models.convert_to_gguf(tmp_path, tmp_path / "model.gguf", "f32")
    ts.models.load(tmp_path / "model.gguf").save(tmp_path / "saved")
    saved = json.loads((tmp_path / "saved/generation_config.json").read_text())
    assert saved.items() >= defaults.items()


def test_perplexity_is_that_of_the_second_half_of_each_window(tmp_path, device):
    write_decoder(tmp_path, "mistral")
    model, tokenizer = ts.models.load(tmp_path), ts.models.Tokenizer.load(tmp_path)
    losses = window_losses(tmp_path, TEXT[:100], 21)
    got = ts.models.perplexity(model, tokenizer, TEXT[:100], context=21)
    assert (got.windows, got.tokens) == (len(losses), losses.size)
    assert got.value == pytest.approx(np.exp(losses.mean()), rel=1e-4)
    error = got.value * losses.std(ddof=1) / losses.size**0.5
    assert got.standard_error == pytest.approx(error, rel=1e-3)
    with pytest.raises(ts.ArgumentError, match="but a window has 200"):
        ts.models.perplexity(model, tokenizer, "Too short.", context=200)
    with pytest.raises(ts.ArgumentError, match="the model's 256, but got 512"):
        ts.models.perplexity(model, tokenizer, TEXT, context=512)
    assert ts.models.perplexity(model, tokenizer, TEXT[:800]).context == 256
