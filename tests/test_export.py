"""Tracing takes seconds a graph, so each kind of model is exported once, and the kinds differ in their options too."""

import json
import logging
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import cache
from importlib.metadata import packages_distributions, requires
from types import SimpleNamespace
from unittest.mock import patch

import every_task
import numpy as np
import onnx
import pytest
import safetensors.numpy
from polars.testing import assert_frame_equal

import recurra
from recurra import ModelError, SettingsError, api, folder, limits
from recurra.cli import main
from recurra.engines.onnx_runtime import OnnxEngine, runtime
from recurra.exporting.checking import largest_difference

# Each kind's options, and the recurrent operators of its `forward`.
KINDS = {
    "text": ({}, ["GRU"]),
    "fields": ({"cell": "lstm", "pooling": "attention", "blend": False, "merge": "sum"}, ["LSTM"]),
    "sensors": ({"cell": "rnn", "pooling": "flatten", "max_length": 30}, ["RNN"]),
    "words": ({"cell": "lstm", "layers": 1}, ["GRU", "LSTM"]),
    "steps": ({"cell": "gru", "layers": 2, "bidirectional": False}, ["GRU", "GRU"]),
    "forecast": ({"cell": "gru"}, ["GRU", "GRU"]),
    "lines": ({"cell": "lstm"}, ["LSTM"]),
    "translate": ({"cell": "gru"}, ["GRU", "GRU"]),
    "caption": ({"cell": "rnn", "layers": 1}, ["RNN"]),
}


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    @cache
    def make(kind):
        home = tmp_path_factory.mktemp(kind)
        trained, data = every_task.train(kind, home, out=home / "model", **KINDS[kind][0])
        path = home / "배포 용"
        # With pytest's handlers on it, torch would format a record of everything that it traces.
        with patch.object(logging.getLogger("torch.__trace"), "handlers", []):
            main(["export", str(home / "model"), "--out", str(path)])
        return SimpleNamespace(home=home, trained=trained, data=data, path=path, exported=recurra.load(path))

    return make


@pytest.fixture
def copy(shipped, tmp_path):
    return shutil.copytree(shipped("text").path, tmp_path / "copy")


@pytest.fixture
def without_tracing(shipped, monkeypatch):
    """`export` writes the text model's graphs, whatever it is given."""
    contents = folder.read(shipped("text").path)
    monkeypatch.setattr("recurra.exporting.exported_contents", lambda model: contents)


def assert_close(found, expected):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected:
            assert_close(found[key], expected[key])
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair)
    elif isinstance(expected, float | np.ndarray):
        np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-5, strict=True)
    else:
        assert found == expected


@pytest.mark.parametrize("kind", KINDS)
def test_an_export_predicts_and_scores_like_the_trained_model(shipped, kind):
    it = shipped(kind)
    assert_frame_equal(it.exported.predict(it.data), it.trained.predict(it.data), abs_tol=1e-4)
    assert_close(it.exported.evaluate(it.data), it.trained.evaluate(it.data))


@pytest.mark.parametrize("lengths", [[1], [17, 4, 1], [0, 0]])
@pytest.mark.parametrize("kind", KINDS)
def test_no_size_is_baked_in_for_a_plain_onnx_runtime(shipped, kind, lengths):
    it = shipped(kind)
    example = it.trained.engine.network.example_batch(len(lengths), max(1, *lengths))
    batch = {name: np.array(lengths) if name.endswith(".lengths") else x.numpy() for name, x in example.items()}
    session = runtime.InferenceSession(it.path / "forward.onnx")
    expected = it.trained.engine.run(batch)
    found = session.run([f"output.{name}" for name in expected], {x.name: batch[x.name] for x in session.get_inputs()})
    assert_close(found, list(expected.values()))


@pytest.mark.parametrize("kind", KINDS)
def test_graphs_use_onnx_own_layers_and_share_one_file_of_weights(shipped, kind):
    it = shipped(kind)
    assert (it.path / folder.WEIGHTS).read_bytes() == (it.home / "model" / folder.WEIGHTS).read_bytes()
    for file in it.path.glob("*.onnx"):
        onnx.checker.check_model(file, full_check=True)
        assert b".py" not in file.read_bytes()
        graph = onnx.load(file, load_external_data=False).graph
        assert not {node.op_type for node in graph.node} & {"Loop", "Scan", "If"}
        inline = [onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer if not tensor.external_data]
        assert all(len(np.unique(array)) == 1 for array in inline if array.dtype.kind == "f")
        if file.stem == "forward":
            layers = [node for node in graph.node if node.op_type in ("RNN", "GRU", "LSTM")]
            assert [node.op_type for node in layers] == KINDS[kind][1]
            assert kind == "forecast" or all(node.input[4] for node in layers)  # sequence_lens


@pytest.mark.parametrize(("kind", "steps"), [("steps", [[0.5], [-1.0], [0.2]]), ("lines", ["the", " film", "\n"])])
def test_a_stream_goes_on_from_the_trained_models_state(shipped, kind, steps):
    it = shipped(kind)
    trained = it.trained.stream()
    trained.step(steps[0])
    exported = it.exported.stream(trained.save())
    assert_close([exported.step(x) for x in steps], [trained.step(x) for x in steps])
    assert_close(it.exported.stream().step(steps[0]), it.trained.stream().step(steps[0]))


def test_generation_and_beam_search_agree(shipped):
    it = shipped("lines")
    assert it.exported.generate("the", seed=1, length=30) == it.trained.generate("the", seed=1, length=30)
    it, texts = shipped("translate"), ["", "good", "the film was really really boring 오늘"]
    assert_frame_equal(*(model.predict(texts, n_best=3) for model in (it.exported, it.trained)), abs_tol=1e-4)


def test_a_float16_table_is_widened_only_where_it_is_read(shipped, tmp_path):
    trained = recurra.load(shipped("text").home / "model")
    for weight in trained.engine.network.parameters():
        weight.data = weight.data.half().float()
    exported, data = api.export(trained, tmp_path / "half"), shipped("text").data
    assert_frame_equal(exported.predict(data), trained.predict(data), abs_tol=1e-4)
    nodes = onnx.load(tmp_path / "half" / "forward.onnx").graph.node
    readers = {name: node.op_type for node in nodes for name in node.input}
    assert (readers["weight.embedding.weight"], readers["weight.head.weight"]) == ("Gather", "Cast")


def test_a_batch_without_linear_features_gets_no_linear_output(shipped):
    it = shipped("text")
    batch = {name: x.numpy() for name, x in it.trained.engine.network.example_batch(2, 3).items() if "text" in name}
    assert_close(it.exported.engine.run(batch), it.trained.engine.run(batch))


def test_the_self_check_notices_a_wrong_weight(shipped):
    it = shipped("steps")
    contents = folder.read(it.path)
    name = "recurrent.weight_hh_l1"
    wrong = replace(contents, weights={**contents.weights, name: contents.weights[name] * 1.1})
    with pytest.raises(ModelError, match="differs from the trained network"):
        largest_difference(it.trained.engine, OnnxEngine(wrong, it.path), streams=True)


def test_an_export_runs_on_what_its_requirements_list(shipped):
    """The command line, in a process where nothing of training can be imported."""
    it, absent = shipped("translate"), ["torch", "numba", "llvmlite", "sklearn", "scipy", "onnx", "onnxscript"]
    it.data.write_csv(it.home / "pairs.csv")
    code = f"""
import json, sys
sys.modules.update(dict.fromkeys({absent}))
from recurra.cli import main
main(["predict", {str(it.path)!r}, "pairs.csv", "--out", "out.xlsx"])
main(["evaluate", {str(it.path)!r}, "pairs.csv"])
for arguments in (["predict", "model", "--text", "good"], ["train", "classify", "pairs.csv"]):
    try:
        main(arguments)
    except SystemExit:
        pass
print(json.dumps([name for name in sys.modules if sys.modules[name]]))
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=it.home, capture_output=True, text=True, check=True)
    assert done.stderr.count("needs PyTorch, which is not installed") == 2
    owners = packages_distributions()
    used = {owner.lower() for name in json.loads(done.stdout.splitlines()[-1]) for owner in owners.get(name, ())}
    ours = {re.match(r"[\w-]+", line)[0] for line in requires("recurra")}
    listed = set(re.findall(r"^[\w-]+", (it.path / folder.REQUIREMENTS).read_text(), re.MULTILINE))
    assert {"onnxruntime", "polars", "sacrebleu"} <= used & listed
    assert used & ours <= listed | {"recurra"}
    assert not listed & {"torch", "numba", "recurra"}


def test_an_export_holds_no_hash_of_a_training_row(shipped):
    it = shipped("text")
    assert len(it.trained.task.seen)
    assert not len(safetensors.numpy.load_file(it.path / folder.FEATURES)["model.seen"])


def test_what_needs_torch_refuses_an_export(shipped, tmp_path):
    it = shipped("text")
    for attempt in (
        lambda: api.export(it.path, tmp_path / "again"),
        lambda: recurra.train("classify", it.data, init_from=it.path),
        lambda: it.exported.save(tmp_path / "saved"),
    ):
        with pytest.raises(ModelError, match="needs a trained model, and this is an export"):
            attempt()
    with pytest.raises(SettingsError, match="runs on the CPU"):
        recurra.load(it.path, device="cuda")
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("without_tracing")
def test_an_export_replaces_only_an_export(shipped, tmp_path):
    it, own = shipped("text"), tmp_path / "own"
    own.mkdir()
    (own / "requirements.txt").write_text("mine")
    for out, message in ((own, "not a Recurra model"), (it.home / "model", "which an export never replaces")):
        before = {file: file.read_bytes() for file in out.iterdir()}
        with pytest.raises(ModelError, match=message):
            api.export(it.trained, out, overwrite=True)
        assert {file: file.read_bytes() for file in out.iterdir()} == before

    older = shutil.copytree(shipped("lines").path, tmp_path / "older")
    with pytest.raises(ModelError, match="--overwrite"):
        api.export(it.trained, older)
    with pytest.raises(ModelError, match="only an export replaces"):
        it.trained.save(older, overwrite=True)
    with folder.claim(older, overwrite=True, export=True), pytest.raises(ModelError, match="Another run"):
        api.export(it.trained, older, overwrite=True)
    assert api.export(it.trained, older, overwrite=True).record["task"] == "classify"
    assert {file.name for file in older.iterdir()} == {file.name for file in it.path.iterdir()}


@pytest.mark.parametrize("damage", [lambda file: file.write_bytes(file.read_bytes()[:-9]), os.remove])
def test_a_damaged_graph_is_named(copy, damage):
    damage(copy / "forward.onnx")
    with pytest.raises(ModelError, match=r"forward\.onnx is damaged"):
        recurra.load(copy)


def forge(path, change):
    contents = folder.read(path)
    model = onnx.load_from_string(contents.graphs["forward"])
    change(model)
    with folder.claim(path, overwrite=True, export=True) as writer:
        writer.save(replace(contents, graphs={"forward": model.SerializeToString()}))


@pytest.mark.parametrize(
    ("node", "name"),
    [
        (onnx.helper.make_node("PyOp", [], ["x"], domain="ai.onnx.contrib"), "ai.onnx.contrib.PyOp"),
        (onnx.helper.make_node("Loop", [], ["x"], body=onnx.helper.make_graph([], "body", [], [])), "Loop"),
    ],
)
def test_a_graph_may_hold_only_plain_arithmetic(copy, node, name):
    forge(copy, lambda model: model.graph.node.append(node))
    with pytest.raises(ModelError, match=f"forward.onnx is damaged .it uses the operator '{name}'"):
        recurra.load(copy)


def test_a_graph_cannot_take_any_memory_that_it_likes(copy):
    def change(model):
        [output] = [node for node in model.graph.node if "output.network" in node.output]
        output.output[0] = "honest"
        model.graph.node.extend(
            [
                onnx.helper.make_node("Constant", [], ["size"], value_ints=[limits.GRAPH_MEMORY_BYTES // 4 + 1]),
                onnx.helper.make_node("ConstantOfShape", ["size"], ["vast"]),
                onnx.helper.make_node("ReduceSum", ["vast"], ["zero"]),
                onnx.helper.make_node("Add", ["honest", "zero"], ["output.network"]),
            ]
        )

    forge(copy, change)
    with pytest.raises(ModelError, match="Available memory"):
        recurra.load(copy).predict(["good"])


@pytest.mark.parametrize("as_node", [False, True])
@pytest.mark.parametrize("location", ["secret", "../secret", "../..{home}/secret", "{home}/secret", "link"])
def test_a_graph_cannot_read_a_file_outside_its_folder(copy, tmp_path, monkeypatch, location, as_node):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "secret").write_bytes(np.float32([7]).tobytes())
    (copy / "link").symlink_to(tmp_path / "secret")
    contents = folder.read(copy)
    model = onnx.load_from_string(contents.graphs["forward"])
    [bias] = [tensor for tensor in model.graph.initializer if tensor.name == "weight.head.bias"]
    del bias.external_data[:]
    bias.external_data.add(key="location", value=location.format(home=tmp_path))
    if as_node:
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [bias.name], value=bias))
        model.graph.initializer.remove(bias)
    contents.config["graphs"]["forward"]["weights"].remove("head.bias")
    with folder.claim(copy, overwrite=True, export=True) as writer:
        writer.save(replace(contents, graphs={"forward": model.SerializeToString()}))
    with pytest.raises(ModelError, match=r"cannot run .*forward\.onnx"):
        recurra.load(copy).predict(["good"])
