"""The rows cpu-transcribe and cpu-onnx-piper, which hear and speak."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import english
import numpy as np
import random_whisper
import tenslet as ts
import torch
import transformers
from children import Json, RowError, require_within
from huggingface_hub import hf_hub_download
from job_worker import onnx_session, seconds_of
from random_whisper import END, PROMPT, RATE

WHISPER = "openai/whisper-base"
# About two minutes of speech, or else that much generated sound with this many tokens to a window.
SPOKEN_WORDS = 280
SECONDS = 120
TOKENS = 100
# Of the words that were spoken. In float32, whisper-base gets about a tenth of espeak-ng's wrong.
MOST_WORD_ERRORS = 0.25
# With random weights: how far a chosen token's logit may lie under the best one in float32. Logits
# have unit variance.
LOGIT_TOLERANCE = 0.25

VOICES = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# "The quick brown fox jumps over the lazy dog, and then runs back into the forest."
PHONEMES = (
    "ðə kwˈɪk bɹˈaʊn fˈɒks dʒˈʌmps ˌəʊvə ðə lˈeɪzi dˈɒɡ, and ðˈɛn ɹˈʌnz bˈak ˌɪntʊ ðə fˈɒɹɪst."  # noqa: RUF001
)
# As a share of the largest sample.
SAMPLE_TOLERANCE = 5e-3


class Transcribe:
    """Both sides are told the language, and decode greedily without timestamps."""

    def __init__(self, request: Json) -> None:
        self.scratch = Path(request["folder"])
        self.is_random = request["is_random"]
        self.model_name = "whisper-base" + ", random weights" * self.is_random
        if self.is_random:
            self.source = str(self.scratch / "whisper")
            torch.manual_seed(0)
            self.exact = random_whisper.make(6, 512, "cpu", decoder_layers=6, bands=80)
            random_whisper.save(self.exact, Path(self.source), TOKENS)
            seconds = max(round(SECONDS * request["scale"] / 30), 1) * 30
            self.samples: Any = random_whisper.babble(seconds) / np.float32(32768)
        else:
            self.source = WHISPER
            prose = english.read().partition("Preamble")[2].split()
            self.spoken = " ".join(prose[: round(SPOKEN_WORDS * request["scale"])])
            self.samples = english.speak(self.spoken)
        self.model: Any = ts.models.load(self.source, dtype=ts.int8, device="cpu")
        self.units = len(self.samples) / RATE
        self.sizes = [round(self.units)]

    def run(self) -> Any:
        return self.model.transcribe(self.samples, language="en", timestamps=False)

    def check(self) -> float:
        if not self.is_random:
            return self.check_words("words", self.run().text)
        clip = self.samples[: 20 * RATE]
        (segment,) = self.model.transcribe(
            clip, language="en", timestamps=False, vad=False
        ).segments
        features = transformers.WhisperFeatureExtractor()(clip, sampling_rate=RATE).input_features
        ids = torch.tensor([PROMPT + segment.tokens])
        logits = self.exact(torch.tensor(np.array(features)), decoder_input_ids=ids).logits
        logits = logits[:, len(PROMPT) - 1 : -1, :END]
        shortfall = logits.amax(2, True) - logits.gather(2, ids[:, len(PROMPT) :, None])
        require_within("tokens", shortfall.max().item(), LOGIT_TOLERANCE)
        return float(shortfall.max())

    def check_words(self, what: str, heard: str) -> float:
        errors = english.word_error_rate(self.spoken, heard)
        require_within(what, errors, MOST_WORD_ERRORS)
        return errors

    def convert(self) -> str:
        """To CTranslate2's format."""
        from ctranslate2.converters import TransformersConverter

        source = Path(self.source)
        if self.is_random:
            random_whisper.save_whole_tokenizer(source)
        else:
            source = Path(hf_hub_download(WHISPER, "tokenizer.json")).parent
        converter = TransformersConverter(str(source), copy_files=["tokenizer.json"])
        return str(converter.convert(str(self.scratch / "ctranslate2"), quantization="int8"))

    def make_peer(self, threads: int) -> Callable[[], object]:
        """The faster of a window at a time, and batches of eight."""
        from faster_whisper import BatchedInferencePipeline, WhisperModel

        model = WhisperModel(self.convert(), "cpu", compute_type="int8", cpu_threads=threads)
        options: Json = {"language": "en", "beam_size": 1, "temperature": 0}
        options |= {"without_timestamps": True, "condition_on_previous_text": False}
        if self.is_random:
            # CTranslate2 stops one short of half the length, which counts the prompt.
            options |= {
                "max_new_tokens": 2 * (TOKENS + 1) - len(PROMPT),
                "no_speech_threshold": None,
            }
            options["suppress_tokens"] = list(range(END, random_whisper.VOCABULARY))
        starts = range(0, int(self.units), 30)
        clips = [{"start": start, "end": min(start + 30, self.units)} for start in starts]

        def run(transcribe: Callable[..., Any], **more: object) -> list[Any]:
            return list(transcribe(self.samples, **options, **more)[0])

        batched = BatchedInferencePipeline(model).transcribe
        ways = [
            functools.partial(run, model.transcribe),
            functools.partial(run, batched, clip_timestamps=clips, batch_size=8),
        ]
        segments = ways[1]()
        if not self.is_random:
            self.check_words("words of the peer", " ".join(each.text for each in segments))
        elif [len(each.tokens) for each in segments] != [TOKENS] * len(clips):
            raise RowError(f"the peer did not give {TOKENS} tokens for each window")
        return min(ways, key=seconds_of)


class Piper:
    """One sentence, without noise, so that both sides give the same sound."""

    def __init__(self, request: Json) -> None:
        self.path = request["voice"] or hf_hub_download(VOICES, VOICE)
        settings = (
            f"{self.path}.json" if request["voice"] else hf_hub_download(VOICES, f"{VOICE}.json")
        )
        voice = json.loads(Path(settings).read_text(encoding="utf-8-sig"))
        self.model_name = f"Piper, {Path(self.path).stem}"
        phonemes = "_".join(f"^{PHONEMES[: round(len(PHONEMES) * request['scale'])]}$")
        ids = [voice["phoneme_id_map"][phoneme][0] for phoneme in phonemes]
        self.feed = {
            "input": np.array([ids]),
            "input_lengths": np.array([len(ids)]),
            "scales": np.array([0, 1, 0], np.float32),
        }
        self.model = ts.onnx.load(self.path, device="cpu")
        self.sizes = [len(ids), self.run().size]
        self.units = self.sizes[1] / voice["audio"]["sample_rate"]

    def run(self) -> Any:
        with ts.no_grad():
            return self.model(self.feed)["output"].numpy()

    def check(self) -> float:
        (expected,) = self.make_peer(1)()
        if (samples := self.run()).shape != expected.shape:
            raise RowError(f"the sound is {samples.shape}, and ONNX Runtime's {expected.shape}")
        difference = float(np.abs(samples - expected).max() / np.abs(expected).max())
        require_within("sound", difference, SAMPLE_TOLERANCE)
        return difference

    def make_peer(self, threads: int) -> Callable[[], Any]:
        return functools.partial(onnx_session(self.path, threads).run, None, self.feed)
