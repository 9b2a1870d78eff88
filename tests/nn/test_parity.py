"""Outputs, final states and gradients equal `torch.nn`'s."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from kernels.parity import CELLS, Case, as_list, assert_near, build, check, check_awkward_sizes
from torch.nn.utils.rnn import pack_padded_sequence

import recurra.nn

every_cell = pytest.mark.parametrize("cell", CELLS)


def cases(cell: str) -> st.SearchStrategy[Case]:
    return st.builds(
        Case,
        st.just(cell),
        batch=st.integers(1, 15),
        steps=st.integers(1, 12),
        features=st.integers(1, 70),
        hidden=st.integers(1, 70),
        layers=st.integers(1, 3),
        bidirectional=st.booleans(),
        batch_first=st.booleans(),
        bias=st.booleans(),
        ragged=st.booleans(),
        with_state=st.booleans(),
        seed=st.integers(0, 1000),
    )


@every_cell
@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(data=st.data())
def test_fused_layers_equal_torch(cell, data):
    check(data.draw(cases(cell)))


@every_cell
@pytest.mark.parametrize("backend", ["reference", "torch"])
@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@given(data=st.data())
def test_other_back_ends_equal_torch(cell, backend, data):
    check(data.draw(cases(cell)), backend)


@every_cell
def test_awkward_sizes(cell):
    check_awkward_sizes(cell)


@every_cell
def test_a_planted_error_is_noticed(cell):
    with pytest.raises(AssertionError):
        check(Case(cell), spoil=0.01)


@every_cell
@pytest.mark.parametrize("lengths", [[5, 3, 3, 1], [2, 5, 1, 4]])
def test_packed_sequences(cell, lengths):
    torch.manual_seed(0)
    ours, theirs = (build(cell, 6, 9, 2, bidirectional=True, library=library) for library in (recurra.nn, torch.nn))
    theirs.load_state_dict(ours.state_dict())
    x, h = torch.randn(5, 4, 6, requires_grad=True), torch.randn(4, 4, 9)
    results = []
    for layer in (ours, theirs):
        packed = pack_padded_sequence(x, lengths, enforce_sorted=lengths[0] == 5)
        output, final = layer(packed, (h, -h) if cell == "lstm" else h)
        assert output.batch_sizes.equal(packed.batch_sizes)
        assert output.sorted_indices is packed.sorted_indices
        loss = output.data.sin().sum() + as_list(final)[-1].cos().sum()
        results.append([output.data, *as_list(final), *torch.autograd.grad(loss, [x, *layer.parameters()])])
    for found, expected in zip(*results, strict=True):
        assert_near(found, expected)


@every_cell
@pytest.mark.parametrize("batch_first", [False, True])
def test_unbatched_input(cell, batch_first):
    ours, theirs = (
        build(cell, 6, 9, 2, batch_first=batch_first, library=library) for library in (recurra.nn, torch.nn)
    )
    theirs.load_state_dict(ours.state_dict())
    x, h = torch.randn(5, 6), torch.randn(2, 9)
    state = (h, -h) if cell == "lstm" else h
    torch.testing.assert_close(ours(x, state), theirs(x, state))
    torch.testing.assert_close(ours(x, state, lengths=3)[1], theirs(x[:3], state)[1])


@every_cell
@pytest.mark.parametrize("batch_first", [False, True])
def test_recurrent_dropout_equals_the_reference(cell, batch_first):
    layer = build(cell, 7, 21, 2, bidirectional=True, batch_first=batch_first, recurrent_dropout=0.3, dropout=0.2)
    x, h = torch.randn(6, 6, 7, requires_grad=True), torch.randn(4, 6, 21, requires_grad=True)
    results = []
    for layer.backend in ("numba", "reference"):
        torch.manual_seed(1)
        output, final = layer(x, (h, h * 2) if cell == "lstm" else h, [6, 0, 3, 1, 6, 2])
        loss = output.sin().sum() + as_list(final)[0].sum()
        results.append([output, *as_list(final), *torch.autograd.grad(loss, [x, h, *layer.parameters()])])
    for found, expected in zip(*results, strict=True):
        assert_near(found, expected)
