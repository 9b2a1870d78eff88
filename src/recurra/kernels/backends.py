"""Which code runs a layer."""

import os
import shutil
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor

from recurra.errors import SettingsError
from recurra.kernels.eager import is_untransformed

# A fused back end runs behind the custom op, which finds it by the tensors' device.
FUSED = {"numba": ("cpu", (torch.float32,)), "triton": ("cuda", (torch.float32, torch.bfloat16, torch.float16))}
BACKENDS = (*FUSED, "torch", "reference")


def _missing_for_triton() -> str:
    if torch.version.cuda is None or find_spec("triton") is None:
        return "a machine without CUDA and Triton"
    # Triton builds a small C module to launch its kernels.
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    headers = Path(sysconfig.get_path("include", "posix_prefix" if os.name == "posix" else "nt"), "Python.h")
    return "" if compiler and headers.exists() else "a machine without a C compiler and Python's headers"


# Looked up now, because `torch.compile` cannot trace the search.
_MISSING_FOR_TRITON = _missing_for_triton()


def prefers_triton() -> bool:
    """Whether `auto` means the Triton kernels on CUDA. They have not run on a GPU, so they must be asked for."""
    name = os.environ.get("RECURRA_CUDA_BACKEND", "torch")
    if name not in ("torch", "triton"):
        raise SettingsError(f"RECURRA_CUDA_BACKEND must be torch or triton. Got {name!r}.")
    return name == "triton"


def choose_backend(asked: str, x: Tensor, *, projected: bool, masked: bool) -> str:
    """Resolve `auto`, or confirm that the back end asked for can serve."""
    if asked == "auto":
        # torch's own layers are worth their packing only where they mean cuDNN.
        names = ["numba"] if not x.is_cuda else ["triton", "torch"] if prefers_triton() else ["torch"]
        for name in names:
            if not _obstacle(name, x, projected, masked):
                return name
        return "reference"
    if asked not in BACKENDS:
        raise ValueError(f"Unknown backend {asked!r}. Choose one of: auto, {', '.join(BACKENDS)}.")
    if obstacle := _obstacle(asked, x, projected, masked):
        raise RuntimeError(f"The {asked} backend does not take {obstacle}. Use backend='auto'.")
    return asked


def _obstacle(name: str, x: Tensor, projected: bool, masked: bool) -> str:
    if name not in FUSED:
        return "recurrent dropout" if name == "torch" and masked else ""
    device, dtypes = FUSED[name]
    if x.device.type != device or x.dtype not in dtypes:
        return f"{x.dtype} on {x.device}"
    if not is_untransformed():
        return "torch.func transforms or forward-mode derivatives"
    if projected:
        return "proj_size"
    if name == "triton" and torch.cuda.get_device_properties(x.device).major < 8:
        return "a GPU older than compute capability 8.0"
    return _MISSING_FOR_TRITON if name == "triton" else ""
