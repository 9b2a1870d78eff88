"""Real servers on loopback, in threads of the tests' own process."""

import http.client
import json
import socket
import tempfile
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import uvicorn
from every_task import train

import recurra
from recurra.serving import create_app

STORED = Path(__file__).parent / "formats" / "1"
_TRAINED = ["forecast", "lines", "translate", "caption"]  # of `every_task.RUNS`; the others are stored
NAMES = ["characters", "tickets", "series", "audio", "tagged_words", "tagged_rows", *_TRAINED]
_scratch = tempfile.TemporaryDirectory()


@cache
def _example(name):
    if name not in _TRAINED:
        inputs = json.loads((STORED / name / "expected.json").read_bytes())["inputs"]
        return recurra.load(STORED / name), [str(STORED / name / inputs[0])] if name == "audio" else inputs
    model, data = train(name, Path(_scratch.name), epochs=1)
    if name == "forecast":
        return model, data.head(20).to_dicts()
    return model, data["image"].head(2).to_list() if name == "caption" else ["the good film", "정말 좋았다"]


def tiny(name):
    return _example(name)[0]


def inputs_of(name):
    """As `predict` takes them, so media are paths."""
    return _example(name)[1]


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
