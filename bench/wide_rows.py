"""The rows of the wide sweep: everyday work from every family of operations.

A row's function serves both libraries. It is given `f`, which has the library's functions, and then
the inputs. Those are written as shapes, with spaces between them. An axis is a number, the name of
a size, or a product of these. Values are normal, and get gradients, unless a suffix says otherwise:

    :last    the same, with the channels last in memory
    :unit    uniform in [0, 1)
    :signed  uniform in [-1, 1)
    :sorted  uniform in [-1, 1), and ascending
    :mask    bool
    :NAME    int64, below the size of that name

Each word of `variants` is one row. It has a dtype, then "-small" if the first size is a 64th as
large, and then "-back" if the backward pass follows the forward one.
"""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Function = Callable[..., Any]

LEAST_RATIO = 0.8
DTYPES = {"bf16": "bfloat16", "f32": "float32", "i64": "int64"}
SMALL_DIVISOR = 64
# A size is drawn from between this many times less than is written, and as many times more.
SPREAD = 1.25


@dataclass(frozen=True)
class Work:
    name: str
    function: Function
    inputs: str
    sizes: dict[str, int]
    variants: str
    target: float = LEAST_RATIO
    # Its sizes are these for every seed.
    is_pinned: bool = False
    # Given `nn` and the sizes, makes a module, which the function then gets in place of `f`.
    module: Function | None = None
    # Where several answers are right: given the first input and the results, what all agree on.
    invariant: Function | None = None


@dataclass(frozen=True)
class Row:
    work: Work
    variant: str

    @property
    def dtype(self) -> str:
        return DTYPES[self.variant.split("-")[0]]

    @property
    def has_backward(self) -> bool:
        return self.variant.endswith("-back")

    def draw_sizes(self, seed: int, scale: float) -> dict[str, int]:
        """The first, a batch, may be any number. The others stay multiples of 8 if they are."""
        generator = random.Random(f"{self.work.name} {self.variant} {seed}")
        sizes: dict[str, int] = {}
        for name, written in self.work.sizes.items():
            size = (
                written * scale * SPREAD ** (generator.uniform(-1, 1) * (not self.work.is_pinned))
            )
            if not sizes:
                sizes[name] = max(1, round(size / SMALL_DIVISOR ** ("small" in self.variant)))
            elif written % 8 == 0 and size >= 8:
                sizes[name] = 8 * round(size / 8)
            else:
                sizes[name] = max(3, round(size))
        return sizes

    def inputs(self, sizes: dict[str, int]) -> list[tuple[list[int], str]]:
        """The shape and the suffix of each."""

        def length(axis: str) -> int:
            return math.prod(sizes.get(factor) or int(factor) for factor in axis.split("*"))

        parts = [text.partition(":") for text in self.work.inputs.split()]
        return [([length(axis) for axis in axes.split(",")], suffix) for axes, _, suffix in parts]


def named_values(x: Any, values: Any, indices: Any, *gradients: Any) -> list[Any]:
    """Equal elements may come in any order."""
    return [values, x.gather(-1, indices.long()), *gradients]


def kept_values(x: Any, y: Any) -> list[Any]:
    """Dropout of a tenth may take any elements."""
    return [y.where(y != 0, x / 0.9), ((y == 0).double().mean() - 0.1).abs() < 4 / y.numel() ** 0.5]


def rotate(f: Any, x: Any, cos: Any, sin: Any) -> Any:
    """RoPE, as transformers writes it."""
    first, second = x.chunk(2, -1)
    return x * cos + f.cat([-second, first], -1) * sin


TOKENS = {"n": 16384, "d": 768}
LOGITS = {"n": 1024, "v": 32000}
LOOKUP = {"n": 16384, "d": 768, "v": 8192}
HEADS = {"b": 8, "t": 512}
IMAGES = {"b": 64, "c": 128, "h": 28}
# As in a diffusion U-Net, whose norms have 32 groups.
LATENTS = {"b": 8, "c": 10, "h": 64}
STEPS = {"b": 64, "t": 32, "d": 512}

QKV = "b,12,t,64 " * 3
DECODING = "b,32,1,128 b,8,t,128 b,8,t,128"

# fmt: off
WORK = [
    # Products
    Work("linear", lambda f, x, w, b: f.linear(x, w, b), "n,d 4*d,d 4*d", {"n": 4096, "d": 768},
         "bf16 bf16-small bf16-back f32-back"),
    Work("linear-128", lambda f, x, w, b: f.linear(x, w, b), "n,d d,d d", {"n": 128, "d": 768},
         "f32", is_pinned=True),
    Work("swiglu", lambda f, x, g, u: f.silu(f.linear(x, g)) * f.linear(x, u), "n,d 3*d,d 3*d,d",
         {"n": 4096, "d": 1024}, "bf16 bf16-small-back"),
    Work("bmm", lambda f, a, b: a @ b, "b,m,k b,k,m", {"b": 128, "m": 256, "k": 64}, "bf16 f32"),
    Work("einsum", lambda f, q, r: f.einsum("bhwc,hkc->bhwk", q, r), "b,h,h,c h,h,c",
         {"b": 300, "h": 14, "c": 64}, "bf16"),

    # Attention
    Work("attention-causal", lambda f, q, k, v: f.attention(q, k, v, causal=True), QKV, HEADS,
         "bf16 bf16-small bf16-back"),
    Work("attention", lambda f, q, k, v: f.attention(q, k, v), QKV, HEADS, "f32", is_pinned=True),
    Work("attention-bias", lambda f, q, k, v, bias: f.attention(q, k, v, bias), QKV + "1,12,t,t",
         HEADS, "bf16", is_pinned=True),
    Work("attention-cross", lambda f, q, k, v: f.attention(q, k, v), "b,8,t,40 " + "b,8,77,40 " * 2,
         {"b": 8, "t": 4096}, "bf16"),
    *(Work(f"attention-gqa-{batch}", lambda f, q, k, v: f.attention(q, k, v), DECODING,
           {"b": batch, "t": keys}, "bf16", is_pinned=True)
      for batch, keys in ((1, 32768), (32, 2048), (128, 1024))),

    # Convolution
    Work("conv", lambda f, x, w, b: f.conv2d(x, w, b, 1, 1), "b,c,h,h:last c,c,3,3:last c", IMAGES,
         "bf16 bf16-small bf16-back"),
    Work("conv-nchw", lambda f, x, w: f.conv2d(x, w, None, 1, 1), "b,c,h,h c,c,3,3", IMAGES,
         "f32", is_pinned=True),
    Work("conv-grouped", lambda f, x, w: f.conv2d(x, w, None, 1, 1, 1, 32),
         "b,256,h,h:last 256,8,3,3:last", {"b": 64, "h": 28}, "bf16", is_pinned=True),
    Work("conv-depthwise", lambda f, x, w: f.conv2d(x, w, None, 1, 3, 1, x.shape[1]),
         "b,c,h,h:last c,1,7,7", IMAGES, "bf16"),
    Work("conv1d", lambda f, x, w, b: f.conv1d(x, w, b, 2, 1), "b,c,t c,c,3 c",
         {"b": 8, "c": 384, "t": 3000}, "bf16"),
    Work("conv3d", lambda f, x, w: f.conv3d(x, w, None, 1, 1), "b,c,h,h,h c,c,3,3,3",
         {"b": 2, "c": 64, "h": 28}, "bf16"),
    Work("conv-transposed", lambda f, x, w, b: f.conv_transpose2d(x, w, b, 2, 1),
         "b,c,h,h:last c,c,4,4:last c", IMAGES, "bf16 bf16-back f32-small", target=1),
    Work("conv-transposed1d", lambda f, x, w, b: f.conv_transpose1d(x, w, b, 8, 4),
         "b,2*c,t 2*c,c,16 c", {"b": 8, "c": 128, "t": 1024}, "bf16", target=1),

    # Pools and resampling
    Work("max-pool", lambda f, x: f.max_pool2d(x, 3, 2, 1), "b,c,2*h,2*h:last", IMAGES,
         "bf16 f32-back"),
    Work("adaptive-pool", lambda f, x: f.adaptive_avg_pool2d(x, 6), "b,c,h,h", IMAGES, "bf16"),
    Work("nearest", lambda f, x: f.interpolate(x, scale_factor=2), "b,c,h,h:last", IMAGES,
         "bf16 bf16-back"),
    Work("bilinear", lambda f, x: f.interpolate(x, scale_factor=2, mode="bilinear"), "b,c,h,h:last",
         IMAGES, "bf16 f32-small-back"),
    Work("bicubic", lambda f, x: f.interpolate(x, scale_factor=1.5, mode="bicubic"), "b,3,h,h",
         {"b": 32, "h": 224}, "f32"),
    Work("grid-sample", lambda f, x, grid: f.grid_sample(x, grid, align_corners=False),
         "b,c,h,h b,h,h,2:signed", IMAGES, "f32"),
    Work("pixel-shuffle", lambda f, x: f.pixel_shuffle(x, 2).contiguous(), "b,4*c,h,h", IMAGES,
         "bf16"),

    # Norms and softmax
    Work("layer-norm", lambda f, x, w, b: f.layer_norm(x, w.shape, w, b), "n,d d d", TOKENS,
         "bf16 f32-small bf16-back"),
    Work("rms-norm", lambda f, x, w: f.rms_norm(x, w.shape, w, 1e-6), "n,d d", TOKENS, "f32-back"),
    Work("batch-norm", lambda f, x, w, b: f.batch_norm(x, None, None, w, b, True),
         "b,c,h,h:last c c", IMAGES, "f32-back"),
    Work("group-norm", lambda f, x, w, b: f.group_norm(x, 32, w, b), "b,32*c,h,h 32*c 32*c",
         LATENTS, "bf16 f32-small bf16-back", target=1),
    Work("group-norm-nhwc", lambda f, x, w, b: f.group_norm(x, 32, w, b),
         "b,32*c,h,h:last 32*c 32*c", LATENTS, "bf16 f32-back", target=1),
    Work("instance-norm", lambda f, x: f.instance_norm(x), "b,c,h,h", IMAGES, "f32"),
    Work("normalize", lambda f, x: f.normalize(x), "n,d", TOKENS, "f32-small-back"),
    Work("softmax", lambda f, x: x.softmax(-1), "n,d", TOKENS, "bf16 f32-back"),
    Work("softmax-channels", lambda f, x: x.log_softmax(1), "b,c,h,h", IMAGES, "f32"),

    # Elements
    Work("add", lambda f, a, b: a + b, "n,d d", TOKENS, "bf16 f32-small"),
    Work("gelu", lambda f, x: f.gelu(x), "n,d", TOKENS, "bf16-back"),
    Work("mish", lambda f, x: f.mish(x), "n,d", TOKENS, "bf16 f32-small-back"),
    Work("glu", lambda f, x: f.glu(x), "n,2*d", TOKENS, "bf16-back"),
    Work("atan2", lambda f, y, x: f.atan2(y, x), "n,d n,d", TOKENS, "f32"),
    Work("rope", rotate, "b,12,t,128 t,128:signed t,128:signed", HEADS, "bf16"),
    Work("masked-fill", lambda f, x, mask: x.masked_fill(mask, -9), "n,d n,d:mask", TOKENS, "bf16"),
    Work("dropout", lambda f, x: f.dropout(x, 0.1), "n,d", TOKENS, "bf16", invariant=kept_values),
    Work("hash", lambda f, ids: (ids * 2654435761 ^ ids >> 3) % 1000003, "n,d:v", LOOKUP, "i64"),

    # Reductions and scans
    Work("sum-3", lambda f, x: x.sum(-1), "n,3", {"n": 4 << 20}, "f32", is_pinned=True),
    Work("mean-columns", lambda f, x: x.mean(0), "n,d", TOKENS, "bf16 f32-small"),
    Work("var", lambda f, x: x.var(-1), "n,d", TOKENS, "f32 bf16-back"),
    Work("logsumexp", lambda f, x: x.logsumexp(-1), "n,v", LOGITS, "bf16"),
    Work("argmax", lambda f, x: x.argmax(-1), "n,v", LOGITS, "f32-small"),
    Work("any", lambda f, x: (x > 3).any(-1), "n,d", TOKENS, "bf16"),
    Work("cumsum", lambda f, x: x.cumsum(-1), "n,v", LOGITS, "f32 f32-small-back"),
    Work("cumsum-columns", lambda f, x: x.cumsum(0), "n,d", {"n": 2048, "d": 4096}, "f32"),

    # Sorting
    Work("sort", lambda f, x: x.sort(-1), "n,d", TOKENS, "bf16 f32 f32-small",
         target=1, invariant=named_values),
    Work("sort-logits", lambda f, x: x.sort(-1, True), "n,v", {"n": 64, "v": 128000},
         "f32 bf16-small", target=1, invariant=named_values),
    Work("sort-flat", lambda f, x: x.sort(-1), "n", {"n": 4 << 20}, "f32",
         target=1, invariant=named_values),
    Work("topk", lambda f, x: x.topk(min(50, x.shape[-1])), "n,v", LOGITS, "bf16 f32 f32-small",
         target=1, invariant=named_values),
    Work("topk-experts", lambda f, x: x.topk(8), "n,64", {"n": 16384}, "bf16 f32-small-back",
         target=1, invariant=named_values),
    Work("searchsorted", lambda f, edges, x: f.searchsorted(edges, x), "v:sorted n,d", LOOKUP,
         "f32"),

    # Indexing
    Work("embedding", lambda f, table, ids: f.embedding(ids, table), "v,d n:v", LOOKUP,
         "bf16 f32-back"),
    Work("subscript", lambda f, x, ids: x[:, ids], "d,v n:v", LOOKUP, "bf16"),
    Work("gather", lambda f, x, ids: x.gather(1, ids), "n,d n,64:d", TOKENS, "f32-small-back"),
    Work("index-add", lambda f, x, ids, rows: x.index_add(0, ids, rows), "v,d n:v n,d", LOOKUP,
         "f32"),
    Work("scatter-add", lambda f, x, ids, y: x.scatter_add(1, ids, y), "n,d n,64:d n,64", TOKENS,
         "f32"),

    # Shapes
    Work("concat-16", lambda f, *parts: f.cat(parts, 1), "n,d " * 16, {"n": 4096, "d": 512}, "bf16",
         is_pinned=True),
    Work("stack", lambda f, *parts: f.stack(parts), "n,d " * 3, TOKENS, "f32-small"),
    Work("transpose", lambda f, x: x.mT.contiguous(), "n,d", TOKENS, "bf16"),
    Work("pad", lambda f, x: f.pad(x, (1, 1, 1, 1), "reflect"), "b,c,h,h", IMAGES, "bf16 f32-back"),
    Work("roll", lambda f, x: x.roll((-3, -3), (1, 2)), "b,h,h,c", IMAGES, "bf16"),
    Work("repeat-interleave", lambda f, x: x.repeat_interleave(4, 1), "b,8,t,128", HEADS, "bf16"),
    Work("tril", lambda f, x: x.tril(), "b,t,t", HEADS, "f32"),

    # Losses
    Work("cross-entropy", lambda f, x, ids: f.cross_entropy(x, ids), "n,v n:v", LOGITS,
         "bf16-back f32-small"),
    Work("label-smoothing", lambda f, x, ids: f.cross_entropy(x, ids, label_smoothing=0.1),
         "n,v n:v", {"n": 1024, "v": 1000}, "f32-back"),
    Work("bce", lambda f, x, y: f.binary_cross_entropy_with_logits(x, y), "n,d n,d:unit", TOKENS,
         "f32-back"),
    Work("smooth-l1", lambda f, x, y: f.smooth_l1_loss(x, y), "n,d n,d:unit", TOKENS, "bf16"),

    # Recurrent layers
    Work("lstm", lambda lstm, x: lstm(x)[0], "t,b,d", STEPS, "bf16 f32 f32-small bf16-back",
         target=1, module=lambda nn, d, **_: nn.LSTM(d, d)),
    Work("gru", lambda gru, x: gru(x)[0], "t,b,d", STEPS, "f32-back",
         module=lambda nn, d, **_: nn.GRU(d, d)),
]
# fmt: on

ROWS = {
    f"wide-{work.name}-{variant}": Row(work, variant)
    for work in WORK
    for variant in work.variants.split()
}
