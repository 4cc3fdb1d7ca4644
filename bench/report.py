#!/usr/bin/env python3
"""Writes the tables of docs/performance.md, and the README's chart, from runs of compare.py.

Under each heading that it knows, the page's tables are replaced and its prose is kept. A heading
that the page lacks is added before "Method".
"""

import argparse
import json
import re
import statistics
import sys
from pathlib import Path

import chart
import tables
from children import Json
from wide import MEAN_TARGET
from wide_rows import LEAST_RATIO

DOCS = Path(__file__).resolve().parents[1] / "docs"

MODELS = "Whole models"
LANGUAGE = "Language models"
SERVING = "Serving"
JOBS = "Other jobs"
CPU_JOBS = "Jobs on the CPU"
FINETUNING = "Fine-tuning"
SWEEP = "Random shapes"
WIDE = "Everyday operations"
STARTUP = "Start-up, overhead and size"
WEBGPU_JOBS = ("webgpu-decode", "webgpu-prefill")
# A row goes under the first heading that lists the start of its id.
SECTIONS = {
    LANGUAGE: ("decode-1b", "decode-8b", "decode-gpt2-job", "prefill-", *WEBGPU_JOBS),
    SERVING: ("serve-",),
    JOBS: ("job-",),
    CPU_JOBS: ("cpu-embed", "cpu-transcribe", "cpu-onnx", "cpu-decode", "cpu-prefill"),
    FINETUNING: ("train-1b", "train-8b"),
    "FP8": ("fp8-", "encoder-bert-32-fp8"),
    MODELS: ("encoder-", "resnet-", "train-gpt2", "train-resnet", "decode-"),
    "Exported models": ("onnx-",),
    "Decoding steps": ("step-",),
    "Matrix products": ("gemm-", "train-gemm"),
    "Quantized products": ("q4-",),
    "Attention": ("attention-", "train-attention"),
    "Convolution": ("conv-",),
    "Memory-bound kernels and optimizers": ("memory-", "train-adamw", "train-rmsprop"),
    "WebGPU on the same card, and the CPU": ("webgpu-", "cpu-"),
    SWEEP: ("sweep-",),
    WIDE: ("wide-",),
    STARTUP: ("startup-",),
    "Other rows": ("",),
}
CEILINGS = "The hardware's limit"
SWEEP_MEAN_TARGET = 0.95


def section_of(row: Json) -> str:
    return next(name for name, starts in SECTIONS.items() if row["id"].startswith(starts))


def table(headings: str, lines: list[list[str]]) -> str:
    """Headings are joined by |, and one that ends in : has its column set to the right."""
    names = headings.split("|")
    rule = "".join("--:|" if name.endswith(":") else "---|" for name in names)
    cells = [[name.removesuffix(":") for name in names], *lines]
    text = [f"| {' | '.join(cell.replace('|', '&#124;') for cell in line)} |\n" for line in cells]
    return f"{text[0]}|{rule}\n{''.join(text[1:])}"


def number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 1000 else f"{value:.1f}"


def against(ratio: float | None, target: float | None) -> str:
    if ratio is None:
        return ""
    return f"**{ratio:.2f}**" if target and round(ratio, 2) < target else f"{ratio:.2f}"


def rate_against(rate: float | None, target: float | None) -> str:
    if not rate:
        return "**failed**"
    return f"**{rate:,.0f}**" if rate < (target or 0) else f"{rate:,.0f}"


def timed_table(rows: list[Json]) -> str:
    def cells(row: Json) -> list[str]:
        share = f"{row['share_of_limit']:.0%}, {row['bound']}" if "share_of_limit" in row else ""
        return [
            f"{row['id']}, {row['kind'].replace('_', ' ')}" if tables.is_sweep(row) else row["id"],
            tables.sizes_of(row),
            "**failed**" if "error" in row else number(row["tenslet_us"]),
            tables.peer_of(row),
            "failed" if "peer_error" in row else number(row["peer_us"]),
            against(tables.ratio_of(row), row["target"]),
            f"{row['target']:.2f}" if row["target"] else "",
            share,
        ]

    headings = "Row|Sizes|Tenslet, us:|Peer|Peer, us:|Ratio:|Target:|Of the limit"
    return table(headings, [cells(row) for row in rows])


def sweep_tables(rows: list[Json]) -> list[str]:
    groups = tables.sweep_groups(rows)
    lines = [
        [
            name,
            str(len(group)),
            against(group[0][0], group[0][1]["target"]),
            against(tables.mean_ratio(group), SWEEP_MEAN_TARGET),
        ]
        for name, group in groups.items()
    ]
    failed = [row for row in rows if tables.ratio_of(row) is None]
    worst = [row for _, row in groups.get("All", [])[: tables.WORST_SHOWN]]
    return [table("Shapes|Count:|Worst ratio:|Geometric mean:", lines), timed_table(failed + worst)]


def wide_tables(rows: list[Json]) -> list[str]:
    ranked = sorted(rows, key=lambda row: tables.ratio_of(row) or 0)
    ratios = [ratio for row in ranked if (ratio := tables.ratio_of(row))]
    worst = timed_table(ranked[: tables.WORST_SHOWN])
    if not ratios:
        return [worst]
    mean = statistics.geometric_mean(ratios)
    line = [str(len(ratios)), against(ratios[0], LEAST_RATIO), against(mean, MEAN_TARGET)]
    return [table("Rows:|Worst ratio:|Geometric mean:", [line]), worst]


def startup_table(rows: list[Json], *, has_peer: bool = True) -> str:
    def cells(row: Json) -> list[str]:
        ours, theirs, limit = (
            f"{value:,.{0 if value >= 100 else 2}f} {row['unit']}" if value else ""
            for value in map(row.get, ("tenslet_value", "peer_value", "limit"))
        )
        if "error" in row:
            ours = "**failed**"
        elif row["limit"] and row["tenslet_value"] > row["limit"]:
            ours = f"**{ours}**"
        return [row["what"], ours, *[theirs] * has_peer, limit]

    return table(f"What|Tenslet:|{'PyTorch:|' * has_peer}At most:", [cells(row) for row in rows])


def job_tables(rows: list[Json], rate_heading: str) -> list[str]:
    def cells(row: Json) -> list[str]:
        ratio, rate, least = tables.ratio_of(row), row.get("rate"), row["target_rate"]
        theirs = f"{rate / ratio:,.0f}" if rate and ratio else ""
        if "peer_error" in row or "peer_absent" in row:
            theirs = "failed" if "peer_error" in row else "absent"
        return [
            row["id"],
            ", ".join([row["model"], tables.sizes_of(row), *filter(None, [row.get("unit")])]),
            rate_against(rate, least),
            tables.peer_of(row) if theirs else "",
            theirs,
            against(ratio, row["target"]),
            f"{least:,}" if least else f"{row['target']:.2f}",
        ]

    headings = f"Row|Model and sizes|{rate_heading}:|Peer|Peer's:|Ratio:|Target:"
    jobs = [cells(row) for row in rows if row["kind"] != "startup"]
    limits = [row for row in rows if row["kind"] == "startup"]
    return [table(headings, jobs), *([startup_table(limits, has_peer=False)] if limits else [])]


def cpu_job_tables(rows: list[Json]) -> list[str]:
    """One for each processor."""
    return [
        job_tables([row for row in rows if row["device"] == name], f"A second on {name}")[0]
        for name in dict.fromkeys(row["device"] for row in rows)
    ]


def serving_tables(rows: list[Json]) -> list[str]:
    rates = [
        [
            row["id"],
            f"{row['model']}, {tables.sizes_of(row)}",
            rate_against(row.get("rate"), row["target_rate"]),
            f"{row['target_rate']:,}",
            f"{row['share_of_generate']:.0%}" if "share_of_generate" in row else "",
        ]
        for row in rows
    ]
    latencies = [
        [
            row["id"],
            str(load["clients"]),
            *map(number, [load["rate"], *load["first_ms"], *load["between_ms"]]),
        ]
        for row in rows
        for load in row.get("loads", [])
    ]
    percentiles = "First token, ms:|Its 99th percentile:|Between tokens, ms:|Its 99th percentile:"
    return [
        table("Row|Model and sizes|Tokens a second:|Target:|One client, of `generate`:", rates),
        table(f"Row|Clients:|Tokens a second:|{percentiles}", latencies),
    ]


def ceilings_table(rows: list[Json]) -> str:
    lines = {}
    for row in filter(lambda row: "share_of_limit" in row, rows):
        is_fp8 = row["kind"] in ("fp8_linear", "fp8_bert")
        precision = "FP8" if is_fp8 else "TF32" if row["tf32"] else row["dtype"]
        lines[row["on"], precision] = [
            f"{row['device']} ({row['on']})",
            precision,
            number(row["ceiling_flops_per_s"] / 1e12),
            number(row["ceiling_bytes_per_s"] / 1e9),
        ]
    return table("Device|Products in|TFLOP/s:|GB/s:", list(lines.values())) if lines else ""


def with_tables(page: str, heading: str, new: list[str]) -> str:
    """They take the place of the section's first table, and its others go."""
    text = "\n".join(new)
    found = re.search(rf"^## {re.escape(heading)}\n(.*?)(?=^## |\Z)", page, re.M | re.S)
    if not found:
        method = re.search(r"^## Method\n", page, re.M)
        at = method.start() if method else len(page)
        return f"{page[:at].rstrip()}\n\n## {heading}\n\n{text}\n{page[at:]}"
    before, *after = re.split(r"(?:^\|.*\n)+", found[1].rstrip() + "\n", flags=re.M)
    parts = [part.strip() for part in (before, text, *after) if part.strip()]
    return page[: found.start(1)] + "\n" + "\n\n".join(parts) + "\n\n" + page[found.end(1) :]


def write_page(page: str, rows: list[Json]) -> str:
    for heading in SECTIONS:
        own = [row for row in rows if section_of(row) == heading]
        if not own:
            if f"## {heading}\n" in page:
                print(
                    f"The run has no rows for '{heading}', which is left as it is.", file=sys.stderr
                )
        elif heading == SWEEP:
            page = with_tables(page, heading, sweep_tables(own))
        elif heading == WIDE:
            page = with_tables(page, heading, wide_tables(own))
        elif heading in (LANGUAGE, FINETUNING):
            page = with_tables(page, heading, job_tables(own, "Tokens a second"))
        elif heading == JOBS:
            page = with_tables(page, heading, job_tables(own, "A second"))
        elif heading == CPU_JOBS:
            page = with_tables(page, heading, cpu_job_tables(own))
        elif heading == SERVING:
            page = with_tables(page, heading, serving_tables(own))
        else:
            make = startup_table if heading == STARTUP else timed_table
            page = with_tables(page, heading, [make(own)])
    if ceilings := ceilings_table(rows):
        page = with_tables(page, CEILINGS, [ceilings])
    return page.rstrip() + "\n"


def read_runs(files: list[Path]) -> list[Json]:
    """A later file's row takes the place of an earlier one that has the same id, unless they are
    jobs on different processors."""

    def key(row: Json) -> tuple[str, str]:
        return row["id"], row["device"] if section_of(row) == CPU_JOBS else ""

    rows = {}
    for file in files:
        try:
            rows.update({key(row): row for row in json.loads(file.read_bytes())})
        except (ValueError, KeyError, TypeError) as error:
            sys.exit(f"report.py: {file} is not a run of compare.py ({error!r})")
    return list(rows.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "runs", type=Path, nargs="+", help="what compare.py --json wrote; later rows win, by id"
    )
    parser.add_argument("--page", type=Path, default=DOCS / "performance.md")
    parser.add_argument("--chart", type=Path, default=DOCS / "speed.svg")
    options = parser.parse_args()
    try:
        rows = read_runs(options.runs)
        page = write_page(options.page.read_text(encoding="utf-8"), rows)
        picture = chart.draw(rows)
        options.page.write_text(page, encoding="utf-8")
        if picture:
            options.chart.write_text(picture, encoding="utf-8")
    except OSError as error:
        sys.exit(f"report.py: {error}")
    except (ValueError, KeyError, TypeError) as error:
        sys.exit(f"report.py: one of the files is not a run of compare.py ({error!r})")


if __name__ == "__main__":
    main()
