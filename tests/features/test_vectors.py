import gzip
import json
from collections import Counter

import numpy as np
import pytest
import safetensors.numpy

from recurra.errors import DataError, SettingsError
from recurra.features.tokenizers import CONTINUES
from recurra.features.vectors import Vectors

LINES = "good 1 0 2\n좋다 0.5 1 0\nbad -1 0 -2\n"
WORDS = Counter({"Good": 3, "bad": 1, "unlisted": 2})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("glove.txt", LINES.encode()),
        ("fasttext.vec", ("3 3\n" + LINES.replace("\n", " \r\n")).encode()),
        ("packed.vec.gz", gzip.compress(LINES.encode())),
    ],
)
def test_text_layouts(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    vectors = Vectors.load(str(tmp_path / name), WORDS)
    assert vectors.pieces == ["good", "좋다", "bad"]
    assert vectors.table.tolist() == [[1, 0, 2], [0.5, 1, 0], [-1, 0, -2]]
    assert vectors.tokenizer(WORDS, None).words == ["good", "unlisted", "bad"]


@pytest.mark.parametrize(
    "tokenizer",
    [
        {"model": {"vocab": {"<s>": 0, "play": 1, "##ing": 2, "한": 3}, "continuing_subword_prefix": "##"}},
        {"model": {"vocab": [["<s>", 0], ["▁play", -1], ["ing", -2], ["▁한", -3]]}},
        {"model": {"vocab": {"<s>": 0, "Ġplay": 1, "ing": 2, "Ġíķľ": 3}}, "decoder": {"type": "ByteLevel"}},
    ],
)
def test_each_kind_of_model_tokenizer_gives_the_same_pieces(tmp_path, tokenizer):
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer | {"added_tokens": [{"id": 0}]}))
    table = np.arange(8, dtype=np.float32).reshape(4, 2)
    safetensors.numpy.save_file({"embeddings.word_embeddings.weight": table}, tmp_path / "model.safetensors")
    vectors = Vectors.load(str(tmp_path), WORDS)
    assert vectors.pieces == ["play", CONTINUES + "ing", "한"]
    np.testing.assert_array_equal(vectors.table, table[1:])


def test_a_damaged_line_is_named(tmp_path):
    (tmp_path / "v.txt").write_text(LINES + "odd 1 x 2\n", encoding="utf-8")
    with pytest.raises(DataError, match="line 4"):
        Vectors.load(str(tmp_path / "v.txt"), WORDS)


@pytest.mark.parametrize("source", ["glove.txt", "data/glove.6B.txt", "/no/such/file"])
def test_a_mistyped_path_is_not_looked_for_on_the_hub(source):
    with pytest.raises(SettingsError, match="is no file"):
        Vectors.load(source, WORDS)
