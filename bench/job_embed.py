"""The worker of the job-embed rows: a random BERT, and texts in a language that is made up."""

import functools
import itertools
import random
import statistics
import string
from dataclasses import dataclass
from typing import Any

import numpy as np
import random_bert
import tenslet as ts
from children import Json, require_within
from job_worker import JobWorker, seconds_of, serve_job
from numpy.typing import NDArray
from sentence_transformers import SentenceTransformer


@dataclass(frozen=True)
class Shape:
    width: int
    layers: int
    # The mean length of a text, and how many there are.
    tokens: int
    texts: int


SHAPES = {
    "job-embed-minilm": Shape(384, 6, 30, 350_000),
    "job-embed-bert": Shape(768, 12, 130, 28_000),
}
ENDINGS = 2000
# The file repeats these many, of which the peer embeds each once.
DISTINCT_TEXTS = 10_000
CHECKED_TEXTS = 64
# Of a vector of length one, in half precision. Two different texts are ten times as far apart.
TOLERANCE = 1e-2


def made_up_words(draw: random.Random, count: int, longest: int) -> list[str]:
    words: dict[str, None] = {}
    while len(words) < count:
        words["".join(draw.choices(string.ascii_lowercase, k=draw.randint(2, longest)))] = None
    return list(words)


class Embed(JobWorker):
    def __init__(self, request: Json) -> None:
        super().__init__(request)
        shape = SHAPES[request["id"]]
        draw = random.Random(0)
        endings = made_up_words(draw, ENDINGS, 4)
        room = random_bert.VOCABULARY - len(random_bert.BASIC_TOKENS) - ENDINGS
        words = made_up_words(draw, room, 8)
        tokens = [*words, *(f"##{ending}" for ending in endings)]
        random_bert.save(self.model, shape.width, shape.layers, tokens)

        # As in English, words follow Zipf's law, and some are split into pieces.
        weights = list(itertools.accumulate(1 / (rank + 3) for rank in range(len(words))))

        def text() -> str:
            length = round(draw.uniform(0.4, 1.6) * (shape.tokens - 3) / 1.2)
            drawn = draw.choices(words, cum_weights=weights, k=length)
            tails = draw.choices(["", ",", draw.choice(endings)], [84, 6, 10], k=length)
            return " ".join(map(str.__add__, drawn, tails)).capitalize() + "."

        count = max(round(shape.texts * request["scale"]), 2)
        self.distinct = [text() for _ in range(min(count, DISTINCT_TEXTS))]
        self.texts = list(itertools.islice(itertools.cycle(self.distinct), count))
        (self.folder / "texts.txt").write_text("\n".join(self.texts) + "\n")

        self.peer = SentenceTransformer(str(self.model), device=self.peer_device)
        lengths = [len(ids) for ids in self.peer.tokenizer(self.distinct)["input_ids"]]
        self.units = sum(itertools.islice(itertools.cycle(lengths), count))
        self.peer_share = sum(lengths) / self.units
        self.sizes = [count, round(self.units / count)]
        self.checked = sorted({count - 1, *draw.sample(range(count), min(count, CHECKED_TEXTS))})
        self.expected = self.peer.encode([self.texts[at] for at in self.checked])

    @functools.cached_property
    def loaded(self) -> Any:
        return ts.models.load(self.model, dtype=self.dtype, device=self.on)

    def embed_file(self) -> None:
        self.run("embed", "--file", self.folder / "texts.txt", "--out", self.folder / "out.npy")

    def check(self, vectors: NDArray[Any]) -> Json:
        difference = float(np.linalg.norm(vectors[self.checked] - self.expected, axis=1).max())
        require_within("vectors", difference, TOLERANCE)
        return {"difference": difference}

    def check_command(self) -> Json:
        self.embed_file()
        return self.check(np.load(self.folder / "out.npy", mmap_mode="r"))

    def check_python(self) -> Json:
        return self.check(np.from_dlpack(self.loaded.embed(self.texts)))

    def time_command(self) -> Json:
        (self.folder / "out.npy").unlink()
        return self.without_start(self.embed_file, lambda: self.run("embed", self.texts[0]))

    def time_python(self) -> Json:
        return {"seconds": seconds_of(lambda: self.loaded.embed(self.texts))}

    def time_peer(self) -> Json:
        self.peer.to(self.peer_dtype)
        self.peer.encode(self.distinct[:1024], batch_size=256)
        seconds = seconds_of(lambda: self.peer.encode(self.distinct, batch_size=256))
        return {"seconds": seconds / self.peer_share}

    def latency(self) -> Json:
        """Texts of ten words, each another."""
        short = [" ".join(text.split()[:10]) for text in self.distinct[:1000]]
        for _ in range(2):
            times = [seconds_of(functools.partial(self.loaded.embed, [text])) for text in short]
        return {"us": 1e6 * statistics.median(times)}


if __name__ == "__main__":
    serve_job(Embed)
