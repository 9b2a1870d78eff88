"""CoNLL and CoNLL-U: a token a line, a blank line after each sentence. A sentence is a row of lists."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from typing import IO

import polars as pl

from recurra.data.cells import flatten
from recurra.data.files import File
from recurra.data.options import ReadOptions
from recurra.data.table import BATCH_ROWS, Origin, Table, check_columns, find_name, name_key, quote
from recurra.data.text import split_into_lists
from recurra.errors import DataError

# A sentence's lines as the file has them, and which of those are tokens, so that it can be written back.
LINES, PLACES = "(lines)", "(token lines)"
UNIVERSAL_FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
TOKEN_NAMES = ("form", "token", "tokens", "word", "words", "char", "chars", "단어", "토큰", "어절", "형태소")

_SUFFIXES = re.compile(r"\.(conll.*|iob.?|bio|bioes|bmes)")
_TAG_NAMES = ("tag", "tags", "label", "labels", "ner", "pos", "태그")
_SAMPLE_LINES = 3000
_DOCUMENT_START = "-DOCSTART-"
_UNIVERSAL_ID = re.compile(r"\d+([-.]\d+)?")
_NUMBER = re.compile(r"[-+]?\d[-+\d.,:/ eE]*")
_ENTITY_TAG = re.compile(r"O|[BIES]-\S+")


@dataclass(frozen=True)
class Dialect:
    tabs: bool
    width: int = 0
    universal: bool = False
    numbered: bool = False  # the first field counts a sentence's tokens
    characters: bool = False  # each token is one character, so a space is one too
    tags: frozenset[str] = frozenset()

    def fields(self, line: str) -> list[str]:
        """No fields for a break between sentences."""
        if not line.strip():
            return [" "] if line == " " and self.characters and self.width == 1 else []
        if self.tabs:
            fields = line.rstrip().split("\t")
            # A tag may be blank, if its tab is there.
            return fields + [""] * min(self.width - len(fields), line.count("\t") - len(fields) + 1)
        fields = re.split(" +", line.strip(" \t"))
        return [line[0], *fields] if line[0] == " " and len(fields) == self.width - 1 else fields

    def is_comment(self, line: str, fields: list[str], *, within: bool) -> bool:
        """`#Seoul` and `#` are tokens where the line has a token's fields."""
        if not line.startswith("#"):
            return False
        if self.universal or re.match(r"#+ +\S", fields[0]):
            return True
        if len(fields) != self.width:
            return not within or bool(re.match(r"#+ \S", line))
        spaced = not self.tabs and self.width > 1 and not fields[0].strip("#")
        return spaced and not within and fields[-1] not in self.tags and not _ENTITY_TAG.fullmatch(fields[-1])


def find_dialect(file: File, text: IO[str]) -> Dialect | None:
    """How the file's lines are laid out, or None if it is not CoNLL."""
    text.seek(0)
    lines = [line.rstrip("\r\n") for line in islice(text, _SAMPLE_LINES)]
    lines = [line for line in lines if not line.startswith(_DOCUMENT_START)]
    plain = [line for line in lines if not line.startswith("#")]
    filled = [line for line in plain if line.strip()]
    if not filled:
        return None
    dialect = Dialect(tabs=2 * sum("\t" in line for line in filled) > len(filled))
    rows = [dialect.fields(line) for line in filled]
    width, agreeing = Counter(map(len, rows)).most_common(1)[0]
    columns = list(zip(*(row for row in rows if len(row) == width), strict=True))
    counted = width > 1 and all(_UNIVERSAL_ID.fullmatch(cell) for cell in columns[0]) and columns[0][0][0] in "01"
    if counted and width == len(UNIVERSAL_FIELDS) and not _mostly(_NUMBER, columns[3]):
        return replace(dialect, width=width, universal=True)
    numbered = counted and (width > 2 or not _mostly(_ENTITY_TAG, columns[1]))
    named = bool(_SUFFIXES.fullmatch(file.suffix))
    has_breaks = any(before.strip() and not line.strip() for before, line in pairwise(plain[:-1]))
    tagged = width > 1 and _mostly(_ENTITY_TAG, columns[-1])
    if not named:
        if not has_breaks and (agreeing < 0.7 * len(rows) or (file.suffix == ".csv" and not dialect.tabs)):
            return None  # a sentence a row also ends in a tag
        measured = any(_mostly(_NUMBER, column) for column in columns[numbered : max(1, width - 1)])
        phrases = _mostly(re.compile(r".*\S\s+\S.*"), columns[-1])
        delimited = width == 1 and (file.suffix == ".csv" or _mostly(re.compile(r".+[,;|].+"), columns[0]))
        # Sentences of one length are not columns: a column of tags repeats itself.
        varied = width > 1 and not dialect.tabs and len(set(columns[-1])) > 0.8 * len(rows)
        if not tagged and (not has_breaks or agreeing < 0.7 * len(rows) or phrases or delimited or varied):
            return None
        if measured or (not has_breaks and _is_header(rows[0], ())):
            return None
    characters = _mostly(re.compile("."), columns[numbered], 0.99)
    return replace(dialect, width=width, numbered=numbered, characters=characters, tags=frozenset(columns[-1]))


def _mostly(pattern: re.Pattern[str], cells: tuple[str, ...], share: float = 0.7) -> bool:
    return sum(bool(pattern.fullmatch(cell)) for cell in cells) > share * len(cells)


def _is_header(fields: list[str], expected: tuple[str, ...]) -> bool:
    known_tags = (*_TAG_NAMES, *map(name_key, expected))
    names_tokens = any(name_key(name) in TOKEN_NAMES for name in fields[:-1])
    return names_tokens and name_key(fields[-1]) in known_tags


@dataclass
class _Sentence:
    lines: list[str] = field(default_factory=list)
    places: list[int] = field(default_factory=list)
    fields: list[str] = field(default_factory=list)  # of all tokens: a list for each would keep the collector busy
    start: int = 0  # the first token's line number


def read_conll(file: File, text: IO[str], dialect: Dialect, options: ReadOptions) -> Iterator[Table]:
    text.seek(0)
    first = dialect.fields(text.readline().rstrip("\r\n"))
    header = first if len(first) == dialect.width and _is_header(first, options.expected) else None
    names = _names(file, dialect, options.columns or header)
    text.seek(0)
    sentences, origin = _sentences(file, text, dialect, skip_first=header is not None), Origin(file.name, "line")
    while batch := list(islice(sentences, BATCH_ROWS)):
        fields = pl.Series([cell for sentence in batch for cell in sentence.fields])
        flat = [fields.gather_every(dialect.width, place).alias(name) for place, name in enumerate(names)]
        flat.append(pl.Series(PLACES, [place for sentence in batch for place in sentence.places]))
        lines = pl.Series(LINES, [line for sentence in batch for line in sentence.lines])
        counts = pl.Series([len(sentence.places) for sentence in batch])
        columns = {items.name: split_into_lists(items, counts) for items in flat}
        frame = pl.DataFrame(columns | {LINES: split_into_lists(lines, pl.Series([len(s.lines) for s in batch]))})
        if dialect.universal:
            # Elsewhere an underscore is a value: a token, or a word with no features.
            unset = pl.col(names[3], names[4], names[7])
            frame = frame.with_columns(unset.list.eval(pl.element().replace("_", None)))
        yield Table.at(frame, origin, [sentence.start for sentence in batch])


def _names(file: File, dialect: Dialect, given: Iterable[str] | None) -> list[str]:
    check_columns(file.name, dialect.width)
    if given is not None:
        names = list(given)
        if not len(names) == len(set(names)) == dialect.width:
            raise DataError(f"{file.name} has {dialect.width} fields a token. Give --columns as many different names.")
        return names
    if dialect.universal:
        return list(UNIVERSAL_FIELDS)
    names = [*["id"] * dialect.numbered, "token"]
    names += [f"column_{number}" for number in range(len(names) + 1, dialect.width)]
    return names + ["label"] * (len(names) < dialect.width)


def _sentences(file: File, text: IO[str], dialect: Dialect, *, skip_first: bool) -> Iterator[_Sentence]:
    """Every line belongs to one: comments to the next sentence, and blank lines to the one before."""
    done: _Sentence | None = None
    current, separator, width = _Sentence(), "\t" if dialect.tabs else " ", dialect.width
    for number, ended in enumerate(text, 1):
        line = ended.rstrip("\r\n")
        fields = line.split(separator)
        # Most lines are plainly tokens, and need none of the questions below.
        if len(fields) == width and "" not in fields and line == line.strip() and line[0] not in "#-" and number > 1:
            current.lines.append(line)
        else:
            fields = dialect.fields(line)
            if not fields and current.places:
                if done:
                    yield done
                done, current = current, _Sentence()
            (done if done and not fields and not current.lines else current).lines.append(line)
            if not fields or line.startswith(_DOCUMENT_START) or (skip_first and number == 1):
                continue
            if dialect.is_comment(line, fields, within=bool(current.places)):
                continue
            if len(fields) != width:
                raise DataError(
                    f"{file.name} line {number} has {len(fields)} fields, and the other tokens have {width}: "
                    f"{quote(line)}. Correct it, or start it with '# ' if it is a comment."
                )
        # A range such as 3-4 and an empty node such as 8.1 are not words.
        if not dialect.universal or fields[0].isdigit():
            current.start = current.start or number
            current.places.append(len(current.lines) - 1)
            current.fields += fields
    if done and not current.places:
        done.lines += current.lines
    yield from (sentence for sentence in (done, current) if sentence and sentence.places)


def is_conll(table: Table) -> bool:
    return LINES in table.frame.columns


def token_column(table: Table) -> str:
    """Of a CoNLL table."""
    names = table.frame.columns
    return next((name for name in names if name_key(name) in TOKEN_NAMES), names[names[0] == "id"])


def last_column(table: Table) -> str:
    """Of a CoNLL table: the field that holds the tags unless another is named."""
    return table.find("upos") or table.frame.columns[-3]


def annotated(table: Table, tags: pl.DataFrame) -> Iterator[str]:
    """The sentences' text with `tags`, lists named after their targets, in new last fields or in CoNLL-U's own."""
    sentences, flat = table.frame.select(LINES, PLACES), pl.DataFrame(map(flatten, tags))
    lines, counts = flatten(sentences[LINES]), sentences[LINES].list.len().cast(pl.Int64)
    starts = counts.cum_sum() - counts
    places = flatten(sentences[PLACES] + starts)
    tokens = lines.gather(places)
    if table.frame.columns[:-2] == list(UNIVERSAL_FIELDS):
        tagged = pl.Series(map(_in_own_fields, tokens, flat.iter_rows(named=True)))
    else:
        spaced = ~tokens.str.contains("\t") & tokens.str.strip_chars().str.contains(" ")
        separator, tagged = spaced.replace_strict({True: " ", False: "\t"}), tokens
        for predicted in flat:
            tagged = tagged + separator + predicted
    lines.scatter(places, tagged)
    # A file's last sentence may lack the blank line that parts it from the next file's first.
    unended = (starts + counts - 1).filter(sentences[PLACES].list.last() == counts - 1)
    yield lines.scatter(unended, lines.gather(unended) + "\n").str.join("\n").item() + "\n"


def _in_own_fields(line: str, tags: dict[str, str]) -> str:
    fields = line.rstrip().split("\t" if "\t" in line else None)
    for target, tag in tags.items():
        if own := find_name(target, UNIVERSAL_FIELDS[2:]):
            fields[UNIVERSAL_FIELDS.index(own)] = tag
        else:
            others = [entry for entry in fields[-1].split("|") if entry != "_" and not entry.startswith(f"{target}=")]
            fields[-1] = "|".join([*others, f"{target}={tag}"])
    return "\t".join(fields)


def as_conll(columns: pl.DataFrame) -> Iterator[str]:
    """Sentences that did not come as CoNLL, from lists of their tokens and tags."""
    for lists in columns.iter_rows():
        yield "".join("\t".join(fields) + "\n" for fields in zip(*lists, strict=True)) + "\n"


def is_conll_name(suffix: str) -> bool:
    return suffix.lower() == ".txt" or bool(_SUFFIXES.fullmatch(suffix.lower()))
