"""A model folder may be anyone's, and its checksums prove nothing: whoever alters a file can alter them too."""

import json
import os
import random
import shutil
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from forging import FOLDERS, changed, load, places, stand_ins

import recurra
from recurra import ModelError, RecurraError, folder, limits

# Of each folder's forgeries, a seeded sample. Set it to 100000 after a change to what is stored.
FORGERIES = int(os.environ.get("RECURRA_FORGERIES", 120))
ABSURD = 10**15

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def forgeries(contents):
    for path, value in places(contents.config["model"], ("model",)):
        for other in stand_ins(value):
            yield f"{path} = {other!r:.30}", changed(contents, path, other)
    for kind in ("features", "weights"):
        for name, array in getattr(contents, kind).items():
            others = [array[:-1], array[None], array[:0], np.concatenate([array, array])]
            others += [array.astype(np.float64), *[array.astype(np.int8), array[::-1]] * (kind == "features")]
            for other in others:
                forged = replace(contents, **{kind: {**getattr(contents, kind), name: other}})
                yield f"{name} as {other.dtype} {other.shape}", forged


@pytest.fixture
def copy(tmp_path):
    return Path(shutil.copytree(FOLDERS["characters"], tmp_path / "model"))


def sign(path, name, content):
    (path / name).write_bytes(content)
    config = json.loads((path / folder.CONFIG).read_bytes())
    config["checksums"][name] = zlib.crc32(content)
    (path / folder.CONFIG).write_text(json.dumps(config))


@pytest.mark.parametrize("name", FOLDERS)
def test_every_field_refuses_an_absurd_size_and_a_wrong_type(name):
    contents = folder.read(FOLDERS[name])
    for path, value in places(contents.config["model"], ("model",)):
        for other in [[{"type": "os.system"}], *[ABSURD] * (type(value) is int)]:
            with pytest.raises(ModelError, match=r"config\.json is damaged \(model"):
                load(changed(contents, path, other))


@pytest.mark.parametrize("name", FOLDERS)
def test_a_forged_model_predicts_or_is_refused(name, monkeypatch):
    monkeypatch.chdir(FOLDERS[name])
    inputs = json.loads(Path("expected.json").read_bytes())["inputs"]
    every, crashes, predicted = list(forgeries(folder.read(Path()))), [], 0
    for forgery, contents in random.Random(0).sample(every, min(FORGERIES, len(every))):
        try:
            predicted += len(load(contents).predict(inputs)) > 0
        except RecurraError:
            pass
        except Exception as error:
            crashes.append(f"{forgery}: {error!r:.150}")
    assert not crashes, "\n".join(sorted(crashes))
    assert predicted  # such as those with another rate of dropout


@pytest.mark.parametrize(
    ("name", "path", "value", "message"),
    [
        (
            "characters",
            "model.architecture.hidden_size",
            10**7,
            "is 10000000, not a number from 1 to 8,192",
        ),
        ("characters", "model.architecture.hidden_size", 4000, "size mismatch"),
        ("characters", "model.architecture.layers", 10**5, "from 1 to 32"),
        ("characters", "model.architecture.texts", 10**6, "the limit is 500"),
        ("characters", "model.architecture.cell", "__import__", "not 'rnn' or 'lstm' or 'gru'"),
        ("characters", "model.linear_inputs.bags.0.sizes", [10**6], "from 1 to 16"),
        ("characters", "model.inputs.text.ngrams.bits", 40, "from 1 to 24"),
        ("characters", "model.inputs.text.tokenizer", "/etc/hostname", "not a char_tokenizer or"),
        ("characters", "model.seen.name", "../weights.safetensors", "not a stored array"),
        ("characters", "model.later", 1, "field 'later', which only a newer Recurra may know"),
        ("characters", "task", "summarise", "'summarise', which only a newer Recurra may know"),
        ("characters", "task", "forecast", "not one for `forecast`"),
        ("characters", "validation.targets", [], "config.validation.targets is"),
        ("tagged_words", "model.inputs.column", "", "do not fit together"),
        ("audio", "model.inputs.frames.0.rate", 10**9, "to 48,000"),
        ("forecast", "model.forecaster.framing.lookback", 10**9, "to 100,000"),
        ("forecast", "model.forecaster.framing.horizon", 9000, "model.forecaster do not fit together"),
        ("translation", "model.beam", 10**6, "from 1 to 64"),
        ("translation", "model.limits.longest", 10**9, "to 5,001"),
        ("captions", "model.source.side", 1000, "do not fit together"),
        ("captions", "model.architecture.encoder.blocks", [10**6], "from 1 to 64"),
    ],
)
def test_the_field_and_its_limit_are_named(name, path, value, message):
    keys = [int(key) if key.isdigit() else key for key in path.split(".")]
    with pytest.raises(ModelError, match=message):
        load(changed(folder.read(FOLDERS[name]), keys, value))


@pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")
@pytest.mark.parametrize("name", [folder.CONFIG, folder.WEIGHTS, folder.FEATURES, folder.HISTORY])
@pytest.mark.parametrize("trick", ["link", "committed", "pipe", "folder", "huge"])
def test_only_plain_files_of_the_folder_are_read(copy, tmp_path, name, trick):
    outside = (copy / name).rename(tmp_path / name)
    if trick == "link":
        (copy / name).symlink_to(outside)
    elif trick == "committed":
        (copy / ".committed").symlink_to(tmp_path)
    elif trick == "huge":
        with (copy / name).open("wb") as sparse:
            sparse.truncate(limits.ARRAY_BYTES + 1)
    else:
        (os.mkfifo if trick == "pipe" else os.mkdir)(copy / name)
    cause = {"link": "outside", "committed": "outside", "huge": "the limit"}.get(trick, "not a plain file")
    with pytest.raises(ModelError, match=f"{name} is damaged .*{cause}"):
        recurra.load(copy)


@pytest.mark.skipif(os.name != "posix", reason="needs links")
@pytest.mark.parametrize("link", [".lock", ".resume", ".resume/draft"])
def test_training_into_a_strangers_folder_follows_no_link(copy, tmp_path, link):
    (copy / link).parent.mkdir(exist_ok=True)
    (copy / link).symlink_to(tmp_path / "mine")
    with pytest.raises(ModelError, match="is a link"), folder.claim(copy, overwrite=True, resume=True):
        pass
    assert not (tmp_path / "mine").exists()


def header(**arrays):
    text = json.dumps(arrays).encode()
    return len(text).to_bytes(8, "little") + text


@pytest.mark.parametrize("name", [folder.WEIGHTS, folder.FEATURES])
@pytest.mark.parametrize(
    "content",
    [
        (2**62).to_bytes(8, "little") + b"{}",
        header(w={"dtype": "F32", "shape": [10**6, 10**6], "data_offsets": [0, 4 * 10**12]}),
        header(w={"dtype": "F32", "shape": [10**12, 0], "data_offsets": [0, 0]}),
        header(w={"dtype": "BF16", "shape": [1], "data_offsets": [0, 2]}) + b"\0\0",
        b"cos\nsystem\n(S'exit 1'\ntR.",
    ],
)
def test_arrays_that_claim_more_than_they_hold_are_refused(copy, name, content):
    sign(copy, name, content)
    with pytest.raises(ModelError, match=f"{name} is damaged"):
        recurra.load(copy)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (folder.CONFIG, b"[" * 200_000, "config.json is damaged"),
        (folder.CONFIG, b"[1]", "written by something else"),
        (folder.CONFIG, b'{"format": "recurra", "format_version": ' + b"9" * 5000 + b"}", "config.json is damaged"),
        (folder.CONFIG, b'{"format": "recurra", "format_version": 2}', "format version 2, .* Upgrade Recurra"),
        (folder.CONFIG, b'{"format": "recurra-export", "format_version": 2}', "format version 2"),
        (folder.HISTORY, b'{"loss": "low"}', "history.jsonl is damaged"),
        (folder.HISTORY, b"[1]", "history.jsonl is damaged"),
    ],
)
def test_the_command_gives_one_message(copy, run, name, content, message):
    (copy / name).write_bytes(content)
    with pytest.raises(ModelError, match=message) as refusal:
        recurra.load(copy)
    commands = ["predict {} --text good", "evaluate {} a.csv", "report {}", "inspect summary {}", "export {} --out a"]
    for command in commands:
        assert run(*(word.format(copy) for word in command.split())) == (2, "", f"Error: {refusal.value}\n")


@pytest.mark.parametrize("name", ["language", "tagged_characters", "tagged_rows"])
def test_a_stream_refuses_the_state_of_a_model_of_the_same_sizes(name):
    contents = folder.read(FOLDERS[name])
    first = min(contents.weights)
    twin = replace(contents, weights={**contents.weights, first: contents.weights[first] + 1})
    saved = load(contents).stream().save()
    assert load(contents).stream(saved).save() == saved
    for model, state in ((load(twin), saved), (load(contents), saved[:-1] + bytes([saved[-1] ^ 1]))):
        with pytest.raises(ModelError, match="another model's stream"):
            model.stream(state)
