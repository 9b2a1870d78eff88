"""The custom op guards the kernels, which index raw memory."""

import pytest
import torch

from recurra.kernels import op
from recurra.kernels.arguments import Layer
from recurra.kernels.cpu import memory


@pytest.fixture
def layer():
    torch.manual_seed(0)
    weights = list(torch.nn.LSTM(3, 5, bidirectional=True).parameters())
    h, c, mask = (torch.randn(2, 2, 5, requires_grad=grad) for grad in (True, True, False))
    return Layer(
        torch.randn(2, 4, 3, requires_grad=True), weights, h, c, torch.tensor([4, 2]), mask, "lstm", True, True
    )


def test_torchs_own_checks_of_a_custom_op(layer):
    torch.library.opcheck(torch.ops.recurra.layer.default, tuple(layer))


WRONG = {
    "x of two dimensions": lambda layer: {"x": layer.x[0]},
    "x too wide": lambda layer: {"x": torch.zeros(2, 4, 4)},
    "x in float64": lambda layer: {"x": layer.x.double()},
    "all in float16": lambda layer: {
        "x": layer.x.half(),
        "weights": [weight.half() for weight in layer.weights],
        **dict.fromkeys(["h", "c", "mask"]),
    },
    "a weight missing": lambda layer: {"weights": layer.weights[:7]},
    "a short bias": lambda layer: {"weights": [*layer.weights[:7], torch.zeros(19)]},
    "another cell's weights": lambda layer: {"cell": "gru"},
    "an unknown cell": lambda layer: {"cell": "mgu"},
    "h of one direction": lambda layer: {"h": layer.h[:1]},
    "c in float16": lambda layer: {"c": layer.c.half()},
    "a mask of one row": lambda layer: {"mask": layer.mask[:, :1]},
    "lengths in int32": lambda layer: {"lengths": layer.lengths.int()},
    "too few lengths": lambda layer: {"lengths": layer.lengths[:1]},
    "a length past the end": lambda layer: {"lengths": torch.tensor([5, 2])},
    "a negative length": lambda layer: {"lengths": torch.tensor([4, -1])},
}


@pytest.mark.parametrize("mistake", WRONG)
@pytest.mark.parametrize("run", [op.run, lambda layer: torch.ops.recurra.layer(*layer)], ids=["eager", "dispatched"])
def test_wrong_arguments_are_refused(layer, mistake, run):
    with pytest.raises((RuntimeError, ValueError), match=r"Expected|Unknown cell|lengths must|take torch.float32"):
        run(layer._replace(**WRONG[mistake](layer)))


@pytest.mark.parametrize(
    "mistake", sorted(WRONG.keys() - {"all in float16", "a length past the end", "a negative length"})
)
def test_sizes_are_checked_before_any_back_end(layer, mistake, monkeypatch):
    """The op is the only way to Triton's launches too."""
    monkeypatch.setattr(op, "_backend", lambda device: pytest.fail("a back end was reached"))
    with pytest.raises((RuntimeError, ValueError), match=r"Expected|Unknown cell"):
        op.run(layer._replace(**WRONG[mistake](layer)))


@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 0, 3)])
def test_no_rows_or_no_steps(layer, shape):
    empty = layer._replace(x=torch.zeros(shape, requires_grad=True), h=None, c=None, mask=None, lengths=None)
    output, h, _ = torch.ops.recurra.layer(*empty)
    assert output.shape == (*shape[:2], 10)
    gradients = torch.autograd.grad(output.sum() + h.sum(), [empty.x, *layer.weights])
    assert not any(tensor.any() for tensor in (h, *gradients))


def test_the_backward_pass_checks_again(layer):
    output = op.run(layer)[0]
    layer.lengths.data[0] = 99
    with pytest.raises(ValueError, match="lengths must"):
        output.sum().backward(retain_graph=True)
    layer.weights[0].data = torch.zeros(20, 2)
    with pytest.raises(RuntimeError, match="Expected weight_ih"):
        output.sum().backward()


def test_wrong_gradients_are_refused(layer):
    with torch.no_grad():
        output, h, _, saved = torch.ops.recurra.layer_forward(*layer)
        for args in ((saved[:-1], output, h, None), (saved, output[:1], h, None), (saved, output, None, h[:1])):
            with pytest.raises(RuntimeError, match="Expected"):
                torch.ops.recurra.layer_backward(*args, True, *layer)


def test_nothing_depends_on_what_the_scratch_space_held(layer):
    results = []
    for filler in (0.0, torch.nan):
        memory.scratch(1 << 20).fill_(filler)
        output = op.run(layer)[0]
        memory.scratch(1 << 20).fill_(filler)
        results.append([output, *torch.autograd.grad(output.sum(), [layer.x, layer.h, *layer.weights])])
    assert all(one.equal(other) for one, other in zip(*results, strict=True))


def test_a_large_buffer_is_reused_only_once_nothing_refers_to_it():
    first = memory.empty(3 << 20)
    address, view = first.data_ptr(), first[5:]
    del first
    second = memory.empty(3 << 20)
    assert second.data_ptr() != address
    del view
    assert memory.empty(3 << 20).data_ptr() == address
