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


@dataclass(frozen=True)
class Grid:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]  # of texts and numbers; None is a number that is missing

    @classmethod
    def of(cls, title: str, records: Sequence[Mapping[str, Any]]) -> Self:
        return cls(title, list(records[0]), [list(record.values()) for record in records])

    def for_terminal(self) -> Table:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for name, numeric in zip(self.header, self._numeric(), strict=True):
            table.add_column(plain(name), justify="right" if numeric else "left", overflow="fold")
        for row in self.rows:
            table.add_row(*(plain(_spelled(value)) for value in row))
        return table

    def for_page(self) -> str:
        kinds = [' class="number"' * numeric for numeric in self._numeric()]

        def line(tag: str, values: Sequence[Any]) -> str:
            cells = zip(kinds, values, strict=True)
            return "".join(f"<{tag}{kind}>{html.escape(_spelled(value))}</{tag}>" for kind, value in cells)

        body = "".join(f"<tr>{line('td', row)}</tr>" for row in self.rows)
        return f"<table><thead><tr>{line('th', self.header)}</tr></thead><tbody>{body}</tbody></table>"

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


def _spelled(value: Any) -> str:
    return value if isinstance(value, str) else format_score(value)
