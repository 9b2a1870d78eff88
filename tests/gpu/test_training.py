"""The trainer on a GPU."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from toy_training import classifier, language_model, outcome

from recurra.training.replay import Graphs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(autouse=True)
def recorded(monkeypatch):
    monkeypatch.setenv("RECURRA_CUDA_BACKEND", "triton")
    calls, record = [], Graphs.record
    monkeypatch.setattr(Graphs, "record", lambda *args: calls.append(1) or record(*args))
    return calls


@pytest.mark.parametrize(
    ("problem", "options"),
    [
        (classifier, {}),
        (classifier, {"dropout": 0.2, "hidden": 128}),
        (classifier, {"precision": "bfloat16"}),
        (language_model, {}),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_replayed_steps_give_the_weights_of_plain_ones(problem, options, recorded):
    plain = outcome(problem("cuda", replayable=False, **options))
    assert not recorded
    assert_close(outcome(problem("cuda", **options)), plain, atol=1e-5, rtol=1e-4)
    assert 0 < len(recorded) < 8


@pytest.mark.parametrize("backend", ["triton", "torch"])
@pytest.mark.parametrize("problem", [classifier, language_model])
def test_a_gpu_learns_what_a_cpu_does(problem, backend, monkeypatch):
    monkeypatch.setenv("RECURRA_CUDA_BACKEND", backend)
    on_cpu = problem()
    on_cpu.module.embedding.sparse = False
    assert_close(outcome(problem("cuda"))["log"], outcome(on_cpu)["log"], atol=0, rtol=0.05)


def test_a_loss_that_waits_for_the_device_is_not_replayed(recorded):
    trainer = classifier("cuda")
    loss = trainer.loss
    trainer.loss = lambda batch, carry: (loss(batch, carry)[0], int((batch["label"] > 0).sum()), None)
    assert_close(outcome(trainer), outcome(classifier("cuda", replayable=False)), atol=1e-5, rtol=1e-4)
    assert not recorded


_RANK = """
import sys, torch
from recurra.training.ranks import joined, ranks
from toy_training import language_model, outcome
with joined(torch.device(sys.argv[1])) as device:
    torch.save(outcome(language_model(device)), f"{sys.argv[2]}/{ranks().own}.pt")
"""


@pytest.mark.parametrize("device", ["cuda:0", "cuda"], ids=["gloo", "nccl"])
def test_two_ranks_give_the_weights_of_one(device, tmp_path):
    if device == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    subprocess.run(
        [*torchrun, "--nproc-per-node=2", "--no-python", sys.executable, "-c", _RANK, device, tmp_path],
        check=True,
        cwd=Path(__file__).parents[1],
    )
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert_close(first, second, atol=0, rtol=0)
    assert_close(first, outcome(language_model("cuda")), atol=5e-3, rtol=5e-3)
