"""The README's chart: a pair of bars for each whole job, Tenslet's and its peer's."""

from xml.sax.saxutils import escape

import tables
from children import Json

# By row id, the job and its sizes. Each is a row whose peer is the fastest that was run.
JOBS = {
    "decode-8b-q4": ("Generate one answer", "Llama 8B, 4 bits"),
    "decode-8b-64": ("Generate 64 answers at once", "Llama 8B, bfloat16"),
    "prefill-8b": ("Prefill a 2,048-token prompt", "Llama 8B, bfloat16"),
    "job-embed-bert": ("Embed a file of texts", "BERT-base, float16"),
    "job-classify": ("Classify a folder of JPEGs", "ResNet-50, float16"),
    "job-transcribe": ("Transcribe an hour of sound", "Whisper large-v3-turbo, float16"),
    "train-gpt2": ("Train a language model", "GPT-2 124M, bfloat16"),
    "train-1b": ("Fine-tune all weights", "Llama 1B, bfloat16"),
    "train-8b-lora": ("Fine-tune with LoRA", "Llama 8B, bfloat16"),
}
TITLE = "Whole jobs, beside the fastest peer that ran on the same card"
VULKAN_NOTE = "llama.cpp ran as its Vulkan build. Its CUDA build decodes faster than that."

WIDTH, MARGIN, TOP, PITCH = 860, 16, 66, 48
BARS_LEFT, LONGEST_BAR, FIGURES_LEFT = 244, 220, 548
GREY, BLUE, ORANGE = "#59636e", "#0969da", "#bc4c00"


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {style}>{escape(words)}</text>'


def bar(y: int, share: float, colour: str) -> str:
    length = share * LONGEST_BAR
    return f'<rect x="{BARS_LEFT}" y="{y}" width="{length:.1f}" height="15" fill="{colour}"/>'


def figures(row: Json) -> tuple[str, str]:
    """Tenslet's rate and the peer's or, for a row that has no rate, their times."""
    if rate := row.get("rate"):
        peer_rate = rate * row["tenslet_us"] / row["peer_us"]
        return f"{rate:,.0f} {row.get('unit', 'tokens')} a second", f"{peer_rate:,.0f}"
    return f"{row['tenslet_us'] / 1000:,.1f} ms a step", f"{row['peer_us'] / 1000:,.1f} ms"


def job_parts(row: Json, y: int) -> list[str]:
    """A job that failed keeps its line, so that the chart hides no loss."""
    job, sizes = JOBS[row["id"]]
    parts = [
        text(MARGIN, y + 12, job, 'font-weight="600"'),
        text(MARGIN, y + 29, sizes, f'fill="{GREY}"'),
    ]
    ratio = tables.ratio_of(row)
    if ratio is None:
        failure = "Tenslet failed" if "error" in row else "No peer ran"
        return [*parts, text(BARS_LEFT, y + 21, failure, f'fill="{ORANGE}"')]
    ours, theirs = figures(row)
    colour = ORANGE if ratio < 1 else BLUE
    ratio_style = f'text-anchor="end" font-size="15" font-weight="600" fill="{colour}"'
    return [
        *parts,
        bar(y, min(ratio, 1), colour),
        bar(y + 17, min(1 / ratio, 1), "#afb8c1"),
        text(FIGURES_LEFT, y + 12, f"Tenslet: {ours}"),
        text(FIGURES_LEFT, y + 29, f"{tables.peer_of(row)}: {theirs}", f'fill="{GREY}"'),
        text(FIGURES_LEFT - 14, y + 21, f"{ratio:.2f}×", ratio_style),
    ]


def draw(rows: list[Json]) -> str | None:
    """The chart as SVG, or None if the rows hold none of its jobs."""
    by_id = {row["id"]: row for row in rows}
    jobs = [by_id[name] for name in JOBS if name in by_id]
    if not jobs:
        return None
    devices = " and ".join(sorted({row["device"] for row in jobs if "device" in row}))
    parts = [
        text(MARGIN, 28, TITLE, 'font-size="16" font-weight="600"'),
        text(MARGIN, 48, f"{devices}, random weights. Longer is faster.", f'fill="{GREY}"'),
    ]
    for at, row in enumerate(jobs):
        parts += job_parts(row, TOP + at * PITCH)
    height = TOP + len(jobs) * PITCH
    if any(tables.peer_of(row) == "llama.cpp, Vulkan" for row in jobs):
        parts.append(text(MARGIN, height + 8, VULKAN_NOTE, f'fill="{GREY}"'))
        height += 24
    opening = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" role="img"'
        f' width="{WIDTH}" font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">',
        f"<title>{TITLE}</title>",
        # A background of its own keeps it legible on a dark page.
        '<rect width="100%" height="100%" rx="6" fill="#ffffff"/>',
    ]
    return "\n".join([*opening, *parts, "</svg>\n"])
