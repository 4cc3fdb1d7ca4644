"""A Whisper of large-v3's vocabulary with random weights, and sound for it to transcribe."""

import itertools
import json
import string
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer, decoders, models
from tokenizers.pre_tokenizers import ByteLevel
from transformers import GenerationConfig, WhisperConfig, WhisperForConditionalGeneration
from transformers.models.whisper.tokenization_whisper import LANGUAGES

RATE = 16_000
VOCABULARY = 51_866
BANDS = 128
END = 50_257
# The start, English, transcribe, and no timestamps.
PROMPT = [50_258, 50_259, 50_360, 50_364]


def generation_config(tokens: int) -> dict[str, Any]:
    """With the end of text suppressed, and no text too repetitive, each window has `tokens`."""
    return {
        "decoder_start_token_id": PROMPT[0],
        "eos_token_id": END,
        "pad_token_id": END,
        "is_multilingual": True,
        "lang_to_id": {"<|en|>": PROMPT[1]},
        "task_to_id": {"translate": PROMPT[2] - 1, "transcribe": PROMPT[2]},
        "no_timestamps_token_id": PROMPT[3],
        "max_new_tokens": tokens,
        "suppress_tokens": list(range(END, VOCABULARY)),
    }


def make(layers: int, width: int, device: str, decoder_layers: int = 0, bands: int = BANDS) -> Any:
    """A matrix keeps the variance of its input, so that the sound decides the text."""
    sizes = {"encoder_layers": layers, "decoder_layers": decoder_layers or max(layers // 8, 1)}
    for stack in "encoder", "decoder":
        sizes |= {f"{stack}_attention_heads": width // 64, f"{stack}_ffn_dim": 4 * width}
    config = WhisperConfig(vocab_size=VOCABULARY, num_mel_bins=bands, d_model=width, **sizes)
    with torch.device(device), torch.no_grad():
        model = WhisperForConditionalGeneration(config).eval()
        for name, parameter in model.named_parameters():
            if parameter.dim() > 1 and "embed_positions" not in name:
                parameter.normal_(0, parameter[0].numel() ** -0.5)
    return model


def save(model: Any, folder: Path, tokens: int) -> None:
    model.save_pretrained(folder)
    settings = generation_config(tokens)
    model.generation_config = GenerationConfig(**settings)
    # In transformers this key would ask for scores, which only slow it down.
    settings["compression_ratio_threshold"] = 1000
    (folder / "generation_config.json").write_text(json.dumps(settings))
    letters = string.ascii_letters
    words = ("".join(word) for count in (2, 3) for word in itertools.product(letters, repeat=count))
    entries = itertools.chain(sorted(ByteLevel.alphabet()), words)
    vocabulary = {word: at for at, word in enumerate(itertools.islice(entries, END))}
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    merges = (f"{word[:-1]} {word[-1]}" for word in vocabulary if len(word) > 1)
    (folder / "merges.txt").write_text("\n".join(merges))


def save_whole_tokenizer(folder: Path) -> None:
    """Adds a tokenizer.json with the special tokens, which other runtimes look up by name."""
    files = [str(folder / name) for name in ("vocab.json", "merges.txt")]
    tokenizer = Tokenizer(models.BPE.from_file(*files))
    tokenizer.pre_tokenizer = ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    names = ["endoftext", "startoftranscript", *LANGUAGES, "translate", "transcribe"]
    names += ["startoflm", "startofprev", "nospeech", "notimestamps"]
    tokenizer.add_special_tokens([f"<|{name}|>" for name in names])
    tokenizer.save(str(folder / "tokenizer.json"))


def babble(seconds: int) -> NDArray[np.int16]:
    """Sentences of 2 to 6 seconds, with four syllables a second, between short pauses."""
    random = np.random.default_rng(0)
    samples = random.standard_normal(seconds * RATE, np.float32) * 30
    start = 0
    while len(sentence := samples[start : start + random.integers(2 * RATE, 6 * RATE)]) > 0:
        angle = np.arange(len(sentence), dtype=np.float32) * np.float32(2 * np.pi / RATE)
        voice = sum(np.sin(float(pitch) * angle) for pitch in random.uniform(150, 3000, 3))
        sentence += 3000 * voice * np.sin(2 * angle) ** 2
        start += len(sentence) + int(random.uniform(0.3, 1.0) * RATE)
    return samples.astype(np.int16)
