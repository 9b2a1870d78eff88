"""All of the GPU's path that a CPU can run."""

import math

import numpy as np
import pytest
import torch
from replaying import step_as_on_a_gpu
from torch.testing import assert_close
from toy_training import classifier, language_model, outcome, sentences

from recurra.batching import Encoded, bucket
from recurra.sequences import Ragged
from recurra.training import replay
from recurra.training.batches import Resident


@pytest.mark.parametrize("problem", [classifier, language_model])
def test_replayed_steps_give_the_weights_of_the_cpus_own(problem, monkeypatch):
    usual = problem()
    usual.module.embedding.sparse = False
    expected = outcome(usual)
    rehearsed, recorded = step_as_on_a_gpu(monkeypatch, graphs=True)
    assert_close(outcome(problem()), expected, atol=1e-4, rtol=1e-4)
    assert not any(tape.waits for tape in rehearsed)
    assert recorded
    assert len(rehearsed) + len(recorded) < expected["log"][-1, 0] * 0.7


def test_shapes_past_the_limit_are_not_recorded(monkeypatch):
    monkeypatch.setattr(replay, "_MOST_GRAPHS", 2)
    _, recorded = step_as_on_a_gpu(monkeypatch, graphs=True)
    classifier().run()
    assert len(recorded) == 2


def test_a_loss_that_reads_a_number_is_not_recorded(monkeypatch):
    trainer, (_, recorded) = classifier(epochs=1), step_as_on_a_gpu(monkeypatch, graphs=True)
    loss = trainer.loss
    trainer.loss = lambda batch, carry: (loss(batch, carry)[0], int((batch["label"] > 0).sum()), None)
    assert trainer.run().step == 13
    assert not recorded


def test_a_loss_that_is_not_finite_is_found_at_its_step(monkeypatch, capsys):
    trainer, factors = classifier(replayable=False), iter([1] * 17 + [math.inf] * 30)
    step_as_on_a_gpu(monkeypatch, graphs=False)
    monkeypatch.setattr(trainer, "_check_clock", lambda *_: 10)
    loss = trainer.loss
    trainer.loss = lambda batch, carry: (loss(batch, carry)[0] * next(factors), 8, None)
    assert trainer.run().step == 24
    assert "not finite at step 18," in capsys.readouterr().err
    assert all(weight.isfinite().all() for weight in trainer.module.parameters())


def test_resident_rows_make_the_batches_that_the_host_does():
    flat = Ragged.from_lengths(np.arange(1, 98, dtype=np.float32), [0, 2] * 48 + [1])
    data = sentences() | Encoded({"flat": flat, "empty": Ragged.from_lengths(np.zeros((0, 3), np.int32), [0] * 97)})
    order = [np.array([0]), np.array([96, 3, 3, 50]), np.arange(97)]
    for batch, rows in zip(Resident(data, torch.device("cpu")).batches(order), order, strict=True):
        assert_close(batch, {name: torch.as_tensor(x) for name, x in data.batch(rows, bucketed=True).items()})


def test_buckets_are_few_and_waste_little():
    assert all(length <= bucket(length) <= max(length + 4, 1.25 * length) for length in range(5000))
    assert len({bucket(length) for length in range(513)}) == 24
