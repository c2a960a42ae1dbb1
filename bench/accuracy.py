"""Print the error of warpsmith's products beside PyTorch's, on the same data and the same device.

Each figure is the worst output's |y − exact| / Σ|a·b|, in units of 2⁻²⁴. In 16 bits both sides get
operands that are already rounded, and "exact" is their product.
"""

import argparse
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import torch
from report import table
from safetensors.torch import load_file, save_file
from torch import Tensor

SIDE, TERMS = 512, (9, 64, 576, 4096)
HALVES = {"bf16": torch.bfloat16, "f16": torch.float16}

# Each column's precision, and whether it is PyTorch's.
COLUMNS = {
    "f32": ("f32", False),
    "ieee": ("ieee", False),
    "PyTorch f32": ("f32", True),
    "tf32": ("tf32", False),
    "PyTorch TF32": ("tf32", True),
    "bf16": ("bf16", False),
    "PyTorch bf16": ("bf16", True),
    "f16": ("f16", False),
    "PyTorch f16": ("f16", True),
}


def operands(kind: str, terms: int) -> tuple[Tensor, Tensor]:
    x, w = torch.randn(2, SIDE, terms, generator=torch.Generator().manual_seed(0))
    if kind == "cancelling":
        # A smooth picture under filters that sum to zero.
        return 0.5 + 0.02 * x, w - w.mean(1, keepdim=True)
    return (x.abs(), w.abs()) if kind == "all-positive" else (x.clone(), w.clone())


def warpsmith(program: str, device: str, x: Tensor, w: Tensor, precision: str) -> Tensor:
    with tempfile.TemporaryDirectory() as folder:
        job, result = Path(folder, "job"), Path(folder, "result")
        save_file({"x": x, "w": w}, job, {"op": "dense"})
        flags = [f"--device={device}", f"--precision={precision}", f"--out={result}"]
        subprocess.run([program, "op", job, *flags], check=True, stdout=subprocess.DEVNULL)
        return load_file(result)["y"].clone()


def pytorch(device: str, x: Tensor, w: Tensor, precision: str) -> Tensor:
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    return (x.to(device) @ w.to(device).T).cpu()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="target/release/warpsmith")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    options, lines = parser.parse_args(), []
    for kind in ("random", "all-positive", "cancelling"):
        for terms in TERMS:
            lines.append([kind, str(terms)])
            for precision, is_peer in COLUMNS.values():
                x, w = (t.to(HALVES.get(precision, t.dtype)) for t in operands(kind, terms))
                multiply = pytorch if is_peer else partial(warpsmith, options.program)
                y, x, w = multiply(options.device, x, w, precision), x.double(), w.double()
                error = ((y - x @ w.T).abs() / (x.abs() @ w.abs().T)).max()
                lines[-1].append(f"{2**24 * error:,.1f}")
    print(table(["Data", "Terms", *COLUMNS], lines))


if __name__ == "__main__":
    main()
