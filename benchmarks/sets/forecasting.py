"""For forecast. Each `test` file holds the history too.

series/etth1                ETTh1.csv: Zhou et al. 2021, github.com/zhouhaoyi/ETDataset
series/m4_hourly            Hourly-{train,test}.csv: Makridakis et al. 2020, github.com/Mcompetitions/M4-methods
shops                       generated here: weekly sales of 300 shops, with promotions
"""

import io
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from sets.files import lines, save, unpack

SHOPS, WEEKS, TEST_WEEKS = 300, 164, 8


def etth1(source: Path, out: Path) -> None:
    """The standard split: 12, 4 and 4 months of 30 days."""
    header, *rows = lines(source / "ETTh1.csv")
    for split, part in {"train": rows[:8640], "valid": rows[8640:11_520], "test": rows[:14_400]}.items():
        save(out / f"{split}.csv", "\n".join([header, *part, ""]).encode())


def m4_hourly(source: Path, out: Path) -> None:
    def long(split: str) -> pl.DataFrame:
        wide = pl.read_csv(io.BytesIO(unpack(source / f"Hourly-{split}.csv")), infer_schema=False)
        return wide.unpivot(index="V1").filter(pl.col("value") != "").select("value", series="V1")

    for split, frame in {"train": long("train"), "test": pl.concat([long("train"), long("test")])}.items():
        frame = frame.sort(pl.col("series").str.slice(1).cast(int), maintain_order=True)
        frame.select("series", pl.int_range(1, pl.len() + 1).over("series").alias("step"), "value").write_csv(
            out / f"{split}.csv"
        )


def shops(_: Path, out: Path) -> None:
    """A promotion lifts a week's sales by 20 to 60%, as `lifts.csv` says of each shop. Visitors follow the sales."""
    random, weeks = np.random.default_rng(0), np.arange(WEEKS)

    def each(low: float, high: float) -> np.ndarray:
        return random.uniform(low, high, (SHOPS, 1))

    season = 1 + each(0.1, 0.3) * np.sin(2 * np.pi * weeks / 52.18 + each(0, 1.5))
    promo, lift = random.random((SHOPS, WEEKS)) < 0.15, each(0.2, 0.6)
    usual = np.exp(each(4, 8) + each(-0.001, 0.003) * weeks) * season
    sales = usual * (1 + lift * promo) * random.lognormal(0, 0.05, promo.shape)
    names = [f"shop {number}" for number in range(1, SHOPS + 1)]
    days = [date(2022, 1, 3) + timedelta(weeks=week) for week in range(WEEKS)]
    frame = pl.DataFrame(
        {
            "shop": np.repeat(names, WEEKS),
            "week": days * SHOPS,
            "promo": promo.ravel().astype(int),
            "visitors": (3 * sales * random.lognormal(0, 0.1, promo.shape)).ravel().round().astype(int),
            "sales": sales.ravel().round(1),
        }
    )
    frame.filter(pl.col("week") < days[-TEST_WEEKS]).write_csv(out / "train.csv")
    frame.write_csv(out / "test.csv")
    pl.DataFrame({"shop": names, "lift": lift.ravel()}).write_csv(out / "lifts.csv")


SETS = {"etth1": ("series/etth1", etth1), "m4_hourly": ("series/m4_hourly", m4_hourly), "shops": ("", shops)}
