"""Tiny random encoders of every family, with each head, against transformers. No network."""

import json
import random

import numpy as np
import pytest
import tenslet as ts
import torch
from parity import to_tenslet, to_torch
from tiny_decoders import write_decoder
from tokenizers import Tokenizer, models, pre_tokenizers, processors

transformers = pytest.importorskip("transformers")

SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
WORDS = ["a", "cat", "sat", "on", "the", "mat", "café", "😀", "中", ","]
PIECES = ["##s", "##é"]
LABELS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
POSITIONS = 150

COMMON = {
    "vocab_size": len(SPECIAL + WORDS + PIECES),
    "max_position_embeddings": POSITIONS,
    "hidden_size": 32,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "pad_token_id": 1,
}
BERT = {"intermediate_size": 48, "hidden_act": "gelu_new", "layer_norm_eps": 0.01}
MODERN = {
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "local_attention": 6,
    "global_attn_every_n_layers": 2,
    "global_rope_theta": 500.0,
    "local_rope_theta": 20.0,
    "norm_eps": 0.01,
    **{f"{name}_token_id": 0 for name in ("bos", "eos", "cls", "sep")},
}
MODERN_OPTIONS = {
    **{f"{name}_bias": True for name in ("norm", "attention", "mlp", "classifier")},
    "hidden_activation": "silu",
    "classifier_activation": "relu",
    "classifier_pooling": "mean",
}
FAMILIES = {
    "bert": BERT | {"type_vocab_size": 3},
    "roberta": BERT | {"type_vocab_size": 1},
    "xlm-roberta": BERT | {"type_vocab_size": 1, "pad_token_id": 3},
    "distilbert": {"hidden_dim": 48, "activation": "gelu_new", "sinusoidal_pos_embds": True},
    "mpnet": BERT,
    "modernbert": MODERN,
    "modernbert with options": MODERN | MODERN_OPTIONS,
}


def draw_texts():
    """Short ones, which share rows, and one that passes MPNet's last bucket."""
    choices = [*WORDS, "cats", "maté", "<pad>", "?"]
    draw = random.Random(0)
    lengths = [0, 110, *(draw.randrange(1, 25) for _ in range(14))]
    return [" ".join(draw.choices(choices, k=length)) for length in lengths]


TEXTS = draw_texts()


def tokenizer():
    vocabulary = {token: id for id, token in enumerate(SPECIAL + WORDS + PIECES)}
    made = Tokenizer(models.WordPiece(vocabulary, unk_token="<unk>"))
    made.add_special_tokens(SPECIAL)
    made.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    made.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 0))
    return made


def written(folder, family, kind="AutoModel", labels=None, **settings):
    """transformers' model, which is now in the folder."""
    torch.manual_seed(0)
    if labels:
        settings["id2label"] = dict(enumerate(labels))
    config = transformers.AutoConfig.for_model(
        family.split()[0], **COMMON | FAMILIES[family] | settings
    )
    model = getattr(transformers, kind).from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
        # So that a token's label depends on its word more than on the biases.
        model.get_input_embeddings().weight *= 3
        for name, parameter in model.named_parameters():
            if name.endswith("bias"):
                parameter *= 0.3
    model.save_pretrained(folder)
    tokenizer().save(str(folder / "tokenizer.json"))
    return model.eval()


def classifier(folder, family="bert", labels=LABELS, **settings):
    return written(folder, family, "AutoModelForSequenceClassification", labels, **settings)


def tagger(folder, family="bert", labels=LABELS, **settings):
    return written(folder, family, "AutoModelForTokenClassification", labels, **settings)


@torch.no_grad()
def alone(model, *texts):
    """transformers' first result for one text or pair, with no padding."""
    tokens = tokenizer().encode(*texts)
    inputs = {"input_ids": torch.tensor([tokens.ids])}
    if model.config.model_type == "bert":
        inputs["token_type_ids"] = torch.tensor([tokens.type_ids])
    return model(**inputs)[0][0]


def assert_close(actual, expected):
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), rtol=0, atol=5e-5)


def spans(entities):
    return [(entity.label, entity.start, entity.end) for entity in entities]


@pytest.mark.parametrize("family", FAMILIES)
def test_embed(family, tmp_path, device):
    theirs = written(tmp_path, family, "AutoModelForMaskedLM").base_model
    expected = torch.stack([alone(theirs, text).mean(0) for text in TEXTS])
    model = ts.models.load(tmp_path)
    assert_close(model.embed(TEXTS).numpy(), expected)
    assert_close(model.embed(TEXTS[2]).numpy(), expected[2])


@pytest.mark.parametrize("family", FAMILIES)
def test_classify(family, tmp_path, device):
    theirs = classifier(tmp_path, family)
    for text, found in zip(TEXTS, ts.models.load(tmp_path).classify(TEXTS, top=3), strict=True):
        scores, indices = alone(theirs, text).softmax(0).topk(3)
        assert [one.label for one in found] == [LABELS[index] for index in indices]
        assert_close([one.score for one in found], scores)


@pytest.mark.parametrize("family", FAMILIES)
def test_rerank(family, tmp_path, device):
    theirs = classifier(tmp_path, family, ["match"], problem_type="regression")
    logits = ts.models.load(tmp_path).rerank("the cats", TEXTS)
    assert_close(logits, [alone(theirs, "the cats", text).item() for text in TEXTS])


@pytest.mark.parametrize("family", FAMILIES)
def test_tag(family, tmp_path, device):
    fast = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer(), unk_token="<unk>")
    pipeline = transformers.TokenClassificationPipeline(
        model=tagger(tmp_path, family), tokenizer=fast, aggregation_strategy="first", device="cpu"
    )
    # The pipeline cannot tell a special token that a text spells from one that was added.
    texts = [text.replace("<pad>", "a") for text in TEXTS[1:]]
    found = ts.models.load(tmp_path).tag(texts)
    assert len({entity.label for entities in found for entity in entities}) == 2
    for text, entities in zip(texts, found, strict=True):
        expected = pipeline(text)
        assert spans(entities) == [(e["entity_group"], e["start"], e["end"]) for e in expected]
        assert_close([entity.score for entity in entities], [e["score"] for e in expected])


@pytest.mark.parametrize("make", [written, classifier, tagger])
@pytest.mark.parametrize("family", FAMILIES)
def test_transformers_opens_what_was_trained_and_saved(family, make, tmp_path, cpu):
    theirs = make(tmp_path, family)
    model = ts.models.load(tmp_path)
    network = model.encoder if make is written else model
    pad = theirs.config.pad_token_id
    ids = torch.tensor([[0, *range(4, 14), 2], [0, 5, 6, 2, *[pad] * 8]])
    keep = ids != pad
    ts.mean(ts.sin(network(to_tenslet(ids), to_tenslet(keep)))).backward()
    ts.optim.Adam(model.parameters(), lr=0.02).step()
    model.save(tmp_path / "tuned")

    again, report = type(theirs).from_pretrained(tmp_path / "tuned", output_loading_info=True)
    assert not any(report.values())
    assert again.config.architectures == [type(theirs).__name__]
    result = to_torch(network(to_tenslet(ids), to_tenslet(keep)).detach())
    real = slice(None) if make is classifier else keep
    with torch.no_grad():
        assert_close(result[real], again(ids, attention_mask=keep)[0][real])
        assert not torch.allclose(
            result[real], theirs(ids, attention_mask=keep)[0][real], atol=0.01
        )
    assert type(ts.models.load(tmp_path / "tuned")) is type(model)


def test_labels_that_may_hold_at_once_get_a_sigmoid(tmp_path, cpu):
    theirs = classifier(tmp_path, problem_type="multi_label_classification")
    found = ts.models.load(tmp_path).classify("a cat")
    assert_close([one.score for one in found], alone(theirs, "a cat").sigmoid().topk(5).values)


def test_texts_that_are_too_long_are_cut_with_a_warning(tmp_path, cpu):
    theirs = classifier(tmp_path, "roberta", ["match"])
    model = ts.models.load(tmp_path)
    assert model.max_length == POSITIONS - 2
    with pytest.warns(UserWarning, match="1 of the texts, starting with number 1"):
        logits = model.rerank("a", ["cat", "mat " * 500])
    assert_close(logits[1], alone(theirs, "a", "mat " * (model.max_length - 4)).item())
    classifier(tmp_path)
    with pytest.warns(UserWarning, match="classify: read only the first 150"):
        ts.models.load(tmp_path).classify("mat " * 500)


def lookup_tagger(folder, labels):
    """Gives each word the label that stands at its place in WORDS, whatever is around it."""
    model = tagger(folder, labels=labels, max_position_embeddings=20)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.fill_("LayerNorm.weight" in name)
        model.bert.embeddings.word_embeddings.weight.copy_(torch.eye(COMMON["vocab_size"], 32))
        model.classifier.weight.copy_(torch.eye(len(labels), 32).roll(len(SPECIAL), 1))
    model.save_pretrained(folder)
    return ts.models.load(folder)


def test_words_are_joined_as_their_prefixes_say(tmp_path, cpu):
    model = lookup_tagger(tmp_path, ["O", "B-X", "I-X", "E-X", "S-X", "I-Y", "NOUN", "U-Y"])
    text = "😀 cats sat on sat the the a sat cat  cat mat café café"
    assert [(e.label, text[e.start : e.end]) for e in model.tag(text)] == [
        ("Y", "😀"),
        ("X", "cats sat on"),
        *[("X", word) for word in ("sat", "the", "the", "sat", "cat", "cat")],
        ("Y", "mat"),
        ("NOUN", "café café"),
    ]
    assert model.tag(["", " "]) == [[], []]


def test_words_end_where_a_tokenizer_that_splits_at_spaces_goes_on(tmp_path, cpu):
    labels = {"▁a": "O", "▁cat": "B-X", "s": "O", ",": "O", "▁": "O", "中": "B-Y", "文": "O"}
    lookup_tagger(tmp_path, list(labels.values()))
    by_spaces = Tokenizer(models.Unigram([(piece, -1.0) for piece in [*SPECIAL, *labels]], 3))
    by_spaces.pre_tokenizer = pre_tokenizers.Metaspace()
    by_spaces.save(str(tmp_path / "tokenizer.json"))
    found = ts.models.load(tmp_path).tag("a cats, 文中文")
    assert spans(found) == [("X", 2, 6), ("Y", 9, 10)]


def test_a_long_text_is_tagged_whole(tmp_path, cpu):
    model = lookup_tagger(tmp_path, ["O", "B-X", "I-X"])
    sentence = "a cats sat sat "
    for count in (3, 4, 5, 7, 100):
        starts = range(0, count * len(sentence), len(sentence))
        assert spans(model.tag(sentence * count)) == [("X", at + 2, at + 14) for at in starts]


def add_sentence_files(folder, pooling, **settings):
    modules = [("", "Transformer"), ("1_Pooling", "Pooling")]
    files = {
        "modules.json": [
            {"name": kind, "path": path, "type": f"sentence_transformers.models.{kind}"}
            for path, kind in modules
        ],
        "1_Pooling/config.json": {"word_embedding_dimension": 32} | pooling,
        "config_sentence_transformers.json": settings,
    }
    (folder / "1_Pooling").mkdir()
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))


@pytest.mark.parametrize("include_prompt", [True, False])
def test_named_prompts_and_every_pooling(include_prompt, tmp_path, device):
    sentence_transformers = pytest.importorskip("sentence_transformers")
    written(tmp_path, "bert")
    roles = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(roles | {"eos_token": "</s>"}))
    modes = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
    prompts = {"query": "the cats , ", "document": "", "other": "a "}
    pooling = {"pooling_mode": modes, "include_prompt": include_prompt}
    add_sentence_files(tmp_path, pooling, prompts=prompts, default_prompt_name="other")
    theirs = sentence_transformers.SentenceTransformer(str(tmp_path), device="cpu")
    model = ts.models.load(tmp_path)
    assert model.prompts == prompts
    for name in ("query", "document", None):
        expected = theirs.encode(TEXTS[2:], prompt_name=name)
        assert_close(model.embed(TEXTS[2:], prompt_name=name).numpy(), expected)
    with pytest.raises(ts.ArgumentError, match="'passage'. It has document, other, query"):
        model.embed("a", prompt_name="passage")


@pytest.mark.parametrize("family", ["mistral", "qwen3", "gemma3_text"])
def test_a_decoder_embeds_by_its_last_token(family, tmp_path, device):
    write_decoder(tmp_path, family)
    with pytest.raises(ts.TaskError, match="to generate with, and not to embed"):
        ts.models.load(tmp_path).embed("a cat")
    # Without its head, as such models are published.
    theirs = transformers.AutoModel.from_pretrained(tmp_path)
    theirs.save_pretrained(tmp_path)
    add_sentence_files(tmp_path, {"pooling_mode_lasttoken": True})
    texts = TEXTS[2:]
    encoded = Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode_batch(texts)
    with torch.no_grad():
        expected = torch.stack([theirs(torch.tensor([one.ids]))[0][0, -1] for one in encoded])
    model = ts.models.load(tmp_path)
    assert_close(model.embed(texts).numpy(), expected)
    model.save(tmp_path / "saved")
    assert_close(ts.models.load(tmp_path / "saved").embed(texts).numpy(), expected)


def test_texts_go_through_the_chat_template_if_the_files_say_so(tmp_path, cpu):
    sentence_transformers = pytest.importorskip("sentence_transformers")
    write_decoder(tmp_path / "decoder", "mistral")
    settings = tmp_path / "decoder/tokenizer_config.json"
    roles = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<unk>"}
    settings.write_text(json.dumps(json.loads(settings.read_text()) | roles))
    theirs = sentence_transformers.SentenceTransformer(
        str(tmp_path / "decoder"), device="cpu", prompts={"query": "Find it."}
    )
    theirs.max_seq_length = 40
    theirs.save(str(tmp_path / "saved"), create_model_card=False)
    assert "message" in (tmp_path / "saved/sentence_bert_config.json").read_text()
    model = ts.models.load(tmp_path / "saved")
    texts = ["a cat", "the mat " * 50]
    for name in ("query", None):
        with pytest.warns(UserWarning, match="first 40 tokens"):
            vectors = model.embed(texts, prompt_name=name)
        assert_close(vectors.numpy(), theirs.encode(texts, prompt_name=name))


def test_a_cross_encoder_that_sentence_transformers_saved(tmp_path, cpu):
    sentence_transformers = pytest.importorskip("sentence_transformers")
    theirs = classifier(tmp_path / "plain", labels=["match"])
    roles = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>"}
    (tmp_path / "plain/tokenizer_config.json").write_text(json.dumps(roles))
    wrapped = sentence_transformers.CrossEncoder(str(tmp_path / "plain"), max_length=30)
    wrapped.save(str(tmp_path / "saved"), create_model_card=False)
    model = ts.models.load(tmp_path / "saved")
    assert model.max_length == 30
    assert_close(model.rerank("a", ["cat"]), alone(theirs, "a", "cat"))


def test_a_bad_text_in_a_list_is_named_by_its_index(tmp_path, cpu):
    written(tmp_path / "embed", "bert")
    classifier(tmp_path / "rerank", labels=["match"])
    reranker = ts.models.load(tmp_path / "rerank")
    for task in ts.models.load(tmp_path / "embed").embed, lambda texts: reranker.rerank("a", texts):
        with pytest.raises(ts.ArgumentError, match=r"at index 1: .*UTF-8"):
            task(["a", "b\udcff"])
        with pytest.raises(TypeError, match="a string at index 2, but got float"):
            task(["a", "b", float("nan")])
        with pytest.raises(TypeError, match="a sequence of strings, but got set"):
            task({"a"})
        assert len(task(np.array(["a", "b"]))) == 2
    with pytest.raises(TypeError, match="a sequence of strings, but got str"):
        reranker.rerank("a", "document")


def test_the_wrong_task_names_the_right_one(tmp_path, cpu):
    makers = {
        "embed": lambda: written(tmp_path, "bert"),
        "classify": lambda: classifier(tmp_path),
        "rerank": lambda: classifier(tmp_path, labels=["match"]),
        "tag": lambda: tagger(tmp_path),
    }
    for right, make in makers.items():
        make()
        model = ts.models.load(tmp_path)
        for wrong in makers.keys() - {right}:
            assert not hasattr(model, wrong)
            with pytest.raises(ts.UnsupportedError, match=f"to {right} with, and not to {wrong}"):
                getattr(model, wrong)


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("roberta", "position_embedding_type", "relative_key"),
        ("distilbert", "activation", "mish"),
        ("mpnet", "relative_attention_num_buckets", 64),
        ("modernbert", "rope_scaling", {"rope_type": "yarn"}),
        ("modernbert", "classifier_pooling", "max"),
        ("bert", "problem_type", "regression"),
    ],
)
def test_a_setting_that_is_not_followed_is_refused(family, key, value, tmp_path, cpu):
    classifier(tmp_path, family)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {key: value}))
    with pytest.raises(ts.UnsupportedError, match=key):
        ts.models.load(tmp_path)
