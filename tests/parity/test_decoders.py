"""Tiny random models of Llama and its kin, against transformers. No network."""

import json

import pytest
import tenslet as ts
import torch
from parity import to_tenslet, to_torch

transformers = pytest.importorskip("transformers")

SIZES = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "rms_norm_eps": 0.01,
    "pad_token_id": None,
    "bos_token_id": 1,
    "eos_token_id": [2, 3],
}
ORIGINAL = {"original_max_position_embeddings": 16, "rope_theta": 50.0}
LLAMA3 = {"rope_type": "llama3", "factor": 4.0, "low_freq_factor": 0.5, "high_freq_factor": 2.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "beta_fast": 2.0, "beta_slow": 0.2}
LINEAR = {"rope_type": "linear", "factor": 3.0, "rope_theta": 300.0}
LONGROPE = {"rope_type": "longrope", "short_factor": [1, 1.5, 2], "long_factor": [2, 3, 5]}
SLIDING = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}

# A row for each family, with every option that it has turned on.
FAMILIES = {
    "llama": {
        "head_dim": 16,
        "attention_bias": True,
        "mlp_bias": True,
        "rope_parameters": LLAMA3 | ORIGINAL,
    },
    "mistral": {
        "head_dim": 12,
        "sliding_window": 5,
        "hidden_act": "gelu",
        "rope_parameters": LINEAR,
    },
    "qwen2": {**SLIDING, "tie_word_embeddings": True, "rope_parameters": YARN | ORIGINAL},
    "qwen3": {
        **SLIDING,
        "head_dim": 16,
        "attention_bias": True,
        "rope_parameters": YARN
        | ORIGINAL
        | {"truncate": False, "mscale": 2.0, "mscale_all_dim": 0.5},
    },
    "gemma3_text": {
        "head_dim": 16,
        "attention_bias": True,
        "query_pre_attn_scalar": 7,
        "sliding_window": 5,
        "layer_types": ["sliding_attention", "full_attention"],
        "rope_parameters": {
            "full_attention": LINEAR,
            "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
        },
    },
    "phi3": {
        "sliding_window": 11,
        "original_max_position_embeddings": 16,
        "rope_parameters": LONGROPE | ORIGINAL | {"partial_rotary_factor": 0.75},
    },
}
IDS = torch.randint(50, (2, 24), generator=torch.Generator().manual_seed(0))


def written(family, folder):
    torch.manual_seed(0)
    settings = json.loads(json.dumps(SIZES | FAMILIES[family]))
    config = transformers.AutoConfig.for_model(family, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model.eval().requires_grad_(False)


def rewrite_config(folder, remove=(), **settings):
    config = json.loads((folder / "config.json").read_text()) | settings
    (folder / "config.json").write_text(json.dumps({k: config[k] for k in config.keys() - remove}))


def assert_same_logits(ours, theirs):
    torch.testing.assert_close(to_torch(ours.detach()), theirs, rtol=1e-4, atol=1e-4)


def assert_read_alike(folder):
    theirs, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True
    )
    assert not any(report.values()), report
    logits = theirs(IDS).logits.detach()
    assert_same_logits(ts.models.load(folder)(to_tenslet(IDS)), logits)
    return logits


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_match_past_the_window_and_the_original_context(family, tmp_path, device):
    theirs = written(family, tmp_path)
    model = ts.models.load(tmp_path)
    assert isinstance(model, ts.models.Llama)
    assert (model.config.model_type, model.config.end_tokens) == (family, [2, 3])
    assert_same_logits(model(to_tenslet(IDS)), theirs(IDS).logits)

    decoder = ts.models.CausalLM.Decoder(model)
    for count in 14, 1, 1, 1, 1, 5, 1:
        logits = decoder.feed(IDS[0, decoder.length : decoder.length + count].tolist())
        assert_same_logits(logits, theirs(IDS[:1, : decoder.length]).logits[0, -1])


@pytest.mark.parametrize("family", FAMILIES)
def test_it_trains_as_transformers_does_and_transformers_opens_it(family, tmp_path, cpu):
    theirs = written(family, tmp_path).requires_grad_()
    theirs(IDS).logits.sin().mean().backward()
    torch.optim.SGD(theirs.parameters(), lr=0.5).step()

    loaded = ts.models.load(tmp_path)
    # A new model writes its config.json from nothing.
    new = ts.models.Llama(loaded.config)
    new.load_state_dict(loaded.state_dict())
    for name, model in {"loaded": loaded, "new": new}.items():
        ts.mean(ts.sin(model(to_tenslet(IDS)))).backward()
        ts.optim.SGD(model.parameters(), lr=0.5).step()
        model.save(tmp_path / name)
        logits = assert_read_alike(tmp_path / name)
        torch.testing.assert_close(logits, theirs(IDS).logits.detach(), rtol=1e-4, atol=1e-4)


OLDER_SPELLINGS = {
    "llama": {"rope_theta": 70, "rope_scaling": LLAMA3 | {"original_max_position_embeddings": 8}},
    "mistral": {"rope_theta": 70, "rope_scaling": None, "sliding_window": None},
    "qwen2": {"rope_scaling": {"type": "yarn", "factor": 2.0}},
    "qwen3": {"use_sliding_window": False},
    "gemma3_text": {
        "rope_theta": 70,
        "rope_local_base_freq": 9,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        "sliding_window_pattern": 2,
    },
    "phi3": {
        "rope_scaling": LONGROPE | {"rope_type": "su"},
        "partial_rotary_factor": 0.75,
        "auto_map": {"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"},
    },
}


@pytest.mark.parametrize("family", OLDER_SPELLINGS)
def test_config_files_of_transformers_4(family, tmp_path, cpu):
    written(family, tmp_path)
    rewrite_config(tmp_path, {"rope_parameters", "layer_types"}, **OLDER_SPELLINGS[family])
    logits = assert_read_alike(tmp_path)
    ts.models.load(tmp_path).save(tmp_path / "again")
    torch.testing.assert_close(assert_read_alike(tmp_path / "again"), logits)


@pytest.mark.parametrize(
    ("family", "settings", "name"),
    [
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2}}, "dynamic"),
        ("llama", {"rope_parameters": LINEAR | {"mrope_section": [1]}}, "mrope_section"),
        ("llama", {"rope_parameters": {"rope_type": "linear"}}, "factor"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"sliding_window": 4}, "sliding_window"),
        ("llama", {"auto_map": {"AutoModelForCausalLM": "own.OwnForCausalLM"}}, "auto_map"),
        ("llama", {"rope_interleaved": True}, "rope_interleaved"),
        ("llama", {"hidden_act": "xielu"}, "hidden_act"),
        ("llama", {"head_dim": 2**30}, "head_dim"),
        ("llama", {"num_key_value_heads": 3}, "kv_heads"),
        ("llama", {"architectures": ["LlamaForSequenceClassification"]}, "classifier"),
        ("qwen2", {"layer_types": ["full_attention"]}, "layer_types"),
        ("qwen3", {"layer_types": ["full_attention", "linear_attention"]}, "linear_attention"),
        ("gemma3_text", {"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        ("phi3", {"rope_parameters": LONGROPE}, "short_factor"),
    ],
)
def test_a_setting_is_refused_by_name(family, settings, name, tmp_path, cpu):
    written(family, tmp_path)
    rewrite_config(tmp_path, **settings)
    with pytest.raises((ts.UnsupportedError, ts.FileError), match=name):
        ts.models.load(tmp_path)


def test_load_takes_the_checkpoints_dtype_and_quantizes(tmp_path, cpu):
    theirs = written("qwen2", tmp_path).to(torch.bfloat16)
    theirs.save_pretrained(tmp_path)
    assert ts.models.load(tmp_path).norm.weight.dtype == ts.bfloat16

    reports = []
    model = ts.models.Llama.load(
        tmp_path, dtype=ts.float32, quantize="q8_0", on_progress=lambda *pair: reports.append(pair)
    )
    assert reports[-1][0] == reports[-1][1] > reports[0][0]
    assert isinstance(model.embed_tokens, ts.nn.QuantizedEmbedding)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    for weight in theirs.requires_grad_(False).parameters():
        if weight.ndim == 2:
            rounded = ts.quantize_weight(to_tenslet(weight), "q8_0")
            weight.copy_(to_torch(ts.dequantize_weight(rounded)))
    assert_same_logits(model(to_tenslet(IDS)), theirs(IDS).logits)
    with pytest.raises(ts.ArgumentError, match="q4_0"):
        ts.models.load(tmp_path, quantize="int3")


@pytest.mark.parametrize("stored", [torch.float32, torch.float16])
def test_a_quantized_model_is_bfloat16_on_the_cpu(stored, tmp_path, cpu):
    written("qwen2", tmp_path).to(stored).save_pretrained(tmp_path)
    assert ts.models.load(tmp_path, quantize="q4_0").norm.weight.dtype == ts.bfloat16


def test_a_configuration_is_made_of_keywords(cpu):
    rope = ts.models.RopeConfig(scaling=ts.models.RopeScaling.linear, factor=2)
    sizes = {"vocabulary": 9, "width": 8, "layers": 1, "heads": 2, "hidden": 4}
    model = ts.models.Llama(ts.models.LlamaConfig(**sizes, rope=rope, kv_heads=None))
    assert (model.config.rope.factor, model.config.window) == (2, None)
    assert model(ts.tensor([[1, 2]])).shape == (1, 2, 9)
