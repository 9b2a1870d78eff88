"""Command-line options, made from `Settings`."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import fields
from functools import partial
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from cyclopts import Group, Parameter

from recurra.settings import NEGATABLE, Settings, flag

Command = TypeVar("Command", bound=Callable[..., None])

_GROUP_NAMES = dict.fromkeys(option.metadata["group"] for option in fields(Settings))
_GROUPS = {name: Group(name, sort_key=place) for place, name in enumerate(_GROUP_NAMES)}


def with_settings(command: Command) -> Command:
    """Give a command the options that name it, in place of its `**options`."""
    return _with_options(options_of(command.__name__), command)


def with_options(*names: str) -> Callable[[Command], Command]:
    """Give a command these options, in place of its `**options`."""
    return partial(_with_options, names)


def options_of(command: str) -> list[str]:
    return [option.name for option in fields(Settings) if command in option.metadata["commands"]]


def _with_options(names: Collection[str], command: Command) -> Command:
    signature = inspect.signature(command)
    parameters = [own for own in signature.parameters.values() if own.kind is not own.VAR_KEYWORD]
    for option in fields(Settings):
        if option.name in names:
            annotation, text = _as_parsed(option.type, option.metadata["help"])
            negative = None if option.name in NEGATABLE else ()
            group = _GROUPS[option.metadata["group"]]
            annotated: Any = Annotated[
                annotation, Parameter(flag(option.name), help=text, group=group, negative=negative)
            ]
            kind = inspect.Parameter.KEYWORD_ONLY
            parameters.append(inspect.Parameter(option.name, kind, default=None, annotation=annotated))
    command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _as_parsed(annotation: Any, text: str) -> tuple[Any, str]:
    """A choice stays text here, so that `Settings` checks it with the same words for every caller."""
    wanted = get_args(annotation)[0]
    if get_origin(wanted) is Literal:
        return str | None, f"{text} One of: {', '.join(get_args(wanted))}."
    return annotation, text
