"""What keeps memory bounded on large data. The threshold for a scratch file is lowered, so small data will do."""

import errno
import io
import mmap
import os
import subprocess
import sys
import tempfile
import tracemalloc

import every_task
import numpy as np
import polars as pl
import pytest
from toy import reviews

from recurra.batching import Encoded
from recurra.data import scratch
from recurra.data.reading import read_table
from recurra.data.steps import Steps
from recurra.errors import RecurraError
from recurra.features.panel import SeriesLayout
from recurra.features.summary import FrameSummary
from recurra.features.text import TextInput
from recurra.features.tokenizers import CharTokenizer
from recurra.features.trends import TrendInput
from recurra.features.windows import History
from recurra.features.written import encode_lines, in_pieces, teacher
from recurra.pipeline.generative.running_text import Windows
from recurra.pipeline.run import Run
from recurra.pipeline.stepwise.batches import batches_of
from recurra.sequences import Ragged

TEXTS = reviews(200)["text"].to_list()


@pytest.fixture
def spilling(monkeypatch, tmp_path):
    """Returns the scratch folder."""
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr(scratch, "_MOST_BYTES_IN_MEMORY", 100)
    return tmp_path / "scratch"


def is_mapped(array):
    return isinstance(array, mmap.mmap) or (getattr(array, "base", None) is not None and is_mapped(array.base))


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def sensors(rows):
    random = np.random.default_rng(0)
    level = np.where(random.random(rows) < 0.3, np.nan, random.normal(size=rows))
    table = read_table({"level": level, "heat": random.normal(size=rows), "mode": random.choice(["a", "b"], rows)})
    return Steps(table, np.array([rows // 3, 1, rows - rows // 3 - 1]))


@pytest.mark.filterwarnings("error:.*not writable")
@pytest.mark.parametrize("name", [name for name in every_task.RUNS if name != "caption"])
def test_training_reads_maps_and_gives_the_same_model(name, tmp_path, monkeypatch, request):
    expected, data = every_task.train(name, tmp_path / "data")
    predicted, train, mapped = expected.predict(data), Run.train, []

    def spy(run, network, data, *others, **own):
        mapped.extend(is_mapped(getattr(column, "values", column)) for column in data.columns.values())
        return train(run, network, data, *others, **own)

    folder = request.getfixturevalue("spilling")
    monkeypatch.setattr(scratch, "_ROWS_A_PART", 37)
    monkeypatch.setattr(Run, "train", spy)
    model, _ = every_task.train(name, tmp_path / "data", out=tmp_path / "model")
    assert any(mapped) and not any(folder.iterdir())
    every_task.assert_same_weights(model.engine.weights(), expected.engine.weights())
    assert model.predict(data).shape == predicted.shape


def test_encoding_ten_times_the_text_takes_little_more_memory(spilling):
    text = TextInput.fit(["text"], TEXTS, "syllables", CharTokenizer.fit(TEXTS, 1000), 1000)
    usual, large = [" ".join(TEXTS[:20])] * 200, [" ".join(TEXTS[:20])] * 2000
    for encode in text.encode, lambda lines: teacher(encode_lines(text.tokenizer, lines)):
        assert is_mapped(encode(usual).values)
        assert peak_bytes(lambda: encode(large)) < 1.3 * peak_bytes(lambda: encode(usual))  # noqa: B023


def test_a_series_is_encoded_in_parts_that_change_nothing(spilling, monkeypatch):
    usual, large = sensors(2000), sensors(20_000)
    trends = TrendInput.fit(usual, {"level": "number", "heat": "number", "mode": "label"}, [4, 16, 64])
    expected = trends.encode(usual)
    monkeypatch.setattr(scratch, "_ROWS_A_PART", 500)
    np.testing.assert_allclose(trends.encode(usual), expected, atol=1e-5)
    assert peak_bytes(lambda: trends.encode(large)) < 1.3 * peak_bytes(lambda: trends.encode(usual))


def test_windows_are_views():
    steps = Ragged.from_lengths(np.zeros((1000, 2), np.float32), [700, 300])
    assert in_pieces(steps, 64).values is steps.values
    options = {"size": 4, "window": 64, "seed": 0, "device": None, "vary": None}
    lanes = batches_of(Encoded({"frames": steps}), causal=True, **options)(0)
    assert lanes._windows.ragged("frames").values is steps.values
    panel = SeriesLayout(None, None, ["y"]).read(read_table(pl.DataFrame({"y": np.arange(50.0)})))
    assert np.shares_memory(History(panel).spans(panel.ends)[0], panel.values)


def test_a_full_disk_is_named_with_a_way_out(spilling, monkeypatch):
    class Full(io.BytesIO):
        def write(self, data):
            if self.tell():
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return super().write(data[:10])

    file = Full()
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **options: file)
    with pytest.raises(RecurraError, match=r"scratch: No space left on device.*TMPDIR"):
        scratch.joined([np.zeros(100)])
    assert file.closed


@pytest.mark.skipif(not os.access("/var/tmp", os.W_OK), reason="needs /var/tmp")
def test_the_usual_folder_is_one_that_is_never_in_memory(spilling, monkeypatch):
    monkeypatch.delenv("TMPDIR")
    folders, make = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda dir, **options: folders.append(dir) or make(**options))
    assert is_mapped(scratch.joined([np.zeros(100)])) and folders == ["/var/tmp"]


def test_a_killed_process_leaves_no_scratch_file(spilling):
    code = """
import numpy
from recurra.data import scratch
scratch._MOST_BYTES_IN_MEMORY = 0
spool = scratch.Spool()
spool.add(numpy.ones(1000))
print(spool.array().flags.writeable, flush=True)
input()
"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().strip() == b"False"
        process.kill()
    assert not any(spilling.iterdir())


@pytest.mark.parametrize(("streams", "window", "shape"), [(4, 100_000, (4, 25)), (1_000_000, 48, (100, 1))])
def test_a_step_of_running_text_is_never_larger_than_the_text(streams, window, shape):
    [batch] = Windows(np.arange(100), streams, window, seed=0, number=0)
    assert batch["teacher"].shape[:2] == shape
    assert sorted(batch["teacher"][..., 1].flatten().tolist()) == list(range(100))


def test_sensors_are_summarised_in_parts_that_change_nothing(monkeypatch):
    frames = Ragged.from_lengths(np.random.default_rng(0).normal(size=(100, 3)), [10, 0, 50, 15, 25])
    summary = FrameSummary.fit("frames0", frames)
    expected = summary.encode(frames).dense()
    monkeypatch.setattr("recurra.features.summary._VALUES_A_PART", 120)
    np.testing.assert_allclose(summary.encode(frames).dense(), expected, atol=1e-6)
