"""For timing every task, on inputs that no default was tuned on:

text/korean_novels          novels.txt: KoCoNovel (Kim, Lee and Lee 2024), github.com/storidient/KoCoNovel

Passages drawn from the novels make a small and a large input for each task. Passages overlap and the targets are
mechanical, so scores on them mean nothing. The series are generated.
"""

import re
from importlib.resources import files
from pathlib import Path

import numpy as np
import polars as pl

from sets.files import unpack

# Training and test rows, of the small and the large input. For forecast, series and their steps.
ROWS = {
    "classify": ((2000, 500), (100_000, 50_000)),
    "regress": ((2000, 500), (100_000, 50_000)),
    "tag": ((1000, 500), (30_000, 20_000)),
    "forecast": ((1, 1000), (300, 2000)),
    "language": ((1000, 500), (15_000, 5000)),
    "translate": ((1000, 100), (6000, 500)),
    "caption": ((300, 100), (4000, 1000)),
}
SIZES = ("small", "large")
VALID_ROWS, HORIZON = 50, 24


def passages(works: list[list[str]], count: int, random: np.random.Generator) -> pl.DataFrame:
    """Runs of about ten words, each with the number of its work."""
    rows = []
    for work, length in zip(random.integers(len(works), size=count), random.lognormal(2.1, 0.6, count), strict=True):
        start = random.integers(len(works[work]) - 60)
        rows.append((" ".join(works[work][start : start + int(np.clip(length, 2, 60))]), int(work)))
    return pl.DataFrame(rows, ["text", "work"], orient="row")


def punctuation(rows: pl.DataFrame) -> str:
    """CoNLL columns: each word, and the mark that follows it."""
    marks = {".": "stop", ",": "comma", "?": "question", "!": "cry"}
    sentences = (
        "".join(f"{re.sub(r'[.,?!]', '', word) or '_'}\t{marks.get(word[-1], 'none')}\n" for word in text.split())
        for text in rows["text"]
    )
    return "\n".join(sentences)


def drawn(rows: pl.DataFrame, folder: Path, prefix: str) -> pl.DataFrame:
    """A picture of each passage's first two words, which are its caption."""
    from PIL import Image, ImageDraw, ImageFont

    font = ImageFont.truetype(str(files("noto_cjk_sans_jp_regular") / "NotoSansCJKjp-Regular.otf"), 14)
    captions = [text.split()[:2] for text in rows["text"]]
    for number, words in enumerate(captions):
        image = Image.new("RGB", (64, 64), "white")
        ImageDraw.Draw(image).text((2, 8), "\n".join(words), "black", font)
        image.save(folder / f"{prefix}{number}.png")
    names = [f"{prefix}{number}.png" for number in range(len(rows))]
    return pl.DataFrame({"file": names, "label": [" ".join(words) for words in captions]})


def meters(count: int, steps: int, random: np.random.Generator) -> pl.DataFrame:
    """Hourly readings with a daily and a weekly cycle, a drift and noise."""
    hours = np.arange(steps)
    cycles = sum(np.sin(2 * np.pi * hours / period + random.uniform(0, 6, (count, 1))) for period in (24, 168))
    drift = random.normal(0, 0.02, (count, steps)).cumsum(axis=1)
    values = random.uniform(5, 500, (count, 1)) * (8 + cycles + drift + random.normal(0, 0.2, (count, steps)))
    return pl.DataFrame(
        {"series": np.repeat(np.arange(count), steps), "step": np.tile(hours, count), "label": values.ravel().round(2)}
    )


def write_split(task: str, rows: pl.DataFrame, folder: Path, split: str) -> None:
    if task == "tag":
        (folder / f"{split}.conll").write_text(punctuation(rows), encoding="utf-8")
        return
    labels = {
        "classify": pl.format("shelf {}", pl.col("work") % 4),
        "regress": pl.col("work") / 10,
        "translate": pl.col("text").str.split(" ").list.reverse().list.join(" "),
    }
    table = rows.select("text", label=labels[task]) if task in labels else rows.select("text")
    (drawn(rows, folder, split) if task == "caption" else table).write_csv(folder / f"{split}.csv")


def untuned(source: Path, out: Path) -> None:
    works = [work.split() for work in unpack(source / "novels.txt").decode().strip().split("\n\n")]
    random = np.random.default_rng(0)
    for task, sizes in ROWS.items():
        for size, (first, second) in zip(SIZES, sizes, strict=True):
            (folder := out / task / size).mkdir(parents=True, exist_ok=True)
            if task == "forecast":
                readings = meters(first, second, random)
                readings.filter(pl.col("step") < second - HORIZON).write_csv(folder / "train.csv")
                readings.write_csv(folder / "test.csv")
                continue
            for split, count in {"train": first, "valid": VALID_ROWS, "test": second}.items():
                write_split(task, passages(works, count, random), folder, split)


SETS = {"untuned": ("text/korean_novels", untuned)}
