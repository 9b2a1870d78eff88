"""The commands that look inside a model: `inspect`, `compare`, `memory-test` and `report`."""

import json as json_format
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import App, Parameter

from recurra import api
from recurra.cli.commands import Data, Field, Folder, Text, app, decoded, given_rows, required
from recurra.cli.options import options_of, with_options
from recurra.errors import SettingsError
from recurra.notes import note
from recurra.settings import LOOKING_OPTIONS, MEMORY_TEST_OPTIONS, NOT_COMPARED, READING_OPTIONS
from recurra.tasks.presets import PRESETS

if TYPE_CHECKING:
    from recurra.charts.views import View

inspect = App(name="inspect", help="Look inside a trained model.", sort_key=10)
app.command(inspect)

Json = Annotated[bool, Parameter(help="Print the result as JSON.", negative=())]
Plot = Annotated[Path | None, Parameter(help="Also draw it in this .png, .svg, .pdf or .html file.")]
Row = Annotated[int | None, Parameter(help="Which row, sentence or sequence of DATA, from 1. Default: the first.")]
Word = Annotated[str, Parameter(help="A word, or any short text.")]


@inspect.command(sort_key=0)
def summary(model: Folder, /, *, json: Json = False, plot: Plot = None) -> None:
    """The layers, with their shapes, sizes and wiring."""
    _show(lambda: [api.load(model).summary()], json, plot)


@inspect.command(sort_key=1)
@with_options(*READING_OPTIONS)
def neighbors(
    model: Folder,
    /,
    *words: Word,
    count: Annotated[int, Parameter(help="How many to list.")] = 10,
    among: Annotated[Path | None, Parameter(help="Search this data's words, not the vocabulary's tokens.")] = None,
    json: Json = False,
    **options: Any,
) -> None:
    """The tokens nearest to each word, by cosine similarity."""
    given, loaded = _words(words, "neighbors"), api.load(model)
    found = {word: loaded.neighbors(word, count, among=among, **options).to_dicts() for word in given}
    if json:
        print(json_format.dumps(found))
    else:
        _print(
            [
                (f"Nearest to {word!r}", ["token", "similarity"], [list(row.values()) for row in found[word]])
                for word in given
            ]
        )


@inspect.command(sort_key=2)
def similarity(model: Folder, /, *words: Word, json: Json = False) -> None:
    """The cosine similarity of each pair of words."""
    given = _words(words, "similarity")
    rows = api.load(model).similarity(given).rows()
    if json:
        print(json_format.dumps({word: dict(zip(given, values, strict=True)) for word, *values in rows}))
    else:
        _print([("Cosine similarity", ["", *given], rows)])


@inspect.command(sort_key=3)
def vector(model: Folder, /, *words: Word, json: Json = False) -> None:
    """Each word's vector, a line a word, as in a GloVe file."""
    from recurra.charts.grids import printable
    from recurra.charts.views import as_json

    given, loaded = _words(words, "vector"), api.load(model)
    found = as_json({word: loaded.vector(word) for word in given})
    lines = (" ".join([printable(word), *map(str, values)]) for word, values in found.items())
    print(json_format.dumps(found) if json else "\n".join(lines))


@inspect.command(sort_key=4)
@with_options(*READING_OPTIONS, "media_dir")
def gradients(model: Folder, /, *data: Data, json: Json = False, plot: Plot = None, **options: Any) -> None:
    """How far back in time a gradient reaches, and whether it vanishes or explodes."""
    files = required(data, "recurra inspect gradients model test.csv")
    _show(lambda: [api.load(model).gradients(files, **options)], json, plot)


@inspect.command(sort_key=5)
@with_options(*LOOKING_OPTIONS)
def states(
    model: Folder,
    /,
    *data: Data,
    text: Text = None,
    field: Field = None,
    row: Row = None,
    json: Json = False,
    plot: Plot = None,
    **options: Any,
) -> None:
    """The hidden state, the cell state and the gates at each step of one input."""
    inputs = _inputs(data, text, field, row, plot)
    _show(
        lambda: [loaded.states(one, row=row, **options) for loaded in [api.load(model)] for one in inputs], json, plot
    )


@inspect.command(sort_key=6)
@with_options(*LOOKING_OPTIONS)
def explain(
    model: Folder,
    /,
    *data: Data,
    text: Text = None,
    field: Field = None,
    row: Row = None,
    target: Annotated[str | None, Parameter(help="Of several targets, the one to explain. Default: the first.")] = None,
    label: Annotated[str | None, Parameter(help="The class to follow. Default: the predicted one.")] = None,
    step: Annotated[int | None, Parameter(help="For a tagger, the token or row to explain, from 1.")] = None,
    by: Annotated[str | None, Parameter(help="What is left out at a time. One of: word, token.")] = None,
    json: Json = False,
    plot: Plot = None,
    **options: Any,
) -> None:
    """Which parts of one input mattered to its prediction, how that moved as it was read, and any attention."""
    inputs = _inputs(data, text, field, row, plot)
    options |= {"row": row, "target": target, "label": label and decoded(label), "step": step, "by": by}
    _show(lambda: [loaded.explain(one, **options) for loaded in [api.load(model)] for one in inputs], json, plot)


@app.command(sort_key=11)
@with_options(*(name for name in options_of("train") if name not in NOT_COMPARED))
def compare(
    task: Annotated[str, Parameter(help=f"One of: {', '.join(PRESETS)}.")],
    /,
    *data: Data,
    seeds: Annotated[int, Parameter(help="How many times each network is trained.")] = 3,
    config: Annotated[Path | None, Parameter(help="A TOML file of options. Those given here win.")] = None,
    json: Json = False,
    plot: Plot = None,
    **options: Any,
) -> None:
    """Train an RNN, an LSTM and a GRU on one split, beside controls that show whether order matters."""
    files = required(data, "recurra compare classify reviews.csv")
    from recurra.analysis import comparing

    _show(lambda: [comparing.compare(task, files, seeds=seeds, config=config, **options)], json, plot)


@app.command(sort_key=12)
@with_options(*MEMORY_TEST_OPTIONS)
def memory_test(
    *,
    distance: Annotated[
        list[int] | None, Parameter(help="Steps to remember over; repeat for several. Default: 5 to 200.", negative=())
    ] = None,
    updates: Annotated[int | None, Parameter(help="Batches that each network trains on. Default: 500.")] = None,
    gate_bias: Annotated[float | None, Parameter(help="The forget or update gate's first bias. Default: 5.")] = None,
    json: Json = False,
    plot: Plot = None,
    **options: Any,
) -> None:
    """Show at which distance each cell fails to recall a symbol. It needs no data."""
    from recurra.analysis import recall

    own = {"distances": distance, "updates": updates, "gate_bias": gate_bias}
    options |= {name: value for name, value in own.items() if value is not None}
    _show(lambda: [recall.memory_test(**options)], json, plot)


@app.command(sort_key=4)
@with_options(*(name for name in options_of("evaluate") if name != "plot"))
def report(
    model: Folder,
    /,
    *data: Data,
    out: Annotated[Path | None, Parameter(help="The .html file to write. Default: report.html.")] = None,
    text: Text = None,
    **options: Any,
) -> None:
    """Write one offline HTML page about a model: its scores, its errors on DATA, and a look inside."""
    texts, title = [decoded(entry) for entry in text or ()], model.resolve().name
    written = api.load(model).report([Path(name) for name in data] or None, out, texts=texts, title=title, **options)
    note(f"Wrote {written}")


def _show(make: Callable[[], Sequence["View"]], json: bool, plot: Path | None) -> None:
    """With several views, JSON has a line for each."""
    from recurra.charts.figures import check_chart_file
    from recurra.cli.printing import console

    if plot:
        check_chart_file(plot)
    for index, view in enumerate(make()):
        if json:
            print(json_format.dumps(view.to_dict()))
        else:
            print(end="\n" * bool(index))
            view.print_to(console())
        if plot:
            view.plot(plot)
            note(f"Drew {plot}")


def _print(tables: list[tuple[str, list[str], Any]]) -> None:
    from recurra.charts.grids import Grid, print_grids
    from recurra.cli.printing import console

    print_grids(console(), [Grid(*table) for table in tables])


def _inputs(
    data: tuple[str, ...], text: list[str] | None, field: list[str] | None, row: int | None, plot: Path | None
) -> list[Any]:
    rows = given_rows(data, text, field)
    if row is not None and not data:
        raise SettingsError("--row picks from a data file, and there is none. Leave it out.")
    if plot and len(text or ()) > 1:
        raise SettingsError("--plot draws one input. Give one --text, or use `recurra report` for several.")
    return [rows] if data else [[one] for one in rows]


def _words(words: tuple[str, ...], command: str) -> list[str]:
    if not words:
        raise SettingsError(f"Name the words, as in: recurra inspect {command} model good bad")
    return list(dict.fromkeys(map(decoded, words)))
