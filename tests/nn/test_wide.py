"""`nn.wide` against torch in float64."""

import pytest
import torch
from torch.nn import Parameter
from torch.nn.functional import cross_entropy

from recurra.kernels import has_bfloat16_products
from recurra.nn import StepEmbedding, wide

# Rows, width, classes. Among them: tails of every kind, and several blocks and chunks each way.
SIZES = [(1, 1, 1), (3, 33, 70), (101, 17, 5), (7, 1100, 530), (1100, 64, 401), (200, 256, 1024)]
PRECISIONS = pytest.mark.parametrize("low", [False, True], ids=["float32", "autocast"])


@pytest.fixture(autouse=True)
def kernels_at_any_size(monkeypatch):
    monkeypatch.setattr(wide, "_SMALL", 0)


def tensors(rows, width, classes):
    torch.manual_seed(rows)
    return [
        Parameter(t) for t in (torch.randn(rows, width), torch.randn(classes, width) / width**0.5, torch.randn(classes))
    ]


def assert_agree(ours, theirs, inputs, low):
    with torch.autocast("cpu", enabled=low):
        found = ours(*inputs)
    expected, d_result = theirs(*(t.double() for t in inputs)), torch.randn(found.shape)
    assert found.dtype == torch.float32
    found, expected = ([result, *torch.autograd.grad(result, inputs, d_result)] for result in (found, expected))
    for one, other in zip(found, expected, strict=True):
        tolerance = 1.5e-2 if low and has_bfloat16_products() else 1e-5
        assert (one - other).abs().max() <= tolerance * max(other.abs().max(), 0.1)


@PRECISIONS
@pytest.mark.parametrize("size", SIZES)
def test_linear_and_its_gradients(size, low):
    inputs = tensors(*size)
    assert_agree(wide.linear, torch.nn.functional.linear, inputs, low)
    with torch.autocast("cpu", enabled=low):
        trained = wide.linear(*inputs)
        with torch.no_grad():
            assert wide.linear(*inputs).equal(trained)


@PRECISIONS
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_softmax_loss_and_its_gradients(size, smoothing, low):
    inputs, targets = tensors(*size), torch.randint(size[2], size[:1])
    targets[1::7] = -1

    def plain(x, weight, bias):
        return cross_entropy(x @ weight.T + bias, targets, ignore_index=-1, reduction="sum", label_smoothing=smoothing)

    assert_agree(lambda *args: wide.softmax_loss(*args, targets, smoothing), plain, inputs, low)


def test_log_probabilities_survive_extreme_logits():
    (x, weight, bias), targets = tensors(40, 9, 500), torch.arange(-1, 39)
    x, bias = x * 300, bias.detach().index_fill(0, torch.arange(100, 400), -torch.inf)
    expected = -cross_entropy(x @ weight.T + bias, targets, ignore_index=-1, reduction="none")
    torch.testing.assert_close(wide.log_probabilities(x, weight, bias, targets), expected, atol=1e-3, rtol=1e-5)


def test_skipped_tokens_are_never_read():
    x, weight, bias = tensors(4, 9, 20)
    loss = wide.softmax_loss(x * torch.nan, weight, bias, torch.full((4,), -1))
    loss.backward()
    assert loss == 0
    assert not weight.grad.any()


def test_a_tied_weight_adds_its_sparse_gradient():
    gradients = []
    for sparse in (True, False):
        torch.manual_seed(0)
        embedding, ids = StepEmbedding(30, 8, sparse=sparse), torch.randint(30, (1, 50))
        wide.softmax_loss(embedding(ids)[0], embedding.weight, torch.zeros(30), ids[0].roll(1)).backward()
        gradients.append(embedding.weight.grad)
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(
    "view", [lambda t: t.mT.contiguous().mT, lambda t: t.repeat(1, 2)[:, ::2], lambda t: t[:1].expand_as(t)]
)
def test_any_strides(view):
    x, weight, bias = tensors(20, 18, 34)
    targets, x, weight = torch.arange(40)[::2] % 34, view(x), view(weight)
    logits = x @ weight.T + bias
    torch.testing.assert_close(wide.linear(x.unflatten(0, (4, 5)), weight, bias).flatten(0, 1), logits)
    torch.testing.assert_close(wide.softmax_loss(x, weight, bias, targets), cross_entropy(logits, targets) * 20)


def test_what_does_not_fit_is_refused():
    (x, weight, bias), targets = tensors(4, 9, 20), torch.arange(4)
    for wrong in (targets + 17, targets - 2):
        with pytest.raises(IndexError, match="out of bounds"):
            wide.softmax_loss(x, weight, bias, wrong)
    for wrong in ((x[:, 1:], weight, bias), (x, weight, bias[1:]), (x.double(), weight, bias), (x[1:], weight, bias)):
        with pytest.raises((RuntimeError, ValueError)):
            wide.softmax_loss(*wrong, targets)


def test_a_packed_weight_follows_every_kind_of_change():
    layer, x = wide.Linear(40, 50), torch.randn(3, 40)
    layer.weight.grad = torch.ones(50, 40)
    changes = [
        lambda: None,
        lambda: layer.weight[7, 3].add_(1),
        lambda: layer.weight.data.mul_(2),
        lambda: setattr(layer.weight, "data", torch.randn(50, 40)),
        lambda: layer.load_state_dict(wide.Linear(40, 50).state_dict()),
        torch.optim.AdamW([layer.weight], lr=0.1, fused=True).step,
    ]
    with torch.no_grad():
        for change in changes:
            change()
            torch.testing.assert_close(layer(x), x @ layer.weight.T + layer.bias)
