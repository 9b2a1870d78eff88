"""The arithmetic under `recurra.nn`: the cells, the reference loop, the custom op and its fused back ends."""

import os

# Threads do not survive a fork, so the CPU launcher must know whether it is still in this process.
FIRST_PROCESS = os.getpid()
