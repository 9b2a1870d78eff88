import json
from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

import recurra
from recurra.cli import main
from recurra.errors import DataError, RecurraError, SettingsError
from recurra.settings import Settings

TINY = {"hidden_size": 8, "embedding_size": 8, "epochs": 2, "threads": 1, "quiet": True}
WEEKS = [date(2022, 1, 3) + timedelta(weeks=week) for week in range(64)]
FUTURE = pl.col("주") >= WEEKS[-4]
BANDS = ["lo95", "lo80", "pred", "hi80", "hi95"]


def train(data, **options):
    return recurra.train("forecast", data, **TINY | options)


def shops(count=40, seed=0):
    """A promotion lifts sales by half. Visitors follow the sales, so their future would give those away."""
    random = np.random.default_rng(seed)
    promo = random.random((count, len(WEEKS))) < 0.2
    sales = np.exp(random.uniform(3, 8, (count, 1))) * (1 + promo / 2) * random.lognormal(0, 0.04, promo.shape)
    return pl.DataFrame(
        {
            "매장": np.repeat([f"{seed}-{number}호점 $" for number in range(count)], len(WEEKS)),
            "주": WEEKS * count,
            "promo": promo.ravel().astype(int),
            "visitors": sales.ravel() * random.lognormal(0, 0.1, promo.size),
            "매출": sales.ravel(),
        }
    )


def planned(frame):
    return frame.with_columns(매출=pl.when(~FUTURE).then("매출"))


def monthly(values):
    return pl.DataFrame({"month": [f"{2015 + i // 12}.{i % 12 + 1}.1" for i in range(len(values))], "y": values})


def wave(steps, seed=0):
    return 50 + 10 * np.sin(np.arange(steps) * np.pi / 6) + np.random.default_rng(seed).normal(0, 1, steps)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forecast") / "model"
    train(shops().filter(~FUTURE), target="매출", group="매장", known="promo", horizon=4, out=folder)
    return folder


@pytest.fixture(scope="module")
def sales(folder):
    return recurra.load(folder)


def test_each_series_is_continued_within_ordered_bands(sales):
    forecast = sales.predict(planned(shops(3)))
    assert forecast.columns == ["매장", "주", *(f"매출_{name}" for name in ("pred", "lo80", "hi80", "lo95", "hi95"))]
    assert forecast.select("매장", "주").equals(shops(3).filter(FUTURE).select("매장", "주"))
    assert (np.diff(forecast.select(f"매출_{name}" for name in BANDS).to_numpy()) > 0).all()


def test_the_planted_effect_is_found_in_shops_that_were_not_trained_on(sales):
    def forecast(promo):
        return sales.predict(planned(shops(seed=1)).with_columns(promo=pl.when(FUTURE).then(promo).otherwise("promo")))

    assert (forecast(1)["매출_pred"] / forecast(0)["매출_pred"]).mean() == pytest.approx(1.5, abs=0.04)


def test_the_future_of_a_past_only_column_changes_nothing(sales):
    changed = planned(shops()).with_columns(visitors=pl.when(FUTURE).then(1e9).otherwise("visitors"))
    assert sales.inputs.keys() == {"매출", "visitors", "promo"}
    assert sales.predict(changed).equals(sales.predict(planned(shops())))


def test_a_missing_known_future_is_named(sales):
    short = planned(shops(2)).filter(pl.col("주") < WEEKS[-1])
    with pytest.raises(DataError, match=rf"0-0호점.* has no 'promo' \(--known\) for {WEEKS[-1]}.*--horizon 3"):
        sales.predict(short)
    assert len(sales.predict(short, horizon=3)) == 6
    with pytest.raises(SettingsError, match="up to 4 steps"):
        sales.predict(short, horizon=5)


def test_a_forecast_depends_on_its_own_series_alone_and_follows_its_unit(sales):
    together = sales.predict(planned(shops(5)))["매출_pred"].tail(4)
    alone = planned(shops(5)).tail(len(WEEKS)).drop("매장").with_columns(pl.col("매출") * 1000)
    np.testing.assert_allclose(sales.predict(alone)["매출_pred"], 1000 * together, rtol=1e-4)


def test_a_series_with_little_history_is_forecast(sales):
    young = planned(shops(1)).tail(7)
    assert 0.5 < sales.predict(young)["매출_pred"].mean() / young["매출"].mean() < 2


def test_the_backtest_starts_after_training_and_scores_what_predict_gives(sales):
    scores = sales.evaluate(shops())
    report, truth = scores["targets"]["매출"], shops().filter(FUTURE)["매출"]
    errors = (sales.predict(planned(shops()))["매출_pred"] - truth).abs()
    assert (scores["rows"], scores["origins"]) == (160, 40)
    assert report["metrics"]["mae"] == pytest.approx(errors.mean(), rel=1e-4)
    assert report["baselines"].keys() == {"naive", "seasonal_naive", "linear"}
    assert report["metrics"]["mae"] < report["baselines"]["naive"]["mae"] / 3


def test_bands_cover_what_they_say(sales):
    metrics = sales.evaluate(shops(seed=2))["targets"]["매출"]["metrics"]
    assert 0.74 < metrics["coverage80"] < 0.88 and 0.91 < metrics["coverage95"] < 0.99


def test_from_and_stride_set_the_origins(sales):
    assert sales.evaluate(shops(2, seed=3), from_=str(WEEKS[50]))["origins"] == 2 * 11
    assert sales.evaluate(shops(2, seed=3), stride=5, **{"from": f"{WEEKS[50]:%Y년 %m월 %d일}"})["origins"] == 2 * 3
    for wrong in "2031-01-01", "soon", "03/04/2022":
        with pytest.raises(SettingsError, match=r"--from .* The data runs from 2022-01-03"):
            sales.evaluate(shops(2), from_=wrong)


def test_a_backtest_of_training_rows_warns_and_one_without_history_is_refused(sales, capsys):
    sales.evaluate(shops().filter(~FUTURE))
    assert "flatter" in capsys.readouterr().err
    with pytest.raises(DataError, match="no history"):
        sales.evaluate(shops().filter(FUTURE))


def test_pandas_comes_back_as_pandas(sales):
    frame = pd.DataFrame(planned(shops(1)).to_dict(as_series=False)).astype({"주": "datetime64[us]"})
    assert sales.predict(frame)["주"].tolist() == frame["주"].tail(4).tolist()


def test_a_sample_is_what_the_network_takes(sales):
    sample = sales.task.sample(shops(2), Settings(), 5)
    assert sales.engine.run(sample.batch(np.arange(5)))["forecast"].shape == (5, 4)
    assert sales.engine.network(sales.engine.network.example_batch(3, 2))["margins"].shape == (3, 4, 2, 2)


def test_the_chart_holds_history_forecast_and_truth(sales):
    [pane] = sales.task.chart(shops(1), sales.engine, Settings(), backtested=True).panes
    assert pane.title == "0-0호점 $: 매출" and pane.times[-1] == np.datetime64(WEEKS[-1])
    np.testing.assert_allclose(pane.values, shops(1)["매출"])
    np.testing.assert_allclose(pane.forecast, sales.predict(planned(shops(1)))["매출_pred"], rtol=1e-4)


def test_the_commands_draw_with_hangul(folder, tmp_path, capsys):
    planned(shops(1)).write_csv(tmp_path / "plan.csv")
    shops(1).write_csv(tmp_path / "all.csv")
    main(["predict", str(folder), str(tmp_path / "plan.csv"), "--plot", str(tmp_path / "a.html")])
    assert capsys.readouterr().out.splitlines()[1].startswith(f"0-0호점 $,{WEEKS[-4]},")
    assert "NotoSansCJK" in (tmp_path / "a.html").read_text(encoding="utf-8")
    main(["evaluate", str(folder), str(tmp_path / "all.csv"), "--json", "--plot", str(tmp_path / "a.png")])
    assert json.loads(capsys.readouterr().out)["rows"] == 4
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(RecurraError, match=r"\.png, \.svg"):
        recurra.load(folder).evaluate(shops(1), plot=tmp_path / "a.gif")


def test_a_ramp_continues():
    ramp = {"y": np.arange(1, 101)}
    forecast = train(ramp, horizon=3).predict(ramp)
    assert forecast["step"].to_list() == [101, 102, 103]
    np.testing.assert_allclose(forecast["y_pred"], [101, 102, 103], atol=0.1)


def test_no_skill_is_claimed_on_a_random_walk(capsys):
    walk = {"y": np.random.default_rng(0).normal(size=600).cumsum()}
    report = train(walk, horizon=5, quiet=False).validation["targets"]["y"]
    assert report["metrics"]["mae"] == pytest.approx(report["baselines"]["naive"]["mae"], rel=0.05)
    assert "not clearly better than repeating the last value" in capsys.readouterr().err


def test_sixty_monthly_values_are_enough():
    frame = monthly(wave(72) + np.arange(72))
    model = recurra.train("forecast", frame.head(60), quiet=True, threads=1)
    forecast = model.predict(frame.head(60))
    assert forecast["month"].to_list() == [date(2020, month, 1) for month in range(1, 13)]
    assert (forecast["y_pred"] - frame["y"].tail(12)).abs().mean() < 2


def test_the_validation_tail_does_not_reach_the_scalers():
    def scalers(factor):
        frame = monthly(wave(100) * np.where(np.arange(100) < 88, 1, factor)).with_columns(x=pl.col("y").sqrt())
        forecaster = train(frame, target="y", horizon=12).task.forecaster
        return forecaster.targets, forecaster.covariates

    assert scalers(1000) == scalers(1)


def test_gaps_constants_and_late_starts_give_no_nan():
    late, gappy = np.where(np.arange(80) < 30, np.nan, wave(80)), np.where(np.arange(80) % 7 == 2, np.nan, wave(80, 1))
    frame = monthly(gappy).with_columns(flat=7.0, zero=0.0, late=late, still=1.0, x=gappy[::-1].copy())
    model = train(frame, target=["y", "flat", "zero", "late"], input=["still", "x"], horizon=3)
    forecast = model.predict(frame)
    assert np.isfinite(forecast.drop("month").to_numpy()).all()
    np.testing.assert_allclose(forecast.select("flat_pred", "zero_pred").to_numpy(), [[7, 0]] * 3, atol=1e-5)
    assert json.dumps(model.evaluate(frame)["overall"], allow_nan=False)


def test_a_leading_indicator_is_used():
    x = np.random.default_rng(0).normal(size=505)
    report = train({"y": x[:500], "x": x[5:]}, target="y", horizon=5).validation["targets"]["y"]
    assert report["metrics"]["mae"] < 0.25


def test_a_known_label_may_be_blank():
    holiday = np.random.default_rng(0).random(203) < 0.1
    holiday[200:] = [False, True, False]
    frame = pl.DataFrame(
        {"holiday": np.where(holiday, "설날", ""), "y": [*(wave(203) - 20 * holiday)[:200], *[None] * 3]}
    )
    forecast = train(frame, known="holiday", horizon=3).predict(frame)
    np.testing.assert_allclose(forecast["y_pred"], (wave(203) - 20 * holiday)[200:], atol=4)


@pytest.mark.parametrize("first", [100, 70, 0], ids=["after", "overlapping", "whole"])
def test_valid_continues_the_training_series(first):
    frame = monthly(wave(130))
    model = train(frame.head(100), valid=frame.slice(first), horizon=6, refit=False)
    expected = model.evaluate(frame)["targets"]["y"]
    assert model.validation["rows"] == 25 * 6
    assert model.validation["targets"]["y"]["metrics"]["mae"] == pytest.approx(expected["metrics"]["mae"])


def test_a_training_series_is_known_again_without_its_name(sales, tmp_path, capsys):
    assert sales.evaluate(shops().head(len(WEEKS)).drop("매장"))["origins"] == 1
    for seed in range(2):
        monthly(wave(80, seed)).write_csv(tmp_path / f"{seed}.csv")
    model = train([tmp_path / "0.csv", tmp_path / "1.csv"], horizon=4)
    model.evaluate(monthly(wave(80, 2)))
    assert "flatter" not in capsys.readouterr().err
    model.evaluate(tmp_path / "0.csv")
    assert "flatter" in capsys.readouterr().err
    assert model.evaluate(monthly(wave(85)))["origins"] == 2


def test_init_from_on_earlier_rows_remembers_the_later_ones(folder):
    early = shops().filter(pl.col("주") < WEEKS[40])
    child = recurra.train("forecast", early, init_from=folder, epochs=1, quiet=True)
    assert child.evaluate(shops())["origins"] == 40


@pytest.mark.parametrize("seed", [0, 1], ids=["the same", "another"])
def test_valid_that_repeats_training_steps_warns(seed, capsys):
    train(monthly(wave(60)), valid=monthly(wave(60, seed)).tail(30), horizon=3)
    assert ("also in training" in capsys.readouterr().err) == (seed == 0)


def test_options_act():
    frame = monthly(wave(100))
    model = train(frame, horizon=5, lookback=30, season=6, layers=2, blend=False, refit=False)
    framing = model.task.forecaster.framing
    assert (framing.horizon, framing.lookback, framing.season) == (5, 30, 6)
    assert (model.task.architecture.name, model.record["training"]["rows"]) == ("2 x GRU 8", 85)
    assert model.validation["targets"]["y"]["blend"] == {"network": 1}
    plain = train(frame, recipe="plain").task
    assert plain.architecture.cell == "lstm"
    assert (plain.architecture.segment, plain.architecture.echoes, plain.forecaster.from_linear) == (1, 0, False)


def test_one_seed_gives_one_model():
    frame = monthly(wave(100))
    first, again, other = (train(frame, seed=seed, blend=False).predict(frame) for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)


def test_init_from_keeps_the_network_and_remembers_both_sets(folder, sales):
    child = recurra.train("forecast", shops(5, seed=4), init_from=folder, epochs=1, learning_rate=1e-9, quiet=True)
    for name, weight in sales.engine.weights().items():
        np.testing.assert_allclose(child.engine.weights()[name], weight, atol=1e-5)
    assert child.evaluate(shops())["origins"] == 40


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (monthly(wave(5)), {}, "has 5 steps"),
        (monthly(wave(30)), {"horizon": 24}, "Set --horizon to 15 or less"),
        (monthly(wave(30)), {"lookback": 40}, "Set --lookback to fewer"),
        (monthly(wave(60)), {"lookback": 6, "season": 12}, "--season can be at most 6"),
        (monthly(wave(30)), {"known": "y", "target": "y"}, "Choose one"),
        (monthly(wave(30)), {"pooling": "max"}, "--pooling does not apply"),
        (monthly(["high", "low"] * 9), {}, "no column of numbers"),
        (shops(2), {"target": "매출"}, "repeats the time.*--group"),
        ({"step": [*range(20)] * 2, "y": wave(40)}, {}, "repeats the time.*--group"),
        ({"date": ["2024-01-01", "2024-01-32"] * 9, "y": wave(18)}, {}, "'2024-01-32' is not a date"),
    ],
)
def test_bad_input_is_explained(data, options, message):
    with pytest.raises(RecurraError, match=message):
        train(data, **options)


def test_a_backtest_starts_after_the_steps_of_valid_or_else_warns(tmp_path, capsys):
    frame = monthly(wave(150))
    train(frame.head(100), valid=frame[100:130], horizon=6, out=tmp_path / "model")
    model = recurra.load(tmp_path / "model")
    assert model.evaluate(frame)["origins"] == 20 - 5
    assert "flatter" not in capsys.readouterr().err
    assert model.evaluate(frame.head(130))["origins"] == 30 - 5
    assert "served as --valid" in capsys.readouterr().err
