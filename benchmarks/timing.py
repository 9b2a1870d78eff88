"""Side-by-side timing: the contenders take turns in one process, so that they share the machine's noise."""

import os
import platform
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch


@dataclass(frozen=True)
class TextShape:
    cell: str
    hidden: int
    bidirectional: bool
    pooling: str

    def __str__(self):
        return f"{'Bi' * self.bidirectional}{self.cell.upper()} {self.hidden}"


TEXT_SHAPES = [
    TextShape("lstm", 32, False, "last"),
    TextShape("lstm", 128, True, "max"),
    TextShape("gru", 128, True, "max"),
]


def time_in_turn(
    contenders: Mapping[str, Callable[[], object]], *, rounds: int = 5, seconds: float = 0.0, warmups: int = 1
) -> dict[str, float]:
    """Each contender's median seconds a call, over at least `rounds` rounds and `seconds` in all."""
    for _ in range(warmups):
        for run in contenders.values():
            run()
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    deadline, done = time.perf_counter() + seconds, 0
    while done < rounds or time.perf_counter() < deadline:
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            samples[name].append(time.perf_counter() - start)
        done += 1
    return {name: statistics.median(times) for name, times in samples.items()}


def describe_machine() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
    return (
        f"{name} ({torch.backends.cpu.get_cpu_capability()}), {torch.get_num_threads()} threads on "
        f"{os.cpu_count()} cores, Python {platform.python_version()}, PyTorch {torch.__version__}"
    )
