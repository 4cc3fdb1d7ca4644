"""Llamas of the real sizes with random weights, as GGUF files that llama.cpp opens too.

Every layer has the same values, so a file is quick to make and a check needs only one layer.
"""

import itertools
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

HEADS = 32
KV_HEADS = 8
VOCABULARY = 128_256
ROPE_BASE = 500_000.0
EPSILON = 1e-5

# By type: where a block's float16 scales lie, and their sizes for weights of unit variance.
SCALES = {
    Type.Q4_0: {0: 1 / 4.6},
    Type.Q4_K: {0: 1 / 258, 2: 7.5 / 258},
    Type.Q6_K: {208: 1 / 1367},
}


@dataclass(frozen=True)
class Llama:
    layers: int
    width: int
    hidden: int
    is_tied: bool
    # "bf16", "f16", "q4_0" or "q4_k_m".
    precision: str

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of a layer's tensors, and then of the others."""
        width, kv_width = self.width, self.width // HEADS * KV_HEADS
        return {
            "attn_norm": (width,),
            "attn_q": (width, width),
            "attn_k": (kv_width, width),
            "attn_v": (kv_width, width),
            "attn_output": (width, width),
            "ffn_norm": (width,),
            "ffn_gate": (self.hidden, width),
            "ffn_up": (self.hidden, width),
            "ffn_down": (width, self.hidden),
            "token_embd": (VOCABULARY, width),
            "output_norm": (width,),
        } | ({} if self.is_tied else {"output": (VOCABULARY, width)})

    def type_of(self, name: str, layer: int = 0) -> Type:
        if name.endswith("norm"):
            return Type.F32
        if self.precision != "q4_k_m":
            return Type[self.precision.upper()]
        # Q4_K_M spends more bits on the head, and on two matrices of half the layers.
        eighth = self.layers // 8
        is_favoured = layer < eighth or layer >= 7 * eighth or (layer - eighth) % 3 == 2
        is_wide = name == "output" or (is_favoured and name in ("attn_v", "ffn_down"))
        return Type.Q6_K if is_wide else Type.Q4_K

    def stored(self, name: str, kind: Type) -> NDArray[Any]:
        """A tensor as the file holds it. A matrix keeps the variance of its input."""
        shape = self.shapes()[name]
        random = np.random.default_rng(zlib.crc32(name.encode()))
        if kind == Type.F32:
            return 1 + random.standard_normal(shape, np.float32) / 8
        deviation = shape[1] ** -0.5
        if kind in (Type.BF16, Type.F16):
            # A prime number of values, repeated, gives every row others.
            values = random.standard_normal(1_000_003, np.float32) * np.float32(deviation)
            halves = values.view(np.uint16)[1::2] if kind == Type.BF16 else values.astype("f2")
            return np.resize(halves, shape).view(np.uint8)
        length, size = gguf.GGML_QUANT_SIZES[kind]
        blocks = random.integers(0, 256, (shape[0] * shape[1] // length, size), np.uint8)
        signs = random.choice(np.array([-1, 1], np.float32), (len(blocks), 1))
        for at, scale in SCALES[kind].items():
            blocks[:, at : at + 2] = (signs * scale * deviation).astype(np.float16).view(np.uint8)
        return blocks.reshape(shape[0], -1)

    def write(self, path: Path) -> None:
        writer = gguf.GGUFWriter(path, "llama")
        writer.add_block_count(self.layers)
        writer.add_context_length(131_072)
        writer.add_embedding_length(self.width)
        writer.add_feed_forward_length(self.hidden)
        writer.add_head_count(HEADS)
        writer.add_head_count_kv(KV_HEADS)
        writer.add_rope_freq_base(ROPE_BASE)
        writer.add_rope_dimension_count(self.width // HEADS)
        writer.add_layer_norm_rms_eps(EPSILON)
        writer.add_vocab_size(VOCABULARY)
        add_tokenizer(writer)
        for name in self.shapes():
            is_layers = name.startswith(("attn", "ffn"))
            kinds = [self.type_of(name, layer) for layer in range(self.layers if is_layers else 1)]
            stored = {kind: self.stored(name, kind) for kind in set(kinds)}
            for layer, kind in enumerate(kinds):
                start = f"blk.{layer}." if is_layers else ""
                writer.add_tensor(f"{start}{name}.weight", stored[kind], raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


def add_tokenizer(writer: gguf.GGUFWriter) -> None:
    """Byte-level BPE over short strings of letters, with about as many merges as Llama 3's."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = [chr(code) for code in (*printable, *range(256, 512 - len(printable)))]
    letters = [letter for letter in tokens if letter.isascii() and letter.isalpha()]
    words = ("".join(word) for count in (2, 3) for word in itertools.product(letters, repeat=count))
    tokens += itertools.islice(words, VOCABULARY - len(tokens) - 2)
    merges = [f"{word[:at]} {word[at:]}" for word in tokens for at in range(1, len(word))]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("llama-bpe")
    writer.add_token_list([*tokens, "<|begin_of_text|>", "<|end_of_text|>"])
    writer.add_token_types([gguf.TokenType.NORMAL] * len(tokens) + [gguf.TokenType.CONTROL] * 2)
    writer.add_token_merges(merges)
    writer.add_bos_token_id(VOCABULARY - 2)
    writer.add_eos_token_id(VOCABULARY - 1)


MODELS = {
    f"{size}-{precision}": Llama(*sizes, precision)
    for size, sizes in {"1b": (16, 2048, 8192, True), "8b": (32, 4096, 14336, False)}.items()
    for precision in ("bf16", "f16", "q4_0", "q4_k_m")
}
