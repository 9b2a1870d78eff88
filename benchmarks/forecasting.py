"""Test scores of `forecast` with its defaults, and a race with neuralforecast's LSTM.

    python benchmarks/forecasting.py SETS_DIR [CASE ...] [--seed N]

SETS_DIR is what `prepare.py` wrote. Seconds are those of training, without imports: on the clock, and of the processor.
"""

import argparse
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

import recurra

M4 = {"target": "value", "group": "series", "time_column": "step", "horizon": 48}


@contextmanager
def timed(name):
    wall, processor = time.perf_counter(), time.process_time()
    yield
    print(f"{name}: {time.perf_counter() - wall:.1f} s, {time.process_time() - processor:.1f} s of the processor")


def train(name, data, seed, **options):
    with timed(name):
        return recurra.train("forecast", data, seed=seed, quiet=True, **options)


def show(report, *metrics):
    for name, scores in {"model": report["metrics"], "network": report["network"], **report["baselines"]}.items():
        print(f"  {name:15}", *(f"{metric} {scores[metric]:.4f}" for metric in metrics if metric in scores))


def etth1(sets, seed):
    folder = sets / "etth1"
    model = train("ETTh1", folder / "train.csv", seed, valid=folder / "valid.csv", horizon=96)
    scores = model.evaluate(folder / "test.csv", from_="2017-10-24", stride=1)
    assert scores["origins"] == 2785
    show(scores["overall"], "mse_standardised", "mae_standardised", "coverage80", "coverage95")


def m4(sets, seed, name="M4 Hourly", **options):
    model = train(name, sets / "m4_hourly/train.csv", seed, **M4, **options)
    show(model.evaluate(sets / "m4_hourly/test.csv")["targets"]["value"], "smape", "mase", "coverage80", "coverage95")


def shops(sets, seed):
    folder, options = sets / "shops", {"target": "sales", "group": "shop", "horizon": 8}
    model = train("Shops", folder / "train.csv", seed, known="promo", **options)
    show(model.evaluate(folder / "test.csv")["targets"]["sales"], "smape", "mae", "coverage80", "coverage95")

    frame = pl.read_csv(folder / "test.csv", try_parse_dates=True)
    weeks = frame["week"].unique().sort()
    future, week = pl.col("week") >= weeks[-8], weeks[-5]

    def forecast(promo, visitors):
        changed = frame.with_columns(
            sales=pl.when(~future).then("sales"),
            promo=pl.when(future).then((pl.col("week") == week) * promo).otherwise("promo"),
            visitors=pl.when(future).then(visitors).otherwise("visitors"),
        )
        return model.predict(changed).filter(pl.col("week") == week)["sales_pred"].to_numpy()

    found, planted = forecast(1, 0) / forecast(0, 0) - 1, pl.read_csv(folder / "lifts.csv")["lift"].to_numpy()
    print(f"  lift: planted {planted.mean():.3f}, found {found.mean():.3f}, r {np.corrcoef(found, planted)[0, 1]:.3f}")
    print(f"  change from the visitors' future: {np.abs(forecast(0, 10**6) - forecast(0, 0)).max()}")


def race(sets, seed):
    """neuralforecast's LSTM, then Recurra for one epoch. The peer's default batches and steps are sized for a GPU."""
    from neuralforecast import NeuralForecast
    from neuralforecast.models import LSTM

    names = {"series": "unique_id", "step": "ds", "value": "y"}
    history, everything = (
        pl.read_csv(sets / f"m4_hourly/{split}.csv", schema_overrides={"value": pl.Float64}).rename(names)
        for split in ("train", "test")
    )
    quiet = {"enable_progress_bar": False, "logger": False, "enable_checkpointing": False}
    peer = NeuralForecast([LSTM(h=48, max_steps=500, windows_batch_size=128, random_seed=seed, **quiet)], freq=1)
    with timed("neuralforecast's LSTM"):
        peer.fit(history.cast({"y": pl.Float32}))
    truth, forecast = peer.predict().join(everything, ["unique_id", "ds"]).select("y", "LSTM")
    print(f"  smape {200 * ((truth - forecast).abs() / (truth.abs() + forecast.abs())).mean():.4f}")
    m4(sets, seed, "Recurra, --epochs 1", epochs=1)


CASES = {"etth1": etth1, "m4": m4, "shops": shops, "race": race}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    recurra.train("forecast", {"y": np.arange(50.0)}, epochs=1, quiet=True)  # imports, and compiles once
    for name in arguments.cases or CASES:
        CASES[name](arguments.sets, arguments.seed)


if __name__ == "__main__":
    main()
