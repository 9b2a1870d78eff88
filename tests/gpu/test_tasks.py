"""Every task, trained on a GPU."""

import numpy as np
import pytest
import torch

pytest.importorskip("polars")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

import every_task  # noqa: E402

import recurra  # noqa: E402


@pytest.mark.parametrize("backend", ["triton", "torch"])
@pytest.mark.parametrize("name", every_task.RUNS)
def test_a_model_from_a_gpu_scores_the_same_on_a_cpu(name, backend, tmp_path, monkeypatch):
    monkeypatch.setenv("RECURRA_CUDA_BACKEND", backend)
    model, data = every_task.train(name, tmp_path, out=tmp_path / "model", dropout=0.1, epochs=4)
    assert model.record["training"]["device"] == "cuda"
    assert model.history[-1]["loss"] < model.history[0]["loss"]
    scores = [recurra.load(tmp_path / "model", device=device).evaluate(data)["targets"] for device in ("cuda", "cpu")]
    for on_gpu, on_cpu in zip(*(by_target.values() for by_target in scores), strict=True):
        # Losses and errors move smoothly with rounding, where a decision may flip.
        smooth = [key for key in on_cpu["metrics"] if key in ("log_loss", "rmse", "mae", "perplexity")]
        found, expected = ([report["metrics"][key] for key in smooth] for report in (on_gpu, on_cpu))
        assert smooth
        np.testing.assert_allclose(found, expected, rtol=0.02, atol=1e-3)
