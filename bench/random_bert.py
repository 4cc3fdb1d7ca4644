"""A BERT with random weights, in a folder as sentence-transformers saves one."""

import json
import string
from pathlib import Path

import transformers

VOCABULARY = 30_522
# With these, any word of ASCII letters has tokens.
BASIC_TOKENS = [
    *["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", ",", *string.ascii_lowercase],
    *(f"##{letter}" for letter in string.ascii_lowercase),
]


def save(folder: Path, width: int, layers: int, tokens: list[str]) -> None:
    """Its vocabulary is `BASIC_TOKENS`, and then these."""
    config = transformers.BertConfig(
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=12,
        intermediate_size=4 * width,
    )
    transformers.BertModel(config).save_pretrained(folder)
    ids = {token: number for number, token in enumerate([*BASIC_TOKENS, *tokens])}
    transformers.BertTokenizer(ids, model_max_length=512).save_pretrained(folder)
    folders = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    modules = [
        {"idx": at, "name": str(at), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for at, (kind, path) in enumerate(folders.items())
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    pooling = {"word_embedding_dimension": width, "pooling_mode_mean_tokens": True}
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
