"""SmolLM2's real weights, and the tokenizers of the families that `Llama` serves."""

import json
import random
from pathlib import Path

import pytest
import torch
import transformers
from downloads import download
from samples import SENTENCES
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

LICENCE = (Path(__file__).parents[2] / "LICENSE").read_text()


def assert_same_tokenizer(probe, folder, kind=transformers.AutoTokenizer):
    theirs = kind.from_pretrained(folder)
    chance = random.Random(0)
    pieces = [*" \n\t'sS12.é中😀▁\u0301", "  ", "the", " work", *theirs.all_special_tokens]
    texts = [*SENTENCES, LICENCE]
    texts += ["".join(chance.choices(pieces, k=chance.randrange(12))) for _ in range(500)]
    ids = theirs(texts)["input_ids"]
    reply = probe("tokenize", model=folder, texts=texts, ids=ids)
    for text, ours, expected in zip(texts, reply["ids"], ids, strict=True):
        assert ours == expected, ascii(text)
    assert reply["texts"] == theirs.backend_tokenizer.decode_batch(ids)


def trained(pre_tokenizer, special, alphabet=()):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=900, special_tokens=special, initial_alphabet=list(alphabet), show_progress=False
    )
    backend.train_from_iterator([LICENCE, *SENTENCES[:6]], trainer)
    model = json.loads(backend.to_str())["model"]
    return {"vocab": model["vocab"], "merges": [tuple(merge) for merge in model["merges"]]}


def sentencepiece(*special):
    return trained(pre_tokenizers.Metaspace(), [*special, *(f"<0x{at:02X}>" for at in range(256))])


def llama():
    return transformers.LlamaTokenizer(**sentencepiece("<unk>", "<s>", "</s>"), add_bos_token=True)


def qwen():
    bytes_ = pre_tokenizers.ByteLevel
    words = trained(bytes_(add_prefix_space=False), ["<|endoftext|>"], bytes_.alphabet())
    return transformers.Qwen2Tokenizer(**words, extra_special_tokens=["<|im_end|>"])


def gemma():
    words = sentencepiece("<pad>", "<eos>", "<bos>", "<unk>", "<mask>")
    return transformers.GemmaTokenizer(**words, add_bos_token=True)


def phi():
    """As transformers 4 wrote Llama's, with a turn's end that swallows the spaces after it."""
    tokenizer = llama()
    backend = tokenizer.backend_tokenizer
    backend.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    backend.pre_tokenizer = None
    end = transformers.AddedToken("<|end|>", rstrip=True, normalized=False, special=True)
    tokenizer.add_special_tokens({"extra_special_tokens": [end]})
    return tokenizer


TOKENIZERS = {
    "llama": llama,
    "mistral": llama,
    "qwen2": qwen,
    "qwen3": qwen,
    "gemma3_text": gemma,
    "phi3": phi,
}


@pytest.mark.parametrize("family", TOKENIZERS)
def test_each_familys_tokenizer(probe, family, tmp_path):
    TOKENIZERS[family]().save_pretrained(tmp_path)
    transformers.AutoConfig.for_model(family).save_pretrained(tmp_path)
    assert_same_tokenizer(probe, tmp_path)


@pytest.fixture(scope="module")
def smollm2():
    return download(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        ["*config.json", "tokenizer.json", "model.safetensors"],
    )


@pytest.fixture(scope="module")
def answer(smollm2):
    """A prompt in the chat template, and transformers' greedy answer to it."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm2)
    messages = [{"role": "user", "content": "Tell me a long story about a lighthouse keeper."}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    inputs = tokenizer(prompt, return_tensors="pt")
    model = transformers.AutoModelForCausalLM.from_pretrained(smollm2, dtype=torch.float32)
    text = model.generate(**inputs, max_new_tokens=64, do_sample=False)
    return prompt, text[0, inputs["input_ids"].size(1) :].tolist()


@pytest.mark.other_checkpoints
def test_smollm2s_token_ids(probe, smollm2):
    # AutoTokenizer puts GPT-2's stages in place of the file's, and so does not split digits.
    assert_same_tokenizer(probe, smollm2, transformers.PreTrainedTokenizerFast)


@pytest.mark.other_checkpoints
def test_smollm2s_greedy_tokens(tenslet, smollm2, answer, device):
    prompt, expected = answer
    assert len(expected) == 64
    arguments = ["--model", smollm2, "--prompt", prompt, "--max-tokens", "64", "--temperature", "0"]
    assert (
        tenslet("generate", "--device", device, "--dtype", "f32", *arguments)["tokens"] == expected
    )
