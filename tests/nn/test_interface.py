"""The layers take what `torch.nn`'s take, and refuse what they refuse."""

import copy
import pickle
import subprocess
import sys

import pytest
import torch
from kernels.parity import CELLS, assert_near, build
from torch.nn.utils.rnn import pack_sequence

import recurra.nn
from recurra.nn import GRU, LSTM, RNN

every_name = pytest.mark.parametrize("name", ["RNN", "LSTM", "GRU"])


def twins(name, *args, **options):
    layers = []
    for library in (recurra.nn, torch.nn):
        torch.manual_seed(0)
        layers.append(getattr(library, name)(*args, **options))
    return layers


@every_name
@pytest.mark.parametrize("options", [{}, {"num_layers": 2, "bidirectional": True, "bias": False, "dropout": 0.5}])
def test_one_seed_gives_torchs_parameters(name, options):
    ours, theirs = twins(name, 3, 5, **options)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    assert repr(ours) == repr(theirs)


def test_positional_arguments():
    ours, theirs = twins("RNN", 3, 5, 2, "relu", False, True, 0.0, True)
    x = torch.randn(2, 4, 3)
    torch.testing.assert_close(ours(x), theirs(x))


def state_of(name, *shape):
    return (torch.zeros(shape), torch.zeros(shape)) if name == "LSTM" else torch.zeros(shape)


MISTAKES = {
    "no hidden units": lambda make, name: make(3, 0),
    "dropout above one": lambda make, name: make(3, 5, 2, dropout=1.5),
    "projection": lambda make, name: make(3, 5, proj_size=5),
    "four dimensions": lambda make, name: make(3, 5)(torch.zeros(1, 1, 1, 3)),
    "wrong width": lambda make, name: make(3, 5)(torch.zeros(4, 2, 7)),
    "wrong dtype": lambda make, name: make(3, 5)(torch.zeros(4, 2, 3, dtype=torch.float64)),
    "no steps": lambda make, name: make(3, 5)(torch.zeros(0, 2, 3)),
    "wrong state size": lambda make, name: make(3, 5)(torch.zeros(4, 2, 3), state_of(name, 1, 3, 5)),
    "unbatched state": lambda make, name: make(3, 5)(torch.zeros(4, 2, 3), state_of(name, 1, 5)),
    "batched state": lambda make, name: make(3, 5)(torch.zeros(4, 3), state_of(name, 1, 1, 5)),
}


@every_name
@pytest.mark.parametrize("mistake", MISTAKES)
def test_errors_are_torchs(name, mistake):
    with pytest.raises((ValueError, RuntimeError)) as expected:
        MISTAKES[mistake](getattr(torch.nn, name), name)
    with pytest.raises(expected.type) as found:
        MISTAKES[mistake](getattr(recurra.nn, name), name)
    assert str(found.value) == str(expected.value)


@pytest.mark.parametrize("backend", ["numba", "reference", "torch"])
@pytest.mark.parametrize("lengths", [[5, 1], [-1, 2], [2], [[1, 2]], [1.0, 2.0], [True, True], [2**40, 1]])
def test_bad_lengths_are_refused(backend, lengths):
    with pytest.raises(ValueError, match="lengths must"):
        GRU(3, 5, backend=backend)(torch.zeros(4, 2, 3), lengths=lengths)


def test_lengths_of_any_integer_type_or_stride():
    layer, x = GRU(3, 5), torch.randn(4, 2, 3)
    expected = layer(x, lengths=[3, 1])[0]
    for lengths in (
        torch.tensor([3, 1], dtype=torch.int32),
        torch.tensor([3, 9, 1])[::2],
        torch.tensor([3, 1]).numpy(),
    ):
        assert layer(x, lengths=lengths)[0].equal(expected)


def test_own_options_are_checked():
    with pytest.raises(RuntimeError, match="input_size"):
        LSTM(3, 5)(pack_sequence([torch.zeros(4, 7)]))
    with pytest.raises(ValueError, match="recurrent_dropout"):
        LSTM(3, 5, recurrent_dropout=1.5)
    with pytest.raises(ValueError, match="nonlinearity"):
        RNN(3, 5, nonlinearity="gelu")
    with pytest.raises(ValueError, match="own lengths"):
        GRU(3, 5)(pack_sequence([torch.zeros(4, 3)]), lengths=[4])


def test_the_back_end_can_be_inspected_and_forced():
    x = torch.randn(4, 2, 3)
    assert LSTM(3, 5).backend_for(x) == "numba"
    assert LSTM(3, 5).backend_for(x.double()) == LSTM(3, 5, proj_size=2).backend_for(x) == "reference"
    assert LSTM(3, 5, backend="reference").backend_for(x) == "reference"
    with pytest.raises(RuntimeError, match=r"does not take torch\.float64"):
        LSTM(3, 5, backend="numba").double()(x.double())
    with pytest.raises(RuntimeError, match="does not take recurrent dropout"):
        LSTM(3, 5, backend="torch", recurrent_dropout=0.1)(x)
    with pytest.raises(ValueError, match="Unknown backend"):
        LSTM(3, 5, backend="fast")(x)


@pytest.mark.parametrize("cell", CELLS)
def test_an_empty_batch(cell):
    layer = build(cell, 3, 5, bidirectional=True)
    output, _ = layer(torch.zeros(4, 0, 3))
    output.sum().backward()
    assert output.shape == (4, 0, 10)
    assert not any(weight.grad.any() for weight in layer.parameters())


VIEWS = {
    "every other feature": lambda: torch.randn(6, 4, 18)[:, :, ::2],
    "a slice": lambda: torch.randn(9, 7, 12)[2:8, 1:5, 1:10],
    "transposed": lambda: torch.randn(9, 4, 6).permute(2, 1, 0),
    "one row repeated": lambda: torch.randn(6, 1, 9).expand(6, 4, 9),
    "lazily negated": lambda: torch._neg_view(torch.randn(6, 4, 9)),
}


@pytest.mark.parametrize("view", VIEWS)
def test_any_strides(view):
    layer, x = GRU(9, 9), VIEWS[view]().requires_grad_()
    layer.weight_hh_l0.data = layer.weight_hh_l0.data.T.contiguous().T
    h, d_output = VIEWS[view]()[:1], VIEWS[view]()
    results = []
    for layer.backend in ("numba", "reference"):
        output, _ = layer(x, h)
        results.append([output, *torch.autograd.grad(output, [x, *layer.parameters()], d_output)])
    for found, expected in zip(*results, strict=True):
        assert_near(found, expected)


def test_results_may_be_changed_in_place():
    ours, theirs = twins("LSTM", 3, 5)
    x = torch.randn(4, 2, 3)
    output, (h, c) = ours(x)
    h.detach_(), c.detach_()
    output.relu_().sum().backward()
    theirs(x)[0].relu().sum().backward()
    assert_near(ours.weight_hh_l0.grad, theirs.weight_hh_l0.grad)


def test_frozen_weights_and_a_loss_on_the_state_alone():
    x = torch.randn(4, 2, 3)
    ours, theirs = twins("LSTM", 3, 5)
    for layer in (ours, theirs):
        layer.weight_ih_l0.requires_grad_(False)
        layer(x)[1][1].sum().backward()
    assert ours.weight_ih_l0.grad is None
    assert_near(ours.weight_hh_l0.grad, theirs.weight_hh_l0.grad)


def test_copies_and_pickles():
    layer, x = GRU(3, 5, recurrent_dropout=0.1).eval(), torch.randn(4, 2, 3)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert twin(x)[0].equal(layer(x)[0])


def test_autocast_inference_mode_and_checkpointing():
    layer, x = LSTM(3, 5), torch.randn(4, 2, 3).bfloat16().float().requires_grad_()
    expected = layer(x)[0]
    with torch.autocast("cpu"):
        assert_near(layer(x.bfloat16())[0], expected, 1e-2)
    with torch.inference_mode():
        assert_near(layer(x.clone())[0], expected, 1e-6)
    again = torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=False)[0]
    assert torch.autograd.grad(again.sum(), x)[0].equal(torch.autograd.grad(expected.sum(), x)[0])


def test_function_transforms_and_forward_derivatives():
    layer, x = GRU(3, 5), torch.randn(4, 2, 3, requires_grad=True)
    (expected,) = torch.autograd.grad(layer(x)[0].sum(), x)
    assert_near(torch.func.grad(lambda x: layer(x)[0].sum())(x), expected)
    with torch.no_grad(), torch.autograd.forward_ad.dual_level():
        total = layer(torch.autograd.forward_ad.make_dual(x, torch.ones_like(x)))[0].sum()
        assert_near(torch.autograd.forward_ad.unpack_dual(total).tangent, expected.sum())


def test_importing_the_layers_is_light():
    code = "import sys, recurra.nn; print(*{'numba', 'polars', 'torch._dynamo'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"
