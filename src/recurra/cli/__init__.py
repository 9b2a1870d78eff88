"""The `recurra` command: it parses, calls the API and prints."""

import atexit
import gc
import io
import os
import sys
import time
from collections.abc import Sequence

from cyclopts import CycloptsError

from recurra.cli import export, inspecting, serving  # noqa: F401  (which add their commands)
from recurra.cli.commands import app
from recurra.errors import RecurraError, within_memory
from recurra.notes import is_first_rank

_BAD_INPUT, _INTERRUPTED = 2, 130
_SECONDS_FOR_THE_FIRST_RANK = 10


def main(arguments: Sequence[str] | None = None) -> None:
    _spare_the_collector()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a terminal that cannot show a label is no reason to fail
    if not is_first_rank():
        sys.stdout = io.StringIO()
    try:
        command, bound, _ = app.parse_args(arguments, print_error=False, exit_on_error=False)
        with within_memory():
            command(*bound.args, **bound.kwargs)
    except (RecurraError, CycloptsError) as error:
        hint = " `recurra --help` lists the commands and their options." if isinstance(error, CycloptsError) else ""
        if not is_first_rank() and os.environ.get("LOCAL_RANK", "0") != "0":
            # Most errors strike every rank. Once this machine's first has said so, torchrun ends the rest.
            time.sleep(_SECONDS_FOR_THE_FIRST_RANK)
        print(f"Error: {error}{hint}", file=sys.stderr)
        sys.exit(_BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would otherwise complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _spare_the_collector() -> None:
    """torch and Numba make some 300,000 objects that never die. Searching them again and again, and once more at the
    exit, adds half a second to a command."""
    gc.set_threshold(100_000)
    atexit.register(_skip_the_last_collection)


def _skip_the_last_collection() -> None:
    if "triton" not in sys.modules:  # whose bindings print a page of complaints if their objects outlive them
        gc.freeze()
