import pytest
import torch
from torch.testing import assert_close

from recurra import nn

POOLINGS = ["last", "mean", "max", "attention", "flatten"]


@pytest.mark.parametrize("kind", POOLINGS)
@pytest.mark.parametrize("merge", ["concat", "sum"])
def test_a_short_row_is_pooled_the_same_beside_a_long_one(kind, merge):
    torch.manual_seed(0)
    layer = nn.GRU(3, 5, batch_first=True, bidirectional=True)
    pooling = nn.Pooling(kind, 5, bidirectional=True, merge=merge, max_length=200)
    x, lengths = torch.randn(3, 200, 3), [1, 200, 0]
    steps = layer(x, lengths=lengths)[0].detach()
    steps[0, 1:] = steps[2] = torch.nan
    together = pooling(steps, lengths)
    assert together.shape == (3, pooling.output_size)
    assert_close(together[:1], pooling(layer(x[:1, :1])[0], [1]))
    assert not together[2].any()


def test_last_is_the_final_state_of_each_direction():
    torch.manual_seed(0)
    steps, (h, _) = nn.LSTM(3, 5, batch_first=True, bidirectional=True)(torch.randn(2, 3, 3), lengths=[3, 1])
    assert_close(nn.Pooling("last", 5, bidirectional=True)(steps, [3, 1]), torch.cat([h[0], h[1]], dim=1))


@pytest.mark.parametrize(("kind", "reduce"), [("max", torch.amax), ("mean", torch.mean)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_values_and_gradients_of_max_and_mean(kind, reduce, dtype):
    torch.manual_seed(0)
    x, lengths = torch.randn(40, 90, 37, dtype=dtype, requires_grad=True), torch.randint(1, 91, (40,))
    ours = nn.Pooling(kind, 37)(x, lengths)
    plain = torch.stack([reduce(row[:length], 0) for row, length in zip(x, lengths, strict=True)])
    assert_close(ours, plain)
    assert_close(*(torch.autograd.grad(result.square().sum(), x) for result in (ours, plain)))


@pytest.mark.parametrize("shape", [(3, 5), (3, 5, 4), (64, 70, 3)])
def test_the_sparse_embedding_equals_the_dense_one(shape):
    torch.manual_seed(0)
    sparse, dense = nn.StepEmbedding(50, 33), nn.StepEmbedding(50, 33, sparse=False)
    dense.load_state_dict(sparse.state_dict())
    ids, weights = torch.randint(0, 50, shape), torch.randn(*shape[:2], 33)
    for embedding in (sparse, dense):
        (embedding(ids) * weights).sum().backward()
    assert_close(sparse(ids), dense(ids))
    assert sparse.weight.grad.is_sparse
    assert_close(sparse.weight.grad.to_dense(), dense.weight.grad, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("wrong", [-1, 50, 2**32 + 1])
def test_an_id_outside_the_table_is_refused(wrong):
    with pytest.raises(IndexError):
        nn.StepEmbedding(50, 8)(torch.tensor([[1, wrong]]))


def test_tokens_and_ngrams_are_dropped_at_their_own_rates():
    torch.manual_seed(0)
    embedding = nn.StepEmbedding(3, 2, dropout=0.1, ngram_dropout=0.6)
    embedding.weight.data[1:] = torch.eye(2)
    ids = torch.tensor([1, 2]).expand(100, 100, 2)
    assert_close(embedding(ids).mean(dim=(0, 1)), torch.tensor([0.9, 0.4]), atol=0.02, rtol=0)
    assert embedding.eval()(ids).eq(1).all()
