import numpy as np
import pytest
import torch
from every_task import RUNS
from torch.nn.utils.rnn import pack_padded_sequence

import recurra
from recurra.analysis import gradients
from recurra.analysis.flow import MOST_STEPS, probe
from recurra.kernels import reference
from recurra.kernels.arguments import Layer


def linear_recurrence(factor):
    """With no negative input, the ReLU does nothing: h = factor * h + x."""
    layer = recurra.nn.RNN(4, 4, nonlinearity="relu", bias=False, batch_first=True)
    layer.load_state_dict({"weight_ih_l0": torch.eye(4), "weight_hh_l0": factor * torch.eye(4)})
    return layer


def test_a_linear_recurrence_gives_its_factor_to_the_power_of_the_distance():
    found = gradients(linear_recurrence(0.8), torch.ones(5, 60, 4))
    np.testing.assert_allclose(found.curves[0].norms, 0.8 ** np.arange(60), rtol=1e-5)
    assert (found.memory, found.reaches_the_end, found.verdict) == (20, False, "vanishing")  # 0.8 ** 21 < 0.01
    assert "LSTM" in found.advice


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "healthy"), (1.2, "exploding"), (1e3, "exploding")])
def test_verdicts(factor, verdict):
    found = gradients(linear_recurrence(factor), torch.ones(2, 200, 4))
    assert (found.verdict, found.memory, found.reaches_the_end) == (verdict, 199, True)


@pytest.mark.parametrize("cell", ["RNN", "LSTM", "GRU"])
def test_the_curve_is_autograds_on_the_reference_loop(cell):
    """Here the loop starts afresh from each step's state, and autograd differentiates with respect to that start."""
    torch.manual_seed(0)
    stack, x, lengths = (
        getattr(recurra.nn, cell)(3, 5, 2, batch_first=True, bidirectional=True).double(),
        torch.randn(5, 6, 3).double(),
        [6, 6, 4, 6, 6],
    )
    curves = iter(gradients(stack, x, lengths=lengths).curves)
    for weights in (stack.all_weights[:2], stack.all_weights[2:]):

        def run(steps, own, h=None, c=None):
            return reference.run(Layer(steps[None], own, h, c, None, None, stack.cell, False, True))[1:]

        for direction, own in enumerate(weights):
            norms = np.full((5, 6), np.nan)
            for row, length in enumerate(lengths):
                steps = x[row, :length].flip(0) if direction else x[row, :length]
                for back in range(length):
                    start = [part.detach().requires_grad_() for part in run(steps[: length - back], own)]
                    last = torch.cat(run(steps[length - back :], own, *start) if back else start, dim=2).flatten()
                    slopes = torch.autograd.grad(last, start, probe(5, len(last))[row])
                    norms[row, back] = torch.cat(slopes).norm()
            np.testing.assert_allclose(next(curves).norms, np.nanmedian(norms, axis=0), rtol=1e-9)
        x = reference.run(
            Layer(x, [*weights[0], *weights[1]], None, None, torch.tensor(lengths), None, stack.cell, True, True)
        )[0].detach()


def test_torchs_own_layer_with_packed_rows_gives_the_same_curve():
    torch.manual_seed(0)
    theirs, ours = torch.nn.LSTM(3, 5), recurra.nn.LSTM(3, 5, batch_first=True)
    ours.load_state_dict(theirs.state_dict())
    x, lengths = torch.randn(4, 9, 3), [5, 9, 7, 9]
    packed = gradients(theirs, pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
    np.testing.assert_allclose(packed.curves[0].norms, gradients(ours, x, lengths=lengths).curves[0].norms)


def test_the_module_is_left_as_it_was():
    layer = recurra.nn.GRU(3, 4).train()
    gradients(layer, torch.randn(5, 2, 3))
    assert (layer.training, layer.backend, layer.weight_hh_l0.grad, layer._forward_pre_hooks) == (
        True,
        "auto",
        None,
        {},
    )


def test_a_long_sequence_is_followed_in_pieces():
    norms = gradients(linear_recurrence(0.99), torch.ones(1, 2 * MOST_STEPS + 9, 4)).curves[0].norms
    np.testing.assert_allclose(norms, 0.99 ** np.arange(MOST_STEPS), rtol=1e-4)


@pytest.mark.parametrize(
    ("module", "message"),
    [(torch.nn.Linear(3, 3), "no RNN, LSTM or GRU"), (torch.nn.GRU(3, 3), "single step"), ("model", "torch module")],
)
def test_refusals(module, message):
    with pytest.raises(recurra.RecurraError, match=message):
        gradients(module, torch.ones(1, 2, 3))


@pytest.mark.parametrize("name", RUNS)
def test_every_task_has_curves_and_its_training_record(trained, name):
    model, data = trained(name)
    found = model.gradients(data[0] if name == "sensors" else data).to_dict()
    assert [curve["norms"][0] for curve in found["curves"]] == [1.0] * len(found["curves"])
    assert [epoch["clipped"] for epoch in found["training"]] == pytest.approx([e["clipped"] for e in model.history])


def test_a_plain_rnn_that_reads_only_its_last_state_is_told_what_to_try():
    texts = ["a " + "x " * 40, "b " + "x " * 40, "a " + "y " * 40, "b " + "y " * 40]
    data = {"text": [f"{text}{row}" for row, text in enumerate(texts * 5)], "label": ["a", "b"] * 10}
    model = recurra.train("classify", data, recipe="plain", cell="rnn", epochs=1, hidden_size=8, quiet=True)
    found = model.gradients(data)
    assert found.verdict == "vanishing"
    assert all(option in found.advice for option in ("--cell gru", "--pooling max"))
