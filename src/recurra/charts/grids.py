"""Small tables of results, for a terminal or a web page."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from recurra.summary import format_score

_LONGEST_NAME = 30  # a longer text may wrap


@dataclass(frozen=True)
class Grid:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]  # of texts and numbers; None is a number that is missing
    digits: int | None = None  # the significant ones of a fraction; by default as for a score

    @classmethod
    def of(cls, title: str, records: Sequence[Mapping[str, Any]]) -> Self:
        return cls(title, list(records[0]), [list(record.values()) for record in records])

    def for_terminal(self) -> Table:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for name, numeric in zip(self.header, self._numeric(), strict=True):
            table.add_column(plain(name), justify="right" if numeric else "left", overflow="fold")
        for row in self.rows:
            table.add_row(*(plain(self._spelled(value)) for value in row))
        return table

    def for_page(self) -> str:
        numeric = self._numeric()

        def cell(tag: str, text: str, is_number: bool) -> str:
            kind = ' class="number"' if is_number else ' class="prose"' if len(text) > _LONGEST_NAME else ""
            return f"<{tag}{kind}>{html.escape(text)}</{tag}>"

        def line(tag: str, values: Sequence[Any]) -> str:
            return "".join(cell(tag, self._spelled(value), kind) for value, kind in zip(values, numeric, strict=True))

        body = "".join(f"<tr>{line('td', row)}</tr>" for row in self.rows)
        return f"<table><thead><tr>{line('th', self.header)}</tr></thead><tbody>{body}</tbody></table>"

    def _spelled(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        return f"{value:.{self.digits}g}" if self.digits and isinstance(value, float) else format_score(value)

    def _numeric(self) -> list[bool]:
        columns = range(len(self.header))
        return [not any(row[column] and isinstance(row[column], str) for row in self.rows) for column in columns]


def print_grids(console: Console, grids: Sequence[Grid]) -> None:
    for grid in grids:
        if grid.title:
            console.print(plain(grid.title), style="bold")
        console.print(grid.for_terminal(), "")


def plain(text: str) -> Text:
    """Users' text is never markup, nor a command to the terminal."""
    return Text(printable(text))


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
