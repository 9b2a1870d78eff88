"""The application on a port."""

import gc
import ipaddress
import socket
from collections.abc import Collection
from typing import Any

import uvicorn

from recurra.errors import SettingsError
from recurra.model import Model
from recurra.notes import note, warn
from recurra.serving.app import create_app

_OWN_NAMES = ("localhost", "127.0.0.1", "::1")
_SECONDS_TO_FINISH = 10


def serve(
    model: Model, *, host: str = "127.0.0.1", port: int = 8000, allow_host: Collection[str] = (), **limits: float | None
) -> None:
    """Serve `model` until the process is interrupted. The options are the command line's."""
    if not 0 <= port < 2**16:
        raise SettingsError(f"--port must be from 0 to 65535. Got {port}.")
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError) as error:
        raise SettingsError(f"--host {host!r} is unknown. Give an address of this machine.") from error
    private = ipaddress.ip_address(address[0]).is_loopback
    app = create_app(model, hosts=[*_OWN_NAMES, host, *allow_host] if private or allow_host else None, **limits)
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise SettingsError(f"Cannot listen on {host} port {port}: {cause}. Change --port or --host.") from error
    with listener:
        # An answer's head and body are sent apart, and the body would wait 40 ms for the head to be acknowledged.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # A full collection over the libraries' objects would stall every request for a tenth of a second.
        gc.freeze()
        if not private:
            warn("Anyone who can reach this address can use the model: the server asks for no password.")
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        note(f"Serving at {url} (the API is at {url}/docs). Ctrl-C stops it.")
        quiet: dict[str, Any] = {"log_level": "warning", "access_log": False}
        # Not uvloop, which accepts one connection a turn, while a turn can last as long as a batch.
        config = uvicorn.Config(app, loop="asyncio", ws="none", timeout_graceful_shutdown=_SECONDS_TO_FINISH, **quiet)
        uvicorn.Server(config).run([listener])
