"""The trainer in several processes, over gloo."""

import os
from dataclasses import replace

import pytest
import torch
from processes import run_ranks
from replaying import step_as_on_a_gpu
from torch.testing import assert_close
from toy_training import classifier, language_model, outcome, sentences

from recurra.training import clock
from recurra.training.batches import Shuffled
from recurra.training.clock import Deadline, now
from recurra.training.ranks import Ranks, joined, ranks

CPU = torch.device("cpu")


def outcomes():
    found = {"sparse": outcome(classifier()), "carried": outcome(language_model())}
    with pytest.MonkeyPatch.context() as monkeypatch:
        step_as_on_a_gpu(monkeypatch, graphs=True)
        return found | {"replayed": outcome(classifier(epochs=2)), "replayed, carried": outcome(language_model())}


def save_outcomes(folder):
    with joined(CPU):
        torch.save(outcomes(), folder / f"{ranks().own}.pt")


def test_three_ranks_give_the_weights_of_one_process(tmp_path):
    processes = run_ranks(tmp_path, 3, save_outcomes, tmp_path)
    assert [process.status for process in processes] == [0] * 3, processes[0].err
    first, *others = (torch.load(tmp_path / f"{rank}.pt") for rank in range(3))
    assert_close(others, [first] * 2, atol=0, rtol=0)
    assert_close(first, outcomes(), atol=1e-4, rtol=0)
    assert [bool(process.err) for process in processes] == [True, False, False]


def test_shares_are_disjoint_and_cost_about_the_same():
    data = sentences(400)
    for batch in Shuffled(data, 16, 0, CPU)(0):
        shares = [Ranks(own, 4).share(batch | {"row": torch.arange(16)}) for own in range(4)]
        assert sorted(row for share in shares for row in share["row"].tolist()) == list(range(16))
        costs, lengths = [int(share["tokens.lengths"].sum()) for share in shares], batch["tokens.lengths"]
        assert max(costs) - min(costs) <= lengths.max() - lengths.min()
    with pytest.raises(ValueError, match="first axis"):
        Ranks(0, 2).share({"rows": torch.zeros(4, 6), "time-major": torch.zeros(6, 4)})


def train_against_unequal_clocks(folder):
    """A step takes 0.03 s by the first rank's clock, and ten times that by the second's, which is also far ahead."""
    trainer, time, own = classifier(epochs=1000, dropout=0.3), [0.0], int(os.environ["RANK"])
    clock.time = type("Clock", (), {"perf_counter": lambda: (1 + 9 * own) * time[0] + 1e6 * own})
    loss, draws = trainer.loss, []

    def slow(batch, carry):
        time[0] += 0.03
        draws.append(torch.rand(()))
        return loss(batch, carry)

    with joined(CPU):
        trainer.loss, trainer.deadline = slow, Deadline(now() + 3)
        torch.save((outcome(trainer), time[0], draws[0]), folder / f"{own}.pt")


def test_ranks_stop_together_by_the_first_ones_clock_and_draw_their_own_dropout(tmp_path):
    processes = run_ranks(tmp_path, 2, train_against_unequal_clocks, tmp_path)
    assert [process.status for process in processes] == [0, 0], processes[0].err
    (first, seconds, draw), (second, _, other_draw) = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert_close(first, second, atol=0, rtol=0)
    assert 2.8 < seconds <= 3
    assert draw != other_draw


def train_on_other_rows():
    with joined(CPU):
        trainer = classifier()
        trainer.batches = replace(trainer.batches, data=sentences(98).take(torch.arange(97).numpy() + ranks().own))
        trainer.run()


def test_ranks_with_different_data_are_refused(tmp_path):
    assert all("different data or options" in process.err for process in run_ranks(tmp_path, 2, train_on_other_rows))
