"""The kernels share torch's threads, and survive Python threads and forks."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
import torch
from kernels.parity import Case, check

from recurra.kernels.cpu.threads import launch
from recurra.nn import LSTM

needs_fork = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")


@pytest.fixture(autouse=True)
def restore_threads():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def step():
    torch.manual_seed(0)
    layer, x = LSTM(20, 40, bidirectional=True), torch.randn(30, 16, 20)

    def run(*_):
        output = layer(x, lengths=range(15, 31))[0]
        gradients = torch.autograd.grad(output, list(layer.parameters()), output)
        return np.concatenate([result.detach().numpy().ravel() for result in (output, *gradients)])

    return run


@numba.njit(nogil=True)
def halve(part, parts, values):
    if values[part] < 0:
        raise ValueError
    values[part] *= np.float32(0.5)


def test_launch_runs_each_part_once_and_flushes_denormals_meanwhile():
    values = np.array([2, 4, 6, 8, 1.5e-38], np.float32)
    launch(halve, 5, values)
    assert values.tolist() == [1, 2, 3, 4, 0]
    assert np.float32(1.5e-38) * np.float32(0.5) > 0


def test_launch_reports_an_exception():
    with pytest.raises(RuntimeError, match="halve"):
        launch(halve, 2, np.array([1, -1], np.float32))


@pytest.mark.parametrize("threads", [1, 3, 4])
@pytest.mark.parametrize("bidirectional", [False, True])
def test_any_number_of_threads(threads, bidirectional):
    torch.set_num_threads(threads)
    check(Case("gru", batch=11, features=90, hidden=130, bidirectional=bidirectional))
    check(Case("gru", batch=2, features=90, hidden=130, bidirectional=bidirectional))
    assert torch.get_num_threads() == threads


def test_the_number_of_threads_may_change_before_the_backward_pass():
    layer, x, gradients = LSTM(50, 90), torch.randn(6, 7, 50), []
    for threads in (2, 1):
        torch.set_num_threads(2)
        output = layer(x, lengths=range(7))[0]
        torch.set_num_threads(threads)
        gradients.append(torch.autograd.grad(output.sum(), layer.weight_hh_l0)[0])
    assert gradients[0].equal(gradients[1])


def test_four_python_threads_get_the_same_bits(step):
    expected = step()
    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(found, expected) for found in pool.map(step, range(16)))


@needs_fork
def test_a_data_loader_worker_gets_the_same_bits(step):
    expected = step()
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
    found = list(torch.utils.data.DataLoader(range(2), collate_fn=step, **options))
    torch.set_num_threads(1)
    assert all(np.array_equal(one, step()) for one in found)
    np.testing.assert_allclose(found[0], expected, atol=1e-4)


@needs_fork
def test_a_bare_fork_does_not_wait_for_the_parents_threads(step):
    torch.set_num_threads(2)
    expected = step()

    def compare():
        assert np.array_equal(step(), expected)

    child = multiprocessing.get_context("fork").Process(target=compare, daemon=True)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
