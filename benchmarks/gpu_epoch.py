"""Whole training epochs on a GPU: Recurra's trainer beside the same network on `torch.nn`'s recurrent layers.

    python benchmarks/gpu_epoch.py DATA_DIR [--rows N] [--precision bfloat16]

DATA_DIR is what `prepare.py` reads. Both sides get the same subwords, batches and precision. The peer is tuned: its
batches are on the GPU beforehand, its lengths are on the host, its Adam is fused, and it never reads a loss. It runs
both packed and padded, and the faster counts. Recurra's time includes its batching. Nobody's compile time counts.
"""

import argparse
import copy
import csv
import io
import lzma
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sentencepiece
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from recurra.architecture import Architecture
from recurra.batching import Encoded
from recurra.networks.losses import summed_loss
from recurra.networks.whole import WholeNetwork
from recurra.nn.layers import Recurrent
from recurra.notes import quietly
from recurra.sequences import Ragged
from recurra.training.batches import Shuffled
from recurra.training.interruption import Interruption
from recurra.training.trainer import Regimen, Trainer

VOCABULARY, BATCH, RATE = 8000, 64, 1e-3
NO_DROPOUT = {"dropout": 0.0, "recurrent_dropout": 0.0, "token_dropout": 0.0, "ngram_dropout": 0.0}


class Case(NamedTuple):
    name: str
    data: Encoded
    network: torch.nn.Module
    loss: Callable  # (network, batch) -> total, count


def read_lines(path: Path) -> list[str]:
    with lzma.open(path, "rt", encoding="utf-8") as file:
        return list(file)


def subwords(texts: list[str]) -> Ragged:
    model = io.BytesIO()
    options = {"model_type": "bpe", "vocab_size": VOCABULARY, "hard_vocab_limit": False, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(texts), model_writer=model, **options)
    rows = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).encode(texts)
    return Ragged.from_rows([np.array(row or [1], np.int32)[:, None] for row in rows])


def nsmc(folder: Path, count: int | None) -> Iterator[Case]:
    lines = read_lines(folder / "text/nsmc/ratings_train.txt.xz")
    _, texts, labels = zip(*list(csv.reader(lines, delimiter="\t"))[1:][:count], strict=True)
    truth = np.array(labels, np.float32)[:, None]
    data = Encoded({"text0": subwords(list(texts)), "label": truth, "weights": np.ones(len(truth), np.float32)})

    def loss(network, batch):
        return summed_loss("binary", network(batch)["network"], batch["label"], batch["weights"]), len(batch["label"])

    for cell, hidden, both in (("lstm", 32, False), ("lstm", 128, True), ("gru", 128, True)):
        sizes = {"layers": 1, "embedding_size": 128, "texts": 1, "table_size": VOCABULARY, "output_width": 1}
        absent = {"max_length": None, "frames": [], "field_width": 0, "linear_width": 1, **NO_DROPOUT}
        reading = {"bidirectional": both, "merge": "concat", "pooling": "max" if both else "last"}
        architecture = Architecture(cell=cell, hidden_size=hidden, **reading, **sizes, **absent)
        yield Case(f"NSMC, {architecture.name}", data, WholeNetwork(architecture, 0.1), loss)


class Packed(torch.nn.Module):
    """A `torch.nn` layer behind the interface of one of Recurra's."""

    def __init__(self, layer: Recurrent, on_host: dict) -> None:
        super().__init__()
        self.on_host, self.bidirectional = on_host, layer.bidirectional
        self.layer = getattr(torch.nn, layer.mode)(
            layer.input_size, layer.hidden_size, batch_first=True, bidirectional=layer.bidirectional
        )
        self.layer.load_state_dict(layer.state_dict())

    def forward(self, x, state=None, lengths=None):
        # The rows of a batch come longest first, so packing need not sort them.
        output, state = self.layer(pack_padded_sequence(x, self.on_host[id(lengths)], True), state)
        return pad_packed_sequence(output, True)[0], state


class Padded(torch.nn.Module):
    """The same without packing: the reverse direction is a second layer over flipped rows."""

    def __init__(self, layer: Recurrent, on_host: dict) -> None:
        super().__init__()
        self.bidirectional, self.layers = layer.bidirectional, torch.nn.ModuleList()
        for suffix in ("", "_reverse")[: 1 + layer.bidirectional]:
            one = getattr(torch.nn, layer.mode)(layer.input_size, layer.hidden_size, batch_first=True)
            one.load_state_dict({name: layer.state_dict()[name + suffix] for name in one.state_dict()})
            self.layers.append(one)

    def forward(self, x, state=None, lengths=None):
        output, last = self.layers[0](x, state)[0], (lengths - 1)[:, None, None]
        if not self.bidirectional:
            return output, output.take_along_dim(last, 1).transpose(0, 1)
        flip = (last - torch.arange(x.shape[1], device=x.device)[:, None]) % x.shape[1]
        reverse = self.layers[1](x.take_along_dim(flip, 1))[0].take_along_dim(flip, 1)
        return torch.cat([output, reverse], 2), None


def peer_epoch(case: Case, stand_in: type, options: argparse.Namespace) -> tuple[float, float]:
    """Seconds and mean loss."""
    network, on_host, batches = copy.deepcopy(case.network), {}, []
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, Recurrent):
                setattr(parent, name, stand_in(layer, on_host))
        parent.sparse = False
    network.to(options.device)
    for batch in Shuffled(case.data, BATCH, 0, torch.device("cpu"))(0):
        batch = {name: tensor.flip(0) for name, tensor in batch.items()}
        batches.append({name: tensor.to(options.device) for name, tensor in batch.items()})
        on_host |= {id(batches[-1][name]): batch[name] for name in batch if name.endswith(".lengths")}
    optimizer = torch.optim.Adam(network.parameters(), RATE, fused=True)

    def step(batch):
        with torch.autocast(options.device.type, torch.bfloat16, enabled=options.precision == "bfloat16"):
            total, count = case.loss(network, batch)
        (mean := total / count).backward()
        optimizer.step()
        optimizer.zero_grad()
        return mean.detach()

    torch.stack([step(batch) for batch in batches[:20]]).mean().item()
    started = time.perf_counter()
    loss = torch.stack([step(batch) for batch in batches]).mean().item()
    return time.perf_counter() - started, loss


def recurra_epochs(case: Case, epochs: int, options: argparse.Namespace) -> list[dict]:
    network = copy.deepcopy(case.network).to(options.device)
    trainer = Trainer(
        module=network,
        batches=Shuffled(case.data, BATCH, 0, options.device),
        loss=lambda batch, carry: (*case.loss(network, batch), None),
        validate=None,
        regimen=Regimen(epochs=epochs, learning_rate=RATE, clip=0, constant_rate=True, precision=options.precision),
        interruption=Interruption(),
        replayable=True,
    )
    with quietly(True):
        return trainer.run().history


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, help="use the first rows only")
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--backend", choices=["triton", "torch"], default="triton")
    options = parser.parse_args()
    os.environ["RECURRA_CUDA_BACKEND"] = options.backend
    card = torch.cuda.get_device_name(options.device) if options.device.type == "cuda" else "No GPU"
    print(f"{card}, PyTorch {torch.__version__}, {options.precision}, batch {BATCH}. Seconds (mean loss):\n")
    print("| model | torch.nn packed | padded | Recurra, first epoch | ratio | second epoch | ratio |")
    print("|---" * 7 + "|")
    torch.manual_seed(0)
    for case in nsmc(options.data, options.rows):
        peers = [peer_epoch(case, stand_in, options) for stand_in in (Packed, Padded)]
        recurra_epochs(case._replace(data=case.data.take(np.arange(len(case.data) % BATCH + BATCH))), 1, options)
        first, second = recurra_epochs(case, 2, options)
        entries = [f"{seconds:.2f} ({loss:.3f})" for seconds, loss in peers]
        for seconds, loss in (first["seconds"], first["loss"]), (second["seconds"] - first["seconds"], second["loss"]):
            entries += [f"{seconds:.2f} ({loss:.3f})", f"{min(peers)[0] / seconds:.2f}x"]
        print("|", " | ".join([case.name, *entries]), "|", flush=True)


if __name__ == "__main__":
    main()
