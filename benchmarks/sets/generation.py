"""For language, translate and caption:

text/tiny_shakespeare       input.txt: compiled by Andrej Karpathy, github.com/karpathy/char-rnn
text/ptb                    ptb.{train,valid,test}.txt: Marcus et al., as Mikolov prepared it
text/multi30k               tok/*: Elliott et al. 2016, github.com/multi30k/dataset
text/tatoeba_kor_eng        kor.txt: Tatoeba's volunteers, as ManyThings.org selected them
text/pydocs_en_ko           {train,dev,test}.{en,ko}: the Python documentation and its Korean translation team,
                            github.com/python/python-docs-ko
series/hdfs                 as for classify
series/emoji_captions       images.tar, captions.tsv: Twemoji's images, and Unicode CLDR's names
"""

import re
import zlib
from pathlib import Path

import polars as pl

from sets.files import SPLITS, lines, members, save, unpack


def is_test(key: str, one_in: int) -> bool:
    return zlib.crc32(key.encode()) % one_in == 0


def shakespeare(source: Path, out: Path) -> None:
    """The last tenth is the test."""
    text = unpack(source / "input.txt")
    cut = int(0.9 * len(text))
    save(out / "train.txt", text[:cut])
    save(out / "test.txt", text[cut:])


def ptb(source: Path, out: Path) -> None:
    for split in SPLITS.values():
        save(out / f"{split}.txt", unpack(source / f"ptb.{split}.txt"))


def multi30k(source: Path, out: Path) -> None:
    for theirs, ours in (("train", "train"), ("val", "valid"), ("test_2016_flickr", "test")):
        for language in ("de", "en"):
            save(out / f"{ours}.{language}", unpack(source / "tok" / f"{theirs}.lc.norm.tok.{language}"))


def pydocs(source: Path, out: Path) -> None:
    for theirs, ours in SPLITS.items():
        for language in ("ko", "en"):
            save(out / f"{ours}.{language}", unpack(source / f"{theirs}.{language}"))


def tatoeba(source: Path, out: Path) -> None:
    """A tenth is the test. Pairs that share a sentence, in either language and but for punctuation, stay together."""
    pairs = [line.split("\t")[:2] for line in lines(source / "kor.txt")]
    keys = [[re.sub(r"\W", "", sentence.lower()) for sentence in pair] for pair in pairs]
    families: dict[str, set[str]] = {}
    for english, korean in keys:
        family = families.get(english, {english}) | families.get(korean, {korean})
        families |= dict.fromkeys(family, family)
    test = pl.Series([is_test(min(families[english]), 10) for english, _ in keys])
    frame = pl.DataFrame(pairs, ["en", "ko"], orient="row")
    frame.filter(~test).write_csv(out / "train.csv")
    frame.filter(test).write_csv(out / "test.csv")


def hdfs_sessions(source: Path, out: Path) -> None:
    for theirs, ours in (("train", "train"), ("test_normal_sample", "normal"), ("test_abnormal", "abnormal")):
        save(out / f"{ours}.txt", unpack(source / f"hdfs_{theirs}"))


def emoji(source: Path, out: Path) -> None:
    """A fifth is the test. Variants stay together: by sex, colour, direction or size, and the clocks and keycaps."""
    for path, content in members(source / "images.tar", ".png"):
        save(out / path.name, content)
    frame = pl.read_csv(unpack(source / "captions.tsv"), separator="\t", quote_char=None)
    varying = (
        "man|woman|person|men|women|people|boy|girl|male|female|left|right|up|down|facing|small|medium|large|"
        "red|orange|yellow|green|blue|purple|brown|black|white|grey|pink|light"
    )
    name = pl.col("name_en").str.to_lowercase().str.replace(r":.*", "").str.replace(r".*(o’clock|-thirty)", "clock")
    family = name.str.replace_all(rf"\b({varying})\b", "").str.replace_all(r"[\W_]+", " ").str.strip_chars()
    frame = frame.select("file", "name_en", "name_ko", family=family + ".")
    test = pl.Series([is_test(key, 5) for key in frame["family"]])
    frame.filter(~test).write_csv(out / "train.csv")
    frame.filter(test).write_csv(out / "test.csv")
    # The control: the same captions, each beside another's image.
    frame.filter(~test).with_columns(pl.col("file").shuffle(seed=0)).write_csv(out / "shuffled.csv")


SETS = {
    "shakespeare": ("text/tiny_shakespeare", shakespeare),
    "ptb": ("text/ptb", ptb),
    "multi30k": ("text/multi30k", multi30k),
    "pydocs": ("text/pydocs_en_ko", pydocs),
    "tatoeba": ("text/tatoeba_kor_eng", tatoeba),
    "hdfs_sessions": ("series/hdfs", hdfs_sessions),
    "emoji": ("series/emoji_captions", emoji),
}
