"""The hardware's limit for a row: the longer of the times that its operations and its bytes need.

Each ceiling is the best rate that either side reaches, in the same run, on work that suits it. The
operands are zeros, on which a card draws little power and so keeps its clocks.
"""

from children import Json


def probes_of(row: Json) -> dict[str, Json]:
    """The rows that measure this row's ceilings, by the figure that each limits."""
    is_cpu = row["on"] == "cpu"
    dtype = "float32" if is_cpu else row["dtype"]
    is_tf32 = row["tf32"] and dtype == "float32" and not is_cpu
    name, kind, sizes = "gemm-tf32" if is_tf32 else "gemm-8192", "linear", [8192, 8192, 8192]
    if is_cpu:
        sizes = [2048, 2048, 2048]
    elif row["kind"] in ("fp8_linear", "fp8_bert") and row["on"].startswith("cuda"):
        name, kind = "fp8-8192", "fp8_linear"
    elif dtype == "float32" and not is_tf32:
        sizes = [8192, 8192, 2048]

    def probe(name: str, kind: str, sizes: list[int], dtype: str, tf32: bool) -> Json:
        return {key: row[key] for key in ("on", "device", "compute_units")} | {
            "id": f"{name}:{'x'.join(map(str, sizes))}",
            "kind": kind,
            "sizes": sizes,
            "dtype": dtype,
            "tf32": tf32,
            "peer": "PyTorch",
            "is_probe": True,
        }

    return {
        "flops": probe(name, kind, sizes, dtype, is_tf32),
        "bytes": probe("memory-sum", "sum", [8192 if is_cpu else 32768, 8192], "float32", False),
    }


class Ceilings:
    def __init__(self, rows: list[Json]) -> None:
        # Hardware that is imitated has no limit worth the minutes that a probe would take on it.
        probes = (p for row in rows if not row["is_software"] for p in probes_of(row).values())
        self._probes = {self._key(probe): probe for probe in probes}

    @staticmethod
    def _key(probe: Json) -> tuple[str, ...]:
        return probe["id"], probe["on"], probe["dtype"]

    def probes(self) -> list[Json]:
        """To be measured like any other rows, before `annotate`."""
        return list(self._probes.values())

    def annotate(self, row: Json) -> None:
        """Adds the ceilings, which of them binds, and the share of that limit that is reached."""
        seconds = {}
        for figure, wanted in probes_of(row).items():
            probe = self._probes.get(self._key(wanted), {})
            times = [probe[key] for key in ("tenslet_us", "peer_us") if probe.get(key)]
            if not times:
                return
            rate = row[f"ceiling_{figure}_per_s"] = probe[figure] / min(times) * 1e6
            seconds[figure] = row[figure] / rate
        row["bound"] = "operations" if seconds["flops"] > seconds["bytes"] else "memory"
        row["share_of_limit"] = max(seconds.values()) * 1e6 / row["tenslet_us"]
