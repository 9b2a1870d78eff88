"""The `requirements.txt` of an export."""

from importlib.metadata import PackageNotFoundError, version

from recurra.model import Model

_ALWAYS = {
    "The graphs and the features": ["numpy", "onnxruntime", "protobuf", "safetensors", "sentencepiece"],
    "Reading and writing files": ["chardet", "fastexcel", "filelock", "polars", "xlsxwriter"],
    "The recurra command": ["cyclopts", "rich"],
    "recurra serve": ["fastapi", "fastapi-offline", "httptools", "uvicorn"],
}
_BY_INPUT_KIND = {"audio": ["soundfile", "soxr"], "image": ["pillow"]}


def requirements(model: Model) -> str:
    """At the versions that the export was checked with."""
    groups = _ALWAYS | {
        f"Reading {kind}": names for kind, names in _BY_INPUT_KIND.items() if kind in model.inputs.values()
    }
    if model.record["task"] in ("translate", "caption"):
        groups["recurra evaluate"] = ["sacrebleu"]
    # Recurra itself is not listed: it is in no registry, where anyone could take its name.
    lines = [
        f"# Install these, and then Recurra {version('recurra')} alone, from its folder or its wheel:",
        "#   pip install -r requirements.txt",
        "#   pip install --no-deps PATH",
    ]
    for purpose, names in groups.items():
        lines += ["", f"# {purpose}", *map(_pinned, names)]
    return "\n".join(lines) + "\n"


def _pinned(name: str) -> str:
    try:
        return f"{name}=={version(name)}"
    except PackageNotFoundError:  # of an extra that this machine does without
        return name
