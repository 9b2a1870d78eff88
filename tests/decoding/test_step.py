"""The decoder's fused step gives what its torch module gives."""

import copy

import pytest
import torch

from recurra.architecture import DecoderArchitecture, TextEncoderLayout
from recurra.networks.generative import GenerativeNetwork


def network(cell="gru", hidden=21, width=13, layers=2, attention=True, vocabulary=70):
    torch.manual_seed(0)
    architecture = DecoderArchitecture(
        cell=cell,
        hidden_size=hidden,
        layers=layers,
        embedding_size=width,
        attention=attention,
        dropout=0.1,
        recurrent_dropout=0.1,
        token_dropout=0.1,
        vocabulary=vocabulary,
        encoder=TextEncoderLayout(0, 1, True, "concat") if attention else None,
    )
    built = GenerativeNetwork(architecture).eval()
    with torch.no_grad():
        for weight in built.parameters():
            weight += 0.1 * torch.randn_like(weight)
    return built


def assert_fused_step_is_right(built, batch, state):
    expected = built.step(batch, state)  # a gradient keeps it on torch's path
    with torch.no_grad():
        found = built.step(batch, state)
    assert expected[0]["log_probs"].requires_grad
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    return found[1]


@pytest.mark.parametrize(
    ("sizes", "rows", "hypotheses"),
    [
        ({}, 3, 4),
        ({"hidden": 64, "width": 96, "vocabulary": 1003}, 7, 19),
        ({"cell": "lstm", "hidden": 200, "width": 32, "layers": 1, "attention": False}, 1, 1),
        ({"cell": "lstm", "hidden": 5, "width": 40, "layers": 3, "attention": False, "vocabulary": 3}, 2, 3),
    ],
)
def test_steps_match_the_module(sizes, rows, hypotheses, monkeypatch):
    built = network(**sizes)
    batch = built.example_batch(rows, hypotheses)
    state = built.start(batch)
    for threads in (1, 2, 5):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        state = assert_fused_step_is_right(built, batch, state)
        batch["parents"] = torch.randint(hypotheses, (hypotheses, rows)).T


def test_a_step_follows_the_weights_of_its_own_network():
    built = network()
    batch = built.example_batch(2, 3)
    state = built.start(batch)
    assert_fused_step_is_right(built, batch, state)
    for changed in (built, copy.deepcopy(built)):
        with torch.no_grad():
            changed.decoder.norm.bias[3] += 1
        assert_fused_step_is_right(changed, batch, state)
        changed.decoder.project.weight = torch.nn.Parameter(torch.randn_like(changed.decoder.project.weight))
        assert_fused_step_is_right(changed, batch, state)


WRONG = {
    "tokens": [lambda x: x + 70, lambda x: x - 70, lambda x: x.float(), lambda x: x[:1], lambda x: x[0]],
    "parents": [lambda x: x + 1, lambda x: x - 1, lambda x: x.int(), lambda x: x[:, :1]],
    "h": [lambda x: x[:1], lambda x: x[..., 1:], lambda x: x[:, :, :1], lambda x: x.double(), lambda x: x[:, :0]],
    "keys": [lambda x: x[:1], lambda x: x[:, 1:], lambda x: x.half()],
    "values": [lambda x: x[..., 1:], lambda x: x.to("meta")],
    "mask": [lambda x: x[..., 1:], lambda x: x.bool()],
}


@pytest.mark.parametrize("name", WRONG)
@torch.no_grad()
def test_what_does_not_fit_is_refused(name):
    built = network()
    batch = built.example_batch(2, 3)
    given = batch | built.start(batch)
    for spoil in WRONG[name]:
        wrong = given | {name: spoil(given[name])}
        with pytest.raises((RuntimeError, IndexError), match=r"Expected|out of bounds"):
            built.step(wrong, wrong)


@torch.no_grad()
def test_attention_needs_a_place():
    built = network()
    batch = built.example_batch(2, 3)
    state = built.start(batch)
    state |= {"keys": state["keys"][:, :0], "values": state["values"][:, :0], "mask": state["mask"][..., :0]}
    with pytest.raises(RuntimeError, match="Expected keys"):
        built.step(batch, state)
