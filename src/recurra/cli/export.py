"""`recurra export`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from recurra import api
from recurra.cli.commands import Folder, app
from recurra.notes import note


@app.command(sort_key=20)
def export(
    model: Folder,
    /,
    *,
    out: Annotated[Path, Parameter(help="The folder to write.")],
    overwrite: Annotated[bool, Parameter(help="Replace the export that is already in --out.", negative=())] = False,
) -> None:
    """Write a model as ONNX, in a folder that runs without PyTorch."""
    api.export(model, out, overwrite=overwrite)
    note(f"Wrote {out}. Use it like the model's folder; its requirements.txt lists all that it needs.")
