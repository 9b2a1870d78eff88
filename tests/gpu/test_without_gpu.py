"""What can be known of the Triton kernels on any machine. Triton picks its mode on import, hence the subprocesses."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(find_spec("triton") is None, reason="Triton is not installed")

HERE = Path(__file__).parent


def python(*arguments, interpret):
    environment = {**os.environ, "TRITON_INTERPRET": str(int(interpret)), "OMP_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_kernels_match_the_reference_in_the_interpreter():
    pytest.importorskip("triton", minversion="3.9", reason="older interpreters fail on a loop with a run-time bound")
    assert " passed" in python("-m", "pytest", "-q", str(HERE / "test_parity.py"), interpret=True)


@pytest.mark.parametrize(
    ("capability", "shared_bytes", "layers"),
    [
        (80, 163 * 1024, ["lstm,128,64,float32", "rnn_relu,16,8,float16"]),
        (90, 227 * 1024, ["gru,128,128,float32", "lstm,32,64,bfloat16"]),
    ],
)
def test_the_kernels_compile_for_tensor_cores_and_fit(capability, shared_bytes, layers):
    printed = python(str(HERE / "compile_for.py"), str(capability), str(shared_bytes), *layers, interpret=False)
    kernels = [json.loads(line) for line in printed.splitlines()]
    for layer in layers:
        on_tensor_cores = {
            kernel["kernel"] for kernel in kernels if kernel["layer"] == layer and kernel["tensor_cores"]
        }
        assert {"forward_loop", "backward_loop"} <= on_tensor_cores
    assert max(kernel["shared"] for kernel in kernels) <= shared_bytes
