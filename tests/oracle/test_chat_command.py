"""`tenslet chat` and `tenslet generate`, through pipes and at a terminal, against transformers."""

import json
import os
import pty
import re
import select
import shutil
import subprocess

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, normalizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

CONTROL = ["<s>", "<|system|>", "<|user|>", "<|assistant|>", "<|end|>"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
WORDS = ["▁", *(f"▁{first}{second}" for first in "abcdefgh" for second in "abcdefgh")]
VOCABULARY = {token: number for number, token in enumerate(CONTROL + BYTES + WORDS)}
TEMPLATE = (
    "<s>{% for message in messages %}<|{{ message.role }}|>{{ message.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
CONTEXT = 256
GREEDY = ["--temperature", "0", "--max-tokens", "6"]


class Llama:
    """A tiny random model, with a tokenizer of SentencePiece's kind."""

    def __init__(self, folder):
        self.folder = folder
        backend = Tokenizer(models.BPE(VOCABULARY, [], byte_fallback=True))
        backend.normalizer = normalizers.Replace(" ", "▁")
        stages = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        backend.decoder = decoders.Sequence([*stages, decoders.Strip(" ", 1, 0)])
        backend.add_special_tokens(CONTROL)
        self.tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=TEMPLATE)
        self.tokenizer.save_pretrained(folder)
        config = LlamaConfig(
            vocab_size=len(VOCABULARY),
            hidden_size=64,
            intermediate_size=96,
            num_hidden_layers=2,
            num_attention_heads=4,
            num_key_value_heads=2,
            max_position_embeddings=CONTEXT,
            initializer_range=0.3,
            bos_token_id=VOCABULARY["<s>"],
            eos_token_id=VOCABULARY["<|end|>"],
        )
        torch.manual_seed(0)
        self.model = LlamaForCausalLM(config).eval()
        self.model.save_pretrained(folder)

    def continuation(self, ids, **settings):
        prompt = torch.tensor([ids])
        mask = torch.ones_like(prompt)
        text = self.model.generate(prompt, attention_mask=mask, max_new_tokens=6, **settings)
        return text[0, len(ids) :].tolist()

    def answer(self, messages):
        text = self.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True
        )
        return self.continuation(self.tokenizer.encode(text))

    def decode(self, ids):
        return self.tokenizer.backend_tokenizer.decode(ids)

    def limited_to(self, tokens, folder, context=CONTEXT):
        """A copy that generates no other tokens."""
        shutil.copytree(self.folder, folder)
        others = [number for token, number in VOCABULARY.items() if token not in tokens]
        (folder / "generation_config.json").write_text(json.dumps({"suppress_tokens": others}))
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(
            json.dumps(config | {"max_position_embeddings": context})
        )
        return folder


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return Llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture
def run(build, llama):
    def run_command(command, *arguments, model=llama.folder, text=b""):
        words = [build / "bin/tenslet", command, "--device", "cpu", "-m", model, *arguments]
        return subprocess.run(words, input=text, capture_output=True, timeout=120, check=False)

    return run_command


def whole_characters_of(ids):
    spellings = [b""] * len(CONTROL) + [bytes([byte]) for byte in range(256)]
    spellings += [word.replace("▁", " ").encode() for word in WORDS]
    return b"".join(spellings[token] for token in ids).decode(errors="ignore").removeprefix(" ")


def turns_of(outcome):
    return json.loads(outcome.stdout)["turns"]


def tokens_of(outcome):
    return [turn["tokens"] for turn in turns_of(outcome)]


class Terminal:
    """`tenslet chat` on a pseudo-terminal of its own, which turns Ctrl-C into its signal."""

    def __init__(self, build, model, *arguments):
        self.screen, device = pty.openpty()
        command = [build / "bin/tenslet", "chat", "--device", "cpu", "-m", model, *arguments]
        streams = {"stdin": device, "stdout": device, "stderr": device}
        self.process = subprocess.Popen(["setsid", "--ctty", *command], **streams)
        os.close(device)
        self.unread = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.screen)

    def type(self, keys):
        os.write(self.screen, keys)

    def expect(self, pattern):
        """What the screen shows up to the end of a match."""
        while not (found := re.search(pattern, self.unread)):
            assert select.select([self.screen], [], [], 120)[0], self.unread
            self.unread += os.read(self.screen, 1 << 16)
        shown, self.unread = self.unread[: found.end()], self.unread[found.end() :]
        return shown


def test_a_conversation_equals_transformers_and_keeps_its_cache(tenslet, llama, device):
    system, questions = "Be brief. " * 7, ["A café?", "And then?"]
    options = ["--device", device, "-m", llama.folder, "--system", system, *GREEDY]
    script = "\n".join([*questions, "/clear", questions[0], "/exit", "unread"])
    *turns, afresh = tenslet("chat", *options, input=script.encode())["turns"]

    messages = [{"role": "system", "content": system}]
    for question, turn in zip(questions, turns, strict=True):
        messages.append({"role": "user", "content": question})
        assert turn["tokens"] == llama.answer(messages)
        assert turn["text"].replace("\ufffd", "") == whole_characters_of(turn["tokens"])
        messages.append({"role": "assistant", "content": turn["text"]})
    assert [turn["reused_tokens"] for turn in turns] == [0, 64]
    assert afresh["tokens"] == turns[0]["tokens"]
    once = tenslet("generate", "--chat", "--prompt", questions[0], *options)
    assert once == {"tokens": afresh["tokens"], "text": afresh["text"]}


def test_a_pipe_gets_the_answers_alone(run):
    expected = turns_of(run("chat", "--json", *GREEDY, text=b"one\ntwo\n"))
    outcome = run("chat", *GREEDY, text=b"one\ntwo\n")
    assert outcome.stdout.decode() == "".join(turn["text"] + "\n" for turn in expected)
    assert outcome.stderr.count(b"tokens a second") == 2


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_messages_are_the_same_from_any_editor(run, end):
    text = b"\xef\xbb\xbfone\\\n\\\ntwo\n\n  \nthree".replace(b"\n", end)
    turns = turns_of(run("chat", "--json", *GREEDY, text=text))
    assert [turn["message"] for turn in turns] == ["one\n\ntwo", "three"]


def test_a_control_token_in_a_message_stays_text(run):
    text = b"<|end|>\n/clear\nletters\n"
    spelled, plain = turns_of(run("chat", "--json", *GREEDY, text=text))
    assert spelled["prompt_tokens"] == plain["prompt_tokens"]


@pytest.mark.parametrize(
    ("message", "cause"), [(b"x" * CONTEXT, b"context of 256"), (b"caf\xe9", b"not valid UTF-8")]
)
def test_a_refused_message_leaves_the_conversation_as_it_was(run, message, cause):
    outcome = run("chat", "--json", *GREEDY, text=b"one\n" + message + b"\ntwo\n")
    assert outcome.returncode == 1
    assert cause in outcome.stderr
    assert tokens_of(outcome) == tokens_of(run("chat", "--json", *GREEDY, text=b"one\ntwo\n"))


def test_an_answer_that_fills_the_context_says_so(run, llama, tmp_path):
    model = llama.limited_to(WORDS, tmp_path / "endless", context=24)
    assert b"end of the context; context 24 of 24" in run("chat", model=model, text=b"a").stderr
    assert b"was cut" in run("generate", "--chat", "-p", "a", model=model).stderr
    refused = run("generate", "-p", "a" * 20, "-n", "5", model=model)
    assert (refused.returncode, refused.stdout) == (1, b"")


@pytest.mark.parametrize("prompt", ["one two", "café", "one "])
def test_a_continuation_is_spelled_as_it_follows_its_prompt(run, llama, tmp_path, prompt):
    arguments = ["generate", "--prompt", prompt, *GREEDY]
    model = llama.limited_to(WORDS, tmp_path / "words")
    reply = json.loads(run(*arguments, "--json", model=model).stdout)
    whole = llama.decode(llama.tokenizer.encode(prompt) + reply["tokens"])
    assert prompt + reply["text"] == whole
    assert run(*arguments, model=model).stdout.decode() == whole + "\n"


def test_sampling_options_reach_the_model(run, llama):
    def generate(*options):
        outcome = run("generate", "--json", "--prompt", "abab", "--seed", "1", *options)
        return json.loads(outcome.stdout)["tokens"]

    ids = llama.tokenizer.encode("abab")
    assert generate("-n", "6") == generate("-n", "6") != llama.continuation(ids)
    assert generate("-n", "6", "--min-p", "1") == llama.continuation(ids)
    repeated = llama.continuation(ids, repetition_penalty=0.1)
    assert generate(*GREEDY, "--repetition-penalty", "0.1") == repeated != llama.continuation(ids)


def test_penalties_count_a_token_once_or_each_time(run, llama, tmp_path):
    model = llama.limited_to(WORDS[1:4], tmp_path / "three")

    def counts(option):
        options = ["--temperature", "0", "-n", "60", option, "1000"]
        tokens = json.loads(run("generate", "--json", *options, model=model).stdout)["tokens"]
        assert len(set(tokens[:3])) == 3
        return {tokens.count(token) for token in tokens}

    assert counts("--frequency-penalty") == {20} != counts("--presence-penalty")


def test_quantized_weights_and_cache_change_some_tokens(run):
    def generate(*options):
        outcome = run("generate", "--json", "-p", "abab", "--temperature", "0", *options)
        return json.loads(outcome.stdout)["tokens"]

    exact = generate()
    for options in (["--quantize", "q8_0"], ["--quantize", "Q4_0"], ["--cache-dtype", "fp8"]):
        assert generate(*options) != exact


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["chat", "--quantize", "q4_k"], 2, b"q4_0 or q8_0"),
        (["chat", "--cache-dtype", "int8"], 2, b"takes fp8"),
        (["chat", "--min-p", "2"], 1, b"min-p"),
        (["chat", "--max-tokens", "-1"], 1, b"--max-tokens"),
        (["chat"], 1, b"chat template"),
        (["generate", "--chat", "-p", "a"], 1, b"chat template"),
        (["generate", "--chat"], 2, b"needs --prompt"),
        (["generate", "--system", "a"], 2, b"needs --chat"),
    ],
)
def test_mistakes_are_found_before_the_weights(run, llama, tmp_path, arguments, code, cause):
    for name in ("config.json", "tokenizer.json"):
        shutil.copy(llama.folder / name, tmp_path)
    outcome = run(*arguments, model=tmp_path)
    assert (outcome.returncode, outcome.stdout) == (code, b"")
    assert cause in outcome.stderr


def test_ctrl_c_stops_an_answer_and_ctrl_d_the_program(build, llama, tmp_path):
    model = llama.limited_to(["▁ab"], tmp_path / "endless", context=1 << 20)
    with Terminal(build, model) as terminal:
        for _ in range(2):
            terminal.expect(rb"\n> ")
            terminal.type(b"Go on\n")
            terminal.expect(rb"ab ab ab")
            terminal.type(b"\x03")
            terminal.expect(rb"\[stopped after \d+ tokens, [\d.]+ tokens a second\]")
        terminal.expect(rb"\n> ")
        terminal.type(b"dropped\x03")
        terminal.expect(rb"Ctrl-D ends the conversation.\s+> ")
        terminal.type(b"\x04")
        assert terminal.process.wait(120) == 0


def test_a_terminal_is_safe_from_the_model_and_takes_a_paste_whole(build, llama, tmp_path):
    model = llama.limited_to(["<0x1B>"], tmp_path / "escapes")
    with Terminal(build, model, "--max-tokens", "2") as terminal:
        terminal.expect(rb"\n> ")
        terminal.type(b"one\ntwo\n")
        shown = terminal.expect(rb"context \d+ of")
        assert rb"\x1B\x1B" in shown
        assert b"\x1b" not in shown
        # Four control tokens, both lines with their break, and the answer.
        assert shown.endswith(b"context 13 of")
        terminal.expect(rb"\n> ")
        terminal.type(b"x" * 5000 + b"\n")
        terminal.expect(rb"a terminal cuts a line at 4095 bytes")
