"""Three text classifiers from ids to logits: Recurra's own kernels beside ONNX Runtime, in turn, in float32.

    python benchmarks/inference.py SETS_DIR [--rows N]

SETS_DIR is what `prepare.py` wrote. The reviews of NSMC's test split become 8,000 subwords, off the clock, and are
batched by length. The weights are random, which does not change the speed. ONNX Runtime gets the same weights in its
own recurrent operators. Each side is credited with its best batch size and number of threads.
"""

import argparse
import io
import statistics
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl
import sentencepiece
import torch
from onnx import TensorProto, helper, numpy_helper
from timing import TEXT_SHAPES, describe_machine, time_in_turn

from recurra.architecture import Architecture
from recurra.batching import sorted_batches
from recurra.networks.whole import WholeNetwork
from recurra.sequences import Ragged

VOCABULARY, EMBEDDING, BATCH_SIZES, SINGLE_ROWS = 8000, 128, (64, 256), 1000
ONNX_GATES = {"lstm": [0, 3, 1, 2], "gru": [1, 0, 2]}


def encode(sets, rows):
    def texts(split, count):
        frame = pl.read_csv(sets / "nsmc" / f"{split}.tsv", separator="\t", n_rows=count)
        return frame["document"].drop_nulls().to_list()

    model = io.BytesIO()
    options = {"vocab_size": VOCABULARY, "model_type": "bpe", "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts("train", 20_000)), model_writer=model, **options
    )
    encoded = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).encode(texts("test", rows))
    return Ragged.from_rows([np.array(ids, np.int32) for ids in encoded if ids])


def build_network(shape):
    architecture = Architecture(
        cell=shape.cell,
        hidden_size=shape.hidden,
        layers=1,
        embedding_size=EMBEDDING,
        bidirectional=shape.bidirectional,
        merge="concat",
        pooling=shape.pooling,
        max_length=None,
        **dict.fromkeys(["dropout", "recurrent_dropout", "token_dropout", "ngram_dropout"], 0.0),
        texts=1,
        table_size=VOCABULARY,
        frames=[],
        field_width=0,
        linear_width=0,
        output_width=1,
    )
    return WholeNetwork(architecture, embedding_std=1.0).eval()


def onnx_model(shape, network):
    """Its inputs are time-major ids and, for max pooling, a large negative number at the padding."""
    layer, order = network.readers[0].recurrent, ONNX_GATES[shape.cell]
    w, r, b_w, b_r = (
        torch.stack([weights[at].unflatten(0, (len(order), -1))[order].flatten(0, 1) for weights in layer.all_weights])
        for at in range(4)
    )
    constants = {"table": network.embedding.weight, "w": w, "r": r, "b": torch.cat([b_w, b_r], dim=1)}
    constants |= {"head": network.head.weight, "bias": network.head.bias}
    constants["flat"] = torch.tensor([-1, network.head.in_features])
    options = {"hidden_size": shape.hidden, "direction": "bidirectional" if shape.bidirectional else "forward"}
    options |= {"linear_before_reset": 1} if shape.cell == "gru" else {}
    inputs = [("ids", TensorProto.INT32, ["time", "batch"]), ("lengths", TensorProto.INT32, ["batch"])]
    node, peaks = helper.make_node, shape.pooling == "max"
    nodes = [
        node("Gather", ["table", "ids"], ["x"]),
        node(shape.cell.upper(), ["x", "w", "r", "b", "lengths"], ["y"] if peaks else ["", "pooled"], **options),
    ]
    if peaks:
        inputs.append(("padding", TensorProto.FLOAT, ["time", 1, "batch", 1]))
        nodes.append(node("Add", ["y", "padding"], ["masked"]))
        nodes.append(node("ReduceMax", ["masked"], ["peaks"], axes=[0], keepdims=0))
        nodes.append(node("Transpose", ["peaks"], ["pooled"], perm=[1, 0, 2]))
    nodes.append(node("Reshape", ["pooled", "flat"], ["vectors"]))
    nodes.append(node("Gemm", ["vectors", "head", "bias"], ["logits"], transB=1))
    graph = helper.make_graph(
        nodes,
        str(shape),
        [helper.make_tensor_value_info(*described) for described in inputs],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 1])],
        [numpy_helper.from_array(value.detach().numpy(), name) for name, value in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9).SerializeToString()


def onnx_inputs(shape, ids, lengths):
    inputs = {"ids": np.ascontiguousarray(ids.T), "lengths": lengths.astype(np.int32)}
    if shape.pooling == "max":
        real = np.arange(ids.shape[1])[:, None] < lengths
        inputs["padding"] = np.where(real, 0, -1e4).astype(np.float32)[:, None, :, None]
    return inputs


def seconds(shape, network, batches, threads):
    """Recurra's and ONNX Runtime's seconds for all of the batches."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    torch.set_num_threads(threads)
    ours = [{"text0": torch.from_numpy(ids[..., None]), "text0.lengths": torch.from_numpy(n)} for ids, n in batches]
    theirs = [onnx_inputs(shape, *batch) for batch in batches]

    def median(run, inputs):
        return time_in_turn({"": lambda: [run(batch) for batch in inputs]}, rounds=3, seconds=0.2)[""]

    # Each library's idle threads spin for a while, so one finishes all its rounds before the other starts.
    our_seconds = median(network, ours)
    run = partial(onnxruntime.InferenceSession(onnx_model(shape, network), options).run, None)
    np.testing.assert_allclose(network(ours[-1])["network"], run(theirs[-1])[0], atol=1e-4)
    return our_seconds, median(run, theirs)


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path)
    parser.add_argument("--rows", type=int, default=4096)
    arguments = parser.parse_args()
    encoded, thread_counts = encode(arguments.sets, arguments.rows), {1, torch.get_num_threads()}
    rows = np.arange(len(encoded))
    print(f"{describe_machine()}, ONNX Runtime {onnxruntime.__version__}; {encoded.lengths.mean():.1f} steps a row\n")
    print("| model | Recurra, rows/s | ONNX Runtime | ratio | one row: Recurra, µs | ONNX Runtime | ratio |")
    print("|---" * 7 + "|")
    ratios = []
    for shape in TEXT_SHAPES:
        network = build_network(shape)
        batchings = [[*map(encoded.pad, sorted_batches(encoded.lengths, rows, size))] for size in BATCH_SIZES]
        bulk = np.min([seconds(shape, network, batches, max(thread_counts)) for batches in batchings], axis=0)
        singles = [*map(encoded.pad, rows[:SINGLE_ROWS, None])]
        single = np.min([seconds(shape, network, singles, threads) for threads in thread_counts], axis=0)
        ratios.append((bulk[1] / bulk[0], single[1] / single[0]))
        speeds = [f"{len(rows) / taken:,.0f}" for taken in bulk]
        times = [f"{taken / len(singles) * 1e6:.1f}" for taken in single]
        cells = [str(shape), *speeds, f"{ratios[-1][0]:.2f}x", *times, f"{ratios[-1][1]:.2f}x"]
        print("|", " | ".join(cells), "|", flush=True)
    means = [f"{statistics.geometric_mean(column):.2f}x" for column in zip(*ratios, strict=True)]
    print(f"| geometric mean | | | {means[0]} | | | {means[1]} |")


if __name__ == "__main__":
    main()
