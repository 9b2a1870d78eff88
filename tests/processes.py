"""Real processes at little cost: each is forked from one that has done the imports and loaded the kernels.

The tests' own process cannot be that one, since the threads of Polars do not survive a fork.
"""

import multiprocessing
import multiprocessing.forkserver
import os
import runpy
import socket
import sys
from functools import cache
from pathlib import Path
from unittest.mock import patch


@cache
def _forks():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["warm"])
    with patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path), OMP_NUM_THREADS="1", MKL_NUM_THREADS="1"):
        multiprocessing.forkserver.ensure_running()
    return context


def _call(file, name, arguments, environment, log):
    os.environ.update(environment)
    for stream, suffix in ((sys.stdout, ".out"), (sys.stderr, ".err")):
        os.dup2(os.open(f"{log}{suffix}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), stream.fileno())
    runpy.run_path(file)[name](*arguments)


class Process:
    """Calls `function`, which is found by its file: a test module has no name that could be imported."""

    def __init__(self, log, function, *arguments, environment=None):
        self._log, call = log, (function.__code__.co_filename, function.__name__, arguments)
        self._process = _forks().Process(target=_call, args=(*call, environment or {}, log), daemon=True)
        self._process.start()

    @property
    def status(self):
        """Waits for the end."""
        self._process.join(300)
        return self._process.exitcode

    @property
    def out(self):
        return Path(f"{self._log}.out").read_text(encoding="utf-8")

    @property
    def err(self):
        return Path(f"{self._log}.err").read_text(encoding="utf-8")


def run_ranks(folder, count, function, *arguments):
    """With the environment that torchrun gives to one process on each of `count` machines."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": str(count)}
    environments = [place | {"RANK": str(rank), "LOCAL_RANK": "0"} for rank in range(count)]
    ranks = [Process(folder / f"rank{own['RANK']}", function, *arguments, environment=own) for own in environments]
    assert None not in [rank.status for rank in ranks]
    return ranks
