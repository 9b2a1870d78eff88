"""What a report is made of. The template lays out each kind."""

import re
from dataclasses import dataclass
from typing import ClassVar, Self

from recurra.charts.figures import Draw, inline_svg
from recurra.charts.grids import Grid
from recurra.explanation.results import Explanation

_WIDE_POINTS, _WIDE_LETTERS = 420, 68


@dataclass(frozen=True)
class Words:
    text: str
    tone: str = ""  # healthy, vanishing, exploding, warning or hint

    kind: ClassVar[str] = "words"
    wide: ClassVar[bool] = True


@dataclass(frozen=True)
class Listing:
    grid: Grid

    kind: ClassVar[str] = "listing"

    @property
    def wide(self) -> bool:
        columns = zip(self.grid.header, *self.grid.rows, strict=True)
        return (
            sum(2 + max(len(cell) if isinstance(cell, str) else 6 for cell in column) for column in columns)
            > _WIDE_LETTERS
        )


@dataclass(frozen=True)
class Confusion:
    title: str
    labels: list[str]
    matrix: list[list[int]]

    kind: ClassVar[str] = "confusion"

    @property
    def wide(self) -> bool:
        return sum(max(6, len(label) + 2) for label in self.labels) > _WIDE_LETTERS * 0.75


@dataclass(frozen=True)
class Chart:
    svg: str
    points: float  # its own width
    title: str = ""

    kind: ClassVar[str] = "chart"

    @classmethod
    def of(cls, draw: Draw, title: str = "") -> Self:
        svg = re.sub(r"(?s)<metadata>.*?</metadata>|<!--.*?-->", "", inline_svg(draw))
        return cls(re.sub(r"\s+", " ", svg), float(re.findall(r'width="([\d.]+)pt"', svg)[0]), title)

    @property
    def wide(self) -> bool:
        return self.points > _WIDE_POINTS


@dataclass(frozen=True)
class Marked:
    """An explanation's texts, with each span shaded by its weight."""

    title: str
    explanation: Explanation
    chart: Chart | None

    kind: ClassVar[str] = "marked"

    @property
    def wide(self) -> bool:
        return bool(self.chart and self.chart.wide)

    def pieces(self, column: str) -> list[tuple[str, float | None]]:
        """The text, with each span's weight as a share of the largest."""
        text, parts = self.explanation.texts[column], self.explanation.parts
        largest = max((abs(part.weight) for part in parts), default=0) or 1
        pieces: list[tuple[str, float | None]] = []
        done: int | None = 0
        for part in (part for part in parts if part.column == column):
            pieces += [(text[done : part.start], None), (part.text, part.weight / largest)]
            done = part.end
        return [*pieces, (text[done:], None)]


Block = Words | Listing | Confusion | Chart | Marked


@dataclass(frozen=True)
class Section:
    name: str
    about: str
    blocks: list[Block]
