"""`torch.compile` and `torch.export` see one op a layer, at any batch size and length."""

import pytest
import torch
from kernels.parity import assert_near

from recurra.nn import GRU, LSTM


def batch_of(rows, steps):
    return torch.randn(rows, steps, 5, requires_grad=True), None, torch.randint(0, steps + 1, (rows,))


@pytest.mark.parametrize("make", [LSTM, GRU])
def test_compiles_to_one_graph_for_all_sizes(make):
    torch.manual_seed(0)
    torch.compiler.reset()
    layer = make(5, 9, 2, bidirectional=True, batch_first=True)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows, steps, stance in ((3, 7, "default"), (4, 19, "fail_on_recompile")):
        args = batch_of(rows, steps)
        with torch.compiler.set_stance(stance):
            outputs = [one(*args)[0] for one in (compiled, layer)]
        assert outputs[0].equal(outputs[1])
        gradients = [torch.autograd.grad(output.sum(), [args[0], *layer.parameters()]) for output in outputs]
        for found, expected in zip(*gradients, strict=True):
            assert_near(found, expected)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("strict", [False, True])
def test_exports_with_free_batch_and_length(strict):
    torch.manual_seed(0)
    layer = LSTM(5, 9, 2, bidirectional=True, batch_first=True).eval()
    rows, steps = torch.export.Dim("rows"), torch.export.Dim("steps")
    shapes = {0: rows, 1: steps}, None, {0: rows}
    program = torch.export.export(layer, batch_of(3, 7), dynamic_shapes=shapes, strict=strict).run_decompositions()
    assert [node.target for node in program.graph.nodes].count(torch.ops.recurra.layer.default) == 2
    for args in (batch_of(1, 1), batch_of(6, 17)):
        torch.testing.assert_close(program.module()(*args), layer(*args), rtol=0, atol=0)
