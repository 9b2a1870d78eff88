"""Which code runs a layer."""

import torch
from torch import Tensor
from torch.autograd import forward_ad

# In order of preference. A fused back end runs behind the custom op, which finds it by the tensors' device.
FUSED = {"numba": ("cpu", (torch.float32,))}
BACKENDS = (*FUSED, "torch", "reference")


def choose_backend(asked: str, x: Tensor, *, projected: bool, masked: bool) -> str:
    """Resolve `auto`, or confirm that the back end asked for can serve."""
    if asked == "auto":
        # torch's own layers are worth their packing only where they mean cuDNN.
        for name in BACKENDS if x.is_cuda else FUSED:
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
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return "torch.func transforms or forward-mode derivatives"
    return "proj_size" if projected else ""
