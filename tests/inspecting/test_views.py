"""The summary, the states and the word vectors."""

import numpy as np
import pytest
import torch
from every_task import RUNS

import recurra
from recurra.analysis import summary
from recurra.charts.graph import Box, _ranks_and_routes, _spread


class Pair(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(50, 8)
        self.reader = torch.nn.LSTM(8, 6, batch_first=True)
        self.head = torch.nn.Sequential(torch.nn.Linear(12, 8), torch.nn.Tanh())

    def forward(self, title, body):
        features = self.head(torch.cat([self.reader(self.embedding(ids))[0][:, -1] for ids in (title, body)], dim=1))
        return {"features": features, "word": features @ self.embedding.weight.T}


def wiring(found):
    return [(entry.name, [found.layers[source].name for source in entry.sources]) for entry in found.layers]


def test_ones_own_module_with_shared_layers_and_several_inputs_and_outputs():
    module = Pair()
    found = summary(module, torch.ones(2, 5).long(), body=torch.ones(2, 9).long(), depth=1)
    assert wiring(found) == [
        *(("title", []), ("body", [])),
        *(("embedding", ["title"]), ("reader", ["embedding"]), ("embedding", ["body"]), ("reader", ["embedding"])),
        *(("cat", ["reader", "reader"]), ("head", ["cat"]), ("embedding", []), ("matmul", ["head", "embedding"])),
        *(("features", ["head"]), ("word", ["matmul"])),
    ]
    assert {entry.name for entry in found.layers if entry.shared} == {"embedding", "reader"}
    assert (found.layers[5].shape, found.layers[5].parameters) == ([2, 9, 6], 4 * 6 * (8 + 6 + 2))
    assert found.parameters == sum(weight.numel() for weight in module.parameters())
    assert "head.1" in repr(summary(module, torch.ones(2, 5).long(), torch.ones(2, 9).long()))


@pytest.mark.parametrize("name", RUNS)
def test_every_weight_of_every_task_is_in_the_graph(trained, name):
    model, _ = trained(name)
    found = model.summary()
    assert found.parameters == sum(array.size for array in model.engine.weights().values())
    named = tuple(entry.name for entry in found.layers if entry.parameters)
    assert [path for path in model.engine.weights() if not path.startswith((*named, "linear."))] == []
    assert all(entry.sources for entry in found.layers if entry.role in ("recurrent", "output"))


def test_free_axes_are_named_and_a_notebook_shows_the_summary(model):
    [recurrent] = [entry for entry in model.summary().layers if entry.role == "recurrent"]
    assert (recurrent.kind, recurrent.shape) == ("BiGRU 16", ["batch", "steps", 32])
    assert all(part in model._repr_html_() for part in ("<table", "BiGRU 16", "<svg"))


def test_boxes_of_one_row_do_not_overlap():
    boxes = [
        Box(["input"], "input", []),
        *(Box(["x" * n], "layer", [0]) for n in (3, 30, 9)),
        Box(["+"], "join", [0, 1, 2, 3]),
    ]
    ranks, routes = _ranks_and_routes(boxes)
    widths = np.array([box.size[0] for box in boxes] + [0])
    places, row = _spread(ranks, routes, widths), np.flatnonzero(ranks == 1)
    row = row[np.argsort(places[row])]
    assert len(row) == 4
    assert (np.diff(places[row]) > (widths[row][1:] + widths[row][:-1]) / 2).all()


def test_states_are_the_layers_own_and_obey_the_cells_equations(reviews_file):
    model = recurra.train("classify", reviews_file, cell="lstm", hidden_size=4, epochs=1, refit=False, quiet=True)
    text, network = "the film was good", model.engine.network
    forward, reverse = model.states(text).layers
    assert forward.steps == [text[token.start : token.end] for token in model.tokenize(text)]
    ids = torch.from_numpy(model.task.text_input.encode([text]).values)[None]
    outputs = network.readers[0].recurrent(network.embedding(ids))[0][0].detach()
    np.testing.assert_allclose(np.hstack([forward.hidden, reverse.hidden]), outputs, atol=1e-5)
    np.testing.assert_allclose(reverse.gates["output"] * np.tanh(reverse.cell), reverse.hidden, atol=1e-6)
    assert list(forward.gates) == ["input", "forget", "output"]


@pytest.mark.parametrize("name", RUNS)
def test_every_task_names_each_step_of_its_states(trained, name):
    model, data = trained(name)
    layers = model.states(data[0] if name == "sensors" else data, row=1).layers
    assert [len(layer.steps) for layer in layers] == [len(layer.hidden) for layer in layers]


def test_words_of_one_sentiment_are_neighbours(model, reviews_file):
    nearest = model.neighbors("good", 2, among=reviews_file)
    assert set(nearest["token"]) <= {"great", "lovely", "좋았다", "최고"}
    table = model.similarity(["good", nearest["token"][0], "awful", "word"])
    assert table.columns == ["word_", "good", nearest["token"][0], "awful", "word"]
    assert table["good"][:2].to_list() == pytest.approx([1, nearest["similarity"][0]], abs=1e-5)
    assert table["good"][2] < 0


@pytest.mark.parametrize("name", ["text", "words", "lines", "translate", "caption"])
def test_neighbours_are_the_vocabularys_highest_cosines(trained, name):
    model, _ = trained(name)
    word = "dark" if name == "caption" else "film"
    nearest, own = model.neighbors(word, 1000), model.vector(word)
    assert nearest["similarity"].is_sorted(descending=True)
    assert not {word, "<pad>", "<unk>", "<0x41>"} & set(nearest["token"])
    token, similarity = nearest.filter(~nearest["token"].str.starts_with("##")).row(0)
    other = model.vector(token)
    assert own @ other / np.linalg.norm(own) / np.linalg.norm(other) == pytest.approx(similarity, abs=1e-4)


def test_a_word_of_several_pieces_is_their_mean(trained):
    model, _ = trained("translate")
    ids = [token.id for token in model.tokenize("filmfood")]
    assert len(ids) > 1
    np.testing.assert_allclose(
        model.vector("filmfood"), model.engine.weights()["embedding.weight"][ids].mean(0), atol=1e-6
    )


@pytest.mark.parametrize(
    ("name", "word", "message"),
    [("forecast", "a", "no text"), ("lines", "ЖЖ", "knows no part"), ("text", "", "knows no part")],
)
def test_a_word_with_no_vector_is_refused(trained, name, word, message):
    with pytest.raises(recurra.RecurraError, match=message):
        trained(name)[0].neighbors(word)
