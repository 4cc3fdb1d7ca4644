"""The worker of job-transcribe: a random large-v3-turbo, and an hour of generated sound.

Both sides are told the language, and write 100 tokens without timestamps for each window. Tenslet
cuts at the pauses, and so has more windows than transformers, which takes 30 seconds at a time.
"""

import copy
import functools
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import random_whisper
import tenslet as ts
import torch
import transformers
from children import Json, RowError, require_within
from job_worker import JobWorker, seconds_of, serve_job
from random_whisper import BANDS, END, PROMPT, RATE

WINDOWS = 120
TOKENS = 100
# Enough for two batches of the encoder, and some that make none.
CHECKED_CLIPS = 18
# How far a chosen token's logit may lie under the best one in float32. Logits have unit variance.
TOLERANCE = 5e-2
# The command is timed on this many more copies of the recording than one.
COPIES = 3


class Transcribe(JobWorker):
    def __init__(self, request: Json) -> None:
        super().__init__(request)
        windows = max(round(WINDOWS * request["scale"]), 2)
        # A scale under a tenth is for trying the benchmark out, and shrinks the model too.
        layers, width = (32, 1280) if request["scale"] >= 0.1 else (2, 64)
        self.units = 30 * windows
        self.sizes = [layers, width, self.units, TOKENS]
        self.exact = random_whisper.make(layers, width, self.peer_device)
        self.peer = copy.deepcopy(self.exact).to(self.peer_dtype)
        self.exact.load_state_dict(self.peer.state_dict())
        random_whisper.save(self.peer, self.model, TOKENS)
        self.extractor = transformers.WhisperFeatureExtractor(BANDS)

        integers = random_whisper.babble(self.units)
        self.samples = integers / np.float32(32768)
        self.recording = self.folder / "hour.raw"
        integers.tofile(self.recording)
        length = 20 * RATE
        starts = range(0, min(CHECKED_CLIPS, windows) * length, length)
        self.clips = [self.samples[start : start + length] for start in starts]
        self.clip_files = [self.folder / f"{start}.raw" for start in starts]
        for start, path in zip(starts, self.clip_files, strict=True):
            integers[start : start + length].tofile(path)

        # Both sides compile at once.
        with ThreadPoolExecutor() as threads:
            warming = threads.submit(self.transcribe_files, self.recording)
            self.peer_failure = self.compile_peer()
            self.require_whole([each["tokens"] for each in warming.result()[0]["segments"]])

    def transcribe_files(self, *arguments: str | Path) -> list[Json]:
        self.run("transcribe", "--json", "--raw", "--language=en", "--no-timestamps", *arguments)
        files: list[Json] = json.loads((self.folder / "printed").read_text())["files"]
        return files

    @functools.cached_property
    def loaded(self) -> Any:
        return ts.models.load(self.model, dtype=self.dtype, device=self.on)

    def transcribe_samples(self) -> Any:
        return self.loaded.transcribe(self.samples, language="en", timestamps=False)

    def features(self, clips: Any) -> Any:
        options = {"sampling_rate": RATE, "return_tensors": "pt", "device": self.peer_device}
        return self.extractor(clips, **options).input_features.to(self.peer_device)

    def require_whole(self, texts: list[list[int]]) -> None:
        if len(texts) < self.units // 30 or any(len(text) != TOKENS for text in texts):
            raise RowError(f"the recording did not give {TOKENS} tokens for each of its windows")

    def check(self, texts: list[list[int]]) -> Json:
        """Each clip is one window, all of whose tokens transformers must find likeliest."""
        ids = torch.tensor([PROMPT + text for text in texts], device=self.peer_device)
        logits = self.exact(self.features(self.clips), decoder_input_ids=ids).logits
        logits = logits[:, len(PROMPT) - 1 : -1, :END]
        difference = (logits.amax(2, True) - logits.gather(2, ids[:, len(PROMPT) :, None])).max()
        require_within("tokens", difference.item(), TOLERANCE)
        return {"difference": difference.item()}

    def check_command(self) -> Json:
        files = self.transcribe_files("--no-vad", *self.clip_files)
        return self.check([each["segments"][0]["tokens"] for each in files])

    def check_python(self) -> Json:
        self.require_whole([each.tokens for each in self.transcribe_samples().segments])
        options = {"language": "en", "timestamps": False, "vad": False}
        transcripts = self.loaded.transcribe_many(self.clips, **options)
        return self.check([each.segments[0].tokens for each in transcripts])

    @functools.cached_property
    def first_seconds(self) -> float:
        return min(seconds_of(lambda: self.transcribe_files(self.recording)) for _ in range(2))

    def time_command(self) -> Json:
        """What a further hour takes. The rest is the start, with its loading and tracing."""
        total = seconds_of(lambda: self.transcribe_files(*[self.recording] * (1 + COPIES)))
        seconds = (total - self.first_seconds) / COPIES
        if seconds <= 0:
            raise RowError("the job is too short to tell from the start of the process")
        return {"seconds": seconds, "start_us": 1e6 * (self.first_seconds - seconds)}

    def time_python(self) -> Json:
        return {"seconds": seconds_of(self.transcribe_samples)}

    def run_peer(self, cache: str | None) -> None:
        """All the windows are one batch, and their features are computed on the device."""
        features = self.features(self.samples.reshape(-1, 30 * RATE)).to(self.peer_dtype)
        options = {"language": "en", "task": "transcribe", "cache_implementation": cache}
        ids = self.peer.generate(features, force_unique_generate_call=True, **options)
        self.require_whole(ids[:, len(PROMPT) :].tolist())

    def compile_peer(self) -> Exception | None:
        """The encoder's layers share one compilation. A static cache has `generate` compile."""
        try:
            for layer in self.peer.model.encoder.layers:
                layer.compile()
            self.run_peer("static")
        except Exception as error:
            # Tenslet's own times are still worth having.
            return error
        return None

    def time_peer(self) -> Json:
        """Its best, whether that has the decoder compiled or not."""
        if self.peer_failure:
            raise self.peer_failure
        runs = (functools.partial(self.run_peer, cache) for cache in ("static", None) * 2)
        return {"seconds": min(map(seconds_of, runs))}


if __name__ == "__main__":
    serve_job(Transcribe)
