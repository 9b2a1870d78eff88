"""Launching a time loop so that programs which wait for each other can never hang."""

from functools import cache
from typing import Any

import torch
import triton
from torch import Tensor

from recurra.kernels.gpu.plan import Card, Sizes, Tiling, ceil_div

# Devices that refused a cooperative launch, as one does when a process gets only some of its processors.
_crowded: set[torch.device] = set()


@cache
def card_of(device: torch.device) -> Card:
    if device.type != "cuda":
        # Triton's interpreter runs one program at a time.
        return Card(processors=1, shared_bytes=99 * 1024)
    properties = triton.runtime.driver.active.utils.get_device_properties(device.index)
    return Card(properties["multiprocessor_count"], properties["max_shared_mem"])


def launch_loop(
    loop: Any, arguments: tuple[Any, ...], sizes: Sizes, tiling: Tiling, x: Tensor, batch: int, steps: int, senders: int
) -> None:
    """`senders` is the number of parts that send a value for each hidden unit."""
    arguments = *arguments, sizes.constants, tiling.constants
    teams, parts = ceil_div(batch, tiling.rows) * sizes.directions, tiling.parts
    options = {"num_warps": tiling.warps, "num_stages": 1}
    if parts == 1:
        loop[teams,](*arguments, None, None, 0, -1, steps + 1, **options)
        return

    mailbox = x.new_zeros(teams * 2 * senders * tiling.rows * parts * tiling.units, dtype=torch.int32)
    at_once = card_of(x.device).processors // parts
    if at_once and x.device not in _crowded:
        try:
            # The driver starts a cooperative launch only when all its programs can be resident, or refuses it.
            for first in range(0, teams, at_once):
                launch = loop[min(at_once, teams - first) * parts,]
                launch(*arguments, mailbox, None, first, -1, steps + 1, launch_cooperative_grid=True, **options)
            return
        except RuntimeError as error:
            if "cooperative" not in str(error):
                raise
            _crowded.add(x.device)
            mailbox.zero_()

    # A step a launch: every message is there before its reader starts.
    carry = x.new_empty(sizes.states, sizes.directions, batch, sizes.hidden, dtype=torch.float32).unbind()
    for step in range(-1, steps + 1):
        loop[teams * parts,](*arguments, mailbox, carry, 0, step, step + 1, **options)
