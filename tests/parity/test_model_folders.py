"""Tiny random models, between Tenslet and transformers in both directions. No network."""

import json
import signal

import pytest
import tenslet as ts
import torch
from parity import to_tenslet, to_torch

transformers = pytest.importorskip("transformers")

IDS = torch.tensor([[2, 5, 7, 6, 3]])
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "cat", "sat"]


def bert():
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=8, intermediate_size=24, **sizes)
    return transformers.BertModel(config), {"input_ids": IDS}


def gpt2():
    config = transformers.GPT2Config(
        vocab_size=8, n_embd=16, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
    )
    return transformers.GPT2LMHeadModel(config), {"input_ids": IDS}


def resnet():
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8, 12], depths=[2, 1])
    pixels = torch.randn(2, 3, 16, 16)
    return transformers.ResNetForImageClassification(config), {"pixel_values": pixels}


def whisper():
    sizes = {"d_model": 16, "vocab_size": 8, "num_mel_bins": 4, "max_source_positions": 50}
    for stack in "encoder", "decoder":
        sizes |= {f"{stack}_layers": 2, f"{stack}_attention_heads": 2, f"{stack}_ffn_dim": 24}
    tokens = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "decoder_start")}
    config = transformers.WhisperConfig(**sizes, **tokens, begin_suppress_tokens=None)
    inputs = {"input_features": torch.randn(1, 4, 100), "decoder_input_ids": IDS}
    return transformers.WhisperForConditionalGeneration(config), inputs


FAMILIES = {"Bert": bert, "Gpt2": gpt2, "ResNet": resnet, "Whisper": whisper}


def written(family, folder, **settings):
    """transformers' model, which is now in the folder, and inputs for it."""
    torch.manual_seed(0)
    model, inputs = FAMILIES[family]()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    model.config.update(settings)
    model.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    return model.eval(), inputs


def opened(family, folder, **settings):
    _, inputs = written(family, folder, **settings)
    return getattr(ts.models, family).load(folder), [*map(to_tenslet, inputs.values())]


@pytest.mark.parametrize("family", FAMILIES)
def test_transformers_opens_what_was_trained_and_saved(family, tmp_path, cpu):
    theirs, inputs = written(family, tmp_path)
    model, arguments = opened(family, tmp_path)
    ts.mean(ts.sin(model(*arguments))).backward()
    ts.optim.Adam(model.parameters(), lr=0.02).step()
    model.save(tmp_path / "tuned")

    again, report = type(theirs).from_pretrained(tmp_path / "tuned", output_loading_info=True)
    assert not any(report.values()), report
    result = to_torch(model(*arguments).detach())
    with torch.no_grad():
        torch.testing.assert_close(again(**inputs)[0], result, rtol=1e-4, atol=1e-4)
        assert not torch.allclose(theirs(**inputs)[0], result, atol=1e-2)


@pytest.mark.parametrize("setting", ["dropout", "attention_dropout", "activation_dropout"])
def test_whisper_drops_out_in_training_mode_alone(setting, tmp_path, cpu):
    model, arguments = opened("Whisper", tmp_path, **{setting: 0.3})
    decoder = ts.models.Whisper.Decoder(model)
    plain = to_torch(model(*arguments).detach())
    assert not torch.allclose(to_torch(model.train()(*arguments).detach()), plain)
    decoder.listen(arguments[0][0])
    torch.testing.assert_close(to_torch(decoder.feed(IDS[0].tolist())), plain[0, -1])


def test_whisper_refuses_to_train_without_a_setting(tmp_path, cpu):
    model, arguments = opened("Whisper", tmp_path, decoder_layerdrop=0.1)
    model(*arguments)
    with pytest.raises(ts.UnsupportedError, match="decoder_layerdrop"):
        model.train()(*arguments)


class Doubled(ts.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, *arguments):
        return 2 * self.inner(*arguments)


CHILDREN = [
    ("Bert", lambda model: model.blocks[1], "linear1"),
    ("Bert", lambda model: model.blocks[0], "self_attn"),
    ("Gpt2", lambda model: model.h[0].attn, "c_attn"),
    ("Gpt2", lambda model: model.h, "0"),
    ("Gpt2", lambda model: model, "wpe"),
    ("ResNet", lambda model: model.resnet.encoder.stages[1].layers[0], "shortcut"),
    ("Whisper", lambda model: model.decoder.layers[1].encoder_attn, "kv_proj"),
    ("Whisper", lambda model: model.encoder, "conv2"),
]


@pytest.mark.parametrize(("family", "parent", "name"), CHILDREN)
def test_a_child_can_be_read_and_replaced(family, parent, name, tmp_path, cpu):
    model, arguments = opened(family, tmp_path)
    model.requires_grad_(False)
    compiled = ts.compile(model)
    before = to_torch(compiled(*arguments))
    setattr(parent(model), name, Doubled(getattr(parent(model), name)))
    after = to_torch(model(*arguments))
    assert not torch.allclose(after, before, atol=1e-3)
    torch.testing.assert_close(to_torch(compiled(*arguments)), after, rtol=1e-4, atol=1e-4)


def test_resnets_numbered_children_are_indexed_as_in_transformers(tmp_path, cpu):
    model, (pixels,) = opened("ResNet", tmp_path)
    stages = model.resnet.encoder.stages
    assert [len(stage.layers) for stage in stages] == [2, 1] and len(stages[-1].layers) == 1
    with pytest.raises(IndexError):
        stages[2]
    model.classifier[1] = ts.nn.Linear(12, 5)
    assert model(pixels).shape == (2, 5)


def test_a_wrapped_block_still_decodes_with_the_cache(tmp_path, cpu):
    model, (ids,) = opened("Gpt2", tmp_path)
    model.h[0] = Doubled(model.h[0])
    decoder = ts.models.Gpt2.Decoder(model)
    decoder.feed(IDS[0, :-1].tolist())
    expected = to_torch(model(ids).detach())[0, -1]
    torch.testing.assert_close(to_torch(decoder.feed(IDS[0, -1:].tolist())), expected)


def test_an_embedder_is_a_module_that_saves(tmp_path, cpu):
    written("Bert", tmp_path)
    model = ts.models.load(tmp_path)
    before = to_torch(model.embed("a cat"))
    assert isinstance(model.encoder, ts.models.Bert)
    model.encoder.norm = ts.nn.LayerNorm(16, eps=1e-12)
    model.save(tmp_path / "tuned")
    after = to_torch(ts.models.load(tmp_path / "tuned").embed("a cat"))
    assert torch.equal(after, to_torch(model.embed("a cat"))) and not torch.equal(after, before)


@pytest.mark.parametrize("shard_size", ["1GB", "10KB"])
def test_saving_an_encoder_never_erases_its_head(shard_size, tmp_path, cpu):
    whole = transformers.BertForSequenceClassification(bert()[0].config)
    whole.save_pretrained(tmp_path, max_shard_size=shard_size)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    model = ts.models.Bert.load(tmp_path)
    with pytest.raises(ts.FileError, match="classifier"):
        model.save(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    for _ in range(2):
        model.save(tmp_path / "encoder")


def test_saving_an_embedder_never_erases_its_head(tmp_path, cpu):
    transformers.BertForMaskedLM(bert()[0].config).save_pretrained(tmp_path)
    (tmp_path / "vocab.txt").write_text("\n".join(WORDS))
    with pytest.raises(ts.FileError, match=r"cls\.predictions"):
        ts.models.load(tmp_path).save(tmp_path)


def tiny_gpt2(**options):
    sizes = {"vocabulary": 8, "positions": 512, "width": 16, "layers": 2, "heads": 2}
    return ts.models.Gpt2(ts.models.Gpt2Config(**sizes | options)).eval()


def test_a_layer_with_its_own_forward_is_not_saved(tmp_path, cpu):
    class Renamed(ts.nn.LayerNorm):
        pass

    class Tripled(ts.nn.LayerNorm):
        def forward(self, x):
            return 3 * super().forward(x)

    assigned = ts.nn.LayerNorm(16)
    assigned.forward = ts.relu
    model = tiny_gpt2()
    for layer in Tripled(16), assigned:
        model.h[1].ln_2 = layer
        with pytest.raises(ts.UnsupportedError, match=r"h\.1\.ln_2 has a forward"):
            model.save(tmp_path)
    model.h[1].ln_2 = Renamed(16)
    model.save(tmp_path)


@pytest.mark.parametrize(("options", "part"), [({"heads": 4}, "attn"), ({"gelu": "none"}, "mlp")])
def test_a_part_with_other_options_is_not_saved(options, part, tmp_path, cpu):
    model = tiny_gpt2()
    model.h[0] = tiny_gpt2().h[0]
    model.save(tmp_path)
    setattr(model.h[0], part, getattr(tiny_gpt2(**options).h[0], part))
    with pytest.raises(ts.UnsupportedError, match=rf"h\.0\.{part}"):
        model.save(tmp_path)


def test_a_block_with_other_heads_does_not_decode_with_the_cache(cpu):
    model = tiny_gpt2()
    model.h[1] = tiny_gpt2(heads=4).h[1]
    with pytest.raises(ts.ArgumentError, match="layer 1 has heads of size 4"):
        ts.models.generate(model, [1], 1)


@pytest.mark.parametrize(
    ("settings", "options", "refused"),
    [
        ({"top_k": -1}, {}, "top_k"),
        ({"top_k": -1}, {"top_k": 3}, None),
        ({"top_k": -1}, {"temperature": 0}, None),
        ({"top_p": 0.0}, {}, "top_p"),
        ({"top_p": 0.0, "temperature": -1, "do_sample": False}, {}, None),
        ({"temperature": -1}, {"top_k": 3}, "temperature"),
        ({"do_sample": "no"}, {}, "do_sample"),
        ({"suppress_tokens": [-1], "max_length": -1}, {}, None),
        ({"repetition_penalty": 0}, {"temperature": 0}, "repetition_penalty"),
        ({"num_beams": "two"}, {}, "num_beams"),
    ],
)
def test_a_bad_generation_setting_stops_only_what_uses_it(
    settings, options, refused, tmp_path, cpu
):
    tiny_gpt2().save(tmp_path)
    (tmp_path / "generation_config.json").write_text(json.dumps(settings))
    model = ts.models.load(tmp_path)
    if refused is None:
        assert len(ts.models.generate(model, [1], 3, **options)) == 3
    else:
        with pytest.raises(ts.Error, match=f"generation_config.json: {refused}"):
            ts.models.generate(model, [1], 3, **options)


@pytest.mark.parametrize("family", ["Gpt2", "Whisper"])
def test_a_tied_embedding_can_be_resized_but_not_wrapped(family, tmp_path, cpu):
    model, arguments = opened(family, tmp_path)
    parent, name = (model, "wte") if family == "Gpt2" else (model.decoder, "embed_tokens")
    setattr(parent, name, ts.nn.Embedding(12, 16))
    decoder = type(model).Decoder(model)
    if family == "Whisper":
        decoder.listen(arguments[0][0])
    expected = to_torch(model(*arguments[:-1], ts.tensor([[11]])).detach())[0, -1]
    torch.testing.assert_close(to_torch(decoder.feed([11])), expected)

    setattr(parent, name, Doubled(getattr(parent, name)))
    with pytest.raises(ts.ArgumentError, match="must stay an Embedding"):
        model(*arguments)


def downloads_before_ctrl_c(call):
    """Presses it as soon as a first result has been read."""
    started = ts.stats().downloads

    def interrupt_once_under_way(*_):
        if ts.stats().downloads > started:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, interrupt_once_under_way)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
            call()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    return ts.stats().downloads - started


def test_ctrl_c_is_heard_between_batches(tmp_path, cpu):
    written("Bert", tmp_path)
    model = ts.models.load(tmp_path)
    texts = ["a cat sat " * 100] * 840
    # Each of the seventy batches would be one. The first chunk's eleven are read together.
    assert downloads_before_ctrl_c(lambda: model.embed(texts)) < 20


def test_ctrl_c_is_heard_between_tokens(cpu):
    model = tiny_gpt2()
    # Each token would be one.
    assert downloads_before_ctrl_c(lambda: ts.models.generate(model, [1], 500)) < 250


def test_ctrl_c_is_heard_between_batches_of_pictures(tmp_path, cpu):
    written("ResNet", tmp_path)
    transformers.ConvNextImageProcessor(size={"shortest_edge": 16}).save_pretrained(tmp_path)
    model = ts.models.load(tmp_path)
    pictures = [torch.zeros(16, 16, 3, dtype=torch.uint8).numpy()] * 320
    started = ts.stats().downloads
    model.classify(pictures)
    in_all = ts.stats().downloads - started
    assert downloads_before_ctrl_c(lambda: model.classify(pictures)) < in_all / 2
