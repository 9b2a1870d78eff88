"""Every task under two ranks, and with its steps replayed as a GPU would."""

import os

import every_task
import numpy as np
import pytest
from every_task import RUNS, assert_same_weights
from processes import run_ranks
from replaying import step_as_on_a_gpu

from recurra import folder
from recurra.training.batches import Resident, Shuffled


def train_all(home):
    """A time limit, though far off, makes each shape consult the clock."""
    own = home / os.environ["RANK"]
    for name in RUNS:
        every_task.train(name, own, out=own / "models" / name, time_limit=1e5, device="cpu")


@pytest.fixture(scope="module")
def by_ranks(tmp_path_factory):
    home = tmp_path_factory.mktemp("ranks")
    first, second = run_ranks(home, 2, train_all, home)
    assert [first.status, second.status] == [0, 0], first.err + second.err
    assert not (home / "1" / "models").exists()
    return home / "0" / "models"


@pytest.mark.parametrize("name", RUNS)
def test_two_ranks_give_the_weights_of_one_process(name, by_ranks, tmp_path):
    alone, _ = every_task.train(name, tmp_path, time_limit=1e5, device="cpu")
    assert_same_weights(folder.read(by_ranks / name).weights, alone.engine.weights())


def keep_resident(shuffled):
    shuffled._resident = None if shuffled.vary else Resident(shuffled.data, shuffled.device)


@pytest.mark.parametrize("name", RUNS)
def test_a_step_never_waits_and_survives_padding_and_replay(name, monkeypatch, tmp_path):
    step_as_on_a_gpu(monkeypatch, graphs=False)
    plain, _ = every_task.train(name, tmp_path, device="cpu")

    rehearsed, recorded = step_as_on_a_gpu(monkeypatch, graphs=True)
    monkeypatch.setattr(Shuffled, "__post_init__", keep_resident)
    replayed, _ = every_task.train(name, tmp_path, device="cpu")
    assert [operation for tape in rehearsed for operation in tape.waits] == []
    assert recorded
    losses = [[record["loss"] for record in model.history] for model in (replayed, plain)]
    np.testing.assert_allclose(*losses, rtol=1e-4)
    assert_same_weights(replayed.engine.weights(), plain.engine.weights())
