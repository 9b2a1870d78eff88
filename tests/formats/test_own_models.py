"""Whatever training saves, loading takes: its checks may refuse only what training cannot make."""

import numpy as np
import polars as pl
import pytest
from every_task import RUNS, train
from toy import reviews

import recurra
from recurra import limits
from recurra.pipeline.ahead.recipe import framing
from recurra.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
NOISE = np.random.default_rng(0).normal(size=60)


def reloaded(task, data, out, **options):
    recurra.train(task, data, out=out, hidden_size=8, epochs=1, refit=False, quiet=True, **options)
    return recurra.load(out)


@pytest.mark.parametrize("name", RUNS)
def test_options_at_their_ends(name, tmp_path):
    least = {option: limits.OPTIONS[option][0] for option in ("hidden_size", "embedding_size", "epochs")}
    most = {option: limits.OPTIONS[option][1] for option in ("seed", "dropout", "recurrent_dropout", "batch_size")}
    model, data = train(name, tmp_path, out=tmp_path / "model", **least, **most)
    data = data[0] if isinstance(data, tuple) else data
    assert recurra.load(tmp_path / "model").predict(data).equals(model.predict(data))


@pytest.mark.parametrize("unit", [2.0**700, 2.0**-700], ids=["huge", "tiny"])
def test_a_numbers_unit_changes_nothing(unit, tmp_path):
    def predictions(unit):
        data = reviews(60).select("text", x=NOISE * unit, y=NOISE[::-1] * unit)
        return reloaded("regress", data, tmp_path / str(unit), target="y").predict(data)["y_pred"].to_numpy() / unit

    np.testing.assert_allclose(predictions(unit), predictions(1.0), rtol=1e-5)


def test_the_lowest_float_as_a_mark_for_no_value(tmp_path):
    data = reviews(60).with_columns(x=np.where(NOISE > 1, np.finfo(float).min, NOISE))
    assert reloaded("classify", data, tmp_path).predict(data)["label_prob"].is_finite().all()


def test_labels_past_int64_come_back_as_text(tmp_path):
    data = reviews(60).with_columns(label=pl.Series([2**64 - 1, 5] * 30, dtype=pl.UInt64))
    assert set(reloaded("classify", data, tmp_path).predict(data)["label_pred"]) <= {str(2**64 - 1), "5"}


def test_a_source_of_no_tokens(tmp_path):
    texts = reviews(60)["text"].to_list()
    data = pl.DataFrame({"text": ["\u2581"] * 3 + texts[3:], "label": texts})
    assert len(reloaded("translate", data, tmp_path, tokens="subword").predict(texts[:2])) == 2


def test_a_long_season_keeps_the_lookback_within_its_limit():
    day = 86_400
    chosen = framing(Settings(season=day), 60, [day], np.array([10 * day]), 1)
    assert day <= chosen.lookback <= limits.OPTIONS["lookback"][1]
