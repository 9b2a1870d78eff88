"""A command's cost, as a process of its own."""

import os
import subprocess
import sys
import tempfile
import time

RECURRA = [sys.executable, "-m", "recurra"]


def measured(*command):
    """Its seconds, and its peak memory in MB. What it says is shown only if it fails."""
    with tempfile.TemporaryFile("w+") as said:
        started = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=said).pid, 0)
        seconds = time.perf_counter() - started
        if status:
            said.seek(0)
            sys.exit(f"{' '.join(map(str, command))} failed:\n{said.read()}")
    return seconds, usage.ru_maxrss / 1024
