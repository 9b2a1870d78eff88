import pytest
import torch

from recurra.kernels.cpu.dropout import Dropout


def test_masks_are_independent_and_the_gradient_has_the_same_one():
    torch.manual_seed(0)
    x = torch.ones(256, 400, requires_grad=True)
    first, second = Dropout.apply(x.T, 0.25), Dropout.apply(x.T, 0.25)
    first.sum().backward()
    assert torch.equal(x.grad.T, first)
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    dropped = first == 0
    assert dropped.float().mean() == pytest.approx(0.25, abs=0.005)
    for other in (second == 0, dropped.roll(1, 0), dropped.roll(1, 1)):
        assert (dropped & other).float().mean() == pytest.approx(0.25**2, abs=0.004)
