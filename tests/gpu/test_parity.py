"""The Triton kernels against the reference loop in float64: on a GPU, or with TRITON_INTERPRET=1 on the host."""

import multiprocessing
import os

import pytest
import torch
from torch.utils._pytree import tree_map_only

from recurra.kernels import reference
from recurra.kernels.arguments import Layer
from recurra.kernels.cells import CELLS

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
if not INTERPRETED and not torch.cuda.is_available():
    pytest.skip("needs a GPU; test_without_gpu.py runs these in Triton's interpreter", allow_module_level=True)
pytest.importorskip("triton")

from recurra.kernels.gpu import launch  # noqa: E402
from recurra.kernels.gpu import layer as kernels  # noqa: E402

DEVICE = "cpu" if INTERPRETED else "cuda"
# Of the error's norm over the reference's.
TOLERANCES = {"exact": 2e-5, "tf32": 4e-3, "float16": 4e-3, "bfloat16": 3e-2}
on_gpu = pytest.mark.skipif(INTERPRETED, reason="needs a GPU")
in_interpreter = pytest.mark.skipif(not INTERPRETED, reason="needs Triton's interpreter")


@pytest.fixture(autouse=True)
def poisoned_memory(monkeypatch):
    """Whatever the kernels leave unwritten, or read before writing, shows as NaN."""
    new_empty = torch.Tensor.new_empty

    def poisoned(*args, **options):
        tensor = new_empty(*args, **options)
        return tensor.fill_(torch.nan) if tensor.is_floating_point() else tensor

    monkeypatch.setattr(torch.Tensor, "new_empty", poisoned)


@pytest.fixture
def precision(request, monkeypatch):
    name = getattr(request, "param", "exact")
    monkeypatch.setattr(torch.backends.cudnn.rnn, "fp32_precision", "ieee" if name == "exact" else "tf32")
    return name


def make_layer(cell, batch, steps, features, hidden, precision, *, bare=False):
    """Both directions with every option and NaN in the padding or, if `bare`, one time-major direction with none."""
    torch.manual_seed(0)
    dtype, directions, height = getattr(torch, precision, torch.float32), 1 if bare else 2, CELLS[cell].terms * hidden

    def random(*shape):
        return torch.randn(shape).to(DEVICE, dtype)

    shapes = [(height, features), (height, hidden), (height,), (height,)][: 2 if bare else 4] * directions
    weights = [random(*shape) * 0.6 / max(hidden, features) ** 0.5 for shape in shapes]
    if bare:
        return Layer(random(steps, batch, features), weights, None, None, None, None, cell, False, False)
    lengths = torch.randint(0, steps, (batch,)).to(DEVICE)
    lengths[:2] = torch.tensor([steps, 0])[:batch]
    x = random(batch, steps, features)
    x[torch.arange(steps, device=DEVICE) >= lengths[:, None]] = torch.nan
    h, c, mask = (random(directions, batch, hidden) for _ in range(3))
    return Layer(x, weights, h, c if cell == "lstm" else None, lengths, (mask > -1).to(dtype) * 1.25, cell, True, True)


def run_kernels(layer, d_results):
    *results, saved = kernels.forward(layer, True)
    return [*results, *kernels.backward(layer, saved, *(*d_results, None)[:3], True)]


def run_reference(layer, d_results):
    x, h, c, mask, *weights = (
        None if tensor is None else tensor.double().requires_grad_()
        for tensor in (layer.x, layer.h, layer.c, layer.mask, *layer.weights)
    )
    results = reference.run(layer._replace(x=x, weights=weights, h=h, c=c, mask=mask))
    loss = sum((result * d).sum() for result, d in zip(results, d_results, strict=True) if d is not None)
    return [*results, *torch.autograd.grad(loss, [tensor for tensor in (x, h, c, *weights) if tensor is not None])]


def random_gradients(layer):
    shapes = [layer.output_shape, *[layer.state_shape] * CELLS[layer.cell].states]
    return [torch.randn(shape).to(layer.x) for shape in shapes]


def assert_near(actual, expected, precision):
    errors = [float((a - e.detach()).norm() / e.detach().norm()) for a, e in zip(actual, expected, strict=True)]
    assert all(error < TOLERANCES[precision] for error in errors), errors


def assert_parity(layer, precision, d_results=None):
    d_results = d_results or random_gradients(layer)
    assert_near(run_kernels(layer, d_results), run_reference(layer, d_results), precision)


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("bare", [False, True])
def test_a_layer_that_one_program_holds(cell, bare, precision):
    assert_parity(make_layer(cell, 9, 4, 5, 13, precision, bare=bare), precision)


@pytest.mark.parametrize(("hidden", "precision"), [(70, "exact"), (129, "tf32")], indirect=["precision"])
def test_a_layer_split_among_programs(hidden, precision):
    assert_parity(make_layer("rnn_tanh", 3, 4, 7, hidden, precision, bare=True), precision)


def launch_cooperatively(monkeypatch, launcher):
    """Give the interpreter three processors, and `launcher(run, programs, arguments)` for a cooperative launch."""
    from triton.runtime.interpreter import InterpretedFunction

    plain, card = InterpretedFunction.run, launch.card_of(torch.device("cpu"))._replace(processors=3)

    def run(self, *arguments, grid, **options):
        if options.get("launch_cooperative_grid"):
            return launcher(lambda: plain(self, *arguments, grid=(1,), **options), grid[0], arguments)
        return plain(self, *arguments, grid=grid, **options)

    monkeypatch.setattr(InterpretedFunction, "run", run)
    monkeypatch.setattr(launch, "card_of", lambda device: card)
    monkeypatch.setattr(launch, "_crowded", set())


@in_interpreter
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_programs_that_run_side_by_side_wait_for_each_other(precision, monkeypatch):
    from triton.runtime.interpreter import interpreter_builder

    def as_program(index, run):
        interpreter_builder.set_grid_idx = lambda *_: setattr(interpreter_builder, "grid_idx", (index, 0, 0))
        run()

    def a_process_each(run, programs, arguments):
        tree_map_only(torch.Tensor, torch.Tensor.share_memory_, arguments)
        fork = multiprocessing.get_context("fork")
        processes = [fork.Process(target=as_program, args=(index, run), daemon=True) for index in range(programs)]
        for process in processes:
            process.start()
        for process in processes:
            process.join(60)
        assert [process.exitcode for process in processes] == [0] * programs

    launch_cooperatively(monkeypatch, a_process_each)
    assert_parity(make_layer("gru", 3, 5, 7, 33, precision), precision)


@in_interpreter
def test_a_refused_launch_runs_a_step_a_launch(precision, monkeypatch):
    def refuse(run, programs, arguments):
        raise RuntimeError("Triton Error [CUDA]: too many blocks in cooperative launch")

    launch_cooperatively(monkeypatch, refuse)
    assert_parity(make_layer("lstm", 3, 3, 7, 35, precision), precision)
    assert launch._crowded


def test_float16():
    assert_parity(make_layer("gru", 3, 3, 70, 16, "float16"), "float16")


@pytest.mark.parametrize("given", [0, 1, 2])
def test_a_gradient_for_only_one_result(given, precision):
    layer = make_layer("lstm", 3, 3, 4, 8, precision)
    assert_parity(layer, precision, [d if index == given else None for index, d in enumerate(random_gradients(layer))])


def test_time_major_rows_with_lengths(precision):
    layer = make_layer("gru", 3, 5, 4, 8, precision)
    assert_parity(layer._replace(x=layer.x.transpose(0, 1), batch_first=False), precision)


def test_the_tolerance_catches_a_length_off_by_one(precision):
    layer = make_layer("gru", 3, 4, 4, 8, precision)
    shorter = layer._replace(lengths=(layer.lengths - 1).clamp(min=0))
    with pytest.raises(AssertionError):
        assert_near(kernels.forward(shorter, False), reference.run(layer), "bfloat16")


@pytest.mark.parametrize(("cell", "hidden"), [("rnn_relu", 8), ("rnn_tanh", 130)])
@pytest.mark.parametrize("precision", ["tf32"], indirect=True)
def test_a_nan_or_an_impossible_length_spoils_only_its_row(cell, hidden, precision):
    layer = make_layer(cell, 4, 2, 4, hidden, precision, bare=True)
    layer.x[0, 0, 0] = torch.nan
    _, h = kernels.forward(layer._replace(lengths=torch.tensor([2, 3, -1, 2], device=DEVICE)), False)
    assert h[0, :3].isnan().all()
    assert h[0, 3].isfinite().all()


@on_gpu
@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn_tanh"])
@pytest.mark.parametrize("precision", ["tf32", "float16", "bfloat16"], indirect=True)
@pytest.mark.parametrize(
    "shape", [(37, 50, 19, 45), (64, 140, 64, 128), (300, 20, 130, 512), (5, 9, 33, 1100)], ids=str
)
def test_real_sizes(cell, precision, shape):
    assert_parity(make_layer(cell, *shape, precision), precision)


@on_gpu
@pytest.mark.parametrize("hidden", [16, 128])
def test_saturated_gates_over_many_steps(hidden, precision):
    layer = make_layer("lstm", 2, 2000, 8, hidden, precision)
    layer.weights[2][hidden : 2 * hidden] = 10
    assert_near(kernels.forward(layer, False), reference.run(layer), "tf32")


@on_gpu
@pytest.mark.parametrize("precision", ["tf32"], indirect=True)
def test_streams_that_compete_for_the_card_repeat_one_result(precision):
    layer = make_layer("lstm", 64, 140, 64, 512, precision)
    d_results = random_gradients(layer)
    expected, runs = run_kernels(layer, d_results), []
    torch.cuda.synchronize()
    for stream in [torch.cuda.Stream() for _ in range(4)] * 5:
        with torch.cuda.stream(stream):
            runs.append(run_kernels(layer, d_results))
    torch.cuda.synchronize()
    assert all(all(map(torch.equal, run, expected)) for run in runs)


@on_gpu
@pytest.mark.parametrize("precision", ["tf32"], indirect=True)
def test_more_programs_than_the_card_can_hold_run_a_step_a_launch(precision, monkeypatch):
    layer = make_layer("lstm", 300, 20, 130, 512, precision)
    overstated = launch.card_of(layer.x.device)._replace(processors=100_000)
    monkeypatch.setattr(launch, "card_of", lambda device: overstated)
    monkeypatch.setattr(launch, "_crowded", set())
    assert_parity(layer, precision)
    assert launch._crowded
