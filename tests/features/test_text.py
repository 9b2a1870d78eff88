import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toy import reviews

from recurra.features.bag import BagKind, NgramBag
from recurra.features.corpus import Corpus, given_offsets, normalize
from recurra.features.text import TextInput, detect_script
from recurra.features.tokenizers import CONTINUES, CharTokenizer, SubwordTokenizer, WordTokenizer

TEXTS = [*reviews()["text"], "한글 좋았다", "한글 영화"]
TOKENIZERS = {
    "char": CharTokenizer.fit(TEXTS, 1000),
    "word": WordTokenizer.fit(TEXTS, 1000, split_symbols=True),
    "subword": SubwordTokenizer.fit(TEXTS, 400),
}
INPUTS = {name: TextInput.fit(["text"], TEXTS, "words", tokenizer, 5000) for name, tokenizer in TOKENIZERS.items()}
seeded = settings(max_examples=100, derandomize=True, deadline=None)
any_text = st.text(st.one_of(st.characters(codec="utf-8"), st.sampled_from("  \n\t한글\u1112\u1161\u11abe\u0301İ")))


@pytest.mark.parametrize("name", ["char", "subword"])
@pytest.mark.parametrize("text", ["ㅋㅋㅠㅠ", "좋았다 😀👍🏽", "똠방각하 쀍", "  Mixed  CASE\tand\nspaces ", "①ﬁ²"])
def test_decoding_gives_the_text_back(name, text):
    ids = [token.id for token in INPUTS[name].tokenize(text)]
    assert TOKENIZERS[name].decode(ids) == " ".join(text.split())


def test_word_decoding_marks_what_it_does_not_know():
    ids = [token.id for token in INPUTS["word"].tokenize("good zebra 영화")]
    assert TOKENIZERS["word"].decode(ids) == "good <unk> 영화"


@pytest.mark.parametrize("name", TOKENIZERS)
def test_decomposed_hangul_gives_the_same_ids_and_its_own_offsets(name):
    text = unicodedata.normalize("NFD", "  한글   영화")
    tokens = INPUTS[name].tokenize(text)
    assert [token.id for token in tokens] == [token.id for token in INPUTS[name].tokenize("한글 영화")]
    assert (tokens[0].start, tokens[-1].end) == (2, len(text))
    assert normalize("".join(text[token.start : token.end] for token in tokens)).replace(" ", "") == "한글영화"


@seeded
@given(any_text)
def test_every_character_has_a_place_in_the_given_text(text):
    spans = given_offsets(text)
    assert len(spans) == len(normalize(text))
    assert spans == sorted(spans)


@pytest.mark.parametrize("name", TOKENIZERS)
@seeded
@given(texts=st.lists(any_text, min_size=1, max_size=4))
def test_a_row_is_encoded_the_same_alone_and_among_others(name, texts):
    texts = [normalize(text) for text in [*texts, "the film was good"]]
    together = INPUTS[name].encode(texts)
    assert 0 <= together.values.min() <= together.values.max() < INPUTS[name].table_size
    for row, text in enumerate(texts):
        np.testing.assert_array_equal(together[row], INPUTS[name].encode([text])[0])


@pytest.mark.parametrize("name", TOKENIZERS)
def test_ngrams_look_only_backwards(name):
    start = INPUTS[name].encode(["the film was"])[0]
    assert (start[:, 1:] > 0).any()
    np.testing.assert_array_equal(INPUTS[name].encode(["the film was good today"])[0][: len(start)], start)


def test_words_keep_apostrophes_and_set_punctuation_apart():
    corpus = Corpus(["Don't go, well-made!!", "", "좋다😀 page_view"])
    words = corpus.words(split_symbols=True)
    assert corpus.strings(words) == ["Don't", "go", ",", "well-made", "!", "!", "좋다", "😀", "page_view"]
    assert words.rows.tolist() == [0] * 6 + [2] * 3
    assert corpus.strings(corpus.words(split_symbols=False))[:3] == ["Don't", "go,", "well-made!!"]


def test_an_unlisted_word_is_split_into_pretrained_pieces():
    text = TextInput(["text"], "words", WordTokenizer(["un", "play", CONTINUES + "able", "a"], True), None)
    assert [(token.id, token.start, token.end) for token in text.tokenize("a Playable unß")] == [
        (5, 0, 1),
        (3, 2, 6),
        (4, 6, 10),
        (2, 11, 13),
        (1, 13, 14),
    ]


def test_the_vocabulary_shrinks_for_a_few_lines(capsys):
    assert len(SubwordTokenizer.fit(TEXTS[:10], 8000).pieces) < 1000
    assert "shrinks from 8,000" in capsys.readouterr().err


def test_the_vocabulary_grows_for_many_syllables(capsys):
    lines = ["".join(chr(0xAC00 + 30 * line + place) for place in range(30)) for line in range(100)]
    assert len(SubwordTokenizer.fit(lines, 1000).pieces) > 3256
    assert "grows" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("texts", "script"),
    [
        (["생각보다 나쁘지 않았다 good"], "syllables"),
        (["not as bad as I thought it would be 정말"], "words"),
        (["ACGTTGCA", "TTGACCAG"], "letters"),
        (["5 22 5 11 9 11 9"] * 9, "symbols"),
        (["page_view add_to_cart /checkout"] * 9, "symbols"),
    ],
)
def test_script(texts, script):
    assert detect_script(texts) == script


def test_a_bag_holds_the_tf_idf_of_its_ngrams():
    [bag] = NgramBag.fit_all("text", ["a a b", "a c"], [BagKind("symbol", [1, 2, 3], 1.0)], 1000)
    row = bag.encode(Corpus(["a a b", "", "zzz"]))
    rare, common = np.log(3 / 2) + 1, 1.0
    # a; the opening a, as a pair and as a triple; b, a a, a b, the opening a a, and a a b
    expected = np.array([(1 + np.log(2)) * common, common, common, *[rare] * 5])
    assert row.ids.lengths.tolist() == [8, 0, 0]
    np.testing.assert_allclose(np.sort(row.values), np.sort(expected / np.linalg.norm(expected)), rtol=1e-3)
