"""Times the Python package beside PyTorch and zennit, and holds it against its targets.

`--device cpu --batch 4 --size 64 --repeats 1 --force` shows that the script works; the targets are
for an H100 at the default sizes.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch
from timing import WARM_UP_CALLS, Call, replayed_microseconds
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import get_model

import warpsmith
from warpsmith.torch import accelerate, report

# The ratio that each network's step is to reach in a CUDA graph, under each setting.
GRAPH_TARGETS = {
    "resnet50": {"no-tf32": 1.6, "defaults": 0.97, "bf16": 0.97},
    "resnext50_32x4d": {"defaults": 1.1, "bf16": 0.97},
    "efficientnet_b0": {"defaults": 1.1, "bf16": 0.97},
    "convnext_tiny": {"defaults": 1.1, "bf16": 0.97},
    "mobilenet_v2": {"defaults": 0.97, "bf16": 0.97},
}
EAGER_TARGET, SINGLE_EXPLANATION_TARGET, BATCH_EXPLANATION_TARGET = 0.95, 25, 6
STEPS_IN_A_LOOP, CALLS_IN_A_LOOP = 5, 200


@dataclass
class Bench:
    device: str
    batch: int
    size: int
    repeats: int
    force: bool
    only: str

    def pictures(self, batch: int) -> Tensor:
        x = torch.rand(batch, 3, self.size, self.size, device=self.device)
        return x.to(memory_format=torch.channels_last)

    def both(self, network: nn.Module, force: bool) -> tuple[nn.Module, nn.Module]:
        network.to(self.device, memory_format=torch.channels_last)
        return network, accelerate(copy.deepcopy(network), force=force)

    def wall_microseconds(self, calls: list[Call], count: int) -> list[float]:
        """Each call's median in loops of `count`. They take turns, so that drift hits all alike."""

        def loop(call: Call, count: int) -> float:
            start = time.perf_counter()
            for _ in range(count):
                call()
            if self.device == "cuda":
                torch.cuda.synchronize()
            return 1e6 * (time.perf_counter() - start) / count

        for call in calls:
            loop(call, WARM_UP_CALLS)
        rounds = [[loop(call, count) for call in calls] for _ in range(self.repeats)]
        return [statistics.median(times) for times in zip(*rounds, strict=True)]

    def steps(self, name: str, setting: str, target: float) -> Iterator[str]:
        torch.backends.cudnn.allow_tf32 = setting != "no-tf32"
        networks, x = self.both(get_model(name), self.force), self.pictures(self.batch)
        labels = torch.randint(1000, (len(x),), device=self.device)
        autocast = torch.autocast(self.device, torch.bfloat16, setting == "bf16", False)

        def step(network: nn.Module, optimizer: torch.optim.SGD) -> None:
            optimizer.zero_grad()
            with autocast:
                loss = functional.cross_entropy(network(x), labels)
            loss.backward()
            optimizer.step()

        def logits(network: nn.Module) -> Tensor:
            torch.manual_seed(1)
            return network(x)

        def note() -> str:
            with autocast, torch.no_grad():
                layers, error = report(networks[1], x), difference(*map(logits, networks))
            return f"{sum(layer.on_warpsmith for layer in layers)} of {len(layers)} layers; {error}"

        # Before any step lets the two networks' weights drift apart.
        in_loop = in_graph = note()
        if self.device == "cuda":
            torch.cuda.synchronize()
            # A graph takes small layers too, as any stream but the default one does.
            with torch.cuda.stream(torch.cuda.Stream()):
                in_graph = note()
        calls: list[Call] = [
            partial(step, network, torch.optim.SGD(network.parameters(), 1e-3, 0.9, fused=True))
            for network in networks
        ]
        if self.device == "cuda":
            times = list(map(replayed_microseconds, calls))
            yield self.row(f"step/{name}/{setting}, graph", times, target, in_graph)
        times = self.wall_microseconds(calls, STEPS_IN_A_LOOP)
        yield self.row(f"step/{name}/{setting}, eager", times, EAGER_TARGET, in_loop)

    def call_costs(self, force: bool) -> Iterator[str]:
        """A layer so small that the host sets the pace. Unforced, it stays with PyTorch."""
        torch.backends.cudnn.allow_tf32 = True
        layers = self.both(nn.Conv2d(16, 16, 1, bias=False), force)
        x = torch.rand(1, 4, 4, 16, device=self.device).permute(0, 3, 1, 2).requires_grad_()

        def both_passes(layer: nn.Module) -> None:
            torch.autograd.grad(layer(x), (x, layer.weight), x)

        for name, run in (("forward", lambda layer: layer(x)), ("both passes", both_passes)):
            times = self.wall_microseconds([partial(run, one) for one in layers], CALLS_IN_A_LOOP)
            yield self.row(f"call/{'taken' if force else 'left'}, {name}", times)

    def explanations(self, batch: int, target: float) -> Iterator[str]:
        from zennit.attribution import Gradient
        from zennit.composites import EpsilonPlusFlat
        from zennit.torchvision import ResNetCanonizer

        torch.backends.cudnn.allow_tf32 = False
        network = get_model("resnet18").eval().requires_grad_(False)
        network.to(self.device, memory_format=torch.channels_last)
        x = self.pictures(batch)
        ours = partial(warpsmith.Explainer(network, x, "epsilon-plus-flat"), x)
        found = ours()
        seed = functional.one_hot(found.targets, 1000) * found.logits
        with Gradient(network, EpsilonPlusFlat(canonizers=[ResNetCanonizer()])) as attribute:
            theirs = partial(attribute, x.clone(), seed)
            note = difference(theirs()[1].detach(), found.relevance)
            times = self.wall_microseconds([theirs, ours], 1)
        yield self.row(f"explain/resnet18/{batch}", times, target, note)

    def row(self, name: str, times: list[float], target: float = 0, note: str = "") -> str:
        (theirs, ours), verdict = times, ""
        if target and (self.device, self.batch, self.size) == ("cuda", 64, 224):
            verdict = f"{target}×, {'met' if theirs / ours >= target else 'MISSED'}"
        return f"| {name} | {theirs:.1f} | {ours:.1f} | {theirs / ours:.3f}× | {verdict} | {note} |"

    def rows(self) -> Iterator[str]:
        jobs = {
            f"step/{name}/{setting}": self.steps(name, setting, target)
            for name, targets in GRAPH_TARGETS.items()
            for setting, target in targets.items()
        }
        jobs |= {"call/taken": self.call_costs(True), "call/left": self.call_costs(False)}
        for batch, goal in ((1, SINGLE_EXPLANATION_TARGET), (self.batch, BATCH_EXPLANATION_TARGET)):
            jobs[f"explain/resnet18/{batch}"] = self.explanations(batch, goal)
        return (row for name, rows in jobs.items() if self.only in name for row in rows)


def difference(theirs: Tensor, ours: Tensor) -> str:
    theirs, ours = theirs.double(), ours.double()
    return f"results differ by {(ours - theirs).norm() / theirs.norm():.0e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a part of the rows' names")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--size", type=int, default=224, help="the pictures' height and width")
    parser.add_argument("--repeats", type=int, default=15, help="loops by the wall clock")
    parser.add_argument("--force", action="store_true", help="pass force=True to accelerate")
    bench = Bench(**vars(parser.parse_args()))
    if min(bench.batch, bench.repeats) < 1 or bench.size < 32:
        parser.error("the batch and the repeats must be at least 1, and the size 32")
    if bench.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; --device cpu runs without one")
    torch.manual_seed(1)
    torch.backends.cudnn.benchmark = True
    where = torch.cuda.get_device_name() if bench.device == "cuda" else "the CPU"
    print(f"PyTorch {torch.__version__} on {where}\n")
    print("| Row | Peer, µs | warpsmith, µs | Ratio | Target | |\n|---|--:|--:|--:|---|---|")
    for row in bench.rows():
        print(row, flush=True)


if __name__ == "__main__":
    main()
