"""Two small problems for the trainer alone, which need no Polars."""

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from recurra import nn
from recurra.batching import Encoded
from recurra.sequences import Ragged
from recurra.training.batches import Shuffled
from recurra.training.interruption import Interruption
from recurra.training.trainer import Regimen, Trainer


class Reader(torch.nn.Module):
    def __init__(self, *, bidirectional, dropout=0.0, hidden=16):
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.StepEmbedding(20, 8, dropout=dropout)
        self.layer = nn.LSTM(8, hidden, batch_first=True, bidirectional=bidirectional, recurrent_dropout=dropout)
        self.pooling = nn.Pooling("max", hidden, bidirectional=bidirectional)
        self.head = torch.nn.Linear(self.pooling.output_size, 20)


def trainer(module, batches, loss, *, epochs=3, precision="float32", **options):
    regimen = Regimen(epochs=epochs, learning_rate=0.02, weight_decay=0.01, clip=0.5, precision=precision)
    parts = {"validate": None, "interruption": Interruption(), "replayable": True} | options
    return Trainer(module=module, batches=batches, loss=loss, regimen=regimen, **parts)


def sentences(rows=97):
    """Ragged rows whose label is their first token. In batches of 8, the last has one row."""
    random = np.random.default_rng(0)
    tokens = Ragged.from_rows([random.integers(1, 6, (random.integers(1, 14), 1)) for _ in range(rows)])
    return Encoded({"tokens": tokens, "label": tokens.values[tokens.offsets[:-1], 0]})


def classifier(device="cpu", *, dropout=0.0, hidden=16, rows=97, **options):
    module = Reader(bidirectional=True, dropout=dropout, hidden=hidden).to(device)

    def loss(batch, carry):
        lengths = batch["tokens.lengths"]
        pooled = module.pooling(module.layer(module.embedding(batch["tokens"]), lengths=lengths)[0], lengths)
        return cross_entropy(module.head(pooled), batch["label"], reduction="sum"), len(lengths), None

    return trainer(module, Shuffled(sentences(rows), 8, 0, torch.device(device)), loss, **options)


def language_model(device="cpu", **options):
    """Five streams with a carried state. The count is zero in one window, and for some streams in another."""
    module = Reader(bidirectional=False).to(device)
    streams = 1 + (torch.arange(49) * torch.arange(1, 6)[:, None]) % 19
    targets = streams[:, 1:].clone()
    targets[:, 12:18] = targets[1::2, 24:30] = -100
    windows = zip(streams[:, :-1].split(6, 1), targets.split(6, 1), strict=True)
    batches = [{"tokens": tokens, "next": wanted} for tokens, wanted in windows]

    def loss(batch, carry):
        output, carry = module.layer(module.embedding(batch["tokens"]), carry)
        total = cross_entropy(module.head(output).flatten(0, 1), batch["next"].flatten(), reduction="sum")
        return total, (batch["next"] >= 0).sum(), carry

    return trainer(module, lambda epoch: batches, loss, **options)


def outcome(trainer):
    """The weights, and each epoch's figures."""
    history = trainer.run().history
    figures = [[record[name] for name in ("step", "loss", "gradient_norm")] for record in history]
    return {name: weight.cpu() for name, weight in trainer.module.state_dict().items()} | {"log": torch.tensor(figures)}
