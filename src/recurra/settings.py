"""Every training option, declared once for the command line, Python and `--config` files."""

import difflib
import keyword
import os
import tomllib
import types
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, Self, Union, get_args, get_origin

from recurra import limits
from recurra.errors import SettingsError

Cell = Literal["rnn", "lstm", "gru"]
Merge = Literal["concat", "sum"]
Pooling = Literal["last", "mean", "max", "attention", "flatten"]
Tokens = Literal["subword", "word", "char"]
Precision = Literal["float32", "bfloat16"]
Metric = Literal["accuracy", "balanced_accuracy", "macro_f1", "f1", "log_loss", "roc_auc", "pr_auc", "rmse", "mae"]
KINDS = ("text", "label", "multi-label", "number", "audio", "image")
NEGATABLE = ("bidirectional", "blend", "refit", "attention")
READING_OPTIONS = ("columns", "sheet", "encoding")
# Of the options of `predict`, those that also act on a look at one input.
LOOKING_OPTIONS = (*READING_OPTIONS, "media_dir", "beam", "length_penalty")
MEMORY_TEST_OPTIONS = ("hidden_size", "learning_rate", "seed", "threads", "quiet")
NOT_COMPARED = ("cell", "out", "overwrite", "resume", "init_from", "refit", "blend")
# The commands that take an option.
_TRAIN, _ALL, _TRAINED = ("train",), ("train", "predict", "evaluate"), ("predict", "evaluate")
_GENERATE, _SEEDED = ("generate",), ("train", "generate")


def _option(group: str, text: str, commands: tuple[str, ...] = _TRAIN) -> Any:
    return field(default=None, metadata={"group": group, "help": text, "commands": commands})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the user asked for. An option left at `None` is chosen from the data. `limits` has the numbers' ranges."""

    target: list[str] | None = _option("Columns", "Column to predict; repeat for several. Default: label.")
    input: list[str] | None = _option("Columns", "Column to read; repeat for several. Default: every usable one.")
    ignore: list[str] | None = _option("Columns", "Column to leave out; repeat for several.")
    kind: list[str] | None = _option("Columns", f"COL=KIND sets a column's kind: {', '.join(KINDS)}.")
    group: str | None = _option("Columns", "In a long table, the column that names each sequence.")
    time_column: str | None = _option("Columns", "In a long table, the column that orders the steps.")

    valid: Path | None = _option("Files", "Validation data. Default: a part of the training rows.")
    columns: list[str] | None = _option("Files", "Names for a file with no header, as a,b,c.", _ALL)
    sheet: str | None = _option("Files", "The sheet of an xlsx file.", _ALL)
    encoding: str | None = _option("Files", "Text encoding, such as cp949. Default: detected.", _ALL)
    media_dir: Path | None = _option("Files", "Folder that media paths start from. Default: the table's.", _ALL)
    target_file: Path | None = _option("Files", "The translations of DATA, line for line.", ("train", "evaluate"))
    valid_target_file: Path | None = _option("Files", "The translations of --valid, line for line.")
    training_data: Path | None = _option("Files", "Training pairs, for the nearest-input baseline.", ("evaluate",))
    training_target_file: Path | None = _option("Files", "The translations of --training-data.", ("evaluate",))

    out: Path | None = _option("Run", "Folder to save the model in. The command line's default is ./model.")
    overwrite: bool | None = _option("Run", "Replace the model that is already in --out.")
    resume: bool | None = _option("Run", "Continue an interrupted run in --out.")
    init_from: Path | None = _option("Run", "Start from this model's tokenizer, network and weights.")
    seed: int | None = _option("Run", "Seed of every random choice. Training's default: 0.", _SEEDED)
    device: str | None = _option("Run", "A PyTorch device, such as cpu or cuda. Default: auto.")
    threads: int | None = _option("Run", "Processor threads. Default: PyTorch's.")
    precision: Precision | None = _option("Run", "Arithmetic while training.")
    quiet: bool | None = _option("Run", "Print no notes and no progress.")

    time_limit: float | None = _option("Training", "Seconds for the whole run, less the one-time compile.")
    epochs: int | None = _option("Training", "Most passes over the training rows.")
    patience: int | None = _option("Training", "Epochs without gain before an early stop; 0 never stops.")
    batch_size: int | None = _option("Training", "Rows in a step.")
    learning_rate: float | None = _option("Training", "Peak learning rate.")
    dropout: float | None = _option("Training", "Dropout on inputs and pooled features.")
    recurrent_dropout: float | None = _option("Training", "Dropout on the recurrent state.")
    clip: float | None = _option("Training", "Largest gradient norm; 0 turns clipping off.")
    refit: bool | None = _option("Training", "After validation, train again on all rows. Default: on small data.")

    recipe: Literal["default", "plain"] | None = _option("Network", "plain is the textbook model, with no extras.")
    cell: Cell | None = _option("Network", "The recurrent cell.")
    hidden_size: int | None = _option("Network", "Width of the recurrent state.")
    layers: int | None = _option("Network", "Number of stacked recurrent layers.")
    embedding_size: int | None = _option("Network", "Width of a step's input vector.")
    bidirectional: bool | None = _option("Network", "Read each sequence in both directions.")
    merge: Merge | None = _option("Network", "How the two directions are joined. Default: concat.")
    pooling: Pooling | None = _option("Network", "How a sequence's steps become one vector.")
    max_length: int | None = _option("Network", "Cut longer sequences, or leave out longer pairs.")

    tokens: Tokens | None = _option("Text", "What a step of text is.")
    vocab_size: int | None = _option("Text", "Most tokens in the vocabulary.")
    tokenizer: Path | None = _option("Text", "Your own SentencePiece model.")
    vectors: str | None = _option("Text", "A GloVe, word2vec or fastText text file, or a Hugging Face model name.")
    freeze_embeddings: bool | None = _option("Text", "Keep the vectors of --vectors or --init-from as they are.")

    blend: bool | None = _option("Prediction", "Blend the network with a linear model. Default: on.")
    metric: Metric | None = _option("Prediction", "The score that picks the best epoch and the decision rule.")
    positive: str | None = _option("Prediction", "Of two classes, the one that --threshold and precision are about.")
    threshold: float | None = _option("Prediction", "Probability from which a label counts.", _ALL)
    all_probs: bool | None = _option("Prediction", "Add every class's probability.", ("predict",))

    ahead: int | None = _option("Series", "tag: warn this many steps early.")
    horizon: int | None = _option("Series", "forecast: how many steps to predict.", _ALL)
    lookback: int | None = _option("Series", "forecast: how many past steps to read.")
    season: int | None = _option("Series", "forecast: steps in a season; 1 for none.")
    known: list[str] | None = _option("Series", "forecast: a column whose future is known; repeat for several.")
    from_: str | None = _option("Series", "forecast: the first time that the backtest predicts.", ("evaluate",))
    stride: int | None = _option("Series", "forecast: steps between the backtest's origins.", ("evaluate",))
    plot: Path | None = _option("Series", "forecast: draw history, forecast and band in this file.", _TRAINED)

    sequence: Literal["line", "document"] | None = _option("Generation", "language: what the state is carried over.")
    window: int | None = _option("Generation", "language, tag: steps a gradient flows back.")
    attention: bool | None = _option("Generation", "Let the decoder look back at the input. Default: on.")
    image_encoder: str | None = _option("Generation", "caption: a frozen timm model, such as timm/resnet18.a1_in1k.")
    beam: int | None = _option("Generation", "Width of the search; 1 is greedy. Default: 5.", _ALL)
    length_penalty: float | None = _option(
        "Generation", "A score is divided by the length to this power. Default: 1.", _ALL
    )
    n_best: int | None = _option("Generation", "List this many outputs a row.", ("predict",))
    prompt: str | None = _option("Generation", "The text to go on from.", _GENERATE)
    length: int | None = _option("Generation", "How many tokens to write.", _GENERATE)
    temperature: float | None = _option("Generation", "Lower is safer; 0 is greedy. Default: 1.", _GENERATE)
    top_k: int | None = _option("Generation", "Draw among this many likeliest tokens.", _GENERATE)
    top_p: float | None = _option(
        "Generation", "Draw among the likeliest tokens that reach this probability.", _GENERATE
    )

    @classmethod
    def parse(cls, options: Mapping[str, Any], config: str | Path | None = None, command: str = "train") -> Self:
        """Check options from any source. Those given directly win over the `config` file's."""
        given = {}
        for name, value in [*(_read_config(Path(config)) if config else {}).items(), *options.items()]:
            if value is not None and name.removeprefix("no_") in NEGATABLE and name not in NEGATABLE:
                given[name.removeprefix("no_")] = not _convert(name, value, bool)
            elif value is not None:
                given[f"{name}_" if keyword.iskeyword(name) else name] = value
        declared = cls.__dataclass_fields__
        checked = {}
        for name, value in given.items():
            if name not in declared:
                close = difflib.get_close_matches(name, declared, n=1)
                hint = f"Did you mean {flag(close[0])}?" if close else f"`recurra {command} --help` lists the options."
                raise SettingsError(f"There is no option {flag(name)}. {hint}")
            if command not in declared[name].metadata["commands"]:
                place = "training" if command == "train" else f"`{command}` with a trained model"
                raise SettingsError(f"{flag(name)} does not apply to {place}. Leave it out.")
            checked[name] = _convert(name, value, declared[name].type)
        return cls(**checked)

    @classmethod
    def parse_training(cls, options: Mapping[str, Any], config: str | Path | None) -> tuple[Self, Any]:
        """With the validation data, which in Python need not be a path."""
        if (valid := options.get("valid")) is None or isinstance(valid, str | os.PathLike):
            settings = cls.parse(options, config)
            return settings, settings.valid
        return cls.parse({**options, "valid": None}, config), valid

    def given(self) -> dict[str, Any]:
        """The options that were set, as plain data."""
        values = {name: value for name, value in vars(self).items() if value is not None}
        return {name: str(value) if isinstance(value, Path) else value for name, value in values.items()}

    def refuse(self, names: Iterable[str], reason: str) -> None:
        """An option that would do nothing is an error."""
        for name in names:
            if getattr(self, name) is not None:
                raise SettingsError(f"{flag(name)} does not apply {reason}. Leave it out.")

    def allow_only(self, names: Iterable[str], reason: str) -> None:
        allowed = set(names)
        self.refuse([name for name in self.given() if name not in allowed], reason)

    def kinds(self) -> dict[str, str]:
        """`--kind`, by column."""
        pairs = [entry.rpartition("=")[::2] for entry in self.kind or ()]
        for column, kind in pairs:
            if not column or kind not in KINDS:
                raise SettingsError(f"--kind takes COL=KIND, where KIND is one of: {', '.join(KINDS)}. Got {kind!r}.")
        return dict(pairs)


def flag(name: str) -> str:
    return "--" + name.rstrip("_").replace("_", "-")


def _read_config(path: Path) -> dict[str, Any]:
    try:
        options = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise SettingsError(f"Cannot read --config {path}: {error}. It must be a UTF-8 TOML file.") from error
    return {name.replace("-", "_"): value for name, value in options.items()}


def _convert(name: str, value: Any, annotation: Any) -> Any:
    wanted = get_args(annotation)[0] if get_origin(annotation) in (Union, types.UnionType) else annotation
    if get_origin(wanted) is Literal:
        choice = value.lower().replace("-", "_") if isinstance(value, str) else None
        if choice not in get_args(wanted):
            raise SettingsError(f"{flag(name)} must be one of: {', '.join(get_args(wanted))}. Got {value!r}.")
        return choice
    if get_origin(wanted) is list:
        if isinstance(value, Mapping):
            return [f"{key}={entry}" for key, entry in value.items()]
        return (
            [str(entry) for entry in value]
            if isinstance(value, Iterable) and not isinstance(value, str)
            else [str(value)]
        )
    accepted: dict[type, tuple[Any, str]] = {
        bool: (bool, "true or false"),
        int: (Integral, "a whole number"),
        float: (Real, "a number"),
        str: (object, "text"),
        Path: (str | os.PathLike, "a path"),
    }
    kind, description = accepted[wanted]
    if not isinstance(value, kind) or (isinstance(value, bool) and wanted is not bool):
        raise SettingsError(f"{flag(name)} must be {description}. Got {value!r:.60}.")
    if wanted in (int, float):
        _check_range(name, value)
    return Path(value).expanduser() if wanted is Path else wanted(value)


def _check_range(name: str, value: Any) -> None:
    least, most = limits.OPTIONS[name]
    if not least <= value <= most:
        bounds = f"at least {least:g}" if value < least and most > 1 else f"from {least:g} to {most:,}"
        raise SettingsError(f"{flag(name)} must be {bounds}. Got {value!s:.60}.")
