"""Real servers on loopback, in threads of the tests' own process."""

import http.client
import json
import socket
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import uvicorn

import recurra
from recurra.serving import create_app

STORED = Path(__file__).parent / "formats" / "1"
NAMES = sorted(folder.name for folder in STORED.iterdir())


@cache
def tiny(name):
    return recurra.load(STORED / name)


def inputs_of(name):
    """As `predict` takes them, so media are paths."""
    inputs = json.loads((STORED / name / "expected.json").read_bytes())["inputs"]
    return [str(STORED / name / file) for file in inputs] if name in ("audio", "captions") else inputs


@dataclass(frozen=True)
class Client:
    port: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def send(self, route, body=None, **headers):
        """The connection, whose answer can be read later. A dict is sent as JSON."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        headers = {name.replace("_", "-"): value for name, value in headers.items()} | {"Connection": "close"}
        content = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", route, content, headers)
        return connection

    def ask(self, route, body=None, **headers):
        return answer(self.send(route, body, **headers))

    def predict(self, inputs, **options):
        status, body = self.ask("/predict", {"inputs": inputs, **options})
        assert status == 200, body
        return body["predictions"]


def answer(connection):
    with connection.getresponse() as response:
        text = response.read().decode()
        return response.status, json.loads(text) if response.headers["content-type"] == "application/json" else text


@contextmanager
def running(model, **options):
    server = uvicorn.Server(uvicorn.Config(create_app(model, **options), loop="asyncio", ws="none", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield Client(listener.getsockname()[1])
        finally:
            server.should_exit = True
            thread.join(60)
