import numba
import pytest
import torch

from recurra.kernels.cpu.activations import relu, sigmoid, tanh
from recurra.kernels.cpu.vectors import LANES, load_some, store_some


@numba.njit
def apply(function, address, size):
    for n in range(0, size, LANES):
        store_some(address + n, function(load_some(address + n, size - n)), size - n)


@pytest.mark.parametrize(("ours", "exact"), [(sigmoid, torch.sigmoid), (tanh, torch.tanh), (relu, torch.relu)])
def test_relative_error_is_small_near_zero_and_in_the_tails(ours, exact):
    sizes = torch.cat([torch.linspace(0, 30, 100_001), torch.logspace(-20, 38, 999), torch.tensor([torch.inf])])
    x = torch.cat([sizes, -sizes, torch.tensor([torch.nan])])
    found = x.clone()
    apply(ours, found.data_ptr() // 4, len(x))
    torch.testing.assert_close(found.double(), exact(x.double()), rtol=2e-6, atol=1e-30, equal_nan=True)
    assert ours is relu or found[:-1].abs().max() == 1
