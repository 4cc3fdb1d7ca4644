"""Rows as compare.py prints them."""

import statistics

from children import Json

WORST_SHOWN = 10


def ratio_of(row: Json) -> float | None:
    """The peer's time over Tenslet's."""
    return row["peer_us"] / row["tenslet_us"] if row.get("peer_us") and row["tenslet_us"] else None


def peer_of(row: Json) -> str:
    return ", ".join(row[key] for key in ("peer", "mode") if key in row)


def sizes_of(row: Json) -> str:
    return "x".join(map(str, row["sizes"]))


def is_sweep(row: Json) -> bool:
    return bool(row["id"].startswith("sweep-"))


def has_odd_pitch(row: Json) -> bool:
    """Whether a product has rows that are not multiples of 16 bytes, which slows cuBLAS."""
    return "attention" not in row["kind"] and any(size % 8 for size in row["sizes"][-2:])


def summary(message: str) -> str:
    return " ".join(message.split())[:300]


def line(*cells: str) -> str:
    return "{:<32} {:>11} {:>11} {:>6} {:>6} {:>8} {:>8}  {}".format(*cells)


HEADINGS = line("id", "Tenslet us", "peer us", "ratio", "target", "of limit", "error", "peer")


def describe_load(load: Json) -> str:
    return (
        "{clients:>3} at once: {rate:,.0f} tokens a second. Median and 99th percentile in ms: first"
        " token {first_ms[0]:.1f}, {first_ms[1]:.1f}; between tokens {between_ms[0]:.2f},"
        " {between_ms[1]:.2f}. The load generator took {busy:.0%} of a core"
    ).format(**load)


def format_row(row: Json) -> str:
    if "error" in row:
        return f"{row['id']:<32} FAILED  {summary(row['error'])}"
    if row["kind"] == "startup":
        ours, theirs, limit = (
            f"{row[key]:.4g} {row['unit']}" if row[key] else "-"
            for key in ("tenslet_value", "peer_value", "limit")
        )
        return f"{row['id']:<32} {ours:>11} {theirs:>11}  at most {limit:<9} {row['what']}"
    ratio = ratio_of(row)
    peer = peer_of(row) if ratio else "-"
    if "peer_absent" in row:
        peer = f"{row['peer_absent']} is absent"
    if is_sweep(row):
        peer += f" ({row['kind']} {sizes_of(row)})"
    if row["kind"] == "wide":
        peer += f" ({sizes_of(row)})"
    if "rate" in row:
        target = f" of {row['target_rate']:,}" if row["target_rate"] else ""
        peer += f" ({row['rate']:,.0f} {row.get('unit', 'tokens')} a second{target})"
    if row["kind"] == "serving":
        peer += "".join(f"\n    {describe_load(load)}" for load in row["loads"])
        peer += f"\n    One client gets {row['share_of_generate']:.1%} of generate's rate"
    return line(
        row["id"],
        f"{row['tenslet_us']:.1f}",
        f"{row['peer_us']:.1f}" if ratio else "-",
        f"{ratio:.2f}" if ratio else "-",
        f"{row['target']:.2f}" if row["target"] else "-",
        f"{row['share_of_limit']:.0%}" if "share_of_limit" in row else "-",
        f"{row['difference']:.1e}",
        f"FAILED  {summary(row['peer_error'])}" if "peer_error" in row else peer,
    )


def sweep_groups(rows: list[Json]) -> dict[str, list[tuple[float, Json]]]:
    """The sweep's rows that have ratios, worst first: all of them, and then each sort apart."""
    pairs = [(ratio, row) for row in rows if is_sweep(row) and (ratio := ratio_of(row))]
    pairs.sort(key=lambda pair: pair[0])
    products = [pair for pair in pairs if "attention" not in pair[1]["kind"]]
    groups = {
        "All": pairs,
        "Products, n and k multiples of 8": [p for p in products if not has_odd_pitch(p[1])],
        "Other products": [pair for pair in products if has_odd_pitch(pair[1])],
        "Attention": [pair for pair in pairs if "attention" in pair[1]["kind"]],
    }
    return {name: group for name, group in groups.items() if group}


def mean_ratio(group: list[tuple[float, Json]]) -> float:
    return statistics.geometric_mean(ratio for ratio, _ in group)


def format_sweep(rows: list[Json]) -> str:
    """Empty if no row of the sweep has a ratio."""
    groups = sweep_groups(rows)
    if not groups:
        return ""
    lines = ["", "The sweep's worst:", *(format_row(row) for _, row in groups["All"][:WORST_SHOWN])]
    lines += ["", f"{'':<34} {'shapes':>6} {'worst':>6} {'geometric mean':>15}"]
    for name, group in groups.items():
        lines.append(f"{name:<34} {len(group):>6} {group[0][0]:>6.2f} {mean_ratio(group):>15.2f}")
    if missing := sum(map(is_sweep, rows)) - len(groups["All"]):
        lines.append(f"{missing} more have no ratio.")
    return "\n".join(lines) + "\n"
