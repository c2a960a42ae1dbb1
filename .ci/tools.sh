# The tools that the checks need beside Rust. They are fetched into target/tools, with micromamba
# and pip.

tools=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/target/tools
export PATH=$tools/python/bin:$PATH:$tools/conda/bin
export RUST_SRC_PATH=$tools/conda/lib/rustlib/src/rust/library

fetch_tools() {
    [[ -x $tools/conda/bin/ptxas ]] ||
        micromamba create --quiet --yes --prefix "$tools/conda" --channel conda-forge --no-deps \
            rust-src=1.95.0 cuda-nvcc-tools=13.0.88 cuda-cuobjdump=13.0.85 cuda-nvdisasm=13.0.85
    [[ -x $tools/python/bin/mypy && -x $tools/python/bin/check-model ]] || {
        python3 -m venv "$tools/python"
        "$tools/python/bin/pip" install --quiet ruff==0.17.8 mypy==2.5.0 onnx==1.24.0 safetensors==0.8.0
    }
}

# For the Python package's tests. zennit 1.0 fails on batch norms with this PyTorch.
fetch_pytorch() {
    [[ -f $tools/pytorch/complete ]] || {
        rm -rf "$tools/pytorch"
        micromamba create --quiet --yes --prefix "$tools/pytorch" --channel conda-forge \
            python=3.12 pip pytest pytorch-cpu=2.13.0 torchvision=0.28.0
        "$tools/pytorch/bin/pip" install --quiet --no-deps safetensors==0.8.0 zennit==0.5.1
        touch "$tools/pytorch/complete"
    }
}
