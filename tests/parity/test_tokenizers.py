"""Python's side of the tokenizer. tests/oracle compares its stages with their originals."""

import pytest
import tenslet as ts
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m | tojson }}{{ eos_token }}{% endfor %}"
    "{{ tools }}{{ mood }}{% if add_generation_prompt %}>{% endif %}"
)


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    tokens = ["<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({token: at for at, token in enumerate(tokens)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.post_processor = processors.BertProcessing(("</s>", 1), ("<s>", 0))
    theirs = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    )
    folder = tmp_path_factory.mktemp("tokenizer")
    theirs.save_pretrained(folder)
    return ts.models.Tokenizer.load(folder), theirs


def test_offsets_count_characters(both):
    ours, theirs = both
    texts = ("é 😀</s>b", "中 c and more")
    expected = theirs(*texts, truncation=True, max_length=21).encodings[0]
    tokens = ours.tokenize(*texts, max_length=21)
    assert tokens.truncated
    assert tokens.ids == ours.encode(*texts, max_length=21) == expected.ids
    assert tokens.type_ids == expected.type_ids
    assert [(place.start, place.end) for place in tokens.offsets] == expected.offsets


def test_special_tokens_can_be_left_out_or_kept(both):
    ours, _ = both
    assert ours.encode("</s>", add_special_tokens=False) == [ours.token_to_id("</s>")]
    assert ours.decode(ours.encode("</s>", split_special_tokens=True)) == "</s>"
    assert ours.decode(ours.encode("a"), skip_special_tokens=False) == "<s>a</s>"
    assert (ours.id_to_token(0), ours.id_to_token(len(ours))) == ("<s>", None)


def test_a_chat_is_transformers_but_for_a_users_control_tokens(both):
    ours, theirs = both
    messages = [{"content": "é</s>", "role": "user", "weight": 0.5}]
    options = {"tools": [{"name": "f"}], "add_generation_prompt": True, "mood": [None]}
    text = theirs.apply_chat_template(messages, tokenize=False, **options)
    assert ours.has_chat_template
    assert ours.apply_chat_template(messages, **options) == text
    ids = ours.encode_chat(messages, **options)
    assert (ids.count(0), ids.count(1)) == (1, 1)
    assert ours.decode(ids, skip_special_tokens=False) == text
    with pytest.raises(ValueError, match="role"):
        ours.encode_chat([{"content": "a"}])
