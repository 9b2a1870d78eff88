"""For tag, which also uses cmapss and glove:

text/ud_korean_gsd          ko_gsd-ud-{train,dev,test}.conllu: Universal Dependencies 2.10 (Chun et al. 2018)
text/ud_english_ewt         en_ewt-ud-{train,dev,test}.conllu: Universal Dependencies 2.16
text/wnut17                 wnut17train.conll, emerging.{dev.conll,test.annotated}: Derczynski et al. 2017
text/klue_ner_dev           klue-ner-v1.1_dev.tsv: Park et al. 2021, github.com/KLUE-benchmark/KLUE
series/skab                 skab.tar: the data folder of github.com/waico/SKAB (Skoltech)
series/occupancy            data{training,test,test2}.txt: Candanedo and Feldheim 2016,
                            github.com/LuisM78/Occupancy-detection-data
"""

from pathlib import Path

from sets.files import SPLITS, members, save, unpack


def treebank(source: Path, out: Path) -> None:
    for theirs, ours in SPLITS.items():
        save(out / f"{ours}.conllu", unpack(next(source.glob(f"*-{theirs}.conllu.xz")).with_suffix("")))


def wnut17(source: Path, out: Path) -> None:
    files = {"train": "wnut17train.conll", "valid": "emerging.dev.conll", "test": "emerging.test.annotated"}
    for split, name in files.items():
        save(out / f"{split}.conll", unpack(source / name))


def klue_ner(source: Path, out: Path) -> None:
    """Only the development set is at hand: its first 4,000 sentences train, and its last 1,000 test."""
    sentences = [block + b"\n\n" for block in unpack(source / "klue-ner-v1.1_dev.tsv").rstrip(b"\n").split(b"\n\n")]
    save(out / "train.tsv", b"".join(sentences[:4000]))
    save(out / "test.tsv", b"".join(sentences[-1000:]))


def skab(source: Path, out: Path) -> None:
    """A file is a run. Each run whose number is a multiple of three is a test run."""
    for path, content in members(source / "skab.tar", ".csv"):
        if path.stem.isdigit():
            save(out / ("train" if int(path.stem) % 3 else "test") / f"{path.parent.name}-{path.name}", content)


def occupancy(source: Path, out: Path) -> None:
    for theirs, ours in {"datatraining": "train", "datatest": "test", "datatest2": "test2"}.items():
        save(out / f"{ours}.csv", unpack(source / f"{theirs}.txt"))


SETS = {
    "ud_korean": ("text/ud_korean_gsd", treebank),
    "ud_english": ("text/ud_english_ewt", treebank),
    "wnut17": ("text/wnut17", wnut17),
    "klue_ner": ("text/klue_ner_dev", klue_ner),
    "skab": ("series/skab", skab),
    "occupancy": ("series/occupancy", occupancy),
}
