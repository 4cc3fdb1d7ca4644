import json
import random
import shutil
import unicodedata

import pytest
from samples import SENTENCES
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers
from transformers import AutoTokenizer

LETTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code <= 0xDFFF]
ASSIGNED = [letter for letter in LETTERS if unicodedata.category(letter) not in ("Cn", "Co")]
MARKS = [letter for letter in ASSIGNED if unicodedata.category(letter).startswith("M")]


def random_texts(pools, count=2000):
    chance = random.Random(1)
    return [
        "".join(chance.choice(chance.choice(pools)) for _ in range(chance.randrange(30)))
        for _ in range(count)
    ]


def assert_same_ids(probe, folder, texts, expected=None):
    expected = expected or AutoTokenizer.from_pretrained(folder)(texts)["input_ids"]
    actual = probe("tokenize", model=folder, texts=texts)["ids"]
    for text, ours, theirs in zip(texts, actual, expected, strict=True):
        assert ours == theirs, ascii(text)


@pytest.mark.parametrize(
    "checkpoint",
    ["minilm", pytest.param("multilingual_tokenizer", marks=pytest.mark.other_checkpoints)],
)
def test_real_tokenizers(probe, checkpoint, request):
    words = " ".join(SENTENCES).split()
    texts = SENTENCES + random_texts([words, words, " ", ASSIGNED, MARKS, LETTERS[:0x600]])
    assert_same_ids(probe, request.getfixturevalue(checkpoint), texts)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"do_lower_case": False},
        {"do_lower_case": False, "strip_accents": True},
        {"strip_accents": False, "tokenize_chinese_chars": False},
    ],
    ids=str,
)
@pytest.mark.parametrize("file", ["vocab.txt", "tokenizer.json"])
def test_settings(probe, minilm, tmp_path, file, settings):
    vocabulary = AutoTokenizer.from_pretrained(minilm).get_vocab()
    if file == "vocab.txt":
        lines = "".join(f"{piece}\n" for piece in sorted(vocabulary, key=vocabulary.get))
        (tmp_path / file).write_text(lines, encoding="utf-8")
    else:
        shutil.copy(minilm / file, tmp_path)
    config = {"tokenizer_class": "BertTokenizer", **settings}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    assert_same_ids(probe, tmp_path, SENTENCES)


def test_added_tokens(probe, minilm, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(minilm)
    tokenizer.add_tokens(["Hot Dog", "hot", "Émile", "中文", AddedToken("at", single_word=True)])
    tokenizer.add_tokens([AddedToken("<R>", normalized=False, lstrip=True, rstrip=True), " x"])
    tokenizer.add_tokens(["<S>", "<S>>"], special_tokens=True)
    tokenizer.save_pretrained(tmp_path)
    parts = [
        "hot",
        "HOT",
        "dog",
        "emile",
        "Émile",
        "中",
        "文",
        "at",
        "c",
        "x",
        "_",
        "é",
        ",",
        "<R>",
        "<r>",
        "<S>",
        "<s>",
        ">",
        "[MASK]",
        "\u200b",
    ]
    assert_same_ids(probe, tmp_path, random_texts([parts, parts, " \t"]))


@pytest.mark.parametrize("uncased", [True, False])
def test_every_code_point(probe, tmp_path, uncased):
    """A real vocabulary hides most differences behind [UNK]. This one has every character."""
    # Planes 4 to 13 are empty, and 15 and 16 are private, so a sample of them is enough.
    letters = [c for c in LETTERS if ord(c) >> 16 in (0, 1, 2, 3, 14) or ord(c) % 4096 in (0, 4095)]
    pieces = ["[UNK]", *letters, *(f"##{letter}" for letter in letters)]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=uncased)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.save(str(tmp_path / "tokenizer.json"), pretty=False)
    config = {"tokenizer_class": "PreTrainedTokenizerFast"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))

    texts = [" ".join(f"a{c}a" for c in letters[at : at + 16]) for at in range(0, len(letters), 16)]
    texts += random_texts([MARKS, MARKS, MARKS, ASSIGNED], count=10000)
    expected = [encoding.ids for encoding in tokenizer.encode_batch(texts)]
    assert_same_ids(probe, tmp_path, texts, expected)
