"""The `serve` command."""

import os
from typing import Annotated

from cyclopts import Parameter

from recurra import api
from recurra.cli.commands import Device, Folder, app
from recurra.settings import Settings


@app.command(sort_key=21)
def serve(
    model: Folder,
    /,
    *,
    port: Annotated[int, Parameter(help="0 takes a free one.")] = 8000,
    host: Annotated[str, Parameter(help="The address to listen on; 0.0.0.0 lets other machines in.")] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None,
        Parameter(help="Another name that requests may be addressed to, as behind a proxy; repeats.", negative=()),
    ] = None,
    max_megabytes: Annotated[float | None, Parameter(help="Largest body. Default: 10.")] = None,
    max_rows: Annotated[
        int | None, Parameter(help="Most rows in a request. Default: 10,000; translate and caption: 1,000.")
    ] = None,
    max_length: Annotated[
        int | None, Parameter(help="Most characters in a text, or items in a list. Default: 20,000; translate: 2,000.")
    ] = None,
    max_wait: Annotated[float | None, Parameter(help="Seconds in the queue before a 503. Default: 5.")] = None,
    threads: Annotated[int, Parameter(help="Processor threads for a batch. More pay for large requests.")] = 1,
    device: Device = "cpu",
) -> None:
    """Answer HTTP requests with a model or an export, and show a page to try it on."""
    # The libraries read these as they load. On small batches, their threads would only spin on the server's cores.
    os.environ["OMP_NUM_THREADS"] = os.environ["POLARS_MAX_THREADS"] = str(Settings.parse({"threads": threads}).threads)
    from recurra import serving

    limits = {"max_megabytes": max_megabytes, "max_rows": max_rows, "max_length": max_length, "max_wait": max_wait}
    serving.serve(api.load(model, device=device), host=host, port=port, allow_host=allow_host or (), **limits)
