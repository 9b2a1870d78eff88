"""Whole runs that are killed, signalled, short of disk, or started twice; alone and as ranks."""

import itertools
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from every_task import assert_same_weights
from processes import Process, run_ranks
from toy import reviews

import recurra
from recurra import cli, folder
from recurra.training import trainer
from recurra.training.step import Step

# 3 epochs of 5 steps, and then the refit.
OPTIONS = {"hidden_size": 8, "embedding_size": 8, "epochs": 3, "batch_size": 10, "dropout": 0, "threads": 1}
_CHANGES = {"open", "os.mkdir", "os.rename", "os.remove", "os.rmdir"}


def arguments(data, out, *more):
    given = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]
    return ["train", "classify", str(data), f"--out={out}", *given, *more]


def train(data, out=None, **options):
    return recurra.train("classify", data, out=out, quiet=True, **OPTIONS | options)


def weights(path):
    return dict(folder.read(path).weights)


def before_each_step(action):
    """In a forked process, which saves its state after every epoch."""
    take, trainer._WORK_BETWEEN_CHECKPOINTS = Step.take, 0
    Step.take = lambda *given: (action(), take(*given))[1]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "reviews.csv"
    reviews(60).write_csv(path)
    return path


@pytest.fixture(scope="module")
def old(data):
    train(data, data.parent / "old", seed=1)
    return data.parent / "old"


@pytest.fixture(scope="module")
def unbroken(data):
    train(data, data.parent / "unbroken")
    return weights(data.parent / "unbroken")


def die_at(fatal, data, out):
    """A moment is the one before a step, before a change to the folder, or before the exit. Each is printed."""
    moments = itertools.count()

    def moment(kind):
        if next(moments) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        print(kind)

    def on_event(event, details):
        writes = event in _CHANGES and (event != "open" or details[2] & os.O_CREAT)
        # `shutil.rmtree` gives names without their folder.
        if writes and str(details[0]).startswith((str(out), "first.", "refit.")):
            moment("file")

    before_each_step(lambda: moment("step"))
    sys.addaudithook(on_event)
    train(data, out, overwrite=True)
    moment("file")


def test_after_a_kill_at_any_of_20_moments_there_is_a_whole_model_and_resume_ends_the_run(
    data, old, unbroken, tmp_path
):
    whole_run = Process(tmp_path / "log", die_at, None, data, shutil.copytree(old, tmp_path / "all"))
    assert whole_run.status == 0, whole_run.err
    kinds, random = np.array(whole_run.out.split()), np.random.default_rng(0)
    files = np.flatnonzero(kinds == "file")
    # The save's own moments, where a kill can do most harm, and a draw from the others.
    fatal = [*files[-13:], *random.choice(files[:-13], 4, False), *random.choice(np.flatnonzero(kinds == "step"), 3)]
    found = set()
    for number, moment in enumerate(fatal):
        out = shutil.copytree(old, tmp_path / str(number))
        assert Process(tmp_path / "log", die_at, moment, data, out).status == -signal.SIGKILL
        is_new = recurra.load(out).record["options"].get("seed") is None
        np.testing.assert_equal(weights(out), unbroken if is_new else weights(old))
        found.add(is_new)
        # Until the run has left a trace, the old model is as safe from --resume as from any other command.
        train(data, out, resume=True, overwrite=not is_new and not (out / ".resume").exists())
        np.testing.assert_equal(weights(out), unbroken)
        assert {file.name for file in out.iterdir()} == {file.name for file in old.iterdir()}
    assert found == {True, False}


def test_resume_keeps_a_finished_model_and_refuses_it_to_another_run(data, old, tmp_path):
    out = shutil.copytree(old, tmp_path / "model")
    assert train(data, out, seed=1, resume=True).record == recurra.load(old).record
    for other_data, seed in ((data, 2), (reviews(70), 1)):
        with pytest.raises(recurra.ModelError, match="--overwrite"):
            train(other_data, out, seed=seed, resume=True)
    assert (out / folder.CONFIG).read_bytes() == (old / folder.CONFIG).read_bytes()


def fill_the_disk(step, command):
    """From `step` on, no file can grow past 2,000 bytes."""
    steps = itertools.count(1)
    before_each_step(lambda: next(steps) == step and resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)))
    cli.main(command)


@pytest.mark.parametrize("step", [7, 30], ids=["in the resume state", "in the model"])
def test_a_full_disk_is_named_and_costs_neither_the_old_model_nor_the_run(step, data, old, unbroken, tmp_path):
    out = shutil.copytree(old, tmp_path / "model")
    run = Process(tmp_path / "log", fill_the_disk, step, arguments(data, out, "--overwrite", "--quiet"))
    assert run.status == 2
    assert run.err.startswith(f"Error: Cannot write to {out}: File too large.")
    np.testing.assert_equal(weights(out), weights(old))
    assert not [*out.glob(".writing"), *out.glob(".resume/draft")]
    train(data, out, resume=True)
    np.testing.assert_equal(weights(out), unbroken)


def command(given):
    cli.main(given)


def test_a_second_run_on_one_folder_is_refused_and_leaves_the_first_unharmed(data, unbroken, tmp_path, monkeypatch):
    out, steps, rivals, take = tmp_path / "model", itertools.count(), [], Step.take

    def with_rivals(*given):
        if (step := next(steps)) in (0, 7, 20):
            rival = arguments(data, out, "--seed=1", "--resume" if step else "--overwrite")
            rivals.append(Process(tmp_path / f"rival{step}", command, rival))
            assert rivals[-1].status == 2
        return take(*given)

    monkeypatch.setattr(Step, "take", with_rivals)
    train(data, out)
    assert ["Another run is writing" in rival.err for rival in rivals] == [True] * 3
    np.testing.assert_equal(weights(out), unbroken)


def signal_during_the_refits_preparation(given):
    run = trainer.Trainer.run
    trainer.Trainer.run = lambda self: (run(self), self.validate and signal.raise_signal(signal.SIGTERM))[0]
    cli.main(given)


def test_a_signal_after_the_last_step_still_leaves_the_model(data, tmp_path):
    run = Process(tmp_path / "log", signal_during_the_refits_preparation, arguments(data, tmp_path / "model"))
    assert run.status == 128 + signal.SIGTERM
    np.testing.assert_equal(weights(tmp_path / "model"), train(data, refit=False).engine.weights())


def as_rank(data, home, options=(), victims=(), number=None):
    """Each rank has a working folder of its own, as on separate machines. `victims` get a signal in epoch 2."""
    own, steps = int(os.environ["RANK"]), itertools.count()
    (home / str(own)).mkdir(exist_ok=True)
    os.chdir(home / str(own))
    before_each_step(lambda: next(steps) == 7 and own in victims and signal.raise_signal(number))
    cli.main(arguments(data, Path("model"), *options))


@pytest.mark.parametrize(("victims", "number"), [([1], signal.SIGTERM), ([0, 1], signal.SIGINT)], ids=["one", "both"])
def test_a_signal_to_any_rank_stops_all_and_saves_the_model(victims, number, data, tmp_path):
    first, second = run_ranks(tmp_path, 2, as_rank, data, tmp_path, (), victims, number)
    assert [first.status, second.status] == [128 + number] * 2
    assert "Interrupted" in first.err
    assert len(folder.read(tmp_path / "0" / "model").history) >= 2


def test_a_killed_rank_ends_the_job_with_an_error_and_resume_finishes_it(data, unbroken, tmp_path):
    first, second = run_ranks(tmp_path, 2, as_rank, data, tmp_path, (), [1], signal.SIGKILL)
    assert [first.status, second.status] == [2, -signal.SIGKILL]
    assert first.err.splitlines()[-1].startswith("Error: Rank 0 lost contact")

    first, second = run_ranks(tmp_path, 2, as_rank, data, tmp_path, ["--resume"])
    assert [first.status, second.status] == [0, 0]
    assert "Resuming after epoch" in first.err
    assert "Validation" in first.out
    assert (second.out, second.err, list((tmp_path / "1").iterdir())) == ("", "", [])
    assert_same_weights(weights(tmp_path / "0" / "model"), unbroken)


def test_torchrun_gives_the_weights_of_one_process(data, unbroken, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    given = [*torchrun, "--nproc-per-node=2", "-m", "recurra", *arguments(data, tmp_path, "--device=cpu")]
    done = subprocess.run(given, capture_output=True, text=True, encoding="utf-8", check=False)
    assert done.returncode == 0, done.stderr
    assert (done.stderr.count("Ranks: 2"), done.stderr.count("Saved"), done.stdout.count("Validation")) == (1, 1, 1)
    assert_same_weights(weights(tmp_path), unbroken)
