"""What must stay true of a recurrent layer, whatever else is in the batch."""

import pytest
import torch
from kernels.parity import CELLS, as_list, as_state, assert_near, build
from torch.nn.utils.parametrizations import weight_norm

from recurra.nn import GRU, LSTM

every_cell = pytest.mark.parametrize("cell", CELLS)
every_backend = pytest.mark.parametrize("backend", ["numba", "reference", "torch"])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@every_cell
def test_a_row_gives_the_same_bits_alone_and_in_any_batch(cell):
    layer = build(cell, 300, 41, 2, bidirectional=True, batch_first=True)
    x, lengths = torch.randn(9, 200, 300), [1, 200, 7, 0, 64, 7, 199, 2, 30]
    output, final = layer(x, lengths=lengths)
    for row in (0, 2, 6):
        alone, alone_final = layer(x[row : row + 1, : lengths[row]])
        assert alone[0].equal(output[row, : lengths[row]])
        assert as_list(alone_final)[0][:, 0].equal(as_list(final)[0][:, row])
        assert not output[row, lengths[row] :].any()


@every_cell
def test_training_and_inference_give_the_same_bits(cell):
    layer, x = build(cell, 9, 21), torch.randn(30, 4, 9)
    with torch.no_grad():
        inferred = layer(x)[0]
    assert layer(x)[0].equal(inferred)


@every_backend
def test_final_states_are_at_the_true_ends(backend):
    layer = GRU(4, 6, bidirectional=True, batch_first=True, backend=backend)
    output, h = layer(torch.randn(2, 3, 4), lengths=[3, 1])
    assert h[0].equal(torch.stack([output[0, 2, :6], output[1, 0, :6]]))
    assert h[1].equal(output[:, 0, 6:])


@every_backend
@pytest.mark.parametrize("lengths", [[0, 3, 2], [0, 0, 0]])
def test_an_empty_row_keeps_its_initial_state(backend, lengths):
    layer, state = LSTM(4, 6, bidirectional=True, backend=backend), torch.randn(2, 2, 3, 6, requires_grad=True)
    output, (h, c) = layer(torch.randn(3, 3, 4), (state[0], state[1]), lengths)
    assert not output[:, 0].any()
    assert torch.stack([h, c])[:, :, 0].equal(state[:, :, 0])
    (h.sum() + c.sum()).backward()
    assert (state.grad[:, :, 0] == 1).all()
    assert layer.weight_hh_l0.grad.any() == any(lengths)


@every_cell
def test_state_carries_across_a_cut(cell):
    layer, x = build(cell, 5, 12, 2), torch.randn(11, 3, 5)
    head, state = layer(x[:4])
    assert torch.cat([head, layer(x[4:], state)[0]]).equal(layer(x)[0])


@every_cell
@every_backend
def test_nan_in_the_padding_reaches_nothing(cell, backend):
    layer, x = build(cell, 5, 12, 2, bidirectional=True, backend=backend), torch.randn(6, 3, 5)
    x[2:, 0] = x[:, 2] = torch.nan
    output, final = layer(x.requires_grad_(), lengths=[2, 6, 0])
    gradients = torch.autograd.grad(output.sum(), [x, *layer.parameters()])
    assert all(result.isfinite().all() for result in (output, *as_list(final), *gradients))
    assert not gradients[0][2:, 0].any()


@every_cell
def test_nan_in_a_row_stays_in_that_row(cell):
    layer, x = build(cell, 5, 12, bidirectional=True), torch.randn(6, 8, 5)
    clean = layer(x)[0]
    x[3, 1, 4] = torch.nan
    output = layer(x.requires_grad_())[0]
    others = torch.arange(8) != 1
    assert output[3:, 1, :12].isnan().all()
    assert output[:, others].equal(clean[:, others])
    assert torch.autograd.grad(output.sum(), x)[0][:, others].isfinite().all()


def test_recurrent_dropout_is_one_mask_for_the_whole_row():
    # With these weights h grows by 1 a step, times the mask: 1 for a dropped unit, and 1, 3, 7 for a kept one.
    layer = build("rnn_relu", 1, 64, bias=False, bidirectional=True, recurrent_dropout=0.5)
    for name, weight in layer.named_parameters():
        weight.data = torch.eye(64) if "hh" in name else torch.ones(64, 1)
    output, h = layer(torch.ones(3, 2, 1))
    assert set(h.flatten().tolist()) == {1.0, 7.0}
    assert output[1].equal(torch.where(torch.cat([*h], 1) == 7, 3.0, 1.0))
    assert len({tuple(row) for row in h.flatten(0, 1).tolist()}) == 4
    assert (layer.eval()(torch.ones(3, 2, 1))[1] == 3).all()


@pytest.mark.filterwarnings("error")
def test_recurrent_dropout_and_weight_norm_stay_fused_and_learn():
    layer, x = weight_norm(LSTM(4, 6, recurrent_dropout=0.1), "weight_hh_l0"), torch.randn(5, 3, 4)
    optimiser = torch.optim.SGD(layer.parameters(), lr=0.1)
    assert layer.backend_for(x) == "numba"
    for _ in range(2):
        before = [weight.clone() for weight in layer.parameters()]
        optimiser.zero_grad()
        layer(x)[0].square().sum().backward()
        optimiser.step()
        assert not any(old.equal(new) for old, new in zip(before, layer.parameters(), strict=True))


@every_backend
def test_backward_in_eval_mode(backend):
    layer, x = GRU(4, 6, 2, dropout=0.5, backend=backend).eval(), torch.randn(5, 3, 4, requires_grad=True)
    peer = torch.nn.GRU(4, 6, 2)
    peer.load_state_dict(layer.state_dict())
    assert_near(*(torch.autograd.grad(one(x)[0].sum(), x)[0] for one in (layer, peer)))


@every_cell
def test_second_derivatives(cell):
    layer = build(cell, 4, 4, bidirectional=True)
    peer = build(cell, 4, 4, bidirectional=True, library=torch.nn, dtype=torch.float64)
    peer.load_state_dict(layer.state_dict())
    x, results = torch.randn(5, 3, 4, requires_grad=True), []
    for one, given in ((layer, x), (peer, x.double())):
        # The state is computed from the input, so a total derivative would count that path twice.
        output, _ = one(given, as_state([given[:2].tanh()] * (1 + (cell == "lstm"))))
        (slope,) = torch.autograd.grad(output.sin().sum(), x, create_graph=True)
        results.append([slope, *torch.autograd.grad(slope.square().sum(), [x, *one.parameters()])])
    for found, expected in zip(*results, strict=True):
        assert_near(found, expected)


@every_cell
def test_float64_passes_gradcheck(cell):
    layer = build(cell, 2, 3, bidirectional=True, dtype=torch.float64)
    x = torch.randn(3, 2, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: layer(x, lengths=[3, 2])[0], x)


@pytest.mark.parametrize("bias", [True, False])
def test_proj_size(bias):
    layer, peer = (make(4, 6, 2, bias, bidirectional=True, proj_size=3).double() for make in (LSTM, torch.nn.LSTM))
    peer.load_state_dict(layer.state_dict())
    x = torch.randn(5, 2, 4, dtype=torch.float64)
    state = peer(x)[1]
    torch.testing.assert_close(layer(x), peer(x))
    torch.testing.assert_close(layer(x, state), peer(x, state))


@every_cell
def test_backward_twice(cell):
    layer, x = build(cell, 4, 6), torch.randn(5, 3, 4, requires_grad=True)
    loss, wanted = layer(x)[0].square().sum(), [x, *layer.parameters()]
    first = torch.autograd.grad(loss, wanted, retain_graph=True)
    layer(-x)[0].sum().backward()
    assert all(one.equal(other) for one, other in zip(first, torch.autograd.grad(loss, wanted), strict=True))


def test_a_saturated_forget_gate_over_2000_steps():
    layer, peer = LSTM(4, 16), torch.nn.LSTM(4, 16, dtype=torch.float64)
    layer.bias_ih_l0.data[16:32] = 10.0
    peer.load_state_dict(layer.state_dict())
    x, results = torch.randn(2000, 2, 4, requires_grad=True), []
    for one, given in ((layer, x), (peer, x.double())):
        output, (_, c) = one(given)
        results.append([output, c, *torch.autograd.grad(c.sum(), [x, *one.parameters()])])
    for found, expected in zip(*results, strict=True):
        assert_near(found, expected)
