"""The public layers on a GPU."""

import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import recurra.nn
from recurra.kernels.arguments import Layer
from recurra.nn import GRU, LSTM

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

SHAPE = {"bidirectional": True, "batch_first": True, "device": "cuda"}
OPTIONS = {"backend": "triton", **SHAPE}


@pytest.fixture
def batch():
    torch.manual_seed(0)
    return torch.randn(21, 17, 24, device="cuda", requires_grad=True), torch.randint(1, 18, (21,), device="cuda")


def with_gradients(layer, x, output):
    return [output.detach(), *torch.autograd.grad(output.float().square().sum(), [x, *layer.parameters()])]


def step(layer, x, lengths):
    return with_gradients(layer, x, layer(x, lengths=lengths)[0])


def assert_near(actual, expected, tolerance=5e-3):
    errors = [float((a - e).norm() / e.norm()) for a, e in zip(actual, expected, strict=True)]
    assert all(error < tolerance for error in errors), errors


@pytest.mark.parametrize("cell", ["RNN", "LSTM", "GRU"])
@pytest.mark.parametrize("backend", ["triton", "torch"])
def test_a_stack_equals_torch_on_packed_rows(cell, backend, batch):
    x, lengths = batch
    theirs = getattr(torch.nn, cell)(24, 101, 2, **SHAPE)
    ours = getattr(recurra.nn, cell)(24, 101, 2, backend=backend, **SHAPE)
    ours.load_state_dict(theirs.state_dict())
    packed = pack_padded_sequence(x, lengths.cpu(), True, enforce_sorted=False)
    expected = with_gradients(theirs, x, pad_packed_sequence(theirs(packed)[0], True, total_length=17)[0])
    assert_near(step(ours, x, lengths), expected)
    with torch.no_grad():
        assert_near([ours(packed)[0].data], [theirs(packed)[0].data])


def test_recurrent_dropout_equals_the_reference(batch):
    layer, results = LSTM(24, 128, recurrent_dropout=0.3, **OPTIONS), []
    for layer.backend in ("triton", "reference"):
        torch.manual_seed(1)
        results.append(step(layer, *batch))
    assert_near(*results)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_computes_in_its_dtype_and_gives_float32_gradients(dtype, batch):
    layer = GRU(24, 64, **OPTIONS)
    with torch.autocast("cuda", dtype):
        output = layer(batch[0], lengths=batch[1])[0]
    results = with_gradients(layer, batch[0], output)
    assert [result.dtype for result in results] == [dtype] + [torch.float32] * 9
    assert_near(results, step(layer, *batch), 3e-2)


@pytest.mark.parametrize("hidden", [32, 128])
def test_a_captured_step_follows_new_lengths(hidden, batch):
    layer, (x, lengths) = GRU(24, hidden, **OPTIONS), batch
    step(layer, x, lengths)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step(layer, x, lengths)
    for _ in range(2):
        lengths.random_(0, 18)
        graph.replay()
        assert all(map(torch.equal, captured, step(layer, x, lengths)))


def test_torch_compile_takes_the_layer_whole(batch):
    layer, (x, lengths) = LSTM(24, 32, **OPTIONS), batch
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for steps in (7, 17):
        cut = x[:, :steps].detach().clone().requires_grad_(), lengths.clamp(max=steps)
        assert_near(step(compiled, *cut), step(layer, *cut), 1e-6)


def test_torchs_own_checks_of_a_custom_op(batch):
    weights = list(LSTM(24, 32, **OPTIONS).parameters())
    layer = Layer(batch[0], weights, None, None, batch[1], None, "lstm", True, True)
    torch.library.opcheck(torch.ops.recurra.layer.default, tuple(layer))


def test_the_same_weights_give_the_same_answer_on_the_cpu(batch):
    layer = GRU(24, 64, **OPTIONS)
    moved = GRU(24, 64, bidirectional=True, batch_first=True)
    moved.load_state_dict(layer.state_dict())
    on_cpu = step(moved, batch[0].detach().cpu().requires_grad_(), batch[1].cpu())
    assert_near([result.cpu() for result in step(layer, *batch)], on_cpu)


def test_an_empty_batch(batch):
    output, *gradients = step(GRU(24, 128, **OPTIONS), batch[0][:0], batch[1][:0])
    assert output.shape == (0, 17, 256)
    assert not any(gradient.any() for gradient in gradients)


def test_lengths_on_the_host_are_checked(batch):
    with pytest.raises(ValueError, match="lengths must be between"):
        GRU(24, 32, **OPTIONS)(batch[0], lengths=[18] * 21)


def test_the_choice_can_be_inspected_and_forced(batch):
    x = batch[0]
    assert LSTM(24, 64, **SHAPE).backend_for(x) == "torch"
    assert LSTM(24, 64, recurrent_dropout=0.1, **SHAPE).backend_for(x) == "reference"
    assert LSTM(24, 64, **OPTIONS).backend_for(x) == "triton"
    with pytest.raises(RuntimeError, match=r"does not take torch\.float64"):
        LSTM(24, 64, **OPTIONS).double()(x.double())
