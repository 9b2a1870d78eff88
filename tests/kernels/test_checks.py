"""Every way into a CPU kernel refuses a tensor that does not fit, and reads any that does, whatever its strides."""

import pytest
import torch

from recurra import nn
from recurra.kernels.arguments import Layer
from recurra.kernels.cpu import dropout, embedding, inference, linear, pooling, reading, softmax
from recurra.nn import wide
from recurra.nn.fusing import read_fused

REFUSALS = (RuntimeError, ValueError, IndexError)
NAMES = ("w_ih", "w_hh", "b_ih", "b_hh")


def parameters(*tensors):
    return [torch.nn.Parameter(tensor, requires_grad=False) for tensor in tensors]


def layer_op(x, h, lengths, *weights):
    return torch.ops.recurra.layer(x, list(weights), h, None, lengths, None, "gru", False, True)[0]


def backward_op(saved, d_output, x, h, lengths, *weights):
    layer = x, list(weights), h, None, lengths, None, "gru", False, True
    return torch.ops.recurra.layer_backward(saved, d_output, None, None, True, *layer)[0]


def kept_stack(x, h, lengths):
    return inference.run_stack(("gru", 1, 1), KEPT, x, [h], lengths, True)[0]


def update_rows(table, squares, last_steps, rows, d_rows):
    state = [part.clone() for part in (table, squares, last_steps)]
    embedding.update_rows(*state, rows, d_rows, step=9, rate=0.1, beta=0.9, scale=1.0, epsilon=1e-8)
    return state[0]


def read(source, ids, lengths, *weights):
    return reading.read(Layer(source, weights, None, None, lengths, None, "gru", False, True), ids, True)


def tensors():
    random = torch.Generator().manual_seed(0)
    shapes = {"x": (3, 4, 5), "h": (1, 3, 6), "d_output": (3, 4, 6), "table": (9, 5), "squares": (9, 5), "bias": (9,)}
    shapes |= {"w_ih": (18, 5), "w_hh": (18, 6), "b_ih": (18,), "b_hh": (18,), "features": (3, 5), "d_rows": (2, 5)}
    return {name: torch.rand(shape, generator=random) for name, shape in shapes.items()} | {
        "lengths": torch.tensor([4, 0, 2]),
        "ids": torch.arange(12, dtype=torch.int32).view(3, 4, 1) % 9,
        "targets": torch.tensor([8, -1, 0]),
        "rows": torch.tensor([[2, 8]]),
        "last_steps": torch.arange(9),
    }


GIVEN = tensors()
KEPT, [TABLE] = parameters(*map(GIVEN.get, NAMES)), parameters(GIVEN["table"])

# Each entry's call and its arguments' names. A starred one may have other sizes, since nothing else must match them.
ENTRIES = {
    "layer": (layer_op, "x h lengths w_ih w_hh b_ih b_hh"),
    "layer_backward": (backward_op, "saved d_output x h lengths w_ih w_hh b_ih b_hh"),
    "kept stack": (kept_stack, "x h lengths"),
    "kept reader": (lambda x, lengths: reading.read_kept("gru", 1, KEPT, x, None, lengths, True), "x lengths"),
    "kept table": (lambda ids, lengths: reading.read_kept("gru", 1, KEPT, TABLE, ids, lengths, True), "ids lengths"),
    "reader": (lambda x, *rest: read(x, None, *rest), "x lengths w_ih w_hh b_ih b_hh"),
    "reader of ids": (read, "table ids lengths w_ih w_hh b_ih b_hh"),
    "embedding": (embedding.sum_rows, "*table *ids"),
    "row update": (update_rows, "table squares last_steps rows d_rows"),
    "dropout": (lambda x: dropout._apply(x, 0, 0.5), "*x"),
    "linear": (linear.linear, "*features table bias"),
    "softmax": (softmax.losses, "features table bias targets"),
    "pooling": (pooling.peak_steps, "*x lengths"),
}
CASES = [(entry, name) for entry, (_, names) in ENTRIES.items() for name in names.split()]


@pytest.fixture(scope="module")
def given():
    x, h, lengths, *weights = (GIVEN[name] for name in ("x", "h", "lengths", *NAMES))
    saved = torch.ops.recurra.layer_forward(x, weights, h, None, lengths, None, "gru", False, True)[-1]
    return GIVEN | {"saved": saved}


def call(entry, given, name, tensor):
    function, names = ENTRIES[entry]
    with torch.no_grad():
        return function(*(tensor if own == name else given[own.strip("*")] for own in names.split()))


@pytest.mark.parametrize(("entry", "name"), CASES)
def test_a_wrong_tensor_is_refused(given, entry, name):
    right = given[name.strip("*")]
    wrong = [right.half(), right.to_sparse(), right.double()]
    if not entry.startswith("layer"):  # there, torch's dispatcher would turn to the op's stand-in for tracing
        wrong.append(right.to("meta"))
    if not name.startswith("*"):
        wrong += [right[None], right[:-1], right[..., :-1]]
    if not right.is_floating_point() and name != "last_steps" and entry != "pooling":
        wrong += [right + 9, right - 9, right.long() + 2**32]
    for tensor in wrong:
        with pytest.raises(REFUSALS):
            call(entry, given, name, tensor)


@pytest.mark.parametrize(("entry", "name"), CASES)
def test_strides_change_nothing(given, entry, name):
    right = given[name.strip("*")]
    axes = [*range(right.dim())][::-1]
    spread = torch.stack([right, right + 100], dim=-1)[..., 0]
    expected = call(entry, given, name, right)
    for tensor in (spread, right.permute(axes).contiguous().permute(axes)):
        torch.testing.assert_close(call(entry, given, name, tensor), expected)


@pytest.mark.parametrize("rate", [-0.1, 1.0, torch.nan])
def test_a_dropout_rate_out_of_range_is_refused(rate):
    with pytest.raises(ValueError, match="rate"):
        dropout.Dropout.apply(torch.ones(3), rate)


@pytest.mark.parametrize("kind", ["last", "max", "mean"])
@pytest.mark.parametrize("lengths", [[5, 1], [-1, 1], [2.5, 1.0], [1]])
def test_pooling_refuses_lengths_that_the_steps_cannot_have(kind, lengths):
    with pytest.raises(ValueError, match="lengths must"):
        nn.Pooling(kind, 3)(torch.ones(2, 4, 3), lengths)


def test_targets_must_be_integers():
    with pytest.raises(RuntimeError, match="Expected integers"):
        wide.softmax_loss(GIVEN["features"], GIVEN["table"], GIVEN["bias"], torch.tensor([2.7, 1, 0]))


@pytest.mark.parametrize("shrunk", ["table", "weight_hh_l0", "dense"])
def test_a_weight_that_shrinks_before_the_backward_pass_is_refused(shrunk):
    layer, table, dense = nn.GRU(5, 600, batch_first=True), nn.StepEmbedding(9, 5), wide.Linear(600, 400)
    total = dense(read_fused(layer, table.weight, GIVEN["ids"], GIVEN["lengths"], True)).sum()
    weight = {"table": table.weight, "weight_hh_l0": layer.weight_hh_l0, "dense": dense.weight}[shrunk]
    weight.data = weight.data[:3].clone()
    with pytest.raises(RuntimeError, match="Expected"):
        total.backward()
