"""Training and decoding tokens a second, beside the same models in plain PyTorch. The two take turns.

    python benchmarks/generation_speed.py SETS_DIR [--wide]

The peer uses padded `torch.nn` layers (a reverse direction is a second layer over flipped rows), logits for real tokens
only, fused AdamW, and a batched search that drops finished rows. It gets its batches ready-made. Each side is timed in
float32 and, where the processor has them, with bfloat16 products. `--wide` instead takes one step of the 1,024-wide GRU
at batch 64 and length 128, and prints the peak memory.
"""

import argparse
import itertools
import resource
from pathlib import Path

import numpy as np
import torch
from plain_generation import PlainModel
from timing import describe_machine, time_in_turn

from recurra.architecture import DecoderArchitecture, TextEncoderLayout
from recurra.batching import Encoded
from recurra.decoding.beam import Search
from recurra.decoding.repeats import PERIODS
from recurra.decoding.sampling import Sampler
from recurra.engines.pytorch import TorchEngine
from recurra.features.tokenizers import CharTokenizer, SubwordTokenizer, WordTokenizer
from recurra.features.written import blank_batch, encode_lines, teacher
from recurra.kernels import has_bfloat16_products
from recurra.networks.generative import GenerativeNetwork
from recurra.pipeline.generative.fitting import loss_of
from recurra.pipeline.generative.running_text import Windows
from recurra.training.batches import Shuffled
from recurra.training.optimizer import Optimizer

STEPS, WRITTEN = 4, 200


def sizes(cell, hidden, layers, width, vocabulary, encoder=None, attention=False):
    return DecoderArchitecture(
        cell=cell,
        hidden_size=hidden,
        layers=layers,
        embedding_size=width,
        attention=attention,
        dropout=0.2,
        recurrent_dropout=0.0,
        token_dropout=0.0,
        vocabulary=vocabulary,
        encoder=encoder,
    )


def lines(path, most):
    return [line.strip() for line in path.read_text(encoding="utf-8").splitlines()[:most]]


def cases(sets):
    """Each model's name, sizes and batches."""
    text = lines(sets / "shakespeare/train.txt", 5000)
    tokenizer = CharTokenizer.fit(text, 1000)
    windows = Windows(encode_lines(tokenizer, text).values, 32, 64, 0, 0)
    yield "Characters, LSTM 384", sizes("lstm", 384, 1, 96, len(tokenizer.pieces)), windows
    text = lines(sets / "ptb/train.txt", None)
    tokenizer = WordTokenizer.fit(text, 10_000, split_symbols=False)
    windows = Windows(encode_lines(tokenizer, text[:2000]).values, 32, 48, 0, 0)
    yield "10,000 words, LSTM 512", sizes("lstm", 512, 1, 256, len(tokenizer.pieces)), windows
    sides = [lines(sets / f"multi30k/train.{language}", 8000) for language in ("de", "en")]
    tokenizer = SubwordTokenizer.fit(sides[0] + sides[1], 6000)
    source, target = (encode_lines(tokenizer, side) for side in sides)
    data = Encoded({"source": source.with_values(source.values[:, None]), "teacher": teacher(target)})
    architecture = sizes("gru", 256, 2, 256, len(tokenizer.pieces), TextEncoderLayout(0, 1, True, "concat"), True)
    yield "Translation, 2 x GRU 256", architecture, Shuffled(data, 64, 0, torch.device("cpu"))(0)


def our_training(network, batches, low):
    optimizer, loss = (
        Optimizer(network, weight_decay=0.1, clip=1.0, own={}),
        loss_of(network, 0.1 * bool(network.encoder)),
    )
    steps = itertools.count()

    def run():
        network.train()
        carry = None
        for batch in batches:
            with torch.autocast("cpu", torch.bfloat16, enabled=low):
                total, count, carry = loss(batch, None if carry is None else carry.detach())
            total.backward()
            optimizer.step(next(steps), 1e-4, float(count))

    return run


def plain_training(model, batches, low):
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, weight_decay=0.1, fused=True)

    def run():
        model.train()
        state = None
        for batch in batches:
            with torch.autocast("cpu", torch.bfloat16, enabled=low):
                loss, state = model.loss(batch, state)
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimizer.step()

    return run


def decoders(network, model, batches):
    """Each way of writing: its tokens, our call and the peer's. Untrained, both write every row to its cap."""
    engine = TorchEngine(network.eval())
    model.eval()
    if network.encoder is None:
        sampler, only = Sampler(1.0, None, None, np.random.default_rng(0)), np.zeros((1, 1), np.int64)

        def sample():
            state, token = engine.start(blank_batch(1)), 0
            for _ in range(WRITTEN):
                outputs, state = engine.step({"tokens": only + token, "parents": only}, state)
                token = sampler.draw(outputs["log_probs"][0, 0])

        yield "sampling", WRITTEN, sample, lambda: model.sample(WRITTEN)
        return
    with torch.no_grad():
        network.embedding.bias[0] = model.bias[0] = -30
    sources = [{name: batch[name] for name in ("source", "source.lengths")} for batch in batches[:2]]
    tokens = sum(int(batch["source.lengths"].sum()) + len(batch["source"]) for batch in sources)
    for beam in (1, 5):

        def ours(beam=beam):
            for batch in sources:
                arrays = {name: tensor.numpy() for name, tensor in batch.items()}
                caps = arrays["source.lengths"]
                Search(beam=beam, length_penalty=1).run(engine, arrays, caps, np.tile(PERIODS, (len(caps), 1)))

        yield f"beam {beam}", tokens, ours, lambda beam=beam: [model.search(batch, beam) for batch in sources]


def wide_step():
    network = GenerativeNetwork(sizes("gru", 1024, 1, 256, 10_000, TextEncoderLayout(0, 1, True, "sum")))
    batch = network.example_batch(64, 128) | {
        name: torch.full((64,), 128) for name in ("teacher.lengths", "source.lengths")
    }
    our_training(network, [batch, batch], False)()
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path)
    parser.add_argument("--wide", action="store_true")
    arguments = parser.parse_args()
    if arguments.wide:
        return wide_step()
    print(describe_machine())
    precisions = {"float32": False, **({"bfloat16": True} if has_bfloat16_products() else {})}
    for name, architecture, epoch in cases(arguments.sets):
        network, model = GenerativeNetwork(architecture), PlainModel(architecture)
        batches = list(itertools.islice(epoch, STEPS))
        tokens = sum(int(batch["teacher.lengths"].sum()) for batch in batches)
        contenders = {f"Recurra {label}": our_training(network, batches, low) for label, low in precisions.items()}
        contenders |= {f"PyTorch {label}": plain_training(model, batches, low) for label, low in precisions.items()}
        report(f"{name}, training", tokens, time_in_turn(contenders, rounds=3))
        for way, written, ours, theirs in decoders(network, model, batches):
            report(f"{name}, {way}", written, time_in_turn({"Recurra": ours, "PyTorch": theirs}, rounds=3))


def report(name, tokens, seconds):
    ours, theirs = (min(time for key, time in seconds.items() if side in key) for side in ("Recurra", "PyTorch"))
    print(f"{name}:", *(f"{key} {tokens / time:,.0f};" for key, time in seconds.items()), f"{theirs / ours:.2f}x")


if __name__ == "__main__":
    main()
