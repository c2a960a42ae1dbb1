"""Tables and a chart of the benchmark's measurements."""

import csv
import statistics
from collections import defaultdict
from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from typing import Any

# What an H100 reaches: memory traffic by a copy, and arithmetic by cuBLAS. An f32 product is two
# TF32 products.
BYTES_PER_MICROSECOND = 3.0e6
OPERATIONS_PER_MICROSECOND = {
    "f32": 389e6 / 2,
    "ieee": 50e6,
    "tf32": 389e6,
    "bf16": 791e6,
    "f16": 791e6,
    "f64": 54e6,
}
ELEMENT_BYTES = {"f32": 4, "ieee": 4, "tf32": 4, "bf16": 2, "f16": 2, "f64": 8}

COLOURS = {
    "f32": "#c8501e",
    "ieee": "#d9a066",
    "tf32": "#2a6fb0",
    "bf16": "#2e8b57",
    "f16": "#8a5fb0",
    "f64": "#6b7280",
}

# Our precision and the peer's.
COLUMNS = (*COLOURS, "f32 against TF32")


@dataclass
class Row:
    """One workload in one precision. Times are in microseconds."""

    name: str
    precision: str
    us: float
    error: float
    gpu_us: float | None = None
    floor_us: float | None = None
    pytorch_us: float | None = None
    triton_us: float | None = None
    pytorch_tf32_us: float | None = None

    @staticmethod
    def of(result: dict[str, Any]) -> "Row":
        """From `warpsmith bench --json`."""
        row = Row(*(result[key] for key in ("name", "precision", "us", "error", "gpu_us")))
        if "operations" in (task := result["task"]):
            moving = task["elements"] * ELEMENT_BYTES[row.precision] / BYTES_PER_MICROSECOND
            computing = task["operations"] / OPERATIONS_PER_MICROSECOND[row.precision]
            row.floor_us = max(moving, computing)
        return row

    def ratio(self) -> float:
        """Against the quicker peer."""
        return min(us for us in (self.pytorch_us, self.triton_us) if us) / self.us

    def family(self) -> str:
        kind, layer = self.name.split("/")[:2]
        if kind == "conv":
            return "conv, first layers" if layer in ("digit1", "stem") else "conv, 3×3"
        if kind == "depthwise":
            return "depthwise, 3×3 forward" if layer.startswith("mob") else "depthwise, all passes"
        if kind == "separable" and self.name.endswith("backward"):
            return "separable, backward"
        if kind == "separable":
            return "separable, 3×3" if layer.startswith("mob") else "separable, 5×5"
        if kind == "sweep" and layer in ("depthwise", "grouped", "skinny"):
            return f"sweep, {layer}"
        if kind in ("step", "infer") and layer in ("resnet18", "resnet50", "mobilenet-v2"):
            return f"{kind}, real networks"
        return self.name if kind in ("step", "lrp") else kind


def save(rows: list[Row], path: Path) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(asdict(rows[0]))
        for row in rows:
            writer.writerow(f"{v:.5g}" if isinstance(v, float) else v for v in astuple(row))


def load(path: Path) -> list[Row]:
    with path.open(newline="") as file:
        lines: list[dict[str, Any]] = list(csv.DictReader(file))
    texts = ("name", "precision")
    numbers = [{k: float(v) for k, v in line.items() if v and k not in texts} for line in lines]
    return [
        Row(name=line["name"], precision=line["precision"], **values)
        for line, values in zip(lines, numbers, strict=True)
    ]


def family_ratios(rows: list[Row]) -> dict[str, dict[str, float]]:
    ratios: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        columns = ratios[row.family()]
        columns[row.precision].append(row.ratio())
        if row.pytorch_tf32_us:
            columns["f32 against TF32"].append(row.pytorch_tf32_us / row.us)
    return {
        name: {column: statistics.geometric_mean(each) for column, each in columns.items()}
        for name, columns in ratios.items()
    }


def table(header: list[str], lines: list[list[str]]) -> str:
    alignment = ["---"] + ["--:"] * (len(header) - 1)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, alignment, *lines])


def family_table(rows: list[Row]) -> str:
    families = family_ratios(rows)
    columns = [name for name in COLUMNS if any(name in ratios for ratios in families.values())]
    lines = [
        [name, *(f"{ratios[p]:.2f}×" if p in ratios else "" for p in columns)]
        for name, ratios in families.items()
    ]
    return table(["Family", *columns], lines)


def slowest_table(rows: list[Row]) -> str:
    """The row of each family that does worst, `ieee` and `f64` aside."""
    contenders = [row for row in rows if row.precision not in ("ieee", "f64")]
    worst = {row.family(): row for row in sorted(contenders, key=Row.ratio, reverse=True)}
    lines = [
        [row.name, row.precision, f"{row.us:,.1f}", f"{row.ratio():.2f}×"]
        for row in sorted(worst.values(), key=Row.ratio)
        if row.ratio() < 1
    ]
    return table(["Slowest of its family, ieee and f64 aside", "Precision", "µs", "Ratio"], lines)


def chart(rows: list[Row]) -> str:
    """A bar for each family and precision. Relevance, against zennit, would be far off the scale."""
    families = family_ratios([row for row in rows if not row.name.startswith("lrp")])
    families = {n: {p: r[p] for p in COLOURS if p in r} for n, r in families.items()}
    left, top, bar, gap = 170, 56, 13, 9
    scale = 460 / max(1.0, *(value for ratios in families.values() for value in ratios.values()))
    parts, y = [], top
    for name, ratios in families.items():
        middle = y + bar * len(ratios) / 2 + 4
        parts.append(f'<text x="{left - 8}" y="{middle}" text-anchor="end">{name}</text>')
        for precision, value in ratios.items():
            width, colour = round(value * scale), COLOURS[precision]
            parts.append(f'<rect x="{left}" y="{y}" width="{width}" height="12" fill="{colour}"/>')
            label = f'x="{left + max(width, scale) + 5:.0f}" y="{y + 10}" font-size="11"'
            parts.append(f"<text {label}>{value:.2f}× {precision}</text>")
            y += bar
        y += gap
    level, font = round(left + scale), 'font-family="sans-serif" font-size="13"'
    title = "Speed against PyTorch or Triton on the same GPU (longer is faster)"
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{y + 6}" {font}>',
            '<rect width="100%" height="100%" fill="#fff"/>',
            f'<text x="12" y="22" font-size="15" font-weight="bold">{title}</text>',
            *parts,
            f'<path d="M{level} {top - 6}V{y}" stroke="#111" stroke-dasharray="3"/>',
            f'<text x="{level}" y="{top - 10}" text-anchor="middle">the quicker peer</text>',
            "</svg>\n",
        ]
    )
