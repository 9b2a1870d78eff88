import json
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from toy import TINY

import recurra
from recurra.batching import Encoded
from recurra.errors import DataError, ModelError, SettingsError
from recurra.pipeline.stepwise.batches import batches_of
from recurra.sequences import Ragged
from recurra.tasks.stepwise import running

OPTIONS = TINY | {"epochs": 25, "learning_rate": 0.03, "dropout": 0.0, "refit": False}
BRIEF = OPTIONS | {"epochs": 1}
LAYOUT = {"group": "unit", "time_column": "t"}


def machines(units=8, steps=120, seed=0):
    """A fault lasts two rows, and starts five rows after a jolt. `wear` follows the heat."""
    random, frames = np.random.default_rng(seed), []
    for unit in range(units):
        jolts = (np.arange(steps) % 20 == 0) & (random.random(steps) < 0.8)
        jolts = np.roll(jolts, random.integers(10))
        heat = random.normal(size=steps)
        columns = {
            "unit": f"u{unit}",
            "t": np.arange(steps),
            "shake": 5 * jolts + random.normal(0, 0.2, steps),
            "heat": heat,
            "mode": random.choice(["idle", "busy"], steps),
            "label": np.convolve(jolts, [0, 0, 0, 0, 0, 1, 1])[:steps],
            "wear": 100 + 10 * np.convolve(heat, [0.5, 0.5])[:steps],
        }
        frames.append(pl.DataFrame(columns))
    return pl.concat(frames)


def metrics(model, data, column="label"):
    return model.evaluate(data)["targets"][column]["metrics"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("series") / "model"
    recurra.train("tag", machines(), target=["label", "wear"], out=folder, **LAYOUT, **OPTIONS | {"epochs": 40})
    return folder


@pytest.fixture(scope="module")
def tagger(folder):
    return recurra.load(folder)


def test_it_learns_a_flag_and_a_number_from_earlier_rows(tagger):
    assert tagger.targets == {"label": "label", "wear": "number"}
    reports = json.loads(json.dumps(tagger.evaluate(machines(3, seed=1))))["targets"]
    flag = reports["label"]["metrics"]
    assert flag["pr_auc"] > 0.95 > reports["label"]["baselines"]["linear"]["pr_auc"]
    assert flag["events"] == 16 and flag["events_caught"] >= 14 and flag["false_alarms"] <= 1
    assert reports["wear"]["metrics"]["r2"] > 0.9
    assert tagger.validation["rows"] % 120 == 0


def test_no_prediction_uses_a_later_row_or_another_group(tagger):
    data = machines(2, seed=1)
    later = (pl.col("t") >= 50) | (pl.col("unit") == "u0")
    changed = data.with_columns(pl.when(later).then(pl.col("shake", "heat") * 1000).otherwise(pl.col("shake", "heat")))
    before, after = (tagger.predict(rows).filter(~later) for rows in (data, changed))
    assert before.equals(after)


def test_rows_out_of_order_come_back_in_their_own(tagger):
    data = machines(2, seed=1)
    order = np.random.default_rng(0).permutation(len(data))
    np.testing.assert_allclose(tagger.predict(data[order])["wear_pred"], tagger.predict(data)["wear_pred"][order], 1e-6)
    assert [len(tagger.predict(data[:rows])) for rows in (0, 1)] == [0, 1]
    with pytest.raises(DataError, match="row 241 repeats the time '0' of row 1 in unit 'u0'"):
        tagger.predict(data.vstack(data[:1]))


def test_a_stream_gives_the_whole_result_and_can_be_saved(tagger, monkeypatch):
    gaps = pl.when(pl.col("t") % 7 > 0).then(pl.col("heat"))
    data, stream, steps, sizes = machines(1, 600, seed=1).with_columns(gaps), tagger.stream(), [], set()
    for row in data.iter_rows(named=True):
        steps.append(stream.step(row if row["t"] % 2 else [str(row["shake"]), row["heat"], row["mode"]]))
        if row["t"] % 100 == 0:
            sizes.add(len(stream.save()))
            stream = tagger.stream(stream.save())
    monkeypatch.setattr(running, "_BATCH_STEPS", 250)
    whole, streamed = tagger.predict(data), pl.DataFrame(steps)
    assert len(sizes) == 1 and streamed["label_pred"].equals(whole["label_pred"])
    np.testing.assert_allclose(streamed["wear_pred"], whole["wear_pred"], atol=1e-3)

    saved = stream.save()
    for bad, message in [
        ({"heat": 1}, "has no 'shake', 'mode'"),
        ([1, 2], "has 2 values"),
        ([1, "hot", "idle"], "hot"),
        ({"shake": [1, 2], "heat": 3, "mode": "idle"}, "a list in 'shake'"),
    ]:
        with pytest.raises(DataError, match=message):
            stream.step(bad)
    assert stream.save() == saved
    with pytest.raises(ModelError, match="not a stream's state"):
        tagger.stream(b"nonsense")


def test_ahead_warns_before_the_event():
    model = recurra.train("tag", machines().drop("wear"), ahead=4, cell="lstm", **LAYOUT, **OPTIONS)
    data = machines(2, seed=1)
    rows = model.predict(data).with_columns(later=pl.col("label").shift(-4).over("unit")).drop_nulls()
    assert (rows["label_pred"] == rows["later"]).mean() > 0.99
    report = model.evaluate(data)["targets"]["label"]
    assert (report["rows"], report["ahead"], report["baselines"]["no_change"]["f1"]) == (232, 4, 0)
    assert model.predict(data, threshold=0)["label_pred"].min() == 1
    eager = model.evaluate(data, threshold=0)["targets"]["label"]
    assert eager["metrics"]["recall"] == eager["network"]["recall"] == eager["baselines"]["linear"]["recall"] == 1


def test_one_series_is_validated_on_its_end_which_no_scaler_sees():
    data = machines(1, 1000).drop("unit", "t", "label")
    wild = data.with_columns(
        pl.col("shake", "heat", "wear") * pl.when(pl.int_range(1000) >= 800).then(1000).otherwise(1)
    )
    first, second = (recurra.train("tag", rows, target="wear", **BRIEF) for rows in (data, wild))
    assert first.validation["rows"] == 200
    assert first.task.inputs.channels == second.task.inputs.channels and first.task.fields == second.task.fields
    np.testing.assert_equal(first.engine.weights(), second.engine.weights())


def test_a_messy_log_trains_and_what_was_done_is_said(capsys):
    data = machines(1, 300).drop("unit", "wear")
    seconds = np.arange(300) * 60 + np.arange(300) % 3 - 1 + 2 * 86_400 * (np.arange(300) >= 100)
    data = data.with_columns(
        t=pl.Series([datetime(2024, 3, 1) + timedelta(seconds=int(second)) for second in seconds]),
        heat=pl.when(pl.col("t") % 100 > 0).then("heat"),
        still=1.0,
        copy=pl.col("label") * 2,
    )
    model = recurra.train("tag", data.reverse(), **BRIEF | {"quiet": False})
    said = capsys.readouterr().err
    for part in ("not in order of 't'", "Gaps in time: 1,", "3 missing values in 'heat'", "'still'", "'copy'"):
        assert part in said
    assert list(model.inputs) == ["shake", "heat", "mode"]
    forwards, backwards = (model.predict(rows)["label_prob"] for rows in (data, data.reverse()))
    assert forwards.is_finite().all() and forwards.equals(backwards.reverse())


def test_arrays_get_a_list_for_each_case(monkeypatch):
    x = np.random.default_rng(0).normal(size=(40, 80, 2))
    y = (np.roll(x[..., 0], -1, axis=1) > 0).astype(int)
    model = recurra.train("tag", (x, y), bidirectional=True, window=32, **OPTIONS | {"epochs": 8})
    assert (np.array(model.predict(x)["label_pred"].to_list()) == y).mean() > 0.9
    long = x.reshape(1, -1, 2)
    whole = model.predict(long)["label_prob"][0]
    monkeypatch.setattr(running, "_BATCH_STEPS", 700)
    np.testing.assert_allclose(model.predict(long)["label_prob"][0], whole, atol=1e-4)


@pytest.mark.parametrize("cell", ["[1, 2]", [1, 2]], ids=["printed", "list"])
def test_a_stray_column_of_lists_does_not_make_each_row_a_sequence(cell):
    data = machines(6, 40).drop("wear")
    stray, expected = data.with_columns(codes=pl.lit(cell)), recurra.train("tag", data, **LAYOUT, **BRIEF)
    for options in {"ignore": "codes"}, {"input": list(expected.inputs)}:
        model = recurra.train("tag", stray, **LAYOUT, **BRIEF, **options)
        assert model.predict(stray)["label_prob"].equals(expected.predict(data)["label_prob"])
    with pytest.raises(SettingsError, match=r"--group does not apply .* lists in 'codes'"):
        recurra.train("tag", stray, **LAYOUT, **BRIEF)


def test_it_goes_on_from_an_earlier_tagger(folder):
    model = recurra.train("tag", machines(12, seed=2), init_from=folder, epochs=1, learning_rate=1e-6, quiet=True)
    assert metrics(model, machines(3, seed=1))["f1"] > 0.9 and metrics(model, machines(3, seed=1), "wear")["r2"] > 0.9


def test_windows_cover_every_step_and_follow_on_in_their_lanes():
    steps = Ragged.from_lengths(np.arange(1.0, 301)[:, None], [170, 5, 125])
    options = {"size": 3, "window": 16, "causal": True, "seed": 0, "device": None, "vary": None}
    seen, ends = set(), None
    for batch in batches_of(Encoded({"frames": steps}), **options)(0):
        frames, lengths, fresh = (batch[name].numpy() for name in ("frames", "frames.lengths", "fresh"))
        assert (fresh == np.isin(frames[:, 0, 0], [1, 171, 176])).all()
        assert ends is None or (fresh | (frames[:, 0, 0] == ends + 1)).all()
        ends = frames[np.arange(3), lengths - 1, 0]
        seen.update(frames.ravel())
    assert seen == set(range(301))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"ahead": 2, "bidirectional": True}, SettingsError, "--ahead cannot go with --bidirectional"),
        ({"ahead": 500}, DataError, "too few rows in a sequence to look 500 ahead"),
        ({"vocab_size": 9}, SettingsError, "--vocab-size does not apply to a tagger of series"),
        ({"pooling": "max"}, SettingsError, "--pooling does not apply to `tag`"),
        ({"metric": "rmse"}, SettingsError, "--metric rmse does not apply"),
    ],
)
def test_mistakes_are_named(options, error, message):
    with pytest.raises(error, match=message):
        recurra.train("tag", machines(), **LAYOUT, **BRIEF, **options)


def test_ahead_with_no_input_lists_only_the_users_columns():
    data = machines(1).select("t", "label")
    with pytest.raises(DataError, match=r"Its columns: 't', 'label'\. "):
        recurra.train("tag", data, time_column="t", ahead=3, **BRIEF)
    assert recurra.train("tag", data, time_column="t", ahead=3, input="label", **BRIEF).inputs == {"label": "label"}


def test_an_inherited_ahead_widens_the_window(tmp_path, capsys):
    recurra.train("tag", machines(), ahead=40, out=tmp_path / "first", **LAYOUT, **BRIEF)
    recurra.train("tag", machines(seed=1), init_from=tmp_path / "first", epochs=1, refit=False)
    assert "windows of 80" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "held"),
    [(np.arange(2000) % 4 == 0, 100), ((np.arange(2000) % 4 == 0) & (np.arange(2000) < 1850), 400)],
    ids=["throughout", "not at the end"],
)
def test_a_long_series_validates_on_no_more_than_a_score_needs(flags, held, monkeypatch):
    monkeypatch.setattr("recurra.pipeline.stepwise.examples._ENOUGH_STEPS", 100)
    monkeypatch.setattr("recurra.pipeline.stepwise.examples._ENOUGH_RARE_STEPS", 20)
    data = pl.DataFrame({"level": np.random.default_rng(0).normal(size=2000), "label": flags})
    assert recurra.train("tag", data, **BRIEF).validation["rows"] == held
