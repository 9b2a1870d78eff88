"""The arithmetic under `recurra.nn`: the cells, the reference loop, the custom op and its fused back ends."""

import os

# Threads do not survive a fork, so the CPU launcher must know whether it is still in this process.
FIRST_PROCESS = os.getpid()


def has_bfloat16_products() -> bool:
    """Whether the CPU kernels multiply in bfloat16 under autocast. If not, they stay in float32."""
    from recurra.kernels.cpu.target import BFLOAT16

    return BFLOAT16
