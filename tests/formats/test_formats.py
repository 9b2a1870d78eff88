"""A folder that a released version saved must open and predict the same for ever. Never regenerate one."""

import json
from pathlib import Path

import numpy as np
import pytest

import recurra
from recurra.folder import FORMAT_VERSION
from recurra.tasks.presets import PRESETS

FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("*/*/config.json"))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_a_stored_model_predicts_as_it_did(folder, monkeypatch):
    monkeypatch.chdir(folder)
    expected = json.loads((folder / "expected.json").read_bytes())
    predicted = recurra.load(folder).predict(expected["inputs"])
    for name, values in expected["numbers"].items():
        np.testing.assert_allclose(np.hstack(predicted[name].to_list()), np.hstack(values), rtol=1e-4, atol=1e-4)
    for name, values in expected["labels"].items():
        assert predicted[name].to_list() == values


def test_every_task_has_a_folder_in_the_current_format():
    current = [folder for folder in FOLDERS if folder.parent.name == str(FORMAT_VERSION)]
    assert {json.loads((folder / "config.json").read_bytes())["task"] for folder in current} == set(PRESETS)
