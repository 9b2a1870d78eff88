import subprocess
import sys

import numpy as np
import torch

from recurra.engines.pytorch import TorchEngine
from recurra.nn import GRU


class Stepper(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = GRU(3, 5, batch_first=True)

    def forward(self, inputs):
        return {"y": self.layer(inputs["x"])[0]}

    def start(self, inputs):
        return {"h": torch.zeros(len(inputs["x"]), 5)}

    def step(self, inputs, state):
        y, h = self.layer(inputs["x"][:, None], state["h"][None])
        return {"y": y[:, 0]}, {"h": h[0]}


def test_steps_over_selected_rows_equal_whole_sequences():
    engine, x = TorchEngine(Stepper()), np.random.default_rng(0).normal(size=(2, 4, 3)).astype(np.float32)
    rows, state = np.array([1, 1, 0]), engine.start({"x": x})
    for step in range(3):
        _, state = engine.step({"x": x[:, step]}, state)
    last, _ = engine.step({"x": x[rows, 3]}, engine.select(state, rows))
    np.testing.assert_allclose(last["y"], engine.run({"x": x})["y"][rows, 3], atol=1e-6)


def test_prediction_needs_no_scikit_learn_scipy_or_torch_compiler(model_folder):
    # Numba itself looks whether SciPy is installed, so what counts is that both can be absent.
    code = (
        "import sys; sys.modules.update({'sklearn': None, 'scipy': None, 'torch._dynamo': None}); import recurra;"
        f"print(recurra.load({str(model_folder)!r}).predict(['great film'])['label_pred'][0])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "pos"
