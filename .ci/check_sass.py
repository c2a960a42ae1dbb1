"""Assemble every kernel with ptxas, and fail if a tuned one has lost what makes it fast.

It needs ptxas and cuobjdump on the PATH.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# For each set of kernels: the card, and the folders of ptx/ that serve it, the first that has a
# module before the others.
TIERS = {
    "hopper": ("sm_90a", ["hopper", "ampere", "portable"]),
    "ampere": ("sm_80", ["ampere", "portable"]),
    "portable": ("sm_75", ["portable"]),
    "cuda-std": ("sm_75", ["cuda-std"]),
}

# The tuned kernels, and the instructions that each must contain.
TUNED = {
    r"wgmma_": ["HGMMA", "UTMALDG", "USETMAXREG"],
    r"wgmma_\w+_f32": [r"HGMMA\.\S*TF32", "UTMASTG"],
    r"wgmma_\w*(compensated|bf16)": [r"HGMMA\.\S*BF16"],
    r"wgmma_\w*(64|128|256)_b?f16": ["STSM", "UTMASTG"],
    r"patches_": ["FFMA", "UTMALDG"],
    r"(gemm_simt|separable)_\d+_f32": ["FFMA", r"LDS\.(U\.)?128", r"LDG\S*\.128"],
    r"(gemm_simt|separable)_\d+_f64": ["DFMA"],
    r"(gemm_simt|separable)_\d+_b?f16": ["FFMA", r"LDS\.(U\.)?128", r"LDG\S*\.64"],
    r"mma_": ["HMMA", r"LDGSTS\S*\.128", "LDSM"],
    r"mma_\w+_f32": [r"HMMA\.1688\S*TF32"],
    r"mma_(compensated|\w+_bf16)": [r"HMMA\.16816\S*BF16"],
    r"mma_\w+_f16": [r"HMMA\.16816\.F32 "],
    r"sliced_": ["HMMA", r"LDG\S*\.128"],
    r"ladder_(ldmatrix|multi_stage)": [r"HMMA\.1688\S*TF32", "LDSM"],
    r"dmma_": ["DMMA", "UTMALDG", "USETMAXREG"],
    r"(dense|conv|conv1x1|separable)_(relu|input_gradient|weight_gradient)": [r"LDS\.(U\.)?128"],
    r"depthwise_relu": ["FFMA"],
    r"(depthwise|grouped)_\d_f32": ["FFMA", r"LDG\S*\.128", r"LDS\.(U\.)?128"],
    r"(depthwise|grouped)_weight_gradient_\d_f32": ["FFMA", r"LDG\S*\.128"],
    r"(depthwise_3x3\w*|\w+_pairs)_f32": ["FFMA", r"LDG\S*\.64"],
    r"(depthwise|grouped)_(?!mma)\w+_b?f16": ["FFMA"],
    r"grouped_mma_\d_b?f16": [r"HMMA\.16816", r"LDG\S*\.64"],
    r"grouped_mma_\d_f32": [r"HMMA\.\S*TF32", r"LDG\S*\.128"],
    r"gemv_(transposed_)?\d+_f32": ["FFMA", r"LDG\S*\.128"],
    r"short_filter_": ["FFMA", r"LDS\.(U\.)?128", r"STG\S*\.128"],
    r"single_channel_gradient_": ["FFMA", "UTMALDG"],
    r"direct_|gemv_|sum_|reverse_weights|apply_|head_": [],
}


def output_of(*command: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise RuntimeError(result.stderr.strip())
    return result.stdout + result.stderr


def overwrites_fragments(sass: str) -> bool:
    """Whether a register of A is written while a wgmma may still read it. ptxas allows that."""
    in_flight: set[int] = set()
    for line in sass.splitlines():
        if "WARPGROUP.DEPBAR" in line or "EXIT" in line:
            in_flight.clear()
        elif reader := re.search(r"HGMMA\S* R\d+, R(\d+),", line):
            in_flight.update(range(int(reader[1]), int(reader[1]) + 4))
        elif in_flight.intersection(map(int, re.findall(r"\*/ +(?:@\S+ +)?\S+ R(\d+),", line))):
            return True
    return False


def needs_of(name: str) -> list[list[str]]:
    """Empty unless the kernel is a tuned one."""
    return [needs for pattern, needs in TUNED.items() if re.match(pattern, name)]


def faults_of(name: str, report: str, sass: str) -> list[str]:
    faults = []
    # A load that ptxas moved above this wait could see the previous kernel's unfinished output.
    if "ACQBULK" in sass and "LDG" in sass.split("ACQBULK")[0]:
        faults.append("loads before the previous launch has ended")
    if "ACQBULK" in sass and re.search(r"LDG\S*\.CONSTANT", sass):
        faults.append("takes data for constant that the previous launch may still be writing")
    if overwrites_fragments(sass):
        faults.append("overwrites a fragment that a wgmma may still read")
    rules = needs_of(name)
    if not rules:
        return faults
    if not re.search(r"\b0 bytes stack frame, 0 bytes spill stores", report):
        faults.append("uses local memory: " + re.findall(r"\d+ bytes stack.*", report)[0])
    # C75xx: serialised or interrupted wgmma, or an ignored setmaxnreg.
    faults += re.findall(r"\(C75\d\d\).*|Potential Performance Loss.*", report)[:1]
    faults += [f"has no {need}" for needs in rules for need in needs if not re.search(need, sass)]
    return faults


def as_loaded(module: str, architecture: str) -> str:
    """What `TierSpec::specialise` in toolkit/tiers makes of a module."""
    if architecture != "sm_90a" or "griddepcontrol.wait" not in module:
        return module
    module = re.sub(r"(?m)^\.version .*\n\.target .*", ".version 8.0\n.target sm_90a", module)
    return re.sub(r"(ld\.global\S*)\.nc\.", r"\1.", module.replace("// if dependent: ", ""))


def check(ptx: Path, architecture: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, ptx.name), f"{folder}/kernel.cubin"
        source.write_text(as_loaded(ptx.read_text(), architecture))
        try:
            report = output_of("ptxas", "-v", f"-arch={architecture}", str(source), "-o", cubin)
            faults = faults_of(ptx.stem, report, output_of("cuobjdump", "-sass", cubin))
        except RuntimeError as error:
            faults = [str(error)]
    return [f"{ptx} for {architecture}: {fault}" for fault in faults]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="of TIER/KERNEL")
    parser.add_argument("--cards", nargs="+", metavar="SM", help="the Ampere tier, for these cards")
    options = parser.parse_args()
    pattern, cards = options.pattern, options.cards
    tiers = {card: (card, TIERS["ampere"][1]) for card in cards} if cards else TIERS
    modules = {
        (tier, ptx.name): (ptx, architecture)
        for tier, (architecture, folders) in tiers.items()
        for folder in reversed(folders)
        for ptx in sorted(Path("ptx", folder).glob("*.ptx"))
        if re.search(pattern, f"{tier}/{ptx.name}")
        # What assembles for sm_75 does so for later cards too; only sm_90a loads it changed.
        and (folder == folders[0] or tier == "hopper" or needs_of(ptx.stem))
    }
    files = [ptx for ptx, _ in modules.values()]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = pool.map(lambda module: check(*module), modules.values())
        faults = [fault for faults in found for fault in faults]
    if not pattern and not cards:
        unmatched = [rule for rule in TUNED if not any(re.match(rule, f.stem) for f in files)]
        faults += [f"no kernel matches {rule}" for rule in unmatched]
    print(*faults, f"{len(files)} kernels assembled, {len(faults)} faults", sep="\n")
    return 1 if faults or not files else 0


if __name__ == "__main__":
    sys.exit(main())
