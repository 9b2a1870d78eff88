"""Every target's tile gives the right answer. LLVM splits or joins vectors that this processor does not have."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core.codegen import get_host_cpu_features

from recurra.kernels.cpu.target import ARCHITECTURE, detect


def check_in_new_process(cell: str, **variables: str) -> subprocess.CompletedProcess:
    command = [sys.executable, Path(__file__).with_name("parity.py"), cell]
    return subprocess.run(command, env={**os.environ, "RECURRA_SIMD": "", **variables}, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("architecture", "features", "name"),
    [
        ("x86_64", "+avx,+avx2,+avx512f,+fma", "avx512"),
        ("x86_64", "+avx,+avx2,-avx512f,+fma", "avx2"),
        ("x86_64", "-avx,-avx2,+sse2", "sse"),
        ("aarch64", "", "neon"),
    ],
)
def test_the_target_follows_the_processor(architecture, features, name):
    assert detect(architecture, features).name == name


@pytest.mark.parametrize(("target", "cell"), [("avx512", "lstm"), ("neon", "gru")])
def test_another_targets_tile(target, cell):
    result = check_in_new_process(cell, RECURRA_SIMD=target)
    assert result.stdout.strip() == target, result.stderr


@pytest.mark.skipif(ARCHITECTURE != "x86_64" or "+avx2" not in get_host_cpu_features(), reason="needs AVX2")
def test_numba_forced_to_avx2():
    result = check_in_new_process("lstm", NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx,+avx2,+fma")
    assert result.stdout.strip() == "avx2", result.stderr


def test_an_unknown_target_is_named():
    assert "RECURRA_SIMD is 'mmx'" in check_in_new_process("lstm", RECURRA_SIMD="mmx").stderr
