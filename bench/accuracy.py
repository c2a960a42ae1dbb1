"""Print the error of warpsmith's products beside cuBLAS's, on the same data and the same GPU.

Each figure is the worst output's |y − exact| / Σ|a·b|, in units of 2⁻²⁴.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import torch
from report import table
from safetensors.torch import load_file, save_file
from torch import Tensor

SIDE, TERMS = 512, (9, 64, 576, 4096)


def operands(kind: str, terms: int) -> tuple[Tensor, Tensor]:
    x, w = torch.randn(2, SIDE, terms, generator=torch.Generator().manual_seed(0))
    if kind == "cancelling":
        # A smooth picture under filters that sum to zero.
        return 0.5 + 0.02 * x, w - w.mean(1, keepdim=True)
    return (x.abs(), w.abs()) if kind == "all-positive" else (x.clone(), w.clone())


def warpsmith(program: str, x: Tensor, w: Tensor, precision: str) -> Tensor:
    with tempfile.TemporaryDirectory() as folder:
        job, result = Path(folder, "job"), Path(folder, "result")
        save_file({"x": x, "w": w}, job, {"op": "dense"})
        flags = ["--device=cuda", f"--precision={precision}", f"--out={result}"]
        subprocess.run([program, "op", job, *flags], check=True, stdout=subprocess.DEVNULL)
        return load_file(result)["y"].clone()


def cublas(x: Tensor, w: Tensor, precision: str) -> Tensor:
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    return (x.cuda() @ w.cuda().T).cpu()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="target/release/warpsmith")
    program, lines = parser.parse_args().program, []
    for kind in ("random", "all-positive", "cancelling"):
        for terms in TERMS:
            x, w = operands(kind, terms)
            exact, scale = x.double() @ w.double().T, x.double().abs() @ w.double().abs().T
            results = [
                *(warpsmith(program, x, w, precision) for precision in ("f32", "ieee")),
                cublas(x, w, "f32"),
                warpsmith(program, x, w, "tf32"),
                cublas(x, w, "tf32"),
            ]
            errors = [2**24 * ((y - exact).abs() / scale).max() for y in results]
            lines.append([kind, str(terms), *(f"{error:,.1f}" for error in errors)])
    print(table(["Data", "Terms", "f32", "ieee", "cuBLAS f32", "tf32", "cuBLAS TF32"], lines))


if __name__ == "__main__":
    main()
