import itertools
import unicodedata

import numpy as np
import polars as pl
import pytest

from recurra.decoding.schemes import Scheme, marks_entities
from recurra.decoding.tags import decode
from recurra.features.splitting import Splitter
from recurra.scoring.entities import entity_scores, find_entities
from recurra.scoring.events import event_scores
from recurra.sequences import Ragged


def tagged(text):
    """Tags between spaces and sentences between bars, as the tags and a flag for each sentence's first."""
    sentences = [sentence.split() for sentence in text.split("|")]
    return pl.Series(list(itertools.chain(*sentences))), np.concatenate([np.arange(len(s)) == 0 for s in sentences])


def scheme_of(text, sees_ends=True):
    tags, firsts = tagged(text)
    return Scheme.fit(tags, firsts, sorted(set(tags)), sees_ends=sees_ends)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("B-A I-A O B-A B-A", [(0, 2, "A"), (3, 4, "A"), (4, 5, "A")]),
        ("I-A I-B I-B O I-A", [(0, 1, "A"), (1, 3, "B"), (4, 5, "A")]),
        ("O B-A | I-A", [(1, 2, "A"), (2, 3, "A")]),
        ("B-A E-A I-A S-A U-A B-x-y L-x-y", [(0, 2, "A"), (2, 3, "A"), (3, 4, "A"), (4, 5, "A"), (5, 7, "x-y")]),
        ("PER_B PER_I - B_PS I", [(0, 2, "PER"), (3, 5, "PS")]),
    ],
)
def test_entities_are_found_as_conlleval_finds_them(text, expected):
    assert list(zip(*find_entities(*tagged(text)), strict=True)) == expected


def test_an_entity_needs_its_whole_span_and_its_type():
    truth, said = "B-A I-A O B-B | B-A O B-B", "B-A O O B-B | B-B B-A I-B"
    scores, by_type = entity_scores(find_entities(*tagged(truth)), find_entities(*tagged(said)))
    assert scores == pytest.approx({"entity_precision": 2 / 5, "entity_recall": 2 / 4, "entity_f1": 4 / 9})
    assert (by_type["A"]["f1"], by_type["B"]["recall"], by_type["B"]["support"]) == (0, 1, 2)


def test_parts_of_speech_are_no_entities():
    assert marks_entities(["B", "I", "O"]) and marks_entities(["B-PER", "O"])
    assert not any(map(marks_entities, (["NOUN", "VERB"], ["E", "I", "M", "N", "S"], ["B", "O"])))


@pytest.mark.parametrize(
    "text",
    [
        "B-A I-A I-A O B-B B-B",
        "B-A I-A E-A O S-B S-B",
        "B-A I-A L-A U-B O",
        "I-A I-A B-A O I-B I-A O I-A O I-A O I-B",
        "PER_B PER_I - LOC_B",
        "B M E S B E",
    ],
)
@pytest.mark.parametrize("sees_ends", [True, False])
def test_states_are_spelled_as_the_file_spells_them(text, sees_ends):
    scheme = scheme_of(text, sees_ends)
    states = scheme.states(*tagged(text))
    written = scheme.as_written(states, np.append(0, states[:-1]))
    assert " ".join(scheme.spellings[state] for state in written) == text


@pytest.mark.parametrize("text", ["B-A I-A O B-B", "B-A E-A S-B", "B I I"])
def test_viterbi_finds_the_best_legal_tags(text):
    scheme, lengths = scheme_of(text), [3, 0, 1, 4, 2]
    scores = Ragged.from_lengths(np.random.default_rng(0).normal(size=(10, len(scheme.spellings))), lengths)
    states = scores.with_values(decode(scores, scheme.rules, causal=False))

    def is_legal(path):
        names = " ".join(scheme.names[state] for state in path)
        same_again = scheme.states(*tagged(names)).tolist() == list(path)
        return same_again and all(scheme.spellings[state] for state in path)

    for row in np.flatnonzero(lengths):
        paths = itertools.product(range(len(scheme.spellings)), repeat=lengths[row])
        ranked = sorted(paths, key=lambda path: -scores[row][np.arange(len(path)), path].sum())
        assert tuple(states[row]) == next(filter(is_legal, ranked))


def test_causal_decoding_is_legal_and_never_looks_ahead():
    scheme = scheme_of("B-A I-A O B-B", sees_ends=False)
    scores = np.random.default_rng(0).normal(size=(200, 5))
    states = decode(Ragged.from_lengths(scores, [200]), scheme.rules, causal=True)
    assert (scheme.states(*tagged(" ".join(scheme.spellings[state] for state in states))) == states).all()
    assert (states != scores.argmax(axis=1)).any()
    assert (decode(Ragged.from_lengths(scores[:50], [50]), scheme.rules, causal=True) == states[:50]).all()


def test_raw_text_is_split_as_the_corpus_is():
    text = "Don't e-mail @bob (U.S.): 1,000.5 at https://a.io/b?c=1, no. 👩‍👩‍👧👍🏽!!"
    treebank = Splitter.fit(["do", "n't", "go", ",", "U.S.", "U.S.", "e", "-", "mail", "@", "no", ".", "no", "."])
    expected = "Do n't e - mail @ bob ( U.S. ) : 1,000.5 at https://a.io/b?c=1 , no . 👩‍👩‍👧 👍🏽 !!"
    assert treebank.split(text)[0] == expected.split()
    tweets = Splitter.fit(["don't", "@ann", "e-mail", ",", "no", "."])
    assert tweets.split(text)[0][:3] == ["Don't", "e-mail", "@bob"]


@pytest.mark.parametrize(
    ("corpus", "expected"), [(["한글", "."], ["한글", "좋다", "."]), (list("가 나"), list("한글 좋다."))]
)
def test_offsets_refer_to_the_text_as_given(corpus, expected):
    text = unicodedata.normalize("NFD", " 한글\t 좋다.\n")
    tokens, spans = Splitter.fit(corpus).split(text)
    assert tokens == expected
    assert [unicodedata.normalize("NFC", text[start:end]).strip() or " " for start, end in spans] == expected


def test_events_and_alarms_are_runs_within_a_sequence():
    def scores(flags, alarms, ahead=0):
        firsts = np.arange(len(flags)) % 8 == 0
        return tuple(event_scores(np.array(list(flags)) == "x", np.array(list(alarms)) == "x", firsts, ahead).values())

    assert scores(".xx...xxxx..", "..xx.......x") == (3, 1, 1)
    # Moved three steps early, the event starts at step 4, so an alarm at step 3 is still a warning.
    assert scores(".x......", "...x....", ahead=3) == (1, 1, 0)
    assert scores(".x......", "....x...", ahead=3) == (1, 0, 1)
    assert scores(".xxxxx..", "....x...", ahead=3) == (1, 0, 0)
