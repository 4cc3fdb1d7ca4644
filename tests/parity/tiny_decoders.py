"""Hugging Face folders of tiny random decoders, with tokenizers of the kinds that GGUF holds."""

import functools
import json
from pathlib import Path

import numpy as np
import tenslet as ts
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, trainers
from tokenizers import pre_tokenizers as splitters
from tokenizers.processors import TemplateProcessing

# Any English that never changes would do.
LICENCE = (Path(__file__).parents[2] / "LICENSE").read_text(encoding="utf-8")
TEXT = "".join(f"{line.strip()}\n" for line in LICENCE.strip().splitlines()) * 2
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.content }}{{ eos_token }}{% endfor %}"
)
SPECIAL = ["<unk>", "<s>", "</s>", "<|turn|>"]
WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"

SIZES = {
    "vocab_size": 520,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 0.01,
    "tie_word_embeddings": False,
    "bos_token_id": 1,
    "eos_token_id": [2, 3],
}
ORIGINAL = {"original_max_position_embeddings": 16, "rope_theta": 50.0}
LLAMA3 = {"rope_type": "llama3", "factor": 4.0, "low_freq_factor": 0.5, "high_freq_factor": 2.0}
LINEAR = {"rope_type": "linear", "factor": 3.0, "rope_theta": 300.0}
LONGROPE = {"rope_type": "longrope", "short_factor": [1, 1.5] * 3, "long_factor": [2, 3, 5] * 2}

# Each family's kind of tokenizer, and the settings that GGUF holds for it.
FAMILIES = {
    "llama": (
        "llama-bpe",
        {"attention_bias": True, "mlp_bias": True, "rope_parameters": LLAMA3 | ORIGINAL},
    ),
    "mistral": ("metaspace", {"head_dim": 32, "sliding_window": 5, "rope_parameters": LINEAR}),
    "qwen2": (
        "qwen2",
        {
            "tie_word_embeddings": True,
            "rope_parameters": {"rope_type": "yarn", "factor": 16.0} | ORIGINAL,
        },
    ),
    "qwen3": ("smollm", {"head_dim": 32}),
    "gemma3_text": (
        "unprefixed",
        {
            "head_dim": 32,
            "query_pre_attn_scalar": 32,
            "tie_word_embeddings": True,
            "sliding_window": 5,
            "layer_types": ["sliding_attention", "full_attention"],
            "rope_parameters": {
                "full_attention": LINEAR,
                "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
            },
        },
    ),
    "phi3": (
        "prefixed",
        {
            "sliding_window": 11,
            "original_max_position_embeddings": 16,
            "rope_parameters": LONGROPE | ORIGINAL | {"partial_rotary_factor": 0.75},
        },
    ),
}


def byte_level_tokenizer(kind):
    tokenizer = Tokenizer(models.BPE(ignore_merges=kind == "llama-bpe"))
    digits = r"\p{N}" if kind == "qwen2" else r"\p{N}{1,3}"
    split = splitters.Split(Regex(WORDS + digits + REST), "isolated")
    tokenizer.pre_tokenizer = splitters.Sequence(
        [
            splitters.Digits(individual_digits=True) if kind == "smollm" else split,
            splitters.ByteLevel(add_prefix_space=False, use_regex=kind == "smollm"),
        ]
    )
    if kind == "qwen2":
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = splitters.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=500, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([TEXT], trainer)
    return tokenizer


def sentencepiece_tokenizer(kind):
    """As transformers converts one: any two tokens that make a third are a merge."""
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = splitters.Metaspace()
    trained.train_from_iterator([TEXT], trainers.BpeTrainer(vocab_size=240, show_progress=False))
    pieces = sorted(trained.get_vocab(), key=trained.token_to_id)
    tokens = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]
    cuts = [(piece[:at], piece[at:]) for piece in pieces for at in range(1, len(piece))]
    merges = [(left, right) for left, right in cuts if left in pieces and right in pieces]
    vocabulary = {token: id for id, token in enumerate(tokens)}
    tokenizer = Tokenizer(
        models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True, fuse_unk=True)
    )
    if kind == "metaspace":
        tokenizer.pre_tokenizer = splitters.Metaspace(prepend_scheme="first", split=False)
    else:
        prefix = [normalizers.Prepend("▁")] * (kind == "prefixed")
        tokenizer.normalizer = normalizers.Sequence([*prefix, normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    strip = [decoders.Strip(" ", 1, 0)] * (kind != "unprefixed")
    tokenizer.decoder = decoders.Sequence(steps + strip)
    tokenizer.add_special_tokens(SPECIAL)
    return tokenizer


@functools.cache
def tokenizer_of(family):
    kind = FAMILIES[family][0]
    is_byte_level = kind in ("llama-bpe", "qwen2", "smollm")
    tokenizer = (byte_level_tokenizer if is_byte_level else sentencepiece_tokenizer)(kind)
    tokenizer.add_tokens([AddedToken("<think>", normalized=False, rstrip=family == "phi3")])
    if not family.startswith("qwen"):
        tokenizer.post_processor = TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def weight_shapes(config):
    family, width, hidden = config["model_type"], config["hidden_size"], config["intermediate_size"]
    dim = config.get("head_dim", width // config["num_attention_heads"])
    q, kv = dim * config["num_attention_heads"], dim * config["num_key_value_heads"]
    rows = {"self_attn.q": q, "self_attn.k": kv, "self_attn.v": kv}
    rows |= {"mlp.gate": hidden, "mlp.up": hidden}
    if family == "phi3":
        rows = {"self_attn.qkv": q + 2 * kv, "mlp.gate_up": 2 * hidden}
    linear = {name: (count, width) for name, count in rows.items()}
    linear |= {"self_attn.o": (width, q), "mlp.down": (width, hidden)}

    layer = {f"{name}_proj.weight": shape for name, shape in linear.items()}
    for name, shape in linear.items():
        has_bias = config.get("mlp_bias" if name.startswith("mlp") else "attention_bias")
        if has_bias or (family == "qwen2" and name[-2:] in (".q", ".k", ".v")):
            layer[f"{name}_proj.bias"] = shape[:1]
    norms = ["input", "post_attention"]
    norms += ["pre_feedforward", "post_feedforward"] * (family == "gemma3_text")
    layer |= {f"{name}_layernorm.weight": (width,) for name in norms}
    if family in ("qwen3", "gemma3_text"):
        layer |= {f"self_attn.{name}_norm.weight": (dim,) for name in "qk"}

    table = (config["vocab_size"], width)
    shapes = {"model.embed_tokens.weight": table, "model.norm.weight": (width,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = table
    for number in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{number}.{name}": shape for name, shape in layer.items()}
    return shapes


def write_folder(folder, config, weights):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    tensors = {name: ts.tensor(values, device="cpu") for name, values in weights.items()}
    ts.save(folder / "model.safetensors", tensors)
    tokenizer_of(config["model_type"]).save(str(folder / "tokenizer.json"))
    roles = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(roles))


def write_decoder(folder, family, **settings):
    """Returns its configuration and its weights."""
    config = {"model_type": family} | SIZES | FAMILIES[family][1] | settings
    random = np.random.default_rng(0)
    weights = {}
    for name, shape in weight_shapes(config).items():
        middle = "norm" in name and family != "gemma3_text"
        weights[name] = random.normal(middle, 0.2, shape).astype(np.float32)
    write_folder(folder, config, weights)
    return config, weights


def logits_of(path, length=24, **options):
    ids = np.random.default_rng(1).integers(0, 500, (1, length), dtype=np.int32)
    with ts.no_grad():
        return ts.models.load(path, dtype=ts.float32, **options)(ts.tensor(ids)).numpy()


def assert_same_logits(path, other, length=24):
    got, want = logits_of(path, length), logits_of(other, length)
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=2e-4)
