import itertools

import numpy as np
import pytest

from recurra.decoding.beam import Search, largest
from recurra.decoding.repeats import PERIODS, longest_runs
from recurra.decoding.sampling import Sampler
from recurra.errors import ModelError
from recurra.sequences import Ragged

FREE = np.full((1, len(PERIODS)), 99)


class Markov:
    """An engine whose next token depends on the source and the last two tokens."""

    def __init__(self, logits):
        self.table = (logits - np.log(np.exp(logits).sum(-1, keepdims=True))).astype(np.float32)

    def start(self, inputs):
        return inputs["source"], np.zeros((len(inputs["source"]), 1), int)

    def step(self, inputs, state):
        before = np.take_along_axis(state[1], inputs["parents"], 1)
        return {"log_probs": self.table[state[0][:, None], before, inputs["tokens"]]}, (state[0], inputs["tokens"])

    def select(self, state, rows):
        return state[0][rows], state[1][rows]

    def log_prob(self, source, tokens):
        path = [0, 0, *tokens, 0]
        return sum(self.table[source, *path[i : i + 3]] for i in range(len(path) - 2))


def search(engine, sources, cap, repeats=FREE, **options):
    sources = np.array(sources)
    return Search(**options).run(
        engine, {"source": sources}, np.full(len(sources), cap), repeats.repeat(len(sources), 0)
    )


@pytest.fixture
def engine():
    return Markov(2 * np.random.default_rng(0).normal(size=(6, 4, 4, 4)))


@pytest.mark.parametrize("penalty", [0, 1])
def test_a_wide_beam_finds_what_trying_everything_finds(engine, penalty):
    everything = [list(tokens) for size in range(4) for tokens in itertools.product((1, 2, 3), repeat=size)]
    for source, found in enumerate(search(engine, range(6), 3, beam=64, length_penalty=penalty)):
        ranked = sorted(everything, key=lambda tokens: -engine.log_prob(source, tokens) / (len(tokens) + 1) ** penalty)
        assert [hypothesis.tokens for hypothesis in found[:5]] == ranked[:5]
        assert found[0].log_prob == pytest.approx(engine.log_prob(source, ranked[0]), abs=1e-5)


def test_a_beam_of_one_is_greedy(engine):
    for source, found in enumerate(search(engine, range(6), 8, beam=1, length_penalty=1)):
        path = [0, 0]
        while len(path) < 10 and (token := engine.table[source, *path[-2:]].argmax()):
            path.append(token)
        assert [hypothesis.tokens for hypothesis in found] == [path[2:]]


def test_batch_mates_do_not_matter(engine):
    together = search(engine, range(6), 8, beam=3, length_penalty=1)
    assert together == [search(engine, [source], 8, beam=3, length_penalty=1)[0] for source in range(6)]


@pytest.mark.parametrize("beam", [1, 3])
def test_a_loop_is_broken_and_a_banned_token_never_written(beam):
    logits = np.zeros((1, 4, 4, 4))
    logits[..., 3], logits[..., 0] = 20, 2
    logits[0, :, [0, 2], 1] = logits[0, :, 1, 2] = 10
    [found] = search(Markov(logits), [0], 50, PERIODS[None], beam=beam, length_penalty=0, banned=[3])
    assert found[0].tokens[:4] == [1, 2, 1, 2][: len(found[0].tokens)]
    assert len(found[0].tokens) <= 4
    assert len(search(Markov(logits), [0], 50, beam=1, length_penalty=0, banned=[3])[0][0].tokens) == 50


def test_runs_are_counted_within_each_row():
    rows = Ragged.from_rows([np.array(row) for row in ([5, 5, 5, 1], [1, 2, 1, 2, 1], [1])])
    assert longest_runs(rows)[:, :2].tolist() == [[2, 1], [0, 3], [0, 0]]


@pytest.mark.parametrize("size", [7, 400, 6001])
def test_largest_equals_a_sort(size):
    random = np.random.default_rng(size)
    values, offsets = random.normal(size=(20, 3, size)), random.normal(size=(20, 3))
    values[0, 1, -1] = 9
    found, places = largest(values, offsets, 5)
    sums = (values + offsets[..., None]).reshape(20, -1)
    assert np.array_equal(places, np.argsort(-sums)[:, :5])
    assert np.array_equal(found, np.take_along_axis(sums, places, 1))


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "expected"),
    [
        (1, None, None, [0.1, 0.5, 0.1, 0.3]),
        (0, None, None, [0, 1, 0, 0]),
        (0.5, None, None, np.array([1, 25, 1, 9]) / 36),
        (1, 2, None, [0, 5 / 8, 0, 3 / 8]),
        (1, None, 0.7, [0, 5 / 8, 0, 3 / 8]),
        (1, None, 0.0, [0, 1, 0, 0]),
    ],
)
def test_sampling_follows_its_options(temperature, top_k, top_p, expected):
    sampler = Sampler(temperature, top_k, top_p, np.random.default_rng(0))
    drawn = [sampler.draw(np.log([0.1, 0.5, 0.1, 0.3])) for _ in range(2000)]
    np.testing.assert_allclose(np.bincount(drawn, minlength=4) / 2000, expected, atol=0.035)


@pytest.mark.parametrize("top_p", [None, 0.9])
def test_damaged_weights_are_named(top_p):
    with pytest.raises(ModelError, match="no probabilities"):
        Sampler(1.0, None, top_p, np.random.default_rng(0)).draw(np.full(5, np.nan, np.float32))
