"""The commands."""

import itertools
import json as json_format
import re
import time
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from recurra import api
from recurra.cli.options import with_settings
from recurra.errors import SettingsError
from recurra.notes import note
from recurra.settings import Settings
from recurra.tasks.presets import PRESETS

app = App(name="recurra", help="Turn your own file into a small, fast recurrent model.", help_format="plaintext")

Data = Annotated[str, Parameter(help="Files, globs or a folder; - reads standard input.", allow_leading_hyphen=False)]
Folder = Annotated[Path, Parameter(help="The model's folder.")]
Device = Annotated[str, Parameter(help="A PyTorch device, such as cpu or cuda.")]
Text = Annotated[
    list[str] | None,
    Parameter(help="A text to read; repeat for several.", negative=(), allow_leading_hyphen=True, json_list=False),
]
Field = Annotated[list[str] | None, Parameter(help="COL=VALUE, once for each input of the model.", negative=())]


@app.command(sort_key=0)
@with_settings
def train(
    task: Annotated[str, Parameter(help=f"One of: {', '.join(PRESETS)}.")],
    /,
    *data: Data,
    config: Annotated[Path | None, Parameter(help="A TOML file of options. Those given here win.")] = None,
    **options: Any,
) -> None:
    """Train a model, and show its validation score beside the baselines'."""
    started = time.perf_counter()
    from recurra.cli.printing import print_scores

    settings = Settings.parse(options, config)
    if settings.out is None:
        settings = Settings.parse(options | {"out": "model"}, config)
    files = required(data, "recurra train classify reviews.csv")
    model = api.train_with(task, files, settings.valid, settings, started)
    print_scores(model.validation, "Validation", details=False)


@app.command(sort_key=1)
@with_settings
def predict(
    model: Folder,
    /,
    *data: Data,
    text: Text = None,
    field: Field = None,
    out: Annotated[
        Path | None, Parameter(help="A .csv, .tsv, .jsonl, .parquet or .xlsx file. Default: standard output.")
    ] = None,
    device: Device = "cpu",
    **options: Any,
) -> None:
    """Predict for each row of DATA, or for one input."""
    from recurra.cli.printing import print_predictions

    rows = given_rows(data, text, field)
    loaded = api.load(model, device=device)
    if out is None and not data:
        print_predictions(loaded.predict_chunks(rows, **options))
    else:
        loaded.write_predictions(rows, out, **options)
    if out is not None:
        note(f"Wrote {out}")


@app.command(sort_key=2)
@with_settings
def evaluate(
    model: Folder,
    /,
    *data: Data,
    json: Annotated[bool, Parameter(help="Print the scores as JSON.", negative=())] = False,
    device: Device = "cpu",
    **options: Any,
) -> None:
    """Score a model on labelled data, beside the baselines."""
    from recurra.cli.printing import print_scores

    files = required(data, "recurra evaluate model test.csv")
    scores = api.load(model, device=device).evaluate(files, **options)
    if json:
        print(json_format.dumps(scores))
    else:
        print_scores(scores, "Scores", details=True)


@app.command(sort_key=3)
@with_settings
def generate(model: Folder, /, *, device: Device = "cpu", **options: Any) -> None:
    """Write text with a language model, printed as it is made."""
    prompt = last = decoded(options.pop("prompt", None) or "")
    pieces = api.load(model, device=device).generate_pieces(prompt, **options)
    for piece in itertools.chain([prompt], pieces):
        # A model can draw any byte, and some of those are commands to a terminal.
        print(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", piece), end="", flush=True)
        last = piece or last
    if not last.endswith("\n"):
        print()


def given_rows(data: tuple[str, ...], text: list[str] | None, field: list[str] | None) -> list[Any]:
    if sum(map(bool, (data, text, field))) != 1:
        raise SettingsError("Give one of: a data file, --text TEXT, or --field COL=VALUE for each input.")
    names = [entry.partition("=")[0] for entry in field or () if "=" in entry]
    if len(set(names)) != len(field or ()):
        raise SettingsError("--field takes COL=VALUE, once for each column.")
    values = [decoded(entry) for entry in text or field or ()]
    return [Path(name) for name in data] or (values if text else [dict(entry.split("=", 1) for entry in values)])


def decoded(argument: str) -> str:
    """Under an ASCII locale, Python leaves the bytes of other scripts undecoded."""
    return argument.encode(errors="surrogateescape").decode(errors="replace")


def required(data: tuple[str, ...], example: str) -> list[str]:
    if not data:
        raise SettingsError(f"Name the data, as in: {example}")
    return list(data)
