"""Print the emulator's counts of sectors and bank conflicts beside Nsight Compute's.

It needs a GPU, and `ncu` on the PATH. It fails if a count is more than 10% off.
"""

import argparse
import csv
import json
import re
import subprocess
import sys
from collections.abc import Iterator

# A kernel's name, its sectors and its bank conflicts.
Counts = tuple[str, int, int]

LOADED, STORED = (f"l1tex__t_sectors_pipe_lsu_mem_global_op_{op}.sum" for op in ("ld", "st"))
# Both of Nsight's counts of conflicts can be too high, so the lower one counts. The passes beyond
# the ideal include the parts of a wide request whose lanes share words. The hardware's counter
# includes the passes that a request lost to other users of the memory.
PASSES, LEAST_PASSES = "memory_l1_wavefronts_shared", "memory_l1_wavefronts_shared_ideal"
HARDWARE_CONFLICTS = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum"

SHAPE = "--size 16 --inputs 64 --outputs 64 --kernels tuned"
TOLERANCE = 0.1


def output_of(*command: str) -> list[str]:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split("\n")


def nsight(*command: str) -> Iterator[tuple[int, int, int]]:
    """For each launch: sectors, bank conflicts, and the hardware's count of those."""
    metrics = [LOADED, STORED, PASSES, LEAST_PASSES, HARDWARE_CONFLICTS]
    flags = (
        f"--clock-control none --csv --page raw --print-units base --metrics {','.join(metrics)}"
    )
    table = [line for line in output_of("ncu", *flags.split(), *command) if line.startswith('"')]
    for row in list(csv.DictReader(table))[1:]:  # The first has the units.
        loaded, stored, passes, least, hardware = (
            int(row[metric].replace(",", "").split()[0]) for metric in metrics
        )
        yield loaded + stored, passes - least, hardware


def planted(wasteful: str) -> Iterator[tuple[Counts, tuple[int, int, int]]]:
    text = "\n".join(output_of(wasteful))
    lines = re.findall(r"(.*): (\d+) sectors, (\d+) bank conflicts", text)
    emulated = [(name, int(sectors), int(conflicts)) for name, sectors, conflicts in lines]
    return zip(emulated, nsight(wasteful, "cuda"), strict=True)


def ladder(program: str, name: str) -> Iterator[tuple[Counts, tuple[int, int, int]]]:
    """The shipped kernels are left out: the emulator plans them for fewer multiprocessors."""
    demo = [program, "demo", name, "--ladder", *SHAPE.split()]
    emulated = [
        (
            f"{name} {rung['name']}",
            rung["profile"]["global_sectors"],
            rung["profile"]["bank_conflicts"],
        )
        for rung in json.loads("".join(output_of(*demo, "--profile", "--json")))
        if not rung["name"].startswith("shipped")
    ]
    first_launches = "--kernel-name regex:^ladder --filter-mode per-launch-config --launch-count 1"
    return zip(emulated, nsight(*first_launches.split(), *demo, "--device", "cuda"), strict=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="target/release/warpsmith")
    parser.add_argument("--wasteful", default="target/release/examples/wasteful")
    flags = parser.parse_args()
    rows = [*ladder(flags.program, "conv1x1"), *ladder(flags.program, "depthwise")]
    rows += planted(flags.wasteful)
    print("| Kernel | Sectors | Nsight's | Bank conflicts | Excess passes | Hardware's counter |")
    print("|---|--:|--:|--:|--:|--:|")
    off = []
    for (name, sectors, conflicts), (moved, excess, hardware) in rows:
        print(f"| {name} | {sectors:,} | {moved:,} | {conflicts:,} | {excess:,} | {hardware:,} |")
        pairs = (sectors, moved), (conflicts, min(excess, hardware))
        if any(abs(emulated - real) > TOLERANCE * real for emulated, real in pairs):
            off.append(name)
    if off:
        sys.exit(f"more than {TOLERANCE:.0%} off: {'; '.join(off)}")


if __name__ == "__main__":
    main()
