"""The vector width and register tile for the processor that Numba compiles for."""

import os
from typing import NamedTuple

from llvmlite import binding
from numba import config
from numba.core.codegen import get_host_cpu_features

from recurra.errors import SettingsError


class Target(NamedTuple):
    name: str
    lanes: int  # floats in a vector
    panel: int  # vectors across a tile: six rows of them, one row of weights and a broadcast fit the registers
    depth: int  # terms of a product that are summed in one pass, so that a panel stays near the first cache


TARGETS = {
    target.name: target
    for target in (
        Target("avx512", 16, 4, 128),
        Target("avx2", 8, 2, 256),
        Target("neon", 4, 4, 256),
        Target("sse", 4, 2, 256),
    )
}
ARCHITECTURE = binding.get_process_triple().split("-")[0].replace("arm64", "aarch64")


def detect(architecture: str, features: str) -> Target:
    if architecture == "aarch64":
        return TARGETS["neon"]
    present = features.split(",")
    return TARGETS["avx512" if "+avx512f" in present else "avx2" if "+avx" in present else "sse"]


def _choose(features: str) -> Target:
    name = os.environ.get("RECURRA_SIMD")
    if not name:
        return detect(ARCHITECTURE, features)
    if name not in TARGETS:
        raise SettingsError(f"RECURRA_SIMD is {name!r}. Unset it, or set it to one of: {', '.join(TARGETS)}.")
    return TARGETS[name]


_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
TARGET = _choose(_FEATURES)
BFLOAT16 = TARGET.name == "avx512" and "+avx512bf16" in _FEATURES.split(",")
