"""Each stage of tokenizer.json, against the `tokenizers` library."""

import itertools
import json
import random
import shutil

import pytest
from downloads import download
from samples import SCRIPTS, SENTENCES
from test_tokenizer import ASSIGNED, LETTERS, MARKS, random_texts
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

WORDS = " ".join(SENTENCES).split()
BLANKS = " \t\n\r\x0b\x85\xa0\u180e\u2028\u3000▁"
TEXTS = SCRIPTS + random_texts([WORDS, WORDS, " ", " ", BLANKS, ASSIGNED, MARKS, "'sS12.!"], 300)
# Planes 4 to 13 are empty, and 15 and 16 are private.
USED_PLANES = [letter for letter in LETTERS if ord(letter) >> 16 in (0, 1, 2, 3, 14)]

LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BY_CASE = r"[\p{Lu}\p{Lt}\p{Lm}\p{M}]*[\p{Ll}\p{Lo}]+|\p{P}+|\p{S}|\d"


def places(encoding, texts):
    """Offsets in bytes, with each token's word and sequence."""
    starts = [[0, *itertools.accumulate(len(c.encode()) for c in text)] for text in texts]
    rows = zip(encoding.offsets, encoding.word_ids, encoding.sequence_ids, strict=True)
    return [
        [0, 0, -1, -1] if word is None else [starts[text][start], starts[text][end], word, text]
        for (start, end), word, text in rows
    ]


@pytest.fixture
def check(probe, tmp_path):
    """Compares ids, types, perhaps offsets, and what the ids decode to, whole and streamed."""

    def compare(tokenizer, texts=TEXTS, offsets=True, decode=True, **options):
        tokenizer.save(str(tmp_path / "tokenizer.json"), pretty=False)
        (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "TokenizersBackend"}')
        expected = tokenizer.encode_batch(texts)
        ids = [encoding.ids for encoding in expected] if decode else []
        reply = probe("tokenize", model=tmp_path, texts=texts, ids=ids, offsets=offsets, **options)
        for at, (text, encoding) in enumerate(zip(texts, expected, strict=True)):
            assert reply["ids"][at] == encoding.ids, ascii(text)
            assert reply["type_ids"][at] == encoding.type_ids, ascii(text)
            if offsets:
                parts = [text] if isinstance(text, str) else text
                assert reply["offsets"][at] == places(encoding, parts), ascii(text)
        if decode:
            assert reply["texts"] == reply["streamed"] == tokenizer.decode_batch(ids)

    return compare


def of_bytes(**stages):
    """Its ids spell out all that the stages make of a text."""
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
    tokenizer.decoder = decoders.ByteFallback()
    for name, stage in stages.items():
        setattr(tokenizer, name, stage)
    return tokenizer


def trained(model, trainer, **stages):
    tokenizer = Tokenizer(model)
    for name, stage in stages.items():
        setattr(tokenizer, name, stage)
    tokenizer.train_from_iterator(SENTENCES, trainer)
    return tokenizer


def edited(tokenizer, edit):
    description = json.loads(tokenizer.to_str())
    edit(description["model"])
    return Tokenizer.from_str(json.dumps(description))


@pytest.mark.parametrize(
    "normalizer",
    [
        normalizers.NFC(),
        normalizers.NFD(),
        normalizers.NFKC(),
        normalizers.NFKD(),
        normalizers.Sequence([normalizers.Nmt(), normalizers.StripAccents()]),
    ],
    ids=str,
)
def test_normalizers_on_every_code_point(check, normalizer):
    changed = [c for c in USED_PLANES if ord(c) < 0x3400 or normalizer.normalize_str(c) != c]
    letters = sorted({*changed, *(c for c in ASSIGNED if not c.isalpha())})
    whole = ["".join(letters[at : at + 50]) for at in range(0, len(letters), 50)]
    jamo = LETTERS[0x1100:0x1200]
    texts = whole + [normalizers.NFD().normalize_str(text) for text in whole]
    texts += random_texts([MARKS, MARKS[:112], "aeouαι가", jamo, LETTERS[:0x2000]], 1000)
    check(of_bytes(normalizer=normalizer), texts, offsets=False, decode=False)


@pytest.mark.parametrize(
    "normalizer",
    [
        normalizers.Lowercase(),
        normalizers.Strip(),
        normalizers.Strip(left=False),
        normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]),
        normalizers.Replace(Regex(r"\s{2,}|[\n\r\t]"), " "),
    ],
    ids=str,
)
def test_normalizers(check, normalizer):
    check(of_bytes(normalizer=normalizer))


@pytest.mark.parametrize(
    "splitter",
    [
        pre_tokenizers.BertPreTokenizer(),
        pre_tokenizers.Whitespace(),
        pre_tokenizers.WhitespaceSplit(),
        pre_tokenizers.CharDelimiterSplit("e"),
        pre_tokenizers.Digits(individual_digits=False),
        pre_tokenizers.Digits(individual_digits=True),
        pre_tokenizers.Punctuation("contiguous"),
        pre_tokenizers.ByteLevel(add_prefix_space=True),
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        pre_tokenizers.Metaspace(),
        pre_tokenizers.Metaspace(prepend_scheme="never", split=False),
        pre_tokenizers.Sequence(
            [pre_tokenizers.Digits(), pre_tokenizers.Metaspace(prepend_scheme="first")]
        ),
        *(
            pre_tokenizers.Split(Regex(pattern), "isolated")
            for pattern in (LLAMA_3, BY_CASE, r"\w+|\W", r" ?[^(\s|[.,!?…])]+", r"^.|s*|\s+$")
        ),
        *(
            pre_tokenizers.Split(" ", behavior, invert)
            for behavior in ("removed", "merged_with_previous", "merged_with_next", "contiguous")
            for invert in (False, True)
        ),
    ],
    ids=lambda splitter: str(splitter)[:70],
)
def test_pre_tokenizers(check, splitter):
    check(of_bytes(pre_tokenizer=splitter), TEXTS[:150])


def test_patterns_class_every_code_point(check):
    """Each letter is replaced by the number of its class."""
    classes = [r"\s", *(rf"\p{{{name}}}" for name in ("Lu", "Ll", "L", "M", "Nd", "N", "P", "S"))]
    steps = [
        normalizers.Replace(Regex(f"{pattern}+"), chr(number))
        for number, pattern in enumerate(classes)
    ]
    steps.append(normalizers.Replace(Regex(r"[^\x00-\x08]+"), "?"))
    texts = ["".join(USED_PLANES[at : at + 200]) for at in range(9, len(USED_PLANES), 200)]
    check(of_bytes(normalizer=normalizers.Sequence(steps)), texts, offsets=False, decode=False)


@pytest.mark.parametrize("fuse", [False, True])
def test_bpe_with_affixes_and_unknown_characters(check, fuse):
    affixes = {"continuing_subword_prefix": "##", "end_of_word_suffix": "</w>"}
    trainer = trainers.BpeTrainer(special_tokens=["<unk>"], show_progress=False, **affixes)
    model = models.BPE(unk_token="<unk>", fuse_unk=fuse)
    stages = {"pre_tokenizer": pre_tokenizers.Whitespace(), "decoder": decoders.BPEDecoder()}
    check(trained(model, trainer, **stages))


@pytest.mark.parametrize("scheme", ["always", "first"])
def test_bpe_as_llama_has_it(check, scheme):
    def add_bytes(model):
        start = len(model["vocab"])
        model["vocab"] |= {f"<0x{byte:02X}>": start + byte for byte in range(256)}

    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer = trained(
        models.BPE(byte_fallback=True),
        trainers.BpeTrainer(vocab_size=900, show_progress=False),
        pre_tokenizer=pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False),
        decoder=decoders.Sequence([*steps, decoders.Strip(" ", left=1)]),
    )
    tokenizer = edited(tokenizer, add_bytes)
    tokenizer.add_special_tokens(["[SEP]", AddedToken("[MASK]", lstrip=True, rstrip=True)])
    check(tokenizer)


def test_bpe_that_ignores_merges(check):
    def drop_merges(model):
        del model["merges"][::3]

    alphabet = pre_tokenizers.ByteLevel.alphabet()
    steps = [
        pre_tokenizers.Split(Regex(LLAMA_3), "isolated"),
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
    ]
    tokenizer = trained(
        models.BPE(ignore_merges=True),
        trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False),
        pre_tokenizer=pre_tokenizers.Sequence(steps),
        post_processor=processors.ByteLevel(trim_offsets=True),
        decoder=decoders.ByteLevel(),
    )
    check(edited(tokenizer, drop_merges))


@pytest.mark.parametrize("byte_fallback", [False, True])
def test_unigram(check, byte_fallback):
    chance = random.Random(0)
    tokens = {f"▁{word}"[at : at + size] for word in WORDS for at in (0, 2) for size in (1, 2, 4)}
    tokens = ["<unk>", *sorted(tokens - {""}), *(f"<0x{byte:02X}>" for byte in range(0xF0))]
    scores = [(token, -chance.randrange(1, 8) / 2) for token in tokens]
    tokenizer = Tokenizer(models.Unigram(scores, 0, byte_fallback))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.decoder = decoders.Metaspace()
    check(tokenizer)


@pytest.mark.parametrize("max_length", [4, 9, 30])
@pytest.mark.parametrize(
    ("processor", "direction"),
    [
        (None, "right"),
        (processors.BertProcessing(("s", 1), ("c", 2)), "left"),
        (processors.RobertaProcessing(("s", 1), ("c", 2), trim_offsets=False), "right"),
        (processors.TemplateProcessing("$A x", "x:1 $B:2 $A", special_tokens=[("x", 3)]), "right"),
    ],
    ids=["none", "bert", "roberta", "template"],
)
def test_pairs_are_cut_and_joined(check, processor, direction, max_length):
    tokenizer = of_bytes(**({"post_processor": processor} if processor else {}))
    tokenizer.enable_truncation(max_length, direction=direction)
    texts = [
        ("abcdefghijklmnopq"[:a], "ABCDEFGHIJKLMNOPQ"[:b]) for a in range(18) for b in range(18)
    ]
    check(tokenizer, [*texts, "x" * 40], offsets=False, max_length=max_length)


@pytest.mark.other_checkpoints
def test_robertas_older_files(probe, tmp_path):
    names = ["config.json", "vocab.json", "merges.txt"]
    folder = download("FacebookAI/roberta-base", [*names, "tokenizer.json"])
    for name in names:
        shutil.copy(folder / name, tmp_path)
    texts = [*SCRIPTS, ("a</s>", "<s> b")]
    expected = Tokenizer.from_file(str(folder / "tokenizer.json")).encode_batch(texts)
    assert probe("tokenize", model=tmp_path, texts=texts)["ids"] == [each.ids for each in expected]

    merges = (folder / "merges.txt").read_bytes().splitlines(keepends=True)
    (tmp_path / "merges.txt").write_bytes(b"".join(merges[:40_000]))
    with pytest.raises(RuntimeError, match=r"merges\.txt: is cut short"):
        probe("tokenize", model=tmp_path, texts=texts)


@pytest.mark.other_checkpoints
@pytest.mark.parametrize(
    "model_id",
    [
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "sentence-transformers/all-mpnet-base-v2",
    ],
)
def test_real_tokenizers(check, model_id):
    tokenizer = Tokenizer.from_file(str(download(model_id, ["tokenizer.json"]) / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    texts = random_texts([WORDS, ["<mask>", "</s>", "<|im_end|>"], " ", ASSIGNED, LETTERS[:0x600]])
    check(tokenizer, [*TEXTS, *texts], offsets=False)
    check(tokenizer, [*SCRIPTS, *itertools.pairwise(SCRIPTS)], decode=False)
