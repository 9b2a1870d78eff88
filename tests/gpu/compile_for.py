"""Compile the kernels of some layers for a GPU that need not be there, and print what each kernel uses, as JSON.

python tests/gpu/compile_for.py CAPABILITY SHARED_BYTES CELL,HIDDEN,BATCH,DTYPE ...
"""

import json
import sys
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget

from recurra.kernels.arguments import Layer
from recurra.kernels.cells import CELLS
from recurra.kernels.gpu import launch, layer
from recurra.kernels.gpu.plan import Card


class AbsentDriver:
    def __init__(self, capability):
        self.capability = capability

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def compile_layer(card, cell, hidden, batch, dtype):
    """Run both passes on the host's tensors, with every launch cut short after its compilation."""
    kernels, run = [], triton.JITFunction.run

    def compile_only(self, *args, warmup, **options):
        kernels.append(run(self, *args, warmup=True, **options))

    height = CELLS[cell].terms * hidden
    weights = [torch.empty(shape, dtype=dtype) for shape in [(height, hidden)] * 2 + [(height,)] * 2] * 2
    x, mask = torch.empty(batch, 2, hidden, dtype=dtype), torch.empty(2, batch, hidden, dtype=dtype)
    arguments = Layer(x, weights, None, None, torch.full((batch,), 2), mask, cell, True, True)
    with (
        patch.object(triton.JITFunction, "run", compile_only),
        patch.object(launch, "card_of", lambda device: card),
        patch.object(layer, "card_of", lambda device: card),
    ):
        output, *_, saved = layer.forward(arguments, True)
        layer.backward(arguments, saved, output, None, None, True)
    return kernels


if __name__ == "__main__":
    capability, shared_bytes, *layers = sys.argv[1:]
    triton.runtime.driver.set_active(AbsentDriver(int(capability)))
    for text in layers:
        cell, hidden, batch, dtype = text.split(",")
        for kernel in compile_layer(Card(108, int(shared_bytes)), cell, int(hidden), int(batch), getattr(torch, dtype)):
            used = {"shared": kernel.metadata.shared, "tensor_cores": "mma" in kernel.asm["ptx"]}
            print(json.dumps({"layer": text, "kernel": kernel.name, **used}))
