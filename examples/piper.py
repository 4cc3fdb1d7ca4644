"""Turns phoneme ids into a WAV file with a Piper voice.

    python examples/piper.py en_US-ljspeech-medium.onnx hello.wav [ID...]

The voice's .onnx.json file lies beside it, and has the id of each phoneme. Without ids, it says
"Hello, world".
"""

import argparse
import json
import wave
from pathlib import Path

import numpy as np
import tenslet as ts

HELLO_WORLD = "həlˈoʊ, wˈɜːld."

parser = argparse.ArgumentParser(description="Turns phoneme ids into a WAV file.")
parser.add_argument("voice", type=Path)
parser.add_argument("out", type=Path)
parser.add_argument("ids", type=int, nargs="*")
arguments = parser.parse_args()

settings = json.loads(Path(f"{arguments.voice}.json").read_text(encoding="utf-8-sig"))
# Piper marks the start and the end, and puts a pad after each phoneme.
phonemes = "_".join(f"^{HELLO_WORLD}$")
ids = arguments.ids or [settings["phoneme_id_map"][phoneme][0] for phoneme in phonemes]
scales = [settings["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]

voice = ts.onnx.load(arguments.voice)
inputs = {"input": [ids], "input_lengths": [len(ids)], "scales": np.array(scales, np.float32)}
if settings["num_speakers"] > 1:
    inputs["sid"] = [0]
with ts.no_grad():
    samples = voice(inputs)["output"].numpy().ravel()

rate = settings["audio"]["sample_rate"]
with wave.open(str(arguments.out), "wb") as sound:
    sound.setnchannels(1)
    sound.setsampwidth(2)
    sound.setframerate(rate)
    sound.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
print(f"Wrote {len(samples) / rate:.2f} seconds to {arguments.out}")
