"""PyTorch's exports of small random models, and published files, against ONNX Runtime."""

import json
import os
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import onnx
import pytest
import tenslet as ts
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnx_files import check_against_runtime, export, kernel_kinds, kernels_of, normal, session
from torch import nn

ROOT = Path(__file__).parents[2]
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"intermediate_size": 64, "vocab_size": 50}
TEXT_AXES = {name: {0: "batch", 1: "length"} for name in ("input_ids", "attention_mask")}
PICTURE_AXES = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
thorough = pytest.mark.skipif(
    os.environ.get("TENSLET_THOROUGH") != "1", reason="it needs TENSLET_THOROUGH=1"
)


@pytest.fixture(autouse=True)
def seeded(request):
    torch.manual_seed(0)
    is_webgpu = "webgpu" in request.node.name
    if is_webgpu and os.environ.get("TENSLET_THOROUGH") != "1":
        pytest.skip("on WebGPU it needs TENSLET_THOROUGH=1")


class ByName(nn.Module):
    """Passes its arguments by name, and gives the model's first output."""

    def __init__(self, model, names):
        super().__init__()
        self.model = model
        self.names = list(names)

    def forward(self, *arguments):
        return self.model(**dict(zip(self.names, arguments, strict=True)))[0]


def check_export(folder, model, feeds, axes, **options):
    path = export(folder, ByName(model, feeds[0]), feeds[0], axes, **options)
    return path, check_against_runtime(path, *feeds)


def text(batch, length, vocabulary=50):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[0, -2:] = 0
    return {"input_ids": torch.randint(vocabulary, (batch, length)), "attention_mask": mask}


def pictures(*sizes):
    return [{"pixel_values": torch.randn(batch, 3, *size)} for batch, *size in sizes]


@pytest.mark.parametrize(("attention", "opset"), [("eager", 14), ("sdpa", 14), ("sdpa", 20)])
def test_bert_gets_the_fused_kernels(device, tmp_path, attention, opset):
    bert = transformers.BertModel(transformers.BertConfig(**SIZES, attn_implementation=attention))
    feeds = [text(2, 7), text(3, 20)]
    path, model = check_export(tmp_path, bert, feeds, TEXT_AXES, opset_version=opset)
    kinds = kernel_kinds(model, feeds[1])
    assert (kinds["attention"], kinds["norm"], kinds["matmul"]) == (2, 5, 12)
    # Biases, residual sums and GELU are in the products' epilogues. The rest precedes the layers.
    assert kinds.total() - 2 * (6 + 2 + 1) < 16, kinds
    for dtype, tolerance in ((ts.float16, 4e-3), (ts.bfloat16, 3e-2)):
        half = check_against_runtime(path, feeds[1], dtype=dtype, tolerance=tolerance)
        assert {weight.dtype for weight in half.parameters()} == {dtype}


@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=thorough)])
def test_llama_gets_the_fused_kernels(device, tmp_path, dynamo):
    config = transformers.LlamaConfig(**SIZES, num_key_value_heads=2, use_cache=False)
    feeds = [text(2, 7), text(3, 20)][: 1 if dynamo else 2]
    llama = transformers.LlamaModel(config)
    path, model = check_export(tmp_path, llama, feeds, None if dynamo else TEXT_AXES, dynamo=dynamo)
    kinds = kernel_kinds(model, feeds[0])
    assert (kinds["attention"], kinds["norm"]) == (2, 5)
    # Spelled out, RoPE negates half of each query and key.
    assert not any("negate" in kernel.operations for kernel in kernels_of(model, feeds[0]))
    check_against_runtime(path, feeds[0], dtype=ts.float16, tolerance=4e-3)


class WithPast(nn.Module):
    """A decoder of one layer, whose KV cache goes in and comes out."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask, positions, keys, values):
        cache = transformers.DynamicCache()
        cache.update(keys, values, 0)
        logits = self.model(ids, mask, positions, past_key_values=cache).logits
        return logits, cache.layers[0].keys, cache.layers[0].values


@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=thorough)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float16, 4e-3)])
def test_a_decoder_with_past_keys(device, tmp_path, dynamo, dtype, tolerance):
    def feed(batch, length, past):
        mask = torch.ones(batch, past + length, dtype=torch.int64)
        mask[0, :2] = 0
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, past:]
        ids = torch.randint(50, (batch, length))
        cache = {name: torch.randn(batch, 2, past, 8, dtype=dtype) for name in ("keys", "values")}
        return {"ids": ids, "mask": mask, "positions": positions} | cache

    config = transformers.LlamaConfig(**SIZES | {"num_hidden_layers": 1}, num_key_value_heads=2)
    llama = transformers.LlamaForCausalLM(config).to(dtype)
    with torch.no_grad():
        # An exporter would merge weights that are equal.
        for parameter in llama.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    feeds = [feed(2, 3, 5), feed(3, 6, 0), feed(1, 1, 9)]
    axes = {name: {0: "batch", 1: "length"} for name in ("ids", "positions")}
    axes |= {"mask": {0: "batch", 1: "total"}}
    axes |= {name: {0: "batch", 2: "past"} for name in ("keys", "values")}
    path = export(tmp_path, WithPast(llama), feeds[0], axes, dynamo=dynamo)
    model = check_against_runtime(path, *feeds, tolerance=tolerance)
    assert kernel_kinds(model, feeds[0])["attention"] == 1
    # RoPE's frequencies are a buffer in PyTorch, and must not be trained here.
    assert sum(x.numel() for x in model.parameters()) == llama.num_parameters()


def test_t5(device, tmp_path):
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4}
    t5 = transformers.T5Model(transformers.T5Config(**sizes, vocab_size=50, use_cache=False))
    feeds = [
        text(batch, length) | {"decoder_input_ids": torch.randint(50, (batch, written))}
        for batch, length, written in ((2, 7, 4), (3, 40, 9))
    ]
    axes = TEXT_AXES | {"decoder_input_ids": {0: "batch", 1: "written"}}
    _, model = check_export(tmp_path, t5, feeds, axes)
    assert kernel_kinds(model, feeds[0])["attention"] == 6


def test_wav2vec2(device, tmp_path):
    front = {"conv_dim": (16, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
    front |= {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 4}
    model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**SIZES, **front))
    feeds = [{"input_values": torch.randn(size)} for size in ((2, 400), (1, 913))]
    check_export(tmp_path, model, feeds, {"input_values": {0: "batch", 1: "samples"}})


def test_detr(device, tmp_path):
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], out_features=["stage2"]
    )
    sizes = {"layers": 1, "attention_heads": 4, "ffn_dim": 64}
    both = {f"{side}_{key}": size for key, size in sizes.items() for side in ("encoder", "decoder")}
    config = transformers.DetrConfig(backbone_config=backbone, d_model=32, num_queries=5, **both)
    model = transformers.DetrForObjectDetection(config)
    check_export(tmp_path, model, pictures((2, 48, 40), (1, 57, 64)), PICTURE_AXES)


def test_mobilenet(device, tmp_path):
    config = transformers.MobileNetV2Config(depth_multiplier=0.25, initializer_range=0.2)
    model = transformers.MobileNetV2ForImageClassification(config)
    check_export(tmp_path, model, pictures((2, 32, 32), (1, 64, 96)), PICTURE_AXES)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()

        def block(inputs, outputs):
            convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
            return nn.Sequential(convolution, nn.GroupNorm(4, outputs), nn.SiLU())

        self.down, self.middle, self.bottom = block(3, 8), block(8, 16), block(16, 16)
        self.up = nn.ConvTranspose2d(32, 8, 3, 2, 1, 1)
        self.head = nn.Sequential(block(16, 8), nn.Upsample(scale_factor=2), nn.Conv2d(8, 3, 1))

    def forward(self, pixel_values):
        top = self.down(pixel_values)
        middle = self.middle(nn.functional.max_pool2d(top, 2))
        bottom = self.bottom(nn.functional.avg_pool2d(middle, 2))
        grown = nn.functional.interpolate(bottom, middle.shape[2:], mode="bilinear")
        return [self.head(torch.cat([top, self.up(torch.cat([middle, grown], 1))], 1))]


def test_unet(device, tmp_path):
    check_export(tmp_path, UNet(), pictures((2, 16, 16), (1, 22, 34)), PICTURE_AXES)


def test_an_export_is_fine_tuned_as_in_pytorch(device, tmp_path):
    config = transformers.BertConfig(**SIZES)
    feed, weights = text(2, 7), torch.randn(2, 7, 32)
    theirs = ByName(transformers.BertModel(config, add_pooling_layer=False), feed)
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    ours = ts.onnx.load(export(tmp_path, theirs, feed, do_constant_folding=False))
    arrays = {name: ts.tensor(x.numpy()) for name, x in feed.items()}

    def loss():
        return (ours(arrays)[ours.outputs[0].name] * ts.tensor(weights.numpy())).sum()

    with pytest.raises(ts.UnsupportedError, match=r"call train\(\)"):
        loss().backward()
    ours.train()
    loss().backward()
    (theirs(*feed.values()) * weights).sum().backward()
    gradients = {name: weight.grad.numpy() for name, weight in ours.named_parameters()}
    assert gradients.keys() == dict(theirs.named_parameters()).keys()
    for name, weight in theirs.named_parameters():
        # The padding's row is read like any other in the export.
        rows = slice(1, None) if "word_embeddings" in name else slice(None)
        np.testing.assert_allclose(gradients[name][rows], weight.grad[rows], 1e-3, 1e-4)

    optimizer = ts.optim.SGD(ours.parameters(), lr=1e-3)

    @ts.compile
    def step():
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    losses = []
    for _ in range(3):
        ours.eval()
        losses.append(loss().item())
        ours.train()
        step()
    assert losses[0] > losses[1] > losses[2]


def minilm_feeds():
    feeds = [text(1, 9, 30_000), text(3, 40, 30_000)]
    return [feed | {"token_type_ids": 0 * feed["input_ids"]} for feed in feeds]


def test_minilm(device):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    feeds = minilm_feeds()
    kinds = kernel_kinds(check_against_runtime(path, *feeds), feeds[1])
    assert (kinds["attention"], kinds["norm"], kinds["matmul"]) == (6, 13, 36)
    check_against_runtime(path, feeds[1], dtype=ts.float16, tolerance=1e-2)


def test_minilm_in_int8(device):
    """A last bit can change an activation's code, so the yardstick is quantization's own error."""
    path, exact = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")
        for name in ("model_quantized", "model")
    )
    model, sessions = ts.onnx.load(path), (session(path), session(exact))
    for feed in minilm_feeds():
        arrays = {name: x.numpy() for name, x in feed.items()}
        expected, unquantized = (each.run(None, arrays)[0] for each in sessions)
        result = model(arrays)["last_hidden_state"].detach().numpy()
        assert np.linalg.norm(result - expected) < np.linalg.norm(unquantized - expected)


def test_piper_without_noise(device):
    feeds = [
        {
            "input": torch.randint(3, 60, (1, length)),
            "input_lengths": np.array([length]),
            "scales": np.array([0, 1, 0], np.float32),
        }
        for length in (4, 13)
    ]
    check_against_runtime(hf_hub_download("rhasspy/piper-voices", VOICE), *feeds, tolerance=1e-3)


def test_the_piper_example_writes_speech(cpu, tmp_path):
    voice = hf_hub_download("rhasspy/piper-voices", VOICE)
    settings = json.loads(
        Path(hf_hub_download("rhasspy/piper-voices", f"{VOICE}.json")).read_text()
    )
    command = [sys.executable, ROOT / "examples/piper.py", voice, tmp_path / "hello.wav"]
    variables = os.environ | {"PYTHONPATH": str(Path(ts.__file__).parents[1])}
    subprocess.run(command, check=True, env=variables)
    with wave.open(str(tmp_path / "hello.wav")) as sound:
        assert sound.getframerate() == settings["audio"]["sample_rate"]
        assert 0.3 < sound.getnframes() / sound.getframerate() < 3
        samples = np.frombuffer(sound.readframes(sound.getnframes()), np.int16)
    assert samples.std() > 300


@thorough
def test_kokoro(device, tmp_path):
    """Its vocoder takes the phases of bins that hold only rounding, so values are compared up to
    there. After it, ONNX Runtime differs as much from itself at another level of optimization."""
    model = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    (spectrum,) = (node.output[0] for node in model.graph.node if node.op_type == "STFT")
    model.graph.output.append(onnx.helper.make_tensor_value_info(spectrum, 1, None))
    onnx.save(model, tmp_path / "model.onnx")
    feed = {
        "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 0]]),
        "style": 0.1 * normal(1, 256),
        "speed": np.ones(1, np.float32),
    }
    results = ts.onnx.load(tmp_path / "model.onnx")(feed)
    sound, expected = session(tmp_path / "model.onnx").run(None, feed)
    np.testing.assert_allclose(results[spectrum].detach().numpy(), expected, 0, 2e-2)
    samples = results["waveform"].detach().numpy()
    assert samples.shape == sound.shape
    assert np.isfinite(samples).all()
    assert samples.std() > 0.01
