"""One whole training epoch on NSMC: Recurra beside tuned PyTorch and Keras on JAX, in turn, in one process.

    python benchmarks/epoch.py SETS_DIR [--rows N] [--model NAME]

SETS_DIR is what `prepare.py` wrote. All three train the same model on the same 8,000 subwords: embedding 128, batch 64,
Adam. Recurra's time is that of `recurra.train`'s epoch, with its batching and a small validation. The peers get their
batches sorted by length and padded beforehand, off the clock, and nobody's compile time counts. Each time is the
median of three epochs.
"""

import argparse
import os
import statistics
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import torch
from timing import TEXT_SHAPES, describe_machine, time_in_turn

import recurra
from recurra.batching import shuffled_batches
from recurra.features.corpus import normalize

os.environ["KERAS_BACKEND"] = "jax"
import keras

warnings.filterwarnings("ignore", ".*mask attached")  # Keras, once for each layer

VOCABULARY, EMBEDDING, BATCH, EPOCHS = 8000, 128, 64, 3
# JAX compiles once for each shape, so its batches are padded to these lengths.
BUCKETS = np.array([4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48, 64, 80, 112, 160, 512])


def train_recurra(shape, rows):
    return recurra.train(
        "classify",
        rows,
        valid=rows.head(BATCH).with_columns(pl.col("document") + " ."),
        input="document",
        recipe="plain",
        cell=shape.cell,
        hidden_size=shape.hidden,
        bidirectional=shape.bidirectional,
        pooling=shape.pooling,
        embedding_size=EMBEDDING,
        vocab_size=VOCABULARY,
        batch_size=BATCH,
        epochs=EPOCHS,
        device="cpu",
        quiet=True,
    )


class TunedTorch(torch.nn.Module):
    """Padded layers, which oneDNN fuses, with the reverse direction as a second layer over flipped rows."""

    def __init__(self, shape):
        super().__init__()
        layer = getattr(torch.nn, shape.cell.upper())
        self.embedding = torch.nn.Embedding(VOCABULARY, EMBEDDING, padding_idx=0)
        self.layers = torch.nn.ModuleList(layer(EMBEDDING, shape.hidden) for _ in range(1 + shape.bidirectional))
        self.head = torch.nn.Linear(shape.hidden * len(self.layers), 1)

    def forward(self, ids, flipped, lengths, padding):
        if len(self.layers) == 1:
            return self.head(self.layers[0](self.embedding(ids))[0][lengths - 1, torch.arange(len(lengths))])
        both = self.embedding(torch.stack([ids, flipped]))
        pooled = [(layer(x)[0] + padding).max(dim=0).values for layer, x in zip(self.layers, both, strict=True)]
        return self.head(torch.cat(pooled, dim=1))


def median_seconds(run, batches):
    return time_in_turn({"epoch": lambda: run(batches)}, rounds=EPOCHS, warmups=0)["epoch"]


def torch_epoch(shape, batches):
    prepared = []
    for ids, lengths, labels in batches:
        steps = np.arange(ids.shape[1])
        flipped = np.take_along_axis(ids, (lengths[:, None] - 1 - steps) % ids.shape[1], axis=1)
        padding = np.where(steps < lengths[:, None], 0, -1e4).astype(np.float32)
        arrays = ids.T, flipped.T, lengths, padding.T[..., None], labels[:, None]
        prepared.append([torch.from_numpy(np.ascontiguousarray(array)) for array in arrays])
    network = TunedTorch(shape)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)

    def run(part):
        for *inputs, labels in part:
            optimizer.zero_grad()
            torch.nn.functional.binary_cross_entropy_with_logits(network(*inputs), labels).backward()
            optimizer.step()

    run(prepared[:20])
    return median_seconds(run, prepared)


def keras_epoch(shape, batches):
    prepared = []
    for ids, _, labels in batches:
        width = BUCKETS[np.searchsorted(BUCKETS, ids.shape[1])]
        prepared.append((np.pad(ids, ((0, 0), (0, width - ids.shape[1]))), labels))
    layer = getattr(keras.layers, shape.cell.upper())(shape.hidden, return_sequences=shape.bidirectional)
    reader = [keras.layers.Bidirectional(layer), keras.layers.GlobalMaxPooling1D()] if shape.bidirectional else [layer]
    embedding = keras.layers.Embedding(VOCABULARY, EMBEDDING, mask_zero=True)
    model = keras.Sequential([keras.Input((None,), dtype="int32"), embedding, *reader, keras.layers.Dense(1)])
    model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True), jit_compile=True)

    def run(part):
        model.fit((batch for batch in part), steps_per_epoch=len(part), shuffle=False, verbose=0)

    run(list({ids.shape: (ids, labels) for ids, labels in prepared}.values()))
    return median_seconds(run, prepared)


def peer_batches(model, rows):
    encoded = model.task.inputs.text.encode([normalize(text or "") for text in rows["document"]])
    labels = rows["label"].to_numpy().astype(np.float32)
    batches = []
    for members in shuffled_batches(encoded.lengths, np.arange(len(rows)), BATCH, np.random.default_rng(0)):
        ids, lengths = encoded.pad(members)
        batches.append((ids[..., 0], np.maximum(lengths, 1), labels[members]))
    return batches


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path)
    parser.add_argument("--rows", type=int, help="use the first rows only")
    parser.add_argument("--model", choices=[str(shape) for shape in TEXT_SHAPES], help="time one model only")
    arguments = parser.parse_args()
    rows = pl.read_csv(arguments.sets / "nsmc" / "train.tsv", separator="\t", n_rows=arguments.rows)
    print(f"{describe_machine()}, Keras {keras.__version__}; {len(rows):,} rows\n")
    print("| model | Recurra, rows/s | tuned PyTorch | Keras on JAX | Recurra over the faster |\n|---|---|---|---|---|")
    ratios = []
    for shape in [shape for shape in TEXT_SHAPES if arguments.model in (None, str(shape))]:
        model = train_recurra(shape, rows)
        batches = peer_batches(model, rows)
        ours = np.median(np.diff([0.0, *(record["seconds"] for record in model.history)]))
        seconds = [ours, torch_epoch(shape, batches), keras_epoch(shape, batches)]
        ratios.append(min(seconds[1:]) / seconds[0])
        speeds = " | ".join(f"{len(rows) / taken:,.0f}" for taken in seconds)
        print(f"| {shape} | {speeds} | {ratios[-1]:.2f}x |", flush=True)
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()
