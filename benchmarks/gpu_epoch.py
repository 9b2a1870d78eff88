"""Whole training epochs on a GPU: Recurra's trainer beside the same network on `torch.nn`'s recurrent layers.

    python benchmarks/gpu_epoch.py DATA_DIR [--sets nsmc multi30k] [--rows N] [--precision bfloat16]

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
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sentencepiece
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from recurra.architecture import Architecture, DecoderArchitecture, TextEncoderLayout
from recurra.batching import Encoded
from recurra.networks.generative import GenerativeNetwork
from recurra.networks.losses import summed_loss
from recurra.networks.whole import WholeNetwork
from recurra.nn.embedding import StepEmbedding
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
    packed: Callable  # batch -> the lengths of what its first recurrent layer reads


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
        yield Case(
            f"NSMC, {architecture.name}", data, WholeNetwork(architecture, 0.1), loss, itemgetter("text0.lengths")
        )


def multi30k(folder: Path, count: int | None) -> Iterator[Case]:
    german, english = (read_lines(folder / f"text/multi30k/train.{side}.xz")[:count] for side in ("de", "en"))
    both, pairs = subwords(german + english), np.arange(len(german))
    shifted = [np.hstack([np.vstack([0, ids]), np.vstack([ids, 0])]) for ids in (both[len(pairs) + i] for i in pairs)]
    data = Encoded({"source": both.take(pairs), "teacher": Ragged.from_rows(shifted)})

    def loss(network, batch):
        return network.loss(batch, None, 0.1)[0], batch["teacher.lengths"].sum()

    sizes = {"hidden_size": 256, "layers": 2, "embedding_size": 256, "vocabulary": VOCABULARY}
    encoder, dropouts = TextEncoderLayout(0, 1, True, "concat"), ("dropout", "recurrent_dropout", "token_dropout")
    architecture = DecoderArchitecture(
        cell="gru", attention=True, encoder=encoder, **sizes, **dict.fromkeys(dropouts, 0)
    )
    network = GenerativeNetwork(architecture)
    yield Case(f"Multi30k, {architecture.name}", data, network, loss, lambda batch: batch["source.lengths"] + 1)


SETS = {"nsmc": nsmc, "multi30k": multi30k}


class Packed(torch.nn.Module):
    """A `torch.nn` stack behind the interface of one of Recurra's."""

    host_lengths: torch.Tensor  # of the batch at hand, whose rows come longest first, so that packing need not sort

    def __init__(self, ours: Recurrent) -> None:
        super().__init__()
        self.bidirectional = both = ours.bidirectional
        layer = getattr(torch.nn, ours.mode)
        self.stack = layer(ours.input_size, ours.hidden_size, ours.num_layers, batch_first=True, bidirectional=both)
        self.stack.load_state_dict(ours.state_dict())

    def forward(self, x, state=None, lengths=None):
        if state is not None:  # a decoder, whose padding does no harm
            return self.stack(x, state)
        output, state = self.stack(pack_padded_sequence(x, self.host_lengths, True))
        return pad_packed_sequence(output, True)[0], state


class Padded(torch.nn.Module):
    """The same without packing: the reverse direction is a second layer over flipped rows."""

    def __init__(self, ours: Recurrent) -> None:
        super().__init__()
        self.bidirectional, self.levels, weights = ours.bidirectional, torch.nn.ModuleList(), ours.state_dict()
        for level in range(ours.num_layers):
            self.levels.append(torch.nn.ModuleList())
            for suffix in [f"{level}", f"{level}_reverse"][: 1 + ours.bidirectional]:
                width = weights[f"weight_ih_l{suffix}"].shape[1]
                layer = getattr(torch.nn, ours.mode)(width, ours.hidden_size, batch_first=True)
                layer.load_state_dict({name: weights[name[:-1] + suffix] for name in layer.state_dict()})
                self.levels[-1].append(layer)

    def forward(self, x, state=None, lengths=None):
        if state is not None:
            return self.levels[0][0](x, state)
        last, ends = (lengths - 1)[:, None, None], []
        flip = (last - torch.arange(x.shape[1], device=x.device)[:, None]) % x.shape[1] if self.bidirectional else None
        for forward, *reverse in self.levels:
            outputs = [forward(x)[0], *(layer(along_time(x, flip))[0] for layer in reverse)]
            ends += [along_time(output, last)[:, 0] for output in outputs]
            x = torch.cat([outputs[0], along_time(outputs[1], flip)], 2) if reverse else outputs[0]
        return x, torch.stack(ends)


def along_time(x: torch.Tensor, steps: torch.Tensor) -> torch.Tensor:
    return x.gather(1, steps.expand(-1, -1, x.shape[2]))


def peer_epoch(case: Case, stand_in: type, options: argparse.Namespace) -> tuple[float, float]:
    """Seconds and mean loss."""
    network, batches = copy.deepcopy(case.network), []
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, Recurrent):
                setattr(parent, name, stand_in(layer))
        if isinstance(parent, StepEmbedding):
            parent.sparse = False
    network.to(options.device)
    for batch in Shuffled(case.data, BATCH, 0, torch.device("cpu"))(0):
        lengths, order = case.packed(batch).sort(descending=True)
        batches.append(({name: tensor[order].to(options.device) for name, tensor in batch.items()}, lengths))
    optimizer, start = torch.optim.Adam(network.parameters(), RATE, fused=True), copy.deepcopy(network.state_dict())

    def step(batch, lengths):
        Packed.host_lengths = lengths
        with torch.autocast(options.device.type, torch.bfloat16, enabled=options.precision == "bfloat16"):
            total, count = case.loss(network, batch)
        (mean := total / count).backward()
        optimizer.step()
        optimizer.zero_grad()
        return mean.detach()

    torch.stack([step(*batch) for batch in batches[:20]]).mean().item()
    network.load_state_dict(start)
    optimizer.state.clear()
    started = time.perf_counter()
    loss = torch.stack([step(*batch) for batch in batches]).mean().item()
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
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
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
    for case in (case for name in options.sets for case in SETS[name](options.data, options.rows)):
        peers = [peer_epoch(case, stand_in, options) for stand_in in (Packed, Padded)]
        # A full batch and one of the last one's size load the kernels.
        few = np.arange(len(case.data))[: BATCH + len(case.data) % BATCH]
        recurra_epochs(case._replace(data=case.data.take(few)), 1, options)
        first, second = recurra_epochs(case, 2, options)
        entries = [f"{seconds:.2f} ({loss:.3f})" for seconds, loss in peers]
        for seconds, loss in (first["seconds"], first["loss"]), (second["seconds"] - first["seconds"], second["loss"]):
            entries += [f"{seconds:.2f} ({loss:.3f})", f"{min(peers)[0] / seconds:.2f}x"]
        print("|", " | ".join([case.name, *entries]), "|", flush=True)


if __name__ == "__main__":
    main()
