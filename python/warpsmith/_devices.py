"""The devices of this process. Each is opened once, so that its kernels are loaded once."""

import functools

from ._native import Device


@functools.cache
def opened(name: str) -> Device:
    return Device(name)


@functools.cache
def tier(gpu: int) -> str | None:
    """The build of the kernels that a GPU runs, if there is such a GPU and it runs any."""
    try:
        return opened(f"cuda:{gpu}").tier
    except RuntimeError:
        return None
