import json

import pytest


def test_each_view_prints_json(run, model_folder, reviews_file):
    def shown(name, *arguments):
        status, out, _ = run("inspect", name, model_folder, *arguments, "--json")
        assert status == 0
        return [json.loads(line) for line in out.splitlines()]

    assert shown("summary")[0]["layers"][0]["name"] == "text"
    assert len(shown("neighbors", "good", "최악", "--count", 3)[0]["최악"]) == 3
    assert shown("similarity", "good", "bad")[0]["bad"]["bad"] == pytest.approx(1)
    assert len(shown("vector", "good")[0]["good"]) == 16
    assert shown("gradients", reviews_file)[0]["verdict"] == "healthy"
    assert len(shown("states", reviews_file, "--row", 2)[0]["layers"][0]["gates"]["update"][0]) == 16
    assert [found["prediction"] for found in shown("explain", "--text", "good", "--text", "so bad")] == ["pos", "neg"]


def test_a_table_and_a_chart(run, model_folder, tmp_path):
    pytest.importorskip("matplotlib")
    _, out, _ = run("inspect", "explain", model_folder, "--text", "[red]영화 최악\x1b[0m", "--plot", "why.png")
    assert "\x1b" not in out
    assert any("최악" in line and "++++++++++" in line for line in out.splitlines())
    assert (tmp_path / "why.png").read_bytes().startswith(b"\x89PNG")


def test_the_memory_test_obeys_its_options(run):
    _, out, _ = run("memory-test", "--distance", 2, "--distance", 1, "--updates", 1, "--json")
    assert json.loads(out)["fails_at"] == {"RNN": 1, "LSTM": 1, "GRU": 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["explain"], "Give one of"),
        (["explain", "--text", "a", "--row", 2], "--row picks"),
        (["states", "--text", "a", "--text", "b", "--plot", "a.png"], "one input"),
        (["gradients"], "Name the data"),
        (["neighbors"], "Name the words"),
        (["summary", "--plot", "graph.gif"], "no known extension"),
    ],
)
def test_bad_input(run, model_folder, arguments, message):
    status, out, err = run("inspect", arguments[0], model_folder, *arguments[1:])
    assert (status, out) == (2, "")
    assert message in err
