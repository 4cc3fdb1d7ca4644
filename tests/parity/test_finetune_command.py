"""`tenslet finetune` on chats, labelled texts and pictures, with tiny random models. No network."""

import csv
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from test_vision import save_random
from tiny_decoders import TEXT, tokenizer_of, write_decoder

transformers = pytest.importorskip("transformers")

BUILD = Path(os.environ.get("TENSLET_BUILD") or Path(__file__).parents[2] / "build")
# As Qwen3's does, it starts the last answer alone with "<think>".
TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}\n"
    "{% if REWRITES and loop.last and m.role == 'assistant' %}<think>{% endif %}"
    "{{ m.content }}</s>\n{% endfor %}{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)


def run(*arguments, code=0):
    """What it prints as JSON, or else its message."""
    command = [BUILD / "bin/tenslet", "--json", "--device=cpu", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == code, done.stderr
    return done.stderr if code else json.loads(done.stdout)


def finetune(model, data, out, *flags, code=0):
    return run("finetune", "-m", model, "--data", data, "--out", out, *flags, code=code)


def write_chat_model(folder, rewrites=False):
    write_decoder(folder, "qwen3", eos_token_id=2)
    template = TEMPLATE.replace("REWRITES", str(rewrites))
    (folder / "chat_template.jinja").write_text(template)
    (folder / "tokenizer_config.json").write_text("{}")
    return folder


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    return write_chat_model(tmp_path_factory.mktemp("decoder"))


def chat(*turns):
    roles = ("user", "assistant")
    return [{"role": roles[at % 2], "content": text} for at, text in enumerate(turns)]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def loss_of_answers(folder, pairs):
    """The mean over the tokens that follow each prompt."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    encode = tokenizer_of("qwen3").encode
    losses = []
    for prompt, answer in pairs:
        first, ids = len(encode(prompt).ids), torch.tensor(encode(prompt + answer).ids)
        logits = model(ids[None]).logits[0, first - 1 : -1]
        losses.append(torch.nn.functional.cross_entropy(logits, ids[first:], reduction="none"))
    return torch.cat(losses).mean().item()


@pytest.mark.parametrize("rewrites", [False, True])
def test_only_answers_are_learned_as_the_model_would_write_them(tmp_path, rewrites):
    model = write_chat_model(tmp_path / "model", rewrites)
    skipped = chat("a", "b", "c", "d")
    skipped[1]["weight"] = 0
    rows = [
        {"messages": chat("one", "two", "three", "four five", "six")},
        {"messages": skipped},
        {"prompt": chat("x", "y", "z"), "completion": chat("", "w")[1:]},
        {"prompt": "Say:", "completion": " it"},
    ]
    reply = finetune(model, write_rows(tmp_path / "a.jsonl", rows), tmp_path / "out", "--steps=1")

    def pair(*turns):
        before = "".join(f"<s>{m['role']}\n{m['content']}</s>\n" for m in chat(*turns[:-1]))
        return before + "<s>assistant\n", "<think>" * rewrites + turns[-1] + "</s>"

    chats = [("one", "two"), ("one", "two", "three", "four five"), "abcd", "xyzw"]
    expected = loss_of_answers(model, [*(pair(*turns) for turns in chats), ("Say:", " it</s>")])
    assert reply["training_before"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("flags", [[], ["--quantize=q8_0"]])
def test_an_adapter_is_taken_by_generate_and_merged(decoder, tmp_path, flags):
    data = write_rows(
        tmp_path / "a.jsonl", [{"messages": chat("Which kernel?", "the resident one")}]
    )
    adapter = tmp_path / "adapter"
    finetune(decoder, data, adapter, "--lora=8", "--steps=60", "--batch=1", "--lr=0.01", *flags)
    ask = ["generate", "--chat", "--prompt=Which kernel?", "--temperature=0", "--max-tokens=20"]
    assert run(*ask, "-m", decoder)["text"] != "the resident one"
    assert run(*ask, "-m", decoder, "--adapter", adapter, *flags)["text"] == "the resident one"
    assert "Give it as --adapter" in run(*ask, "-m", adapter, code=2)

    merge = ["merge", "-m", decoder, "--adapter", adapter, "--out", tmp_path / "merged"]
    run(*merge)
    assert run(*ask, "-m", tmp_path / "merged")["text"] == "the resident one"
    assert "is not empty" in run(*merge, code=1)
    further = finetune(
        decoder, data, tmp_path / "further", "--adapter", adapter, "--epochs=4", *flags
    )
    assert len(further["losses"]) == 1
    assert further["training_before"] < 1


def test_an_update_too_small_for_bfloat16_weights_is_not_lost(tmp_path):
    base, adapter = write_chat_model(tmp_path / "base"), tmp_path / "adapter"
    weights = load_file(base / "model.safetensors")
    name = "model.layers.0.mlp.down_proj"
    weight = weights[f"{name}.weight"] = weights[f"{name}.weight"].sign() * 0.1875
    weights = {key: each.bfloat16() for key, each in weights.items()}
    save_file(weights, base / "model.safetensors", {"format": "pt"})
    config = json.loads((base / "config.json").read_text())
    (base / "config.json").write_text(json.dumps(config | {"dtype": "bfloat16"}))
    # A quarter of the distance between such weights.
    step = 2**-12
    adapter.mkdir()
    (adapter / "adapter_config.json").write_text('{"peft_type": "LORA", "r": 1, "lora_alpha": 1}')
    factors = {"A": torch.ones(1, weight.shape[1]), "B": torch.full((len(weight), 1), step)}
    factors = {f"base_model.model.{name}.lora_{key}.weight": x for key, x in factors.items()}
    save_file(factors, adapter / "adapter_model.safetensors")

    (tmp_path / "a.txt").write_text(TEXT)
    measure = ["perplexity", "-m", base, "--context=64", "--file", tmp_path / "a.txt"]
    assert run(*measure, "--adapter", adapter)["perplexity"] != run(*measure)["perplexity"]
    run("merge", "-m", base, "--adapter", adapter, "--out", tmp_path / "merged")
    merged = load_file(tmp_path / "merged/model.safetensors")[f"{name}.weight"]
    assert torch.equal(merged, weight.float() + step)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('{"messages": [', "not one JSON object"),
        ("[1]", "not a JSON object"),
        ('{"conversations": []}', 'but it has "conversations"'),
        (json.dumps({"messages": chat("alone")}), "no answer to learn"),
        ('{"messages": [{"role": "gpt", "content": "a"}]}', 'message 1 needs a "role"'),
        ('{"messages": [{"role": "user"}]}', 'message 1 needs a "content"'),
        (json.dumps({"messages": chat("a", "")}), 'message 2 needs a "content"'),
        ('{"prompt": "a"}', '"completion" should be a text'),
        ('{"text": "a", "label": 1}', "this model generates text"),
        (json.dumps({"prompt": "a", "completion": " z" * 300}), "the model's context is 256"),
        ("[" * 100, "64"),
    ],
)
def test_a_bad_row_is_named_before_training(decoder, tmp_path, row, message):
    data = tmp_path / "a.jsonl"
    data.write_text(json.dumps({"messages": chat("a", "b")}) + "\n\n" + row + "\n")
    error = finetune(decoder, data, tmp_path / "out", code=1)
    assert "a.jsonl: line 3: " in error
    assert message in error
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("family", ["llama", "mistral", "phi3"])
def test_a_long_text_has_the_tokens_that_it_has_whole(tmp_path, family):
    # So many tokens pass through the temporary file too.
    text = TEXT * (230 if family == "llama" else 45)
    (tmp_path / "a.txt").write_text(text)
    write_decoder(tmp_path / "model", family, pad_token_id=0)
    flags = ["--steps=1", "--batch=1", "--length=8"]
    reply = finetune(tmp_path / "model", tmp_path / "a.txt", tmp_path / "out", *flags)
    ids = tokenizer_of(family).encode(text, add_special_tokens=False).ids
    with safe_open(tmp_path / "out/checkpoint.safetensors", "pt") as checkpoint:
        assert checkpoint.metadata()["data"].startswith(f"{len(ids)} tokens")
    held_out = torch.tensor(ids).unfold(0, 9, 8)[-32:]
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    expected = model(held_out, labels=held_out).loss.item()
    assert reply["held_out_before"] == pytest.approx(expected, rel=1e-4)


def test_the_micro_batch_fits_the_memory_and_is_kept_on_resuming(decoder, tmp_path):
    (tmp_path / "a.txt").write_text(TEXT)

    def train(out, *flags, code=0):
        common = ["--batch=8", "--length=256", "--lora=2"]
        reply = finetune(decoder, tmp_path / "a.txt", tmp_path / out, *common, *flags, code=code)
        if code:
            return reply
        with safe_open(tmp_path / out / "checkpoint.safetensors", "pt") as checkpoint:
            return reply["losses"], int(checkpoint.metadata()["micro-batch"])

    whole, micro_batch = train("whole", "--steps=2")
    assert micro_batch == 8
    losses, micro_batch = train("small", "--steps=2", "--max-memory=0.009")
    assert micro_batch < 8
    assert losses == pytest.approx(whole, rel=1e-5)
    assert train("small", "--steps=3", "--resume")[1] == micro_batch
    assert "too little memory" in train("none", "--steps=2", "--max-memory=0.0015", code=1)


REVIEWS = [
    (f'{start} "{word}", on\nthe device', label)
    for start in ("A kernel is", "The plan was", "It is", "So; it was", "All of it is")
    for word, label in (("fast", "good"), ("slow", "bad"), ("exact", "good"), ("wrong", "bad"))
]


def write_encoder(folder, family):
    torch.manual_seed(0)
    sizes = {"vocab_size": 520, "hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2}
    tokens = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "cls", "sep")}
    hidden = {"hidden_dim" if family == "distilbert" else "intermediate_size": 48}
    config = transformers.AutoConfig.for_model(family, **sizes, **tokens, **hidden)
    transformers.AutoModelForMaskedLM.from_config(config).save_pretrained(folder)
    tokenizer_of("llama").save(str(folder / "tokenizer.json"))
    return folder


def write_table(path, rows, encoding="utf-8", **dialect):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


@pytest.mark.parametrize(
    ("family", "how"),
    [
        *((family, []) for family in ("bert", "roberta", "distilbert", "mpnet", "modernbert")),
        ("bert", ["--lora=4", "--lora-dropout=0.05"]),
    ],
)
def test_a_classifier_of_texts_opens_in_transformers(tmp_path, family, how):
    data = write_table(tmp_path / "a.csv", [("text", "label"), *REVIEWS])
    flags = ["--steps=120", "--batch=8", "--length=24", "--lr=0.004", *how]
    finetune(write_encoder(tmp_path / "base", family), data, tmp_path / "out", *flags)
    model, report = transformers.AutoModelForSequenceClassification.from_pretrained(
        tmp_path / "out", output_loading_info=True
    )
    assert not any(report.values())
    texts = [text for text, _ in REVIEWS[:4]]
    replies = run("classify", "-m", tmp_path / "out", *texts)["texts"]
    for (text, label), reply in zip(REVIEWS, replies, strict=False):
        scores = model(torch.tensor([tokenizer_of("llama").encode(text).ids])).logits[0].softmax(0)
        assert model.config.id2label[scores.argmax().item()] == label == reply["labels"][0]["label"]
        assert reply["labels"][0]["score"] == pytest.approx(scores.max().item(), abs=1e-4)
    before, after = (load_file(tmp_path / name / "model.safetensors") for name in ("base", "out"))
    kept = [key for key, x in after.items() if any(torch.equal(x, y) for y in before.values())]
    assert not any("query.weight" in key or "classifier" in key for key in kept)
    assert any("word_embeddings" in key for key in kept) == bool(how)


def test_a_table_as_a_spreadsheet_saves_it_trains_the_same(tmp_path):
    model = write_encoder(tmp_path / "base", "bert")

    def train(data, code=0):
        return finetune(model, data, tmp_path / "out", "--steps=2", "--overwrite", code=code)

    clean = train(write_rows(tmp_path / "a.jsonl", [{"text": t, "label": y} for t, y in REVIEWS]))
    rows = [("Label ", "TEXT", ""), ("", "", ""), *((y + " ", t, "") for t, y in REVIEWS), ()]
    for separator in ",;\t":
        data = write_table(tmp_path / "a.CSV", rows, "utf-8-sig", delimiter=separator)
        assert train(data)["losses"] == clean["losses"]
    accents = [("text", "label"), ("a", "caf\u00e9"), ("b", "cafe\u0301"), ("c", "tea")]
    train(write_table(tmp_path / "b.csv", accents))
    assert len(json.loads((tmp_path / "out/config.json").read_text())["id2label"]) == 2
    for row, message in {
        "a, b,good": "it has 3 cells, but the header has 2",
        '"a,good': "a cell's quote is never closed",
        "a,Good": 'the label "Good" is "good" elsewhere',
        "a,good.": 'the label "good." is "good" elsewhere',
        "a,": "the label is empty",
    }.items():
        (tmp_path / "b.csv").write_text(f"text,label\nb,good\n{row}\nc,bad\n")
        assert f"line 3: {message}" in train(tmp_path / "b.csv", code=1)


@pytest.mark.parametrize(
    ("kind", "how"),
    [("vit", []), ("vit", ["--lora=4"]), ("dinov2", []), ("convnext", []), ("resnet", [])],
)
def test_a_classifier_of_pictures_opens_in_transformers(tmp_path, kind, how):
    base, out = tmp_path / "base", tmp_path / "out"
    ending = "Model" if kind in ("vit", "dinov2") else "ForImageClassification"
    _, processor = save_random(base, "convnext" if kind == "resnet" else kind, ending)
    if kind == "resnet":
        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
        transformers.ResNetForImageClassification(config).save_pretrained(base)
    random = np.random.default_rng(0)
    for channel, label in enumerate(("red", "green", "blue")):
        (tmp_path / "data" / label).mkdir(parents=True)
        for number in range(4):
            pixels = random.integers(0, 100, (30 + number, 40, 3), np.uint8)
            pixels[..., channel] += 150
            Image.fromarray(pixels).save(tmp_path / "data" / label / f"{number}.png")

    finetune(base, tmp_path / "data", out, "--epochs=10", "--lr=0.005", "--micro-batch=3", *how)
    model, report = transformers.AutoModelForImageClassification.from_pretrained(
        out, output_loading_info=True
    )
    assert not any(report.values())
    for reply in run("classify", "-m", out, *tmp_path.glob("data/*/0.png"))["images"]:
        scores = model(**processor(Image.open(reply["file"]), return_tensors="pt")).logits.softmax(
            1
        )
        assert model.config.id2label[scores.argmax().item()] == Path(reply["file"]).parent.name
        assert reply["labels"][0]["score"] == pytest.approx(scores.max().item(), abs=1e-3)

    (tmp_path / "data/red/broken.png").write_text("no picture")
    assert "broken.png" in finetune(base, tmp_path / "data", tmp_path / "other", code=1)
