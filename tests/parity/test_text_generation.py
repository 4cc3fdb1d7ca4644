"""GPT-2 through Python, with random weights, against transformers. No network."""

import json
import shutil

import pytest
import tenslet as ts
import torch
from parity import to_tenslet, to_torch

transformers = pytest.importorskip("transformers")

PROMPT = [5, 9, 200, 31]
END = 257


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt2")
    torch.manual_seed(0)
    sizes = {"vocab_size": 258, "n_positions": 40, "n_embd": 64, "n_layer": 2, "n_head": 2}
    config = transformers.GPT2Config(**sizes, bos_token_id=END, eos_token_id=END)
    model = transformers.GPT2LMHeadModel(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokens = [*map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)]), "ab"]
    vocabulary = {token: at for at, token in enumerate([*tokens, "<|endoftext|>"])}
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    (folder / "merges.txt").write_text("#version: 0.2\na b\n")
    return folder, model


def assert_near(actual, expected):
    torch.testing.assert_close(to_torch(actual.detach()), expected.detach(), rtol=1e-4, atol=1e-4)


def test_logits_gradients_and_the_cache(saved, device):
    folder, theirs = saved
    ids = torch.tensor([PROMPT])
    expected = theirs(ids, labels=ids)
    model = ts.models.load(folder)
    logits = model(to_tenslet(ids))
    assert_near(logits, expected.logits)
    ts.cross_entropy(logits[:, :-1], to_tenslet(ids)[:, 1:]).backward()
    (gradient,) = torch.autograd.grad(expected.loss, theirs.transformer.wte.weight)
    assert_near(model.state_dict()["wte.weight"].grad, gradient)

    decoder = ts.models.Gpt2.Decoder(model)
    assert_near(decoder.feed(PROMPT[:3]), expected.logits[0, 2])
    decoder.rewind(1)
    assert_near(decoder.feed(PROMPT[1:2]), expected.logits[0, 1])
    assert decoder.length == 2


def test_greedy_generation(saved, device):
    folder, theirs = saved
    expected = theirs.generate(torch.tensor([PROMPT]), max_new_tokens=12, do_sample=False)
    model = ts.models.Gpt2.load(folder)
    assert PROMPT + ts.models.generate(model, PROMPT, 12, temperature=0) == expected[0].tolist()


def settings_that_change(tokens):
    """Given the greedy tokens. The third stands for an end token where one is needed."""
    return [
        {"repetition_penalty": 1.8},
        {"no_repeat_ngram_size": 1},
        {"no_repeat_ngram_size": 2},
        {"suppress_tokens": tokens[:3]},
        {"begin_suppress_tokens": tokens[:1]},
        {"bad_words_ids": [tokens[1:3], tokens[-1:]]},
        {"eos_token_id": tokens[2], "min_new_tokens": 6},
        {"eos_token_id": tokens[2], "min_length": 9},
    ]


def test_generation_follows_generation_config(saved, tmp_path, cpu):
    folder, theirs = saved
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    plain = ts.models.generate(ts.models.load(folder), PROMPT, 30, temperature=0)
    for settings in settings_that_change(plain):
        config = {"eos_token_id": END, "do_sample": False, **settings}
        (tmp_path / "generation_config.json").write_text(json.dumps(config))
        tokens = ts.models.generate(ts.models.load(tmp_path), PROMPT, 30)
        expected = theirs.generate(torch.tensor([PROMPT]), max_new_tokens=30, **config)
        assert PROMPT + tokens == expected[0].tolist(), settings
        assert tokens != plain[: len(tokens)], settings


def test_sampling_repeats_and_a_callback_sees_stops_or_raises(saved, cpu):
    model = ts.models.load(saved[0])
    seen = []
    tokens = ts.models.generate(model, PROMPT, 10, seed=1, on_token=seen.append)
    assert seen == tokens != ts.models.generate(model, PROMPT, 10, seed=2)
    assert ts.models.generate(model, PROMPT, 10, seed=1, on_token=lambda _: False) == tokens[:1]
    assert ts.models.Sampler(seed=1)(ts.models.Gpt2.Decoder(model).feed(PROMPT)) == tokens[0]
    with pytest.raises(ZeroDivisionError):
        ts.models.generate(model, PROMPT, 10, on_token=lambda token: token / 0)
    with pytest.raises(ts.ArgumentError, match="holds 40 tokens"):
        ts.models.generate(model, PROMPT, 37)


def test_the_engine_streams_batches_and_cancels(saved, device):
    folder, theirs = saved
    model = ts.models.load(folder)
    engine = ts.models.Engine(model, max_sequences=2)
    options = {"seed": 3, "min_p": 0.05, "frequency_penalty": 0.5, "logit_bias": {END: -100}}
    sampled = engine.submit(PROMPT, 8, **options)
    scored = engine.submit(PROMPT[:2], temperature=0, logprobs=2)
    assert scored.poll() is None and engine.step()

    first = next(scored)
    best = theirs(torch.tensor([PROMPT[:2]])).logits[0, -1].log_softmax(-1).topk(2)
    assert [candidate.id for candidate in first.top] == best.indices.tolist()
    assert first.logprob == pytest.approx(best.values[0].item(), abs=1e-4)
    scored.cancel()
    assert (scored.next(), scored.finish_reason) == (None, "cancelled")

    assert [token.id for token in sampled] == ts.models.generate(model, PROMPT, 8, **options)
    assert sampled.finish_reason == "length"
    assert engine.stats().used_pages == 0
    with pytest.raises(ts.ArgumentError, match="holds 40 tokens"):
        engine.submit(list(range(40)))


def test_the_tokenizer(saved):
    text = "a cab, süß 東京<|endoftext|>"
    tokenizer = ts.models.Tokenizer.load(saved[0])
    ids = tokenizer.encode(text)
    assert ids == transformers.AutoTokenizer.from_pretrained(saved[0])(text)["input_ids"]
    assert len(tokenizer) == 258
    stream = ts.models.Tokenizer.Stream(tokenizer)
    streamed = "".join(map(stream.push, ids)) + stream.finish()
    assert streamed == tokenizer.decode(ids) == "a cab, süß 東京"


def test_a_new_model_is_a_module_that_trains(cpu):
    config = ts.models.Gpt2Config(vocabulary=11, positions=8, width=16, layers=1, heads=2)
    model = ts.models.Gpt2(config)
    assert (model.config.width, model.config.gelu, model.training) == (16, "tanh", True)
    assert "wte=Embedding(weight=[11, 16])" in repr(model)
    optimizer = ts.optim.AdamW(model.parameters(), lr=0.02)
    ids = ts.arange(8)[None]
    for _ in range(60):
        ts.cross_entropy(model(ids[:, :-1]), ids[:, 1:]).backward()
        optimizer.step()
        optimizer.zero_grad()
    assert ts.models.generate(model, [0], 6, temperature=0) == [1, 2, 3, 4, 5, 6]
