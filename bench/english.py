"""English for real models to read and to hear, and how far a transcript is from it."""

import io
import random
import re
import subprocess
import wave
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

# Debian and Ubuntu have it.
TEXT = Path("/usr/share/common-licenses/GPL-3")
RATE = 16_000


def read(path: Path = TEXT) -> str:
    return " ".join(path.read_text("utf-8-sig").split())


def sentences(text: str) -> list[str]:
    return [part for part in re.split(r"(?<=[.;:]) ", text) if 20 < len(part) < 600]


def excerpts(text: str, count: int, shortest: int, longest: int) -> list[str]:
    """Runs of between that many words, the same every time."""
    draw = random.Random(0)
    words = text.split()
    starts = (draw.randrange(len(words) - longest) for _ in range(count))
    return [" ".join(words[at : at + draw.randint(shortest, longest)]) for at in starts]


def speak(text: str) -> NDArray[np.float32]:
    """In espeak-ng's voice, at 16 kHz."""
    command = ["espeak-ng", "-v", "en-us", "-s", "150", "--stdin", "--stdout"]
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=True)
    with wave.open(io.BytesIO(done.stdout)) as sound:
        samples = np.frombuffer(sound.readframes(sound.getnframes()), "<i2") / 32768
        count = len(samples) * RATE // sound.getframerate()
    return np.asarray(np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples), np.float32)


def words_of(text: str) -> list[str]:
    return re.findall(r"[a-z0-9']+", text.lower())


def word_error_rate(reference: str, heard: str) -> float:
    """The words that were changed, added or dropped, as a share of the reference's."""
    wanted = words_of(reference)
    distances = list(range(len(wanted) + 1))
    for word in words_of(heard):
        above, distances = distances, [distances[0] + 1]
        for at, other in enumerate(wanted):
            distances.append(min(above[at] + (word != other), above[at + 1] + 1, distances[at] + 1))
    return distances[-1] / len(wanted)
