"""Time `warpsmith explain` on a folder of JPEG photos, as a whole command, beside zennit's loop.

Both explain a ResNet-18 by epsilon-plus-flat. warpsmith's time includes its start and its writing;
zennit's has neither. A ratio is zennit's time over warpsmith's: above 1, warpsmith is faster.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import save_file
from torchvision import datasets, models, transforms
from zennit.attribution import Gradient
from zennit.composites import EpsilonPlusFlat
from zennit.torchvision import ResNetCanonizer

CLASSES, BATCH, SIDE = 4, 64, 224
PHOTO_SIZE = (500, 375)


def write_photos(folder: Path, count: int) -> None:
    """Enlarged noise, which takes about as many bytes as a photo of ImageNet."""
    for index in range(count):
        noise = torch.randint(256, (48, 64, 3), dtype=torch.uint8).numpy()
        path = folder / str(index % CLASSES) / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise).resize(PHOTO_SIZE, Image.Resampling.BICUBIC).save(path, quality=90)


def median_seconds(job: Callable[[], object], reset: Callable[[], object], runs: int) -> float:
    """The median of `runs`, after one that warms the caches and compiles the kernels."""
    seconds = []
    for _ in range(1 + runs):
        reset()
        start = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])


def explain_with_zennit(model: torch.nn.Module, photos: Path, device: str) -> None:
    steps = [transforms.Resize(SIDE), transforms.CenterCrop(SIDE), transforms.ToTensor()]
    data = datasets.ImageFolder(photos, transforms.Compose(steps))
    workers = max(1, len(os.sched_getaffinity(0)) * 3 // 4)
    one_hot = torch.eye(CLASSES, device=device)
    with Gradient(model, EpsilonPlusFlat(canonizers=[ResNetCanonizer()])) as attributor:
        for x, labels in torch.utils.data.DataLoader(data, BATCH, num_workers=workers):
            _, relevance = attributor(x.to(device), one_hot[labels])
            relevance.cpu()


def count_maps(out: Path) -> int:
    if out.is_dir():
        return len(list(out.rglob("*.png")))
    with safe_open(out, "pt") as file:
        return int(file.get_slice("relevance").get_shape()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="target/release/warpsmith")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--photos", type=int, default=2048)
    parser.add_argument("--runs", type=int, default=3)
    flags = parser.parse_args()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as name:
        photos, weights, results = (Path(name) / part for part in ["photos", "model", "results"])
        write_photos(photos, flags.photos)
        model = models.resnet18(num_classes=CLASSES).eval().requires_grad_(False)
        save_file(model.state_dict(), weights)

        def empty_results() -> None:
            shutil.rmtree(results, ignore_errors=True)
            results.mkdir()

        def measure(out: Path) -> float:
            command = [flags.program, "explain", weights, photos, "--out", out]
            command += ["--rule", "epsilon-plus-flat", "--device", flags.device]
            seconds = median_seconds(
                lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True),
                empty_results,
                flags.runs,
            )
            assert count_maps(out) == flags.photos
            return seconds

        ours = {
            "tensors": measure(results / "r.safetensors"),
            "pictures": measure(results / "maps"),
        }
        model.to(flags.device)
        peer = median_seconds(
            lambda: explain_with_zennit(model, photos, flags.device), empty_results, flags.runs
        )
    print(f"| {flags.photos:,} photos | Seconds | Ratio |\n|---|--:|--:|")
    print(f"| zennit, writing nothing | {peer:.2f} | |")
    for output, seconds in ours.items():
        print(f"| warpsmith, writing {output} | {seconds:.2f} | {peer / seconds:.2f} |")


if __name__ == "__main__":
    main()
