"""The inputs and outputs of `embed`, `classify`, `rerank` and `tag`, with tiny random models."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers
from PIL import Image

BUILD = Path(os.environ.get("TENSLET_BUILD") or Path(__file__).parents[2] / "build").resolve()
sys.path.insert(0, str(BUILD / "python"))

import tenslet as ts  # noqa: E402

WORDS = ["the", "cat", "dog", "sat", "ran", "cafe", "猫"]
TEXTS = ["the cat sat", "Café 猫 dog", 'the "dog" ran\tthe cat']
SIZES = {"hidden_size": 15, "num_hidden_layers": 1, "num_attention_heads": 3}
# More than a job of one chunk would start.
THREADS = os.environ | {"TENSLET_THREADS": "3"}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A folder for each command, and `pictures` and `picture_vectors`."""
    root = tmp_path_factory.mktemp("models")
    torch.manual_seed(0)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    for name, ending, labels in (
        ("embed", "Model", ["a", "b"]),
        ("classify", "ForSequenceClassification", ["sad", "glad"]),
        ("rerank", "ForSequenceClassification", ["score"]),
        ("tag", "ForTokenClassification", ["B-PET", "B-PLACE"]),
    ):
        config = transformers.BertConfig(
            vocab_size=len(tokens),
            intermediate_size=8,
            initializer_range=0.5,
            id2label=dict(enumerate(labels)),
            **SIZES,
        )
        getattr(transformers, f"Bert{ending}")(config).save_pretrained(root / name)
        (root / name / "vocab.txt").write_text("\n".join(tokens), encoding="utf-8")
    for name, ending in ("pictures", "ForImageClassification"), ("picture_vectors", "Model"):
        config = transformers.ViTConfig(image_size=16, patch_size=8, intermediate_size=8, **SIZES)
        getattr(transformers, f"ViT{ending}")(config).save_pretrained(root / name)
        (root / name / "preprocessor_config.json").write_text('{"size": 16}')
    return root


def command_line(command, model, *arguments):
    return [BUILD / "bin/tenslet", command, "--device=cpu", "-m", model, *arguments]


def run(command, model, *arguments, code=0, given=b""):
    line = command_line(command, model, *arguments)
    done = subprocess.run(line, input=given, capture_output=True, env=THREADS)
    assert done.returncode == code, done.stderr
    return done.stdout.decode(), done.stderr.decode()


def records(*arguments, **options):
    return [json.loads(line) for line in run(*arguments, "--jsonl", **options)[0].splitlines()]


def vectors_of(models, texts):
    return ts.models.load(models / "embed", device="cpu").embed(texts).numpy()


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_long_file_keeps_its_order_in_every_output(ending, models, tmp_path):
    random = np.random.default_rng(0)
    lines = [" ".join(random.choice(WORDS, random.integers(0, 9))) for _ in range(9001)]
    numbers = [number for number, line in enumerate(lines, 1) if line]
    want = vectors_of(models, list(filter(None, lines)))
    (tmp_path / "in").write_bytes(ending.join(lines).encode())
    start = ("embed", models / "embed", "--file", tmp_path / "in")

    printed = json.loads(run(*start, "--json", "--out", tmp_path / "out")[0])
    saved = safetensors.numpy.load_file(tmp_path / "out")
    assert printed["lines"] == saved["lines"].tolist() == numbers
    np.testing.assert_allclose(saved["embeddings"], want, atol=1e-5)
    np.testing.assert_array_equal(np.float32(printed["embeddings"]), saved["embeddings"])

    piped = (tmp_path / "in").read_bytes()
    _, notes = run("embed", models / "embed", "-f", "-", "-o", tmp_path / "out.NPY", given=piped)
    np.testing.assert_allclose(np.load(tmp_path / "out.NPY"), want, atol=1e-5)
    assert "blank lines skipped" in notes


def test_a_bad_line_is_named_and_keeps_its_row(models, tmp_path):
    lines = [
        b'{"id": {"text": "no"}, "text": "the cat sat"}',
        b'{"text": "caf\xe9"}',
        b'"the dog"',
        b'{"text": ["cat"], "body": "dog"}',
        b'{"text": "cat"} x',
        b"",
        b"[" * 100_000,
        b'{"text": "\\u732b"}',
    ]
    (tmp_path / "in.JSONL").write_bytes(b"\n".join(lines))
    start = ("embed", models / "embed", "-f", tmp_path / "in.JSONL")
    _, notes = run(*start, "-o", tmp_path / "out.npy", code=1)
    for cause in "2: byte 14 (0xE9)", "4: it has no string", "5: it is not one", "7: it is not one":
        assert f"in.JSONL: line {cause}" in notes
    assert "4 of 7 texts failed" in notes
    rows = np.load(tmp_path / "out.npy")
    want = vectors_of(models, ["the cat sat", "the dog", "猫"])
    np.testing.assert_allclose(rows[[0, 2, 6]], want, atol=1e-5)
    assert np.isnan(rows[[1, 3, 4, 5]]).all()

    printed = json.loads(run(*start, "--json", code=1)[0])
    assert [row is None for row in printed["embeddings"]] == np.isnan(rows[:, 0]).tolist()
    found = records(*start, "--field=body", code=1)
    assert [record["line"] for record in found if "embedding" in record] == [3, 4]

    (tmp_path / "in.JSONL").write_text("{}")
    run(*start, "-o", tmp_path / "out.npy", code=1)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), rows)


def test_a_line_past_the_limit_is_skipped_whole(models):
    given = b"cat\r\n" + b"dog " * 16_100_000 + b"\r\nsat"
    found = records("embed", models / "embed", "-f", "-", given=given, code=1)
    assert [record["line"] for record in found] == [1, 2, 3]
    assert "past the limit of 64.0 MB" in found[1]["error"]


def start_on_a_pipe(*arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command_line(*arguments, "-f", "-", "--jsonl"), env=THREADS, **pipes)


def ask(process, line):
    process.stdin.write(line)
    process.stdin.flush()
    return json.loads(process.stdout.readline())


def test_an_answer_does_not_wait_for_the_next_line(models):
    with start_on_a_pipe("classify", models / "classify") as process:
        for number, line in enumerate([b"cat\r", b"\ndog\nthe ", b"cat\n"], 1):
            assert ask(process, line)["line"] == number
    assert process.returncode == 0


def test_ctrl_c_leaves_the_old_file_and_no_other(models, tmp_path):
    (tmp_path / "out.npy").write_text("old")
    with start_on_a_pipe("embed", models / "embed", "-o", tmp_path / "out.npy") as process:
        assert ask(process, b"cat\n") == {"line": 1, "out": str(tmp_path / "out.npy")}
        process.send_signal(signal.SIGINT)
        assert process.wait() == -signal.SIGINT
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_closed_pipe_leaves_no_unfinished_file(models, tmp_path):
    with start_on_a_pipe("embed", models / "embed", "-o", tmp_path / "out.npy") as process:
        ask(process, b"cat\n")
        process.stdout.close()
        process.stdin.write(b"dog\n")
    assert process.returncode == 1
    assert not list(tmp_path.iterdir())


def test_out_never_replaces_one_of_the_pictures(models, tmp_path):
    picture = tmp_path / "a.png"
    Image.new("RGB", (8, 8)).save(picture)
    before = picture.read_bytes()
    for inputs in [picture], [tmp_path], ["-f", "-"]:
        start = ("embed", models / "picture_vectors", *inputs)
        assert "is an input" in run(*start, "-o", picture, given=bytes(picture), code=2)[1]
        assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_texts_get_the_librarys_labels_scores_and_entities(models):
    classifier, reranker, tagger = (
        ts.models.load(models / name, device="cpu") for name in ("classify", "rerank", "tag")
    )
    printed = json.loads(run("classify", models / "classify", "--json", "--top=1", *TEXTS)[0])
    for number, (record, text) in enumerate(zip(printed["texts"], TEXTS, strict=True), 1):
        (best,) = classifier.classify(text, top=1)
        label = {"index": best.index, "label": best.label, "score": pytest.approx(best.score, 1e-4)}
        assert record == {"argument": number, "labels": [label]}

    scores = np.asarray(reranker.rerank("the cat", TEXTS))
    start = ("rerank", models / "rerank", "--query=the cat", *TEXTS)
    np.testing.assert_allclose([each["score"] for each in records(*start)], scores, atol=1e-5)
    order = np.argsort(-scores)
    assert [each["argument"] - 1 for each in records(*start, "--top=2")] == order[:2].tolist()
    assert [int(line.split()[1]) - 1 for line in run(*start)[0].splitlines()] == order.tolist()

    for record, text in zip(records("tag", models / "tag", *TEXTS), TEXTS, strict=True):
        want = [(each.label, each.start, each.end) for each in tagger.tag(text)]
        assert [(each["label"], each["start"], each["end"]) for each in record["entities"]] == want
        assert all(each["text"] == text[each["start"] : each["end"]] for each in record["entities"])
    assert "  PET" in run("tag", models / "tag", *TEXTS)[0]


@pytest.mark.parametrize(
    ("command", "model", "task"),
    [
        ("embed", "rerank", "rerank"),
        ("classify", "tag", "tag"),
        ("tag", "pictures", "classify"),
        ("classify", "picture_vectors", "embed pictures"),
    ],
)
def test_the_wrong_command_names_the_right_one(command, model, task, models):
    assert f"a model to {task} with" in run(command, models / model, "cat", code=1)[1]


def test_a_decoder_that_only_embeds_says_so(tmp_path):
    config = transformers.Qwen3Config(vocab_size=8, num_key_value_heads=1, **SIZES)
    config.architectures = ["Qwen3Model"]
    config.save_pretrained(tmp_path)
    kinds = [f"sentence_transformers.models.{kind}" for kind in ("Transformer", "Pooling")]
    modules = [{"path": "", "type": kinds[0]}, {"path": "1_Pooling", "type": kinds[1]}]
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    notes = run("generate", tmp_path, "--prompt=cat", code=1)[1]
    assert "a model to embed with, and not to generate" in notes


def test_a_folder_stands_for_its_pictures(models, tmp_path):
    names = ["a.png", "b/deep/c.JPG", "b/d.jpeg", *(f"e/{at:02}.png" for at in range(70))]
    random = np.random.default_rng(0)
    for name in [*names, ".hidden/f.png", "b/._d.jpeg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        Image.fromarray(random.integers(0, 256, (20, 30, 3), np.uint8)).save(tmp_path / name)
    (tmp_path / "notes.txt").write_text("not a picture")
    os.mkfifo(tmp_path / "pipe.png")
    (tmp_path / "b/circle").symlink_to(tmp_path)
    files = sorted(str(tmp_path / name) for name in names)

    printed = json.loads(run("embed", models / "picture_vectors", "--json", tmp_path)[0])
    assert printed["files"] == files
    want = ts.models.load(models / "picture_vectors", device="cpu").embed(files).numpy()
    np.testing.assert_allclose(printed["embeddings"], want, atol=1e-5)
    assert "53 more" in run("embed", models / "picture_vectors", tmp_path)[0]

    by_folder = records("classify", models / "pictures", tmp_path)
    listed = " \n".join([*files, "absent.png"]).encode()
    by_list = records("classify", models / "pictures", "-f", "-", given=listed, code=1)
    assert "line 74: absent.png: cannot open it" in by_list.pop()["error"]
    for one, other in zip(by_folder, by_list, strict=True):
        assert one["file"] == other["file"]
        assert one["labels"][0]["score"] == pytest.approx(other["labels"][0]["score"])

    (tmp_path / "b/phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    assert "HEIC: is not a JPEG" in run("classify", models / "pictures", tmp_path / "b", code=1)[1]

    (tmp_path / "empty/inner").mkdir(parents=True)
    assert (
        "holds no pictures" in run("classify", models / "pictures", tmp_path / "empty", code=1)[1]
    )
