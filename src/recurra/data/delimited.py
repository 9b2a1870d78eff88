"""CSV, TSV and their kin. The separator, the quoting and the header row are decided once for each file.

The standard library parses all but plain rows, because it reports each row's width and line. Polars' own reader pads
short rows and merges rows at a stray quote, both in silence.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from typing import IO, TYPE_CHECKING

import polars as pl

from recurra import limits
from recurra.data.files import File
from recurra.data.header import SAMPLE_ROWS, Header, Row, filled, find_header, matches
from recurra.data.options import ReadOptions
from recurra.data.table import BATCH_ROWS, Origin, Table, quote
from recurra.errors import DataError
from recurra.notes import note, warn

if TYPE_CHECKING:
    from _csv import Reader

_SEPARATORS = "\t,;|"
_RARE_SEPARATORS = " :^~\x01"  # these stand in ordinary text too, so they need more evidence
_NO_SEPARATOR = "\uffff"  # a noncharacter: each line is one field
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
_SAMPLE_CHARACTERS = 500_000


@dataclass(frozen=True)
class _Dialect:
    separator: str
    quoted: bool = True
    padded: bool = False  # spaces follow each separator

    def reader(self, lines: Iterable[str], strict: bool = True) -> "Reader":
        aligned = self.separator == " "
        return csv.reader(
            map(str.strip, lines) if aligned else lines,
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=self.padded or aligned,
            strict=strict,
        )


@dataclass(frozen=True)
class _Layout:
    """The first lines of a file, read in one dialect."""

    dialect: _Dialect
    rows: list[list[str]]
    lines: list[int]  # how many lines come before each row, and after the last
    header: int

    @classmethod
    def parse(cls, lines: list[str], dialect: _Dialect, options: ReadOptions) -> "_Layout | None":
        reader, rows, ends = dialect.reader(lines, strict=False), [], [0]
        for row in reader:
            rows.append(row)
            ends.append(reader.line_num)
        return cls(dialect, rows, ends, find_header(rows, options)) if any(map(filled, rows)) else None

    @property
    def names(self) -> list[str]:
        return self.rows[self.header]

    @cached_property
    def body(self) -> list[list[str]]:
        return [row for row in self.rows[self.header + 1 :] if filled(row)]

    @property
    def width(self) -> int:
        """The number of fields that most rows have."""
        return Counter(map(len, self.body or [self.names])).most_common(1)[0][0]

    @property
    def agreement(self) -> float:
        """The share of the rows that have it."""
        width, body = self.width, self.body
        return sum(len(row) == width for row in body) / len(body) if body else 1.0

    @property
    def titles(self) -> int:
        return sum(filled(row) > 0 for row in self.rows[: self.header])


def read_delimited(file: File, text: IO[str], options: ReadOptions) -> Iterator[Table]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.CELL_BYTES))
    lines = _first_lines(text)
    try:
        layout = _choose_layout(lines, file, options)
    except csv.Error as error:
        raise _unreadable(f"The start of {file.name}", error) from error
    if _is_bare_text(layout, file, options):
        note(f"{file.name} has no header naming {options.expected[0]!r}, so each line is read as one row of it.")
        options = replace(options, columns=options.expected)
        dialect = _Dialect(_NO_SEPARATOR, quoted=False)
    else:
        dialect = _settle_quoting(layout, text, file.name)
    layout = _Layout.parse(lines, dialect, options) or layout
    origin = Origin(file.name, "line", has_header=not options.columns, separator=dialect.separator)
    header = Header.read(layout.rows, layout.header, _widen_header(layout, lines, origin, options), origin, options)
    # A one-column file with no header may begin with empty texts.
    skipped = 0 if len(header.names) == 1 and header.start == layout.header else layout.lines[header.start]
    text.seek(0)
    yield from header.tidy(_batches(islice(text, skipped, None), dialect, skipped, header.names, origin))


def _first_lines(text: IO[str]) -> list[str]:
    text.seek(0)
    lines, size = [], 0
    for line in islice(text, SAMPLE_ROWS):
        lines.append(line)
        size += len(line)
        if size > _SAMPLE_CHARACTERS and len(lines) > 5:
            break
    return lines


def _choose_layout(lines: list[str], file: File, options: ReadOptions) -> _Layout:
    separators = _SEPARATORS + _RARE_SEPARATORS
    if lines and (declared := re.fullmatch(r'"?sep=([^"\r\n])"?\s*', lines[0])):  # Excel's own convention
        separators, lines[0] = declared[1], "\n"
    single = _Layout.parse(lines, _Dialect(_NO_SEPARATOR), options)
    if single is None:
        raise DataError(f"{file.name} is empty. Give a file with a header line and at least one row.")
    if options.columns and len(options.columns) == 1:
        return single
    present = [separator for separator in separators if any(separator in line for line in lines)]
    dialects = [_Dialect(separator, quoted) for separator in present for quoted in (True, False)]
    layouts = [
        layout
        for dialect in dialects
        if (layout := _Layout.parse(lines, dialect, options)) and _is_plausible(layout, file, options)
    ]

    def merit(layout: _Layout) -> tuple[int | float, ...]:
        named = layout.width == len(options.columns) if options.columns else matches(layout.names, options.expected)
        return named, layout.dialect.separator in _SEPARATORS, -layout.titles, round(layout.agreement, 1)

    best = max(layouts, key=merit, default=single)
    if not options.columns and matches(single.names, options.expected) > matches(best.names, options.expected):
        return single
    separator, line = best.dialect.separator, lines[best.lines[best.header]]
    padded = not options.columns and line.count(separator + " ") == line.count(separator) > 0
    return _Layout.parse(lines, _Dialect(separator, padded=padded), options) or best


def _is_plausible(layout: _Layout, file: File, options: ReadOptions) -> bool:
    if len(layout.names) < 2:
        return False
    regular = layout.agreement >= 0.9 and abs(layout.width - len(layout.names)) <= 1
    named = matches(layout.names, options.expected) > 0
    if layout.dialect.separator in _RARE_SEPARATORS:
        numeric = all(re.fullmatch(r"[-+]?[\d.]+(e.?\d+)?", row[-1], re.IGNORECASE) for row in layout.body)
        given = len(options.columns or ()) == layout.width
        regular = regular and (layout.width == len(layout.names) or all(row[0].isdigit() for row in layout.body))
        return regular and (given or (bool(layout.body) and not layout.titles and (named or numeric)))
    # An irregular table is still a table, so that its bad line gets named.
    return regular or named or bool(options.columns) or (file.suffix in _TABLE_SUFFIXES and not layout.titles)


def _is_bare_text(layout: _Layout, file: File, options: ReadOptions) -> bool:
    """Lines of text with no header. Anything that looks like a table is left to fail on its missing column."""
    if options.columns or len(options.expected) != 1 or file.suffix in _TABLE_SUFFIXES:
        return False
    prose = layout.dialect.separator in (_NO_SEPARATOR, " ") or layout.dialect.padded or not layout.body
    return (prose or layout.titles > 0) and not matches(layout.names, options.expected)


def _settle_quoting(layout: _Layout, text: IO[str], name: str) -> _Dialect:
    """Some programs quote fields and others write quotation marks as they come. Only the whole file tells which."""
    dialect = layout.dialect
    text.seek(0)
    reader = dialect.reader(line for line in text if '"' in line)
    try:
        if all(number == reader.line_num for number, _ in enumerate(reader, 1)):
            return dialect
        if dialect.separator != "\t":  # here well-formed quoting is the standard, even across lines
            return dialect
    except csv.Error:
        pass
    literal = replace(dialect, quoted=False)
    text.seek(0)
    rows = literal.reader(islice(text, layout.lines[layout.header], None))
    try:
        names = next(rows)
        each_line_is_a_row = all(len(row) == len(names) or not filled(row) for row in rows)
    except csv.Error:
        return dialect
    if not each_line_is_a_row or (len(names) > 1 and all(cell.startswith('"') for cell in names)):
        return dialect
    note(f"{name}: its quotation marks do not enclose cells, so they are kept as text and each line is one row.")
    return literal


def _widen_header(layout: _Layout, lines: list[str], origin: Origin, options: ReadOptions) -> Row:
    """The header with one cell for each field of the rows."""
    names, body, width = list(layout.names), layout.body, layout.width
    if not layout.dialect.quoted:  # a header may be quoted although the rows are not
        names = [name.strip('"') for name in names]
    if options.columns and width == len(options.columns) != len(names):  # the first line is the odd one
        return [""] * width
    if options.columns or layout.agreement < 1 or width == len(names):
        return names
    if width < len(names):
        return names if filled(names[width:]) else names[:width]
    if not any(filled(row[len(names) :]) for row in body):  # each row ends in a separator
        return names + [""] * (width - len(names))
    firsts = {row[0] for row in body}
    quoted = all(lines[before].startswith('"') for before in layout.lines[layout.header : layout.header + 2])
    if width == len(names) + 1 and len(firsts) == len(body) and (quoted or all(map(str.isdigit, firsts))):
        note(f"{origin.name}: the header is one name short, as R writes it, so the first field is read as 'row_name'.")
        return ["row_name", *names]
    return names


def _batches(
    lines: Iterator[str], dialect: _Dialect, skipped: int, names: list[str], origin: Origin
) -> Iterator[Table]:
    """Lines that are plainly rows are split by Polars. From the first batch with any other, the csv module goes on."""
    block: list[str] = []
    separator, is_plain = dialect.separator, len(names) > 1 and dialect.separator != " " and not dialect.padded
    while is_plain and (block := list(islice(lines, BATCH_ROWS))):
        text = pl.Series(block, dtype=pl.String)
        uneven = (text.str.count_matches(separator, literal=True) != len(names) - 1).any()
        if uneven or (dialect.quoted and text.str.contains('"', literal=True).any()):
            break
        fields = text.str.strip_chars_end("\r\n").str.split_exact(separator, len(names) - 1).struct.unnest()
        columns = {name: cells.set(cells == "", None) for name, cells in zip(names, fields, strict=True)}
        yield Table.at(pl.DataFrame(columns), origin, skipped + 1)
        skipped += len(block)
    yield from _parsed_batches(dialect.reader(chain(block, lines)), skipped, names, origin)


def _parsed_batches(reader: "Reader", skipped: int, names: list[str], origin: Origin) -> Iterator[Table]:
    def batch() -> Table:
        flat = pl.Series(cells, dtype=pl.String)
        flat = flat.set(flat == "", None)
        columns = {name: flat.gather_every(width, field) for field, name in enumerate(names)}
        return Table.at(pl.DataFrame(columns), origin, positions)

    width = len(names)
    # One flat list, because a list for each row would keep the garbage collector busy.
    cells: list[str] = []
    positions: list[int] = []
    blank_lines: list[int] = []
    line, warned = skipped + 1, False
    try:
        for row in reader:
            last_line = skipped + reader.line_num
            if len(row) == width:
                if last_line > line and not warned and (warned := _could_be_rows(row, reader.dialect.delimiter)):
                    warn(
                        f"{origin.locate(line)}: quotation marks make one row of the lines up to {last_line}. "
                        "If they are separate rows, remove the marks."
                    )
                if blank_lines:
                    cells += [""] * len(blank_lines)
                    positions += blank_lines
                    blank_lines = []
                cells += row
                positions.append(line)
                if len(positions) >= BATCH_ROWS:
                    yield batch()
                    cells, positions = [], []
            elif filled(row) and row != ["\x1a"]:  # old Windows programs end a file with Ctrl-Z
                raise _ragged(origin, line, row, width)
            elif width == 1:  # an empty text, unless only blank lines follow
                blank_lines.append(line)
            line = last_line + 1
    except csv.Error as error:
        raise _unreadable(origin.locate(line), error) from error
    if positions:
        yield batch()


def _could_be_rows(row: Row, separator: str) -> bool:
    return all(line.count(separator) == len(row) - 1 for line in separator.join(row).splitlines() if line)


def _ragged(origin: Origin, line: int, row: Row, width: int) -> DataError:
    separator = origin.separator or ""
    advice = "Put quotation marks around a cell that holds" if len(row) > width else "Add the missing cells with"
    return DataError(
        f"{origin.locate(line)} has {len(row)} field{'s' * (len(row) != 1)} where {width} are expected: "
        f"{quote(separator.join(row))}. {advice} {separator!r}, or remove the line."
    )


def _unreadable(place: str, error: csv.Error) -> DataError:
    if "field limit" in str(error):
        return DataError(
            f"{place} has a cell of more than {limits.CELL_BYTES // 10**6} MB, which is the limit. "
            "Shorten it, or look for a quotation mark that is never closed."
        )
    return DataError(
        f"{place} has a quotation mark that is not closed at the end of its cell. "
        'Close it, and write a mark inside a quoted cell twice ("").'
    )
