"""Run `warpsmith bench` and its peers on the same GPU, one after the other, and print the ratios.

A ratio is the peer's time over warpsmith's: above 1, warpsmith is faster.
"""

import argparse
import gc
import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

from report import Row, chart, family_table, load, save, slowest_table


def measure_warpsmith(program: str, name_filter: str, flags: list[str]) -> list[dict[str, Any]]:
    command = [program, "bench", name_filter, *flags, "--json"]
    finished = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if finished.returncode != 0:
        sys.exit(finished.returncode)
    results: list[dict[str, Any]] = json.loads(finished.stdout)
    return results


def with_peers(results: list[dict[str, Any]], modes: list[str]) -> list[Row]:
    import triton_gemm
    from peers import Peer, is_gemm

    # Each capture of a graph collects garbage, and would go through all that was imported.
    gc.freeze()
    rows, measured = [], {}

    def pytorch(result: dict[str, Any], precision: str) -> float:
        key = result["name"], "f32" if precision == "ieee" else precision
        if key not in measured:
            measured[key] = Peer(key[1], modes).microseconds(result["task"])
        return measured[key]

    for result in results:
        row, task = Row.of(result), result["task"]
        row.pytorch_us = pytorch(result, row.precision)
        if task["kind"] == "Forward" and is_gemm(task) and row.precision in triton_gemm.MODES:
            sizes = task["batch"] * task["size"] ** 2, task["outputs"], task["inputs"]
            row.triton_us = triton_gemm.microseconds(*sizes, row.precision)
        if row.precision == "f32" and not row.name.startswith("sweep"):
            row.pytorch_tf32_us = pytorch(result, "tf32")
        print(row, file=sys.stderr)
        rows.append(row)
    return rows


def setting(modes: list[str]) -> str:
    """The card and the peers' versions, with a warning for each that is not the pinned one."""
    import torch

    parts = [torch.cuda.get_device_name(), f"cuDNN {torch.backends.cudnn.version()}"]
    for line in Path(__file__).with_name("requirements.txt").read_text().splitlines():
        if "==" in line:
            name, pinned = line.split("==")
            found = version(name).split("+")[0]
            parts.append(f"{name} {found}" + ("" if found == pinned else f" (NOT {pinned})"))
    return "; ".join([*parts, f"torch.compile: {', '.join(modes) or 'off'}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filters", nargs="*", default=[""], help="as for `warpsmith bench`")
    parser.add_argument("--program", default="target/release/warpsmith")
    parser.add_argument("--tier", default="auto")
    parser.add_argument("--precision", choices=("bf16", "f16"), help="only the rows in this type")
    parser.add_argument(
        "--compile",
        nargs="*",
        default=["default"],
        metavar="MODE",
        help="the torch.compile modes that the peer tries, such as max-autotune-no-cudagraphs",
    )
    parser.add_argument("--save", type=Path, metavar="F.csv", help="keep every row")
    parser.add_argument("--load", type=Path, metavar="F.csv", help="report kept rows")
    parser.add_argument("--chart", type=Path, metavar="F.svg", help="draw the families' ratios")
    options = parser.parse_args()

    if options.load:
        rows = load(options.load)
    else:
        print(setting(options.compile), end="\n\n", flush=True)
        flags = ["--tier", options.tier, "--precision", options.precision or "f32"]
        results = [
            result
            for name_filter in options.filters
            for result in measure_warpsmith(options.program, name_filter, flags)
        ]
        rows = with_peers(results, options.compile)
    if options.save:
        save(rows, options.save)
    if options.chart:
        options.chart.write_text(chart(rows), encoding="utf-8")
    print(family_table(rows), slowest_table(rows), sep="\n\n")


if __name__ == "__main__":
    main()
