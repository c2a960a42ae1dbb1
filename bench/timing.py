"""The two clocks of the benchmark, as host/device/replay.rs and host/cli/bench use them."""

import statistics
import time
from collections.abc import Callable

import torch

Call = Callable[[], object]

GRAPH_MICROSECONDS, REPLAYS, WARM_UP_CALLS = 2000, 15, 3


def between_events(call: Call) -> float:
    before, after = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    before.record()
    call()
    after.record()
    torch.cuda.synchronize()
    return 1e3 * float(before.elapsed_time(after))


def graph_microseconds(call: Call, calls: int) -> float:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            call()
    return statistics.median(between_events(graph.replay) for _ in range(REPLAYS)) / calls


def replayed_microseconds(call: Call) -> float:
    """The median replay of a graph of as many calls as fill 2 ms, from 2 to 100."""
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(WARM_UP_CALLS):
            call()
    torch.cuda.synchronize()
    # An eager call would count Python's time, and make the graph too short.
    estimate = graph_microseconds(call, 2)
    calls = min(int(GRAPH_MICROSECONDS / estimate), 100)
    return graph_microseconds(call, calls) if calls > 2 else estimate


def wall_microseconds(call: Call) -> float:
    def once() -> float:
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        return 1e6 * (time.perf_counter() - start)

    return statistics.median([once() for _ in range(WARM_UP_CALLS + REPLAYS)][WARM_UP_CALLS:])
