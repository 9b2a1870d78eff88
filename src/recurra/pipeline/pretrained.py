"""A language model as the start of another task's network."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from recurra.architecture import DecoderArchitecture
from recurra.features.text import TextInput
from recurra.model import Model
from recurra.pipeline.choices import SIZES
from recurra.settings import Settings


@dataclass(frozen=True)
class Pretrained:
    text: TextInput
    architecture: DecoderArchitecture
    weights: dict[str, Tensor]

    @classmethod
    def of(cls, model: Model, settings: Settings) -> Self:
        fixed = (*SIZES, "tokens", "vocab_size", "tokenizer", "vectors", "recipe")
        settings.refuse(fixed, "with --init-from, whose model fixes it")
        assert model.task.text_input is not None
        weights = {name: torch.tensor(array).float() for name, array in model.engine.weights().items()}
        return cls(model.task.text_input, model.task.architecture, weights)

    @property
    def sizes(self) -> dict[str, Any]:
        return {name: getattr(self.architecture, name) for name in SIZES}

    def table(self) -> Tensor:
        """The tokens' vectors as the first layer knows them. Token 0 is now padding."""
        table = self.weights["embedding.weight"] * self.architecture.embedding_size**0.5
        table[0] = 0
        return table

    @torch.no_grad()
    def start(self, stack: torch.nn.RNNBase) -> None:
        """Copy the layers into a stack's forward direction. Inputs that they never had start with no effect."""
        for layer in range(stack.num_layers):
            for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"):
                learned = self.weights[f"decoder.layers.{layer}.{name}_l0"]
                getattr(stack, f"{name}_l{layer}").zero_()[..., : learned.shape[-1]] = learned
