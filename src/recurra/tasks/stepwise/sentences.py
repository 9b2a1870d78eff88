"""The forms that sentences come in: CoNLL, lists of tokens, tokens between spaces, a token a row, or raw text."""

import ast
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from recurra import limits
from recurra.data.conll import TOKEN_NAMES, is_conll, last_column, token_column
from recurra.data.steps import Steps
from recurra.data.table import Table
from recurra.data.text import series_text
from recurra.errors import DataError
from recurra.features.splitting import Span, Splitter

_TEXT_NAMES = (*TOKEN_NAMES, "text", "sentence", "문장")
_ITEM = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[-\d][-+\d.e]*+|None|null|[Tt]rue|[Ff]alse"""
_PRINTED_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM})[,\s]*+)*+\]")


@dataclass(frozen=True)
class Sentences:
    given: Table
    steps: Steps
    texts: list[str] | None = None  # for raw text, with each token's place in it
    spans: list[list[Span]] | None = None


def named_lists(data: Any) -> Any:
    """Python's lists of tokens, alone or as `(tokens, tags)`, as columns."""

    def are_sentences(rows: Any) -> bool:
        if not isinstance(rows, list) or not all(isinstance(row, list | tuple) for row in rows):
            return False
        return any(rows) and all(isinstance(token, str) for row in rows for token in row)

    if isinstance(data, tuple) and len(data) == 2 and are_sentences(data[0]):
        return {"tokens": data[0], "label": data[1]}
    return {"tokens": data} if are_sentences(data) else data


def as_lists(cells: pl.Series) -> pl.Series | None:
    """A column of lists, also where a CSV file holds them as JSON, or as Python or NumPy prints them."""
    if cells.dtype == pl.List:
        return cells
    if cells.dtype != pl.String or not cells.count() or not cells.str.contains(r"(?s)^\[.*\]$").all():
        return None
    try:
        lists = [None if cell is None else _parse_list(cell) for cell in cells]
    except (ValueError, SyntaxError):
        return None
    return pl.Series(cells.name, lists, pl.List(pl.String))


def _parse_list(cell: str) -> list[str | None]:
    if not _PRINTED_LIST.fullmatch(cell):
        raise ValueError(cell)
    try:
        items = json.loads(cell)
    except ValueError:
        items = [ast.literal_eval(item) for item in re.findall(_ITEM, cell)]
    return [None if item is None else str(item) for item in items]


def split_cells(cells: pl.Series) -> pl.Series:
    """A list for each cell: its own, or its text between spaces."""
    lists = as_lists(cells)
    return series_text(cells).str.extract_all(r"\S+") if lists is None else lists


def with_lists(table: Table, columns: Sequence[str]) -> Table:
    """The first of `columns` holds the tokens. A text with a tag for each character is split into those."""
    lists = [split_cells(table.frame[name]) for name in columns]
    tokens = table.frame[columns[0]]
    if tokens.dtype == pl.String and len(lists) > 1 and not (lists[0].list.len() == lists[1].list.len()).all():
        characters = tokens.str.normalize("NFC").str.extract_all(r"(?s).")
        if (characters.list.len() == lists[1].list.len()).all():
            lists[0] = characters
    return replace(table, frame=table.frame.with_columns(lists))


def find_tokens(table: Table, column: str) -> str:
    """The table's own name for what the model knows as `column`."""
    if is_conll(table):
        return table.find(column) or token_column(table)
    usual = (found for name in (column, *_TEXT_NAMES) if (found := table.find(name)))
    return next(usual, None) or table.column(column, "the model's input")


def find_targets(table: Table, targets: Sequence[str]) -> dict[str, str]:
    """The targets that the table has, by its own names. CoNLL has no names, so there the last field stands for one."""
    found = {own: name for name in targets if (own := table.find(name))}
    if not found and is_conll(table) and len(targets) == 1 and last_column(table) != token_column(table):
        return {last_column(table): targets[0]}
    return found


def tagged_steps(table: Table, column: str, targets: dict[str, str], group: str | None, time: str | None) -> Steps:
    """The tokens under the name `column`, beside `targets`, which are renamed from the table's own names."""
    own = find_tokens(table, column)
    if is_long(table, own, group):
        steps = Steps.from_long(table, group, time)
    else:
        steps = Steps.from_lists(with_lists(table, [own, *targets]), [own, *targets])
    kept = replace(steps.table, frame=steps.table.frame.select(pl.selectors.by_name(own, *targets)))
    origins = tuple(replace(origin, sample=None) for origin in kept.origins)
    return replace(steps, table=replace(kept, origins=origins).rename({own: column, **targets}))


def is_long(table: Table, tokens: str, group: str | None) -> bool:
    return group is not None and table.find(group) is not None and table.frame[tokens].dtype != pl.List


def is_split(table: Table, tokens: str, targets: Sequence[str], *, numbered: bool) -> bool:
    """Whether a column holds lists of tokens, or tokens between spaces beside a tag for each, or a blank.

    Printed tokens have quotes, unless the model's are `numbered`. `[1]` is a text.
    """
    cells = table.frame[tokens]
    if as_lists(cells) is not None and (cells.dtype == pl.List or numbered or cells.str.contains("['\"]").any()):
        return True
    counts = [split_cells(table.frame[name]).list.len() for name in (tokens, *targets)]
    return len(counts) > 1 and counts[1].count() > 0 and (counts[0] == counts[1]).all()


def raw_sentences(table: Table, own: str, column: str, splitter: Splitter) -> Sentences:
    texts = series_text(table.frame[own]).cast(pl.String).fill_null("").to_list()
    for row, text in enumerate(texts):
        if len(text) > limits.SENTENCE_CHARACTERS:
            raise DataError(
                f"{table.locate(row)} has {len(text):,} characters, and the limit for a text to tag is "
                f"{limits.SENTENCE_CHARACTERS:,}. Give a sentence or a paragraph a row."
            )
    split = [splitter.split(text) for text in texts]
    tokens = pl.Series(column, [tokens for tokens, _ in split], pl.List(pl.String))
    steps = Steps.from_lists(replace(table, frame=tokens.to_frame()), [column])
    return Sentences(table, steps, texts, [spans for _, spans in split])
