"""The files of a published model: in a folder, or on the Hugging Face hub."""

from pathlib import Path

from recurra.errors import DataError, import_extra


def fetch(model: str, file: str, option: str) -> Path:
    folder = Path(model).expanduser()
    try:
        if folder.is_dir():
            return (folder / file).resolve(strict=True)
        hub = import_extra("huggingface_hub", "hub", f"{option} from a Hugging Face model")
        return Path(hub.hf_hub_download(model, file))
    except (OSError, ValueError) as error:
        raise DataError(
            f"Cannot get {file} of {option} {model} ({type(error).__name__}). Check the name and the connection, and "
            "that the model has that file."
        ) from error
