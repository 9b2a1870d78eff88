import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import recurra
from recurra import folder
from recurra.errors import ModelError

OLD = folder.Contents({"name": "old"}, {"w": np.zeros(3)}, {"f": np.zeros(1)}, [{"epoch": 1}])
NEW = folder.Contents({"name": "new"}, {"w": np.ones(3)}, {"f": np.ones(1)}, [{"epoch": 2}])


def save(path, contents, **options):
    with folder.claim(path, **options) as writer:
        writer.save(contents)


def version_of(contents):
    return contents.config["name"], contents.weights["w"][0], contents.features["f"][0], contents.history


@pytest.fixture
def copy(model_folder, tmp_path):
    return Path(shutil.copytree(model_folder, tmp_path / "모델 복사본"))


def test_a_model_is_plain_data_and_can_be_moved(copy, model):
    assert {file.name for file in copy.iterdir()} == {folder.CONFIG, folder.WEIGHTS, folder.FEATURES, folder.HISTORY}
    assert recurra.load(copy).predict(["정말 좋았다"]).equals(model.predict(["정말 좋았다"]))


def test_a_model_is_replaced_only_on_request_and_other_files_stay(tmp_path):
    save(tmp_path, OLD)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ModelError, match="--overwrite"):
        save(tmp_path, NEW)
    with pytest.raises(ModelError, match="--overwrite"):
        save(tmp_path, NEW, resume=True)
    assert version_of(folder.read(tmp_path)) == version_of(OLD)
    save(tmp_path, NEW, overwrite=True)
    assert version_of(folder.read(tmp_path)) == version_of(NEW)
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["thesis.docx", "config.json"])
def test_a_folder_that_is_no_model_is_never_touched(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(ModelError, match="not a Recurra model"):
        save(tmp_path, NEW, overwrite=True)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, "{}")]


def test_a_model_too_large_to_open_never_replaces_one(tmp_path, monkeypatch):
    save(tmp_path, OLD)
    monkeypatch.setattr("recurra.limits.CONFIG_BYTES", 1000)
    with pytest.raises(ModelError, match="the most that can be opened"):
        save(tmp_path, replace(NEW, config={"name": "new" * 1000}), overwrite=True)
    assert version_of(folder.read(tmp_path)) == version_of(OLD)


def test_a_second_writer_is_refused(tmp_path):
    with folder.claim(tmp_path / "m"), pytest.raises(ModelError, match="Another run"):
        save(tmp_path / "m", NEW, overwrite=True)
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize("survived", range(9))
def test_a_failure_at_any_point_of_a_save_leaves_one_whole_model(tmp_path, monkeypatch, survived):
    save(tmp_path, OLD)
    calls = iter(range(100))

    def failing(function):
        def wrapper(*args):
            if next(calls) >= survived:
                raise OSError(28, "No space left on device")
            return function(*args)

        return wrapper

    with monkeypatch.context() as patch:
        for owner, name in ((folder.os, "fsync"), (Path, "rename"), (Path, "replace")):
            patch.setattr(owner, name, failing(getattr(owner, name)))
        with pytest.raises(ModelError, match="No space"):
            save(tmp_path, NEW, overwrite=True)
    assert version_of(folder.read(tmp_path)) == version_of(OLD if survived < 5 else NEW)
    save(tmp_path, replace(NEW, config={"name": "next"}), overwrite=True)
    assert folder.read(tmp_path).config == {"name": "next"}


@pytest.mark.parametrize("name", [folder.CONFIG, folder.WEIGHTS, folder.FEATURES, folder.HISTORY])
@pytest.mark.parametrize("damage", ["missing", "cut", "altered"])
def test_damage_is_named(copy, name, damage):
    content = (copy / name).read_bytes()
    (copy / name).unlink()
    if damage != "missing":
        (copy / name).write_bytes(content[:-9] + (b"\xff" + content[-8:] if damage == "altered" else b""))
    with pytest.raises(ModelError, match=name):
        recurra.load(copy)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda config: config.update(format_version=99), "format version 99"),
        (lambda config: config["model"].update(type="os.system"), "damaged"),
        (lambda config: config["model"]["architecture"].update(hidden_size=10**6), "damaged"),
        (lambda config: config["model"]["targets"][0]["field"]["classes"].append("third"), "damaged"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(copy, change, message):
    config = json.loads((copy / folder.CONFIG).read_bytes())
    change(config)
    (copy / folder.CONFIG).write_text(json.dumps(config))
    with pytest.raises(ModelError, match=message):
        recurra.load(copy)
