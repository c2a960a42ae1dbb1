"""Time `warpsmith train` of a resnet9 as a whole command, beside the same recipe in PyTorch.

Each side is a process that starts from gzipped IDX files, scores the test images after every epoch and
saves its model. PyTorch keeps the data on the GPU and augments it there, in channels-last, with
`cudnn.benchmark`, a fused optimiser and its default of TF32 for convolutions.
"""

import argparse
import gzip
import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

BATCH, RATE, WEIGHT_DECAY, SMOOTHING, WARM_UP_SHARE, PADDING = 128, 0.002, 0.05, 0.1, 0.05, 4


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + self[1](self[0](x))  # type: ignore[no-any-return]


def resnet9() -> nn.Module:
    def unit(inputs: int, outputs: int) -> nn.Module:
        conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))

    layers = [unit(1, 64)]
    for width in (128, 256, 512):
        layers += [unit(width // 2, width), nn.MaxPool2d(2)]
        if width != 256:
            layers.append(Residual(unit(width, width), unit(width, width)))
    return nn.Sequential(*layers, nn.MaxPool2d(3), nn.Flatten(), nn.Linear(512, 10))


def read(folder: Path, part: str, device: str) -> tuple[Tensor, Tensor]:
    def values(name: str, header: int) -> Tensor:
        content = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(content[header:]), dtype=torch.uint8).to(device)

    return values("images-idx3", 16).view(-1, 28, 28) / 255, values("labels-idx1", 8).long()


def augmented(images: Tensor) -> Tensor:
    """Flips and crops a whole epoch at once, which spares PyTorch many small launches."""
    count, device = len(images), images.device
    flips = torch.rand(count, 1, 1, device=device) < 0.5
    padded = functional.pad(torch.where(flips, images.flip(2), images), [PADDING] * 4)
    corners = torch.randint(2 * PADDING + 1, (2, count, 1), device=device)
    rows, columns = corners + torch.arange(28, device=device)
    numbers = torch.arange(count, device=device)
    return padded[numbers[:, None, None], rows[:, :, None], columns[:, None, :]]


def train_in_pytorch(folder: Path, epochs: int, seed: int, device: str, out: Path) -> float:
    torch.manual_seed(seed)
    torch.backends.cudnn.benchmark = True
    (images, labels), (test_images, test_labels) = (
        read(folder, part, device) for part in ("train", "t10k")
    )
    network = resnet9().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(network.parameters(), RATE, weight_decay=WEIGHT_DECAY, fused=True)
    steps = epochs * math.ceil(len(images) / BATCH)

    def warm_cosine(step: int) -> float:
        ramp = min(1.0, (step + 1) / (WARM_UP_SHARE * steps))
        return ramp * (1 + math.cos(math.pi * step / steps)) / 2

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, warm_cosine)
    for _ in range(epochs):
        order = torch.randperm(len(images), device=device)
        network.train()
        batches = augmented(images[order])[:, None].split(BATCH)
        for x, targets in zip(batches, labels[order].split(BATCH), strict=True):
            optimizer.zero_grad()
            functional.cross_entropy(network(x), targets, label_smoothing=SMOOTHING).backward()
            optimizer.step()
            schedule.step()
        network.eval()
        with torch.no_grad():
            logits = torch.cat([network(x) for x in test_images[:, None].split(1000)])
        accuracy = (logits.argmax(1) == test_labels).float().mean().item()
    torch.save(network.state_dict(), out)
    return accuracy


def report(name: str, command: list[object]) -> None:
    start = time.perf_counter()
    output = subprocess.run([*map(str, command)], stdout=subprocess.PIPE, check=True).stdout
    seconds = time.perf_counter() - start
    print(f"| {name} | {json.loads(output)['test_accuracy']:.2%} | {seconds:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with Fashion-MNIST's four gzipped files")
    parser.add_argument("--program", default="target/release/warpsmith")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--pytorch", type=Path, metavar="OUT", help="be PyTorch's process")
    flags = parser.parse_args()
    if flags.pytorch:
        accuracy = train_in_pytorch(
            flags.data, flags.epochs, flags.seed, flags.device, flags.pytorch
        )
        print(json.dumps({"test_accuracy": accuracy}))
        return
    common = ["--epochs", flags.epochs, "--seed", flags.seed, "--device", flags.device]
    ours = [flags.program, "train", "--data", flags.data, "--test", flags.data, *common, "--json"]
    ours += ["--model", "resnet9", "--augment", "flip,crop", "--optimizer", "adamw"]
    ours += ["--batch", BATCH, "--lr", RATE, "--schedule", "warm-cosine"]
    ours += ["--weight-decay", WEIGHT_DECAY, "--label-smoothing", SMOOTHING]
    print("| Trained by | Test accuracy | Seconds |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        for precision in ("f32", "tf32"):
            out = Path(name) / f"{precision}.safetensors"
            report(f"warpsmith in {precision}", [*ours, "--precision", precision, "--out", out])
        peer = [sys.executable, __file__, flags.data, *common, "--pytorch", Path(name) / "model.pt"]
        report("PyTorch", peer)


if __name__ == "__main__":
    main()
