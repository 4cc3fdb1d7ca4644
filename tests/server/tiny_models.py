"""Folders of models that take no time to make or to run."""

import json

import numpy
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

CONTROL = ["<|im_start|>", "<|im_end|>"]
START, END = range(2)
#: It writes calls of tools in Qwen's format.
TEMPLATE = """\
{% if tools %}<|im_start|>system
{% for tool in tools %}{{ tool | tojson }}{% endfor %}
Call one as <tool_call>{"name": ..., "arguments": ...}</tool_call><|im_end|>
{% endif %}
{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}{% for call in message.tool_calls %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{% if loud %}LOUD{% endif %}
{% if add_generation_prompt %}<|im_start|>assistant:{% endif %}"""


def _save_tokenizer(folder, pieces=()):
    """Any text is a token to each byte. `pieces` are tokens that only the model writes."""
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    spelled = [byte_level.pre_tokenize_str(piece)[0][0] for piece in pieces]
    tokens = CONTROL + sorted(byte_level.alphabet()) + spelled
    assert len(set(tokens)) == len(tokens)
    tokenizer = Tokenizer(models.BPE({token: at for at, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = byte_level, decoders.ByteLevel()
    tokenizer.add_special_tokens(CONTROL)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    return tokenizer


def _save_llama(folder, embedding, head, matrix):
    vocabulary, width = embedding.shape
    weights = {"model.embed_tokens": embedding, "lm_head": head, "model.norm": numpy.ones(width)}
    for name in ("input_layernorm", "post_attention_layernorm"):
        weights[f"model.layers.0.{name}"] = numpy.ones(width)
    for part, letters in (("self_attn", "qkvo"), ("mlp", ("gate", "up", "down"))):
        weights |= {f"model.layers.0.{part}.{name}_proj": matrix() for name in letters}
    tensors = {f"{name}.weight": value.astype(numpy.float32) for name, value in weights.items()}
    save_file(tensors, folder / "model.safetensors")
    config = {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": width,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        # To fill it takes longer than any test.
        "max_position_embeddings": 1 << 18,
        "tie_word_embeddings": False,
        "bos_token_id": START,
        "eos_token_id": END,
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def random_model(folder, scale=0.4):
    vocabulary, width = _save_tokenizer(folder).get_vocab_size(), 32
    random = numpy.random.default_rng(0)
    embedding, head = random.normal(0, scale, (2, vocabulary, width))
    return _save_llama(folder, embedding, head, lambda: random.normal(0, scale, (width, width)))


def scripted_model(folder, pieces):
    """Answers any chat, and any prompt that ends with a colon, with these tokens and then its end.

    Its block adds nothing, so each token alone decides the next. A piece is a string of several
    bytes, or the id of a token.
    """
    tokenizer = _save_tokenizer(folder, [piece for piece in pieces if isinstance(piece, str)])
    vocabulary, width = tokenizer.get_vocab_size(), 32
    new_ids = iter(range(len(CONTROL) + 256, vocabulary))
    script = [next(new_ids) if isinstance(piece, str) else piece for piece in pieces]
    script = [tokenizer.token_to_id(":"), *script, END]
    embedding, head = numpy.zeros((2, vocabulary, width))
    for at in range(len(script) - 1):
        embedding[script[at], at] = 1
        head[script[at + 1], at] = 10
    return _save_llama(folder, embedding, head, lambda: numpy.zeros((width, width)))


def random_encoder(folder, reranks=False):
    """A BERT that embeds, or that has a head with one label."""
    tokenizer, width = _save_tokenizer(folder), 32
    tokenizer.post_processor = processors.BertProcessing((CONTROL[END], END), (CONTROL[START], 0))
    tokenizer.save(str(folder / "tokenizer.json"))
    rows = {"word": tokenizer.get_vocab_size(), "position": 512, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (size, width) for name, size in rows.items()}
    block = [f"attention.self.{name}" for name in ("query", "key", "value")] + [
        "intermediate.dense"
    ]
    block += [
        f"{part}output.{name}" for part in ("attention.", "") for name in ("dense", "LayerNorm")
    ]
    for name in [
        "embeddings.LayerNorm",
        "pooler.dense",
        *(f"encoder.layer.0.{end}" for end in block),
    ]:
        shapes[f"{name}.weight"] = (width,) if name.endswith("Norm") else (width, width)
        shapes[f"{name}.bias"] = (width,)
    if reranks:
        shapes = {f"bert.{name}": shape for name, shape in shapes.items()}
        shapes |= {"classifier.weight": (1, width), "classifier.bias": (1,)}
    random = numpy.random.default_rng(0)
    tensors = {name: random.normal(0, 0.4, shape).astype("f4") for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    config = {
        "model_type": "bert",
        "architectures": ["BertForSequenceClassification" if reranks else "BertModel"],
        "id2label": {"0": "LABEL_0"},
        "vocab_size": rows["word"],
        "hidden_size": width,
        "intermediate_size": width,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def ids_of(text):
    """Its bytes, as any of these models has them."""
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokens = CONTROL + sorted(byte_level.alphabet())
    return [tokens.index(letter) for letter in byte_level.pre_tokenize_str(text)[0][0]]
