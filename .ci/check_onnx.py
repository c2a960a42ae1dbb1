"""Runs the onnx package's own node tests for our operators. Each must pass or be refused.

Usage: check_onnx.py PROGRAM    with onnx and safetensors installed
"""

import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase
from safetensors.numpy import load_file, save_file

OPERATORS = """Add AveragePool BatchNormalization Cast CastLike Clip Concat Conv Div Dropout Flatten
Gather Gelu Gemm GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish Identity LayerNormalization
LeakyRelu MatMul MaxPool Mul Pad ReduceMax ReduceMean Relu Reshape Sigmoid Slice Squeeze Sub Tanh
Transpose Unsqueeze"""

# Fewer would mean that the reader has begun to refuse what it once took.
FEWEST_PASSED = 53


def outcome(program: str, case: TestCase, folder: Path) -> str:
    """The first input stands for the samples, and the others become weights."""
    (x, *others), (expected, *_) = (
        [onnx.numpy_helper.to_array(t) if isinstance(t, onnx.TensorProto) else t for t in tensors]
        for tensors in case.data_sets[0]
    )
    if not all(isinstance(tensor, np.ndarray | np.generic) for tensor in (x, *others)):
        return "not on tensors"
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for info, tensor in zip(model.graph.input[1:], others, strict=True):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(tensor), info.name))
    onnx.save(model, folder / "model.onnx")
    # Three axes would be grey pictures, and most operators are supported along the channels.
    flags = ["--input", f"{x.shape[1]}x1x{x.shape[2]}"] if x.ndim == 3 else []
    x = np.atleast_1d(x[:, :, None] if flags else x)
    save_file({"x": x.astype(np.float32) if x.dtype.kind in "fiub" else np.zeros(1)}, folder / "x")
    line = [program, "predict", "model.onnx", "x", "--out", "y.safetensors", "--device", "cpu"]
    ended = subprocess.run(line + flags, cwd=folder, capture_output=True, text=True, check=False)
    # `predict` answers a logit that is not finite with exit code 1.
    rightly_not_finite = "is not finite" in ended.stderr and not np.isfinite(expected).all()
    if ended.returncode == 2 or (ended.returncode == 1 and rightly_not_finite):
        return "refused"
    if ended.returncode != 0:
        return f"wrong: {ended.stderr}"
    found = load_file(folder / "y.safetensors")["logits"].ravel()
    is_close = found.size == expected.size and np.allclose(found, expected.ravel(), case.rtol, 1e-5)
    return "passed" if is_close else "wrong"


def main() -> None:
    program, counts = str(Path(sys.argv[1]).resolve()), Counter[str]()
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    for case in cases:
        if {node.op_type for node in case.model.graph.node} <= {*OPERATORS.split()}:
            with tempfile.TemporaryDirectory() as folder:
                result = outcome(program, case, Path(folder))
            counts[result.split(":")[0]] += 1
            if result.startswith("wrong"):
                print(f"{case.name}: {result}")
    print(dict(counts))
    sys.exit(counts["wrong"] > 0 or counts["passed"] < FEWEST_PASSED)


if __name__ == "__main__":
    main()
