"""The JSON that the routes take and give. A request's options are made from `Settings`."""

import json
import re
from collections.abc import Collection
from dataclasses import fields
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from recurra.errors import DataError, SettingsError
from recurra.limits import OPTIONS
from recurra.settings import Settings

# What `Model.explain` can be asked.
QUESTION: dict[str, Any] = {
    "row": (int | None, Field(None, description="Which row or sequence, from 1. Default: the first.")),
    "target": (str | None, Field(None, description="Which target. Default: the first.")),
    "label": (str | int | bool | None, Field(None, description="Which class. Default: the predicted one.")),
    "step": (int | None, Field(None, description="Which of a tagger's tokens or rows, from 1.")),
    "by": (Literal["word", "token"] | None, Field(None, description="What is left out at a time.")),
}


class Problem(BaseModel):
    detail: str = Field(description="The place, the cause and the way out.")


class Predictions(BaseModel):
    predictions: list[dict[str, Any]] = Field(description="The rows that `recurra predict` would write, in order.")
    notes: list[str] = Field([], description="What was filled in, reordered or cut, if anything was.")


class Body:
    """One route's request: its `own` fields, and those options of a command that are `among` the given names."""

    def __init__(self, command: str, among: Collection[str] | None, example: dict[str, Any], **own: Any) -> None:
        options: dict[str, Any] = {}
        for option in fields(Settings):
            about, kind = option.metadata, get_args(option.type)[0]
            # Only numbers and switches, so that no option can name a file.
            if command in about["commands"] and kind in (bool, int, float) and (among is None or option.name in among):
                least = OPTIONS[option.name][0] if option.name in OPTIONS else None
                options[option.name] = kind | None, Field(None, description=about["help"], ge=least)
        config = ConfigDict(extra="forbid", strict=True)
        self._model = create_model(f"{command.title()}Request", __config__=config, **own, **options)
        self._example = example

    @property
    def openapi(self) -> dict[str, Any]:
        content = {"schema": self._model.model_json_schema(), "example": self._example}
        return {"requestBody": {"required": True, "content": {"application/json": content}}}

    def parse(self, content: bytes) -> dict[str, Any]:
        """The fields that are given. The content type is not looked at, since `curl -d` gives a wrong one."""
        try:
            given = json.loads(content, parse_constant=lambda name: None if name == "NaN" else float(name))
        except UnicodeDecodeError as error:
            raise DataError(f"The body is not UTF-8 at byte {error.start:,}. Send JSON in UTF-8.") from error
        except (ValueError, RecursionError) as error:
            raise DataError(f"The body is not JSON: {error}. {self._hint}") from error
        if not isinstance(given, dict):
            raise DataError(f"The body is not a JSON object. {self._hint}")
        try:
            checked = self._model.model_validate(given)
        except ValidationError as error:
            problem = error.errors(include_input=False)[-1]
            name = str(problem["loc"][0]) if problem["loc"] else "A field"
            if problem["type"] == "extra_forbidden":
                known = ", ".join(self._model.model_fields)
                raise SettingsError(f"This model takes no {name!r:.60}. A request can have: {known}.") from error
            raise DataError(f"{name!r:.60}: {problem['msg']}. {self._hint}") from error
        return {name: value for name, value in vars(checked).items() if value is not None}

    @property
    def _hint(self) -> str:
        return f"It should look like: {json.dumps(self._example, ensure_ascii=False)}"


def as_json(value: Any) -> bytes:
    """Hangul stays readable. Half a character, which UTF-8 cannot hold, stays an escape."""
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")


def in_request_terms(error: Exception) -> str:
    """A message that opens with a command line's `--all-probs` speaks of a request's `all_probs`."""
    if not str(error).startswith("--"):
        return str(error)
    return re.sub(r"--([a-z-]+)", lambda found: repr(found[1].replace("-", "_")), str(error))
