"""A kernel compiles once, says so, and compiles again when any kernel source changes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import recurra.kernels
import recurra.nn

PROBE = """
from recurra.kernels.compiling import compile_seconds
from recurra.kernels.cpu.jit import kernel

@kernel
def double(x):
    return 2 * x

print(double(2), double(2.5), compile_seconds() > 0)
"""
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="moves the user's cache folder the Linux way")


@pytest.fixture
def install(tmp_path):
    """A copy of the kernels where no cache can be written: a file has the cache folder's name, which stops root too."""
    source, package = Path(recurra.kernels.__file__).parent, tmp_path / "recurra"
    shutil.copytree(source, package / "kernels", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("errors.py", "notes.py"):
        shutil.copy(source.parent / name, package)
    (package / "__init__.py").touch()
    (tmp_path / "probe.py").write_text(PROBE)
    (tmp_path / "__pycache__").touch()
    return tmp_path


def compiles(install: Path, cache: Path) -> bool:
    variables = {**os.environ, "NUMBA_CACHE_DIR": "", "XDG_CACHE_HOME": str(cache)}
    result = subprocess.run([sys.executable, install / "probe.py"], env=variables, capture_output=True, text=True)
    assert result.stdout.startswith("4 5.0"), result.stderr
    compiled = "True" in result.stdout
    assert result.stderr.count("Compiling kernels") == compiled
    return compiled


def test_a_read_only_install_caches_until_a_source_changes(install):
    cache, cells = install / "cache", install / "recurra/kernels/cells.py"
    assert compiles(install, cache)
    assert not compiles(install, cache)
    cells.write_text(cells.read_text() + "\n")
    assert compiles(install, cache)


def test_evaluation_on_cached_kernels_imports_no_compiler():
    probe = (
        "import sys, torch, recurra.engines.pytorch, recurra.nn\n"
        "torch.no_grad()(recurra.nn.GRU(2, 3).eval())(torch.ones(1, 2))\n"
        "print({'torch._dynamo', 'torch._inductor', 'sympy', 'scipy.linalg', 'triton'} & {*sys.modules})"
    )
    torch.no_grad()(recurra.nn.GRU(2, 3).eval())(torch.ones(1, 2))
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "set()\n"


def test_kernels_run_with_nowhere_to_cache(install):
    assert compiles(install, cache=install / "__pycache__")
