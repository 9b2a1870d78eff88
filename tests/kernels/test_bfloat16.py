"""Under autocast the recurrent products are in bfloat16, where the processor has them."""

import pytest
import torch
from kernels.parity import AWKWARD, Case, check

from recurra.kernels import has_bfloat16_products
from recurra.nn import LSTM


@pytest.mark.parametrize("cell", ["lstm", "gru"])
@pytest.mark.parametrize("shape", AWKWARD)
def test_outputs_and_gradients_stay_near(cell, shape):
    check(Case(cell, *shape, ragged=shape[0] > 1, bidirectional=shape[3] < 100, autocast=True))


def test_only_the_products_are_rounded():
    torch.manual_seed(0)
    layer, x = LSTM(40, 50), torch.randn(9, 3, 40)
    with torch.autocast("cpu"):
        output, _ = layer(x)
    assert output.dtype == torch.float32
    assert not output.equal(output.bfloat16().float())
    assert output.equal(layer(x)[0]) != has_bfloat16_products()
