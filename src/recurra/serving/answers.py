"""The model's answers, as JSON."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from itertools import islice
from typing import Any

from recurra.model import Model
from recurra.notes import logger
from recurra.serving.bodies import as_json
from recurra.serving.media import as_files
from recurra.serving.rows import Rows

_notes: ContextVar[list[str] | None] = ContextVar("notes", default=None)


class _SharedNote(Exception):
    """A note about a batch speaks of everybody's rows, so the batch is split like one that failed."""


def predictions(model: Model, options: dict[str, Any], requests: list[Rows]) -> list[bytes]:
    """Several requests must have one `Rows.form`."""
    media, values = requests[0].media, [row for request in requests for row in request.values]
    with _collected_notes() as notes, _readable(values, media) as rows:
        frame = model.predict(rows, **options)
    if notes and len(requests) > 1:
        raise _SharedNote
    if media:
        frame = type(frame)([column for column in frame if column.name not in media])
    lines = iter(frame.write_ndjson().encode().splitlines())
    counts = [len(request.values) for request in requests] if len(requests) > 1 else [len(frame)]
    end = b'],"notes":%b}' % as_json(notes) if notes else b"]}"
    return [b'{"predictions":[' + b",".join(islice(lines, count)) + end for count in counts]


def explanations(model: Model, options: dict[str, Any], requests: list[Rows]) -> list[bytes]:
    """Of one request, which is a batch in itself."""
    [request] = requests
    with _collected_notes() as notes, _readable(request.values, request.media) as rows:
        explanation = model.explain(rows, **options)
    answer = explanation.to_dict() | {"notes": [*explanation.remarks(), *notes]}
    return [as_json(answer)]


def _readable(values: list[dict[str, Any]], media: list[str]) -> AbstractContextManager[list[dict[str, Any]]]:
    return as_files(values) if media else nullcontext(values)


@contextmanager
def _collected_notes() -> Iterator[list[str]]:
    """Notes are about a client's data, so they go to that client and stay out of the server's log."""
    notes: list[str] = []
    token = _notes.set(notes)
    try:
        yield notes
    finally:
        _notes.reset(token)


def _divert(record: logging.LogRecord) -> bool:
    if (notes := _notes.get()) is not None:
        notes.append(record.getMessage())
    return notes is None


logger.addFilter(_divert)
