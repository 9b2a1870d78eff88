import numpy as np
import polars as pl
import pytest
import soundfile
from toy import TINY, metric, waves

import recurra
from recurra.errors import DataError, SettingsError

OPTIONS = TINY | {"epochs": 25, "learning_rate": 0.02, "refit": False}


def long_table(rows, seed):
    cases, labels = waves(rows, seed)
    frames = [
        pl.DataFrame({"unit": f"u{n}", "t": np.arange(len(case)), "x": case[:, 0], "y": case[:, 1], "label": label})
        for n, (case, label) in enumerate(zip(cases, labels, strict=True))
    ]
    return pl.concat(frames)


def test_arrays_of_unequal_length_with_gaps():
    cases, labels = waves()
    cases[0][3:6] = np.nan
    model = recurra.train("classify", (cases, labels), **OPTIONS)
    unseen, answers = waves(40, seed=1)
    assert model.evaluate((unseen, answers))["targets"]["label"]["network"]["accuracy"] == 1
    together = model.predict(unseen)
    assert together.columns == ["label_pred", "label_prob"]
    np.testing.assert_allclose(
        together["label_prob"][:5], [model.predict([case])["label_prob"][0] for case in unseen[:5]], atol=2e-6
    )


def test_a_long_table_in_any_row_order(tmp_path):
    recurra.train("classify", long_table(60, 0), group="unit", time_column="t", out=tmp_path, **OPTIONS)
    model, unseen = recurra.load(tmp_path), long_table(20, 1)
    assert model.inputs == {"x": "number", "y": "number"}
    predicted = model.predict(unseen.drop("label"))
    assert predicted.columns == ["unit", "label_pred", "label_prob"]
    assert predicted["label_pred"].to_list() == ["slow", "fast"] * 10
    shuffled = model.predict(unseen.drop("label").sample(fraction=1, shuffle=True, seed=0))
    np.testing.assert_allclose(shuffled.sort("unit")["label_prob"], predicted.sort("unit")["label_prob"], atol=2e-6)


def test_each_file_is_a_sequence(tmp_path):
    for (unit, label), rows in long_table(30, 0).group_by("unit", "label"):
        (tmp_path / label).mkdir(exist_ok=True)
        rows.select("x", "y").write_csv(tmp_path / label / f"{unit}.csv")
    scores = recurra.train("classify", tmp_path, **OPTIONS).evaluate(tmp_path)
    assert (scores["rows"], metric(scores, "label")) == (30, 1)


def test_the_scaler_never_sees_validation_rows():
    cases, labels = waves()
    scales = [
        recurra.train(
            "classify", (cases, labels), valid=([factor * case + 1 for case in cases], labels), epochs=1, **TINY
        ).task.inputs.frames
        for factor in (1, 1000)
    ]
    assert scales[0] == scales[1]


def test_clicks_as_a_long_table_and_as_lines_of_symbols():
    random = np.random.default_rng(0)
    sessions = [
        random.choice(["/home", "/item/1", "/item/2", "/cart"], 8, p=[0.4, 0.25, 0.25, 0.1]) for _ in range(200)
    ]
    lines = pl.DataFrame({"events": [" ".join(s) for s in sessions], "label": ["/cart" in s for s in sessions]})
    long = lines.with_row_index("session").with_columns(pl.col("events").str.split(" ")).explode("events")
    for data, options in ((lines, {}), (long, {"group": "session"})):
        model = recurra.train("classify", data, **OPTIONS | {"epochs": 5}, **options)
        assert sorted(model.task.inputs.text.tokenizer.words) == ["/cart", "/home", "/item/1", "/item/2"]
        assert metric(model.validation, "label") == 1
        assert model.predict(["/home /cart", "/home /item/1 /home"])["label_pred"].to_list() == [True, False]


def test_speech_from_class_folders_at_mixed_rates(tmp_path):
    random = np.random.default_rng(0)
    for number in range(40):
        label, rate = ["rising", "falling"][number % 2], random.choice([8000, 22050])
        time = np.arange(int(rate * random.uniform(0.2, 0.3))) / rate
        sound = np.sin(2 * np.pi * (random.uniform(300, 500) + 3000 * time) * time)
        (tmp_path / label).mkdir(exist_ok=True)
        name = f"{number}.{'wav' if number % 3 else 'flac'}"
        soundfile.write(tmp_path / label / name, 0.5 * (sound if label == "rising" else sound[::-1]), rate)
    model = recurra.train("classify", tmp_path, **OPTIONS)
    assert model.validation["targets"]["label"]["network"]["accuracy"] == 1
    assert model.predict([str(tmp_path / "falling" / "1.wav")])["label_pred"][0] == "falling"


def test_text_options_are_refused_without_text():
    with pytest.raises(SettingsError, match="--tokens does not apply"):
        recurra.train("classify", waves(), tokens="char")


def test_an_array_with_more_channels_is_refused():
    model = recurra.train("classify", waves(), epochs=1, **TINY)
    with pytest.raises(DataError, match="3 channels, and the model was trained on 2"):
        model.predict(np.zeros((2, 12, 3)))
