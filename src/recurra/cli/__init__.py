"""The `recurra` command: it parses, calls the API and prints."""

import io
import os
import sys
from collections.abc import Sequence

from cyclopts import CycloptsError

from recurra.cli.commands import app
from recurra.errors import RecurraError

_BAD_INPUT, _INTERRUPTED = 2, 130


def main(arguments: Sequence[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a terminal that cannot show a label is no reason to fail
    try:
        command, bound, _ = app.parse_args(arguments, print_error=False, exit_on_error=False)
        command(*bound.args, **bound.kwargs)
    except (RecurraError, CycloptsError) as error:
        hint = " `recurra --help` lists the commands and their options." if isinstance(error, CycloptsError) else ""
        print(f"Error: {error}{hint}", file=sys.stderr)
        sys.exit(_BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would otherwise complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
