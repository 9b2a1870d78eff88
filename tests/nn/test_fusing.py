"""The fused reader and the packed weights of evaluation give what the separate parts give."""

import pytest
import torch
from kernels.parity import as_list, as_state, assert_near, build

from recurra.kernels.cpu import inference
from recurra.nn import GRU, LSTM, Pooling, StepEmbedding
from recurra.nn.fusing import read_fused


def parts(cell, hidden, batch=9, steps=6, **options):
    torch.manual_seed(0)
    ids, lengths = torch.randint(40, (batch, steps, 1), dtype=torch.int32), torch.arange(batch) * 5 % (steps + 1)
    embedding = StepEmbedding(40, 21, std=1.0)
    torch.nn.init.ones_(embedding.weight[0])  # id 0 stands for none all the same
    return embedding, build(cell, 21, hidden, batch_first=True, **options), ids, lengths


def separately(embedding, layer, ids, lengths, kind):
    pooling = Pooling(kind, layer.hidden_size, bidirectional=layer.bidirectional)
    return pooling(layer(embedding(ids), lengths=lengths)[0], lengths)


@pytest.mark.parametrize("by_id", [False, True])
@pytest.mark.parametrize("kind", ["max", "last"])
@pytest.mark.parametrize(
    ("cell", "hidden", "options"),
    [
        ("lstm", 32, {"batch": 230}),
        ("lstm", 19, {"bidirectional": True, "bias": False, "steps": 60}),
        ("gru", 37, {"bidirectional": True, "recurrent_dropout": 0.3, "batch": 40}),
    ],
)
def test_values_and_gradients(cell, hidden, options, kind, by_id):
    embedding, layer, ids, lengths = parts(cell, hidden, **options)

    def fused():
        source = (embedding.weight, ids) if by_id else (embedding(ids), None)
        return read_fused(layer, *source, lengths, kind == "max")

    results = []
    for run in (fused, lambda: separately(embedding, layer, ids, lengths, kind)):
        torch.manual_seed(1)
        pooled = run()
        gradients = torch.autograd.grad(pooled, [embedding.weight, *layer.parameters()], torch.randn(pooled.shape))
        results.append([pooled, *(gradient.to_dense() for gradient in gradients)])
    for found, expected in zip(*results, strict=True):
        assert_near(found, expected)
    layer.eval()
    expected = separately(embedding, layer, ids, lengths, kind)
    with torch.no_grad():
        assert fused().equal(expected)


@pytest.mark.parametrize("columns", [1, 70])
@torch.no_grad()
def test_a_head_reads_the_pooled_vectors(columns):
    embedding, layer, ids, lengths = parts("lstm", 19, bidirectional=True)
    head = torch.nn.Linear(38, columns)
    for _ in range(2):
        found = read_fused(layer.eval(), embedding.weight, ids, lengths, True, (head.weight, head.bias))
        assert_near(found, head(separately(embedding, layer, ids, lengths, "max")))
        head.weight[0, 1] += 1
    with pytest.raises(RuntimeError, match="Expected the head's weight"):
        read_fused(layer, embedding.weight, ids, lengths, True, tuple(torch.nn.Linear(37, columns).parameters()))


def test_a_table_too_large_to_keep(monkeypatch):
    monkeypatch.setattr(inference, "_LARGEST_TABLE", 100)
    embedding, layer, ids, lengths = parts("gru", 8)
    expected = separately(embedding, layer, ids, lengths, "max")
    with torch.no_grad():
        assert read_fused(layer.eval(), embedding.weight, ids, lengths, True).equal(expected)


@pytest.mark.parametrize("training", [False, True])
def test_ids_and_lengths_out_of_range_are_refused(training):
    embedding, layer, ids, lengths = parts("gru", 8)
    layer.train(training)
    with torch.set_grad_enabled(training):
        for wrong in (ids + 20, ids - 20, ids.long() + 2**32):
            with pytest.raises(IndexError):
                read_fused(layer, embedding.weight, wrong, lengths, True)
        with pytest.raises(ValueError, match="between 0 and"):
            read_fused(layer, embedding.weight, ids, lengths + 3, True)
        with pytest.raises(RuntimeError, match="Expected"):
            read_fused(layer, StepEmbedding(40, 5).weight, ids, lengths, True)
        with pytest.raises(RuntimeError, match="Expected lengths"):
            read_fused(layer, embedding.weight, ids, lengths[1:], True)


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("cell", [LSTM, GRU])
def test_a_packed_stack_gives_the_same_bits(cell, batch_first):
    torch.manual_seed(0)
    layer, x = cell(7, 19, 2, batch_first=batch_first, bidirectional=True).eval(), torch.randn(7, 5, 5).permute(1, 2, 0)
    state = as_state([torch.randn(19, 5, 4).permute(2, 1, 0) for _ in range(1 + (cell is LSTM))])
    for arguments in ((x,), (x, state, [5, 0, 3, 1, 4])):
        output, final = layer(*arguments)
        with torch.no_grad():
            packed_output, packed_final = layer(*arguments)
        assert packed_output.equal(output)
        assert all(map(torch.equal, as_list(packed_final), as_list(final)))
    with torch.no_grad(), pytest.raises(RuntimeError, match="Expected h"):
        layer(x, as_state([part.double() for part in as_list(state)]))


def test_what_is_kept_follows_every_kind_of_change():
    embedding, layer, ids, lengths = parts("lstm", 24)
    layer.eval()
    for weight in layer.parameters():
        weight.grad = torch.ones_like(weight)

    def edit_unseen():
        layer.weight_hh_l0.data[5, 5] += 1
        layer.eval()

    changes = [
        lambda: None,
        lambda: layer.weight_hh_l0[7, 3].add_(1),
        lambda: layer.bias_ih_l0.data[24:48].fill_(1),
        lambda: embedding.weight[int(ids[1, 0])].add_(1),
        lambda: setattr(layer, "weight_hh_l0", torch.nn.Parameter(torch.randn(96, 24))),
        lambda: layer.load_state_dict(LSTM(21, 24).state_dict()),
        torch.optim.AdamW(layer.parameters(), lr=0.1, fused=True).step,
        edit_unseen,
    ]
    for change in changes:
        with torch.no_grad():
            change()
            found = read_fused(layer, embedding.weight, ids, lengths, True)
            stacked = separately(embedding, layer, ids, lengths, "max")
        expected = separately(embedding, layer, ids, lengths, "max")
        assert found.equal(expected)
        assert stacked.equal(expected)


def test_more_threads_than_distinct_ids(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 6)
    embedding, layer, ids, lengths = parts("lstm", 40, batch=30, bidirectional=True)
    ids, weights = ids % 2, [embedding.weight, *layer.parameters()]
    with torch.autocast("cpu"):
        results = (
            read_fused(layer, embedding.weight, ids, lengths, False),
            separately(embedding, layer, ids, lengths, "last"),
        )
    for found, expected in zip(*(torch.autograd.grad(result.sum(), weights) for result in results), strict=True):
        assert_near(found.to_dense(), expected.to_dense(), 2e-2)
