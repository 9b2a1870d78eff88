import numpy as np
import polars as pl
import pytest
import soundfile

from recurra.data.reading import read_table
from recurra.errors import DataError
from recurra.features.audio import AudioInput
from recurra.features.augment import vary_frames
from recurra.features.series import SeriesInput
from recurra.features.summary import FrameSummary
from recurra.sequences import Ragged


def test_gaps_take_the_last_value_and_are_flagged():
    table = read_table(pl.DataFrame({"a": [[1.0, None, 3.0], [None, 2.0]], "constant": [[5.0, 5.0, 5.0], [5.0, 5.0]]}))
    frames = SeriesInput.fit(table, {"a": "number", "constant": "number"}).encode(table)
    unit = 1 / np.std([1, 3, 2])
    np.testing.assert_allclose(frames[0], [[-unit, 0, 0], [-unit, 1, 0], [unit, 0, 0]], rtol=1e-6)
    np.testing.assert_array_equal(frames[1], [[0, 1, 0], [0, 0, 0]])


def test_a_channel_that_ends_early_is_held():
    table = read_table(pl.DataFrame({"a": [[0.0, 2.0, 4.0], None], "b": [[-1.0, 1.0], [0.0]]}))
    frames = SeriesInput.fit(table, {"a": "number", "b": "number"}).encode(table)
    assert frames.lengths.tolist() == [3, 1]
    assert frames[0][2, 2] == frames[0][1, 2] > 0
    assert frames[0][:, 3].tolist() == [0, 0, 1]


def test_a_summary_does_not_depend_on_other_rows():
    random = np.random.default_rng(0)
    rows = [random.normal(size=(length, 2)).astype(np.float32) for length in (9, 0, 1, 40)]
    summary = FrameSummary.fit("frames0", Ragged.from_rows(rows))
    alone = [summary.encode(Ragged.from_rows([row])).dense()[0] for row in rows]
    np.testing.assert_allclose(summary.encode(Ragged.from_rows(rows)).dense(), alone, atol=1e-5)


def test_augmentation_changes_frames_but_leaves_the_padding_zero():
    frames, lengths = Ragged.from_rows([np.ones((9, 8), np.float32), np.ones((4, 8), np.float32)]).pad(np.arange(2))
    varied = vary_frames(frames, lengths, "audio", np.random.default_rng(0))
    assert not varied[1, 4:].any()
    assert 0 < np.abs(varied - frames)[0].mean() < 0.4


def test_rate_format_channels_and_loudness_do_not_change_a_sound(tmp_path):
    def chirp(rate):
        time = np.arange(rate // 2) / rate
        return np.sin(2 * np.pi * (300 + 1500 * time) * time) * np.hanning(len(time))

    soundfile.write(tmp_path / "a.wav", 0.8 * chirp(8000), 8000)
    soundfile.write(tmp_path / "b.flac", 0.1 * np.column_stack([chirp(44100)] * 2), 44100)
    table = read_table({"audio": [str(tmp_path / "a.wav"), str(tmp_path / "b.flac"), None]})
    frames = AudioInput.fit(table, "audio").encode(table)
    assert frames.lengths.tolist() == [51, 51, 0]
    assert frames[0].std() > 0.5
    assert np.abs(frames[0] - frames[1]).max() < 0.05


@pytest.mark.parametrize(("content", "cause"), [(None, "--media-dir"), (b"not sound", "cannot be read as sound")])
def test_a_bad_sound_file_is_named(tmp_path, content, cause):
    if content:
        (tmp_path / "x.wav").write_bytes(content)
    with pytest.raises(DataError, match=cause) as caught:
        AudioInput.fit(read_table({"audio": [str(tmp_path / "x.wav")]}), "audio")
    assert "x.wav" in str(caught.value)
