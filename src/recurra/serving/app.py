"""The routes."""

from collections.abc import AsyncIterator, Collection
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from importlib.resources import files
from typing import Any

from fastapi import Depends, FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, Response, StreamingResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from pydantic import Field

from recurra.data.records import SURROGATE
from recurra.errors import DataError, RecurraError
from recurra.explanation import can_explain
from recurra.model import Model
from recurra.serving import answers
from recurra.serving.bodies import QUESTION, Body, Predictions, Problem, in_request_terms
from recurra.serving.gate import Gate, error_response
from recurra.serving.lanes import Lane
from recurra.serving.layout import Layout
from recurra.serving.limits import Limits, Refusal, overloaded
from recurra.serving.rows import read_rows

_LARGEST_QUICK_SIZE, _SECONDS_OF_A_QUICK_BATCH = 5000, 0.05
_QUICK_PLACES, _SLOW_PLACES, _MOST_STREAMS = 1000, 100, 16
_ROW = "A row is an object keyed by column or, for a model with one input, that input's value."
_REFUSALS: dict[int | str, dict[str, Any]] = {
    413: {"model": Problem, "description": "The body, the rows or the media are past a limit."},
    422: {"model": Problem, "description": "The request is wrong, or a value is too long."},
    503: {"model": Problem, "description": "The server is overloaded. Try again."},
}
_ONLY_OWN_FILES = {"Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"}


class Service:
    def __init__(self, model: Model, limits: Limits) -> None:
        self._model, self._limits, self._layout = model, limits, Layout.of(model)
        # Large requests have a lane of their own, so that they do not hold up the small ones.
        self._quick = Lane(places=_QUICK_PLACES, seconds=limits.max_wait, standstill=_SECONDS_OF_A_QUICK_BATCH)
        self._slow = Lane(places=_SLOW_PLACES, seconds=limits.max_wait)
        self._streams = 0
        inputs = list[Any], Field(description=f"{_ROW} Images and sound are in base64.")
        example = {"inputs": self._layout.example()}
        self.predicting = Body("predict", model.task.options, example, inputs=inputs)
        self.explaining = Body("explain", (), example, inputs=inputs, **QUESTION)
        prompt = str, Field("", description="The text to go on from.")
        self.generating = Body("generate", None, {"prompt": "The", "length": 50}, prompt=prompt)

    def warm_up(self) -> None:
        """The first prediction loads or compiles kernels, which no client should wait for."""
        with suppress(DataError):  # a forecast may need more than the example's one row
            answers.predictions(self._model, {}, [read_rows(self._layout.example(), self._layout, Limits())])

    async def predict(self, request: Request) -> Response:
        """Predict for each row, or for each sequence that the rows make."""
        options = self.predicting.parse(request.scope["body"])
        rows = read_rows(options.pop("inputs"), self._layout, self._limits)
        if not rows.values:
            return _json(b'{"predictions":[]}')
        lane = self._quick if rows.size <= _LARGEST_QUICK_SIZE else self._slow
        key = None if rows.form is None else (rows.form, *options.items())
        work = partial(answers.predictions, self._model, options)
        return _json(await lane.submit(work, rows, key=key, size=rows.size))

    async def explain(self, request: Request) -> Response:
        """Which parts of one input mattered to its prediction."""
        options = self.explaining.parse(request.scope["body"])
        rows = read_rows(options.pop("inputs"), self._layout, self._limits)
        if not rows.values:
            raise DataError("There is no row to explain. Give one in 'inputs'.")
        return _json(await self._slow.submit(partial(answers.explanations, self._model, options), rows))

    async def generate(self, request: Request) -> Response:
        """The text that follows the prompt, streamed as it is made."""
        options = self.generating.parse(request.scope["body"])
        prompt = SURROGATE.sub("\ufffd", options.pop("prompt"))  # half an emoji, as in a row's text
        self._limits.check_length(len(prompt), "The prompt", "characters")
        self._limits.check_length(options.get("length", 0), "The text to write", "tokens")
        pieces = await run_in_threadpool(self._model.generate_pieces, prompt, **options)
        headers = {"X-Content-Type-Options": "nosniff", "X-Accel-Buffering": "no"}
        return _TextStream(pieces, headers=headers)

    async def hold_a_stream(self) -> AsyncIterator[None]:
        if self._streams >= _MOST_STREAMS:
            raise overloaded()
        self._streams += 1
        try:
            yield
        finally:
            self._streams -= 1

    async def health(self) -> dict[str, str | int]:
        """How many requests have reached the model, and in how many batches."""
        requests, batches = self._quick.requests + self._slow.requests, self._quick.batches + self._slow.batches
        return {"status": "ok", "requests": requests, "batches": batches}

    async def describe(self) -> dict[str, Any]:
        """What the model reads and predicts, and this server's limits."""
        model = self._model
        about = {"task": model.record["task"], "network": model.task.architecture.name, "targets": model.targets}
        about |= {"explains": can_explain(model.task)}
        return about | asdict(self._layout) | {"example": self._layout.example(), "limits": asdict(self._limits)}


def create_app(model: Model, *, hosts: Collection[str] | None = None, **limits: float | None) -> FastAPI:
    """An ASGI application for `model`. `limits` are the command line's, such as `max_rows`.

    With `hosts`, it answers only requests that are addressed to one of those names.
    """
    task = model.record["task"]
    checked = Limits.for_task(task, limits)
    service = Service(model, checked)
    service.warm_up()
    app = FastAPIOffline(title=f"Recurra: a {task} model", redoc_url=None, version="1")
    app.add_middleware(Gate, limits=checked, hosts=hosts)
    app.add_exception_handler(RecurraError, _refused)
    app.add_exception_handler(Exception, _failed)
    post = partial(app.post, responses=_REFUSALS)
    post("/predict", openapi_extra=service.predicting.openapi, response_model=Predictions)(service.predict)
    post("/explain", openapi_extra=service.explaining.openapi, include_in_schema=can_explain(model.task))(
        service.explain
    )
    post(
        "/generate",
        openapi_extra=service.generating.openapi,
        response_class=_TextStream,
        dependencies=[Depends(service.hold_a_stream)],
        include_in_schema=task == "language",
    )(service.generate)
    app.get("/health")(service.health)
    app.get("/model")(service.describe)
    page = (files("recurra.serving") / "page" / "index.html").read_bytes()
    app.get("/", include_in_schema=False)(lambda: HTMLResponse(page, headers=_ONLY_OWN_FILES))
    app.mount("/page", StaticFiles(packages=[("recurra.serving", "page")]))
    return app


class _TextStream(StreamingResponse):
    media_type = "text/plain"


def _json(content: bytes) -> Response:
    return Response(content, media_type="application/json")


async def _refused(request: Request, error: Exception) -> Response:
    status = error.status if isinstance(error, Refusal) else 422
    return error_response(status, in_request_terms(error))


async def _failed(request: Request, error: Exception) -> Response:
    return error_response(500, "The server failed on this request. Its standard error shows the cause.")
