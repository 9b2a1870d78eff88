"""One client: answers, options and refusals."""

import base64
import io
import json
import logging
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image
from served import NAMES, STORED, Client, answer, inputs_of, running, tiny

from recurra import SettingsError, api
from recurra.serving import create_app, serve


def encoded(content):
    return base64.b64encode(content).decode()


def picture(width, height):
    file = io.BytesIO()
    Image.new("1", (width, height)).save(file, "PNG")
    return file.getvalue()


@pytest.fixture(scope="module")
def client():
    with running(tiny("characters"), hosts=["127.0.0.1", "::1"], max_megabytes=0.1, max_rows=50) as client:
        yield client


@pytest.mark.parametrize("name", NAMES)
def test_every_task_answers_as_predict_does(name):
    model, inputs = tiny(name), inputs_of(name)
    expected = model.predict(inputs)
    if media := [column for column, kind in model.inputs.items() if kind in ("image", "audio")]:
        inputs, expected = [encoded(Path(file).read_bytes()) for file in inputs], expected.drop(media)
    with running(model) as client:
        assert client.predict(inputs) == json.loads(expected.write_json())
        assert client.predict([]) == []
        status, body = client.ask("/explain", {"inputs": inputs})
        if model.record["task"] == "forecast":
            assert status == 422 and "no explanation" in body["detail"]
        else:
            assert body.pop("notes") and body == model.explain(inputs_of(name)).to_dict()
        example = client.ask("/openapi.json")[1]["paths"]["/predict"]["post"]["requestBody"]["content"]
        status, body = client.ask("/predict", example["application/json"]["example"])
        assert status == 200 or "(--known)" in body["detail"]  # one example row holds no future


def test_options_act_and_other_columns_come_back(client):
    [row] = client.predict([{"id": 2**70, "Text": "boring film"}], all_probs=True)
    assert row["id"] == str(2**70) and row["label_prob_neg"] + row["label_prob_pos"] == pytest.approx(1)
    assert len({client.predict(["boring film"], threshold=share)[0]["label_pred"] for share in (0, 1)}) == 2


def test_a_string_is_a_value_whatever_it_looks_like(client):
    texts = [str(STORED / "characters" / "config.json"), "-", "*", "null", "=1+1", "<b>", "a\nb\u2028c\x00", ""]
    for text in texts:
        assert [row["text"] for row in client.predict([text])] == [text]
    assert client.predict(["half \ud83d"])[0]["text"] == "half \ufffd"


@pytest.mark.parametrize("column", ["*", "^.*$", "", "label_pred", "\x00"])
def test_any_column_name_is_only_a_name(client, column):
    [row] = client.predict([{"text": "good", column: "mine"}])
    assert row["text"] == "good" and "mine" in row.values() and row["label_pred"] in ("pos", "neg")


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"", 422, "not JSON"),
        (b"[" * 50_000, 422, "not JSON"),
        (b'["good"]', 422, '{"inputs": [{"text"'),
        ('{"inputs": ["좋다"]}'.encode("cp949"), 422, "not UTF-8"),
        ({}, 422, "'inputs': Field required"),
        ({"inputs": "reviews.csv"}, 422, "valid list"),
        ({"inputs": ["a"], "media_dir": "/"}, 422, "takes no 'media_dir'. A request can have: inputs, threshold"),
        ({"inputs": ["a"], "beam": 2}, 422, "takes no 'beam'"),
        ({"inputs": ["a"], "\ud83d": 2}, 422, "look like"),
        ({"inputs": ["a"], "threshold": 2}, 422, "'threshold' must be from 0 to 1"),
        ({"inputs": [{"txt": "a"}]}, 422, "no column 'text'"),
        ({"inputs": [{"text": "a"}, {"txt": "b"}]}, 422, "Row 2 has no 'text'"),
        ({"inputs": [{"text": "a", "TEXT": "b"}]}, 422, "name the same column"),
        ({"inputs": [{"text": "a", "\ud83d": "b"}]}, 422, "half a character"),
        ({"inputs": [{}]}, 422, "Row 1 must be an object"),
        ({"inputs": [{"text": {"a": 1}}]}, 422, "flat list"),
        ({"inputs": [{"text": "a", **dict.fromkeys(map(str, range(101)))}]}, 422, "102 columns"),
        ({"inputs": ["a", "b" * 20_001]}, 422, "Row 2, column 'text', has 20,001 characters"),
        ({"inputs": [[0] * 20_001]}, 422, "20,001 items"),
        ({"inputs": ["a"] * 51}, 413, "--max-rows"),
        (b" " * 8_000_000, 413, "0.1 MB"),
        ([b" " * 60_000] * 3, 413, "0.1 MB"),  # in chunks, with no length ahead
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_why(client, body, status, words):
    found, problem = client.ask("/predict", body)
    assert found == status and words in problem["detail"]


def test_a_body_that_is_too_large_is_refused_before_it_is_sent(client):
    assert answer(client.send("/predict", b"", Content_Length=str(10**12)))[0] == 413


def test_json_as_windows_saves_it(client):
    for encoding in ("utf-8-sig", "utf-16"):
        status, body = client.ask("/predict", '{"inputs": ["좋다"]}\r\n'.encode(encoding))
        assert (status, body["predictions"]) == (200, client.predict(["좋다"]))


def test_other_sites_cannot_use_the_server(client):
    assert client.ask("/health", Host="[::1]:8000")[0] == 200
    assert client.ask("/health", Host="other.invalid")[0] == 403
    assert client.ask("/predict", {"inputs": ["a"]}, Sec_Fetch_Site="cross-site")[0] == 403


@pytest.mark.parametrize("name", ["audio", "captions"])
def test_a_request_cannot_name_a_file(name, monkeypatch):
    [column], path = tiny(name).inputs, inputs_of(name)[0]
    monkeypatch.chdir(Path(path).parent)
    with running(tiny(name)) as client:
        for row in (path, Path(path).name, [path], {f" {column.upper()}": path}, 7, encoded(b"something else")):
            for route in ("/predict", "/explain"):
                status, problem = client.ask(route, {"inputs": [row]})
                assert status == 422 and "opens no path" in problem["detail"]


def test_media_that_unpack_to_too_much_are_refused():
    sound = io.BytesIO()
    soundfile.write(sound, np.zeros(400), 1, format="WAV")
    for name, content in (("audio", sound.getvalue()), ("captions", picture(8000, 8000))):
        with running(tiny(name)) as client:
            status, problem = client.ask("/predict", {"inputs": [encoded(content)] * 2})
        assert status == 413 and "Row 2" in problem["detail"]


def test_an_upload_leaves_no_file_and_shows_no_path(tmp_path, monkeypatch):
    with running(tiny("captions")) as client:
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        assert len(client.predict([f"data:image/png;base64,{encoded(picture(9, 9))}"])) == 1
        status, problem = client.ask("/predict", {"inputs": [encoded(picture(500, 500)[:-40])]})
    assert status == 422 and problem["detail"].startswith("The file (row 1) cannot be read")
    assert list(tmp_path.iterdir()) == []


def test_an_explanation_answers_the_question(client):
    body = client.ask("/explain", {"inputs": ["a", "boring film"], "row": 2, "label": "pos", "by": "token"})[1]
    assert body["measure"] == "probability of 'pos'" and [part["text"] for part in body["parts"]] == list("boringfilm")
    assert client.ask("/explain", {"inputs": ["a"], "step": 1})[1]["detail"].startswith("'step' does not apply")
    assert client.ask("/explain", {"inputs": []})[0] == 422


def test_generation_is_streamed(client):
    options = {"length": 40, "seed": 3, "temperature": 0.8}
    with running(tiny("language")) as writer:
        response = writer.send("/generate", {"prompt": "the", **options}).getresponse()
        assert response.chunked and "the" + response.read().decode() == tiny("language").generate("the", **options)
        for wrong in ({"length": 20_001}, {"prompt": "a" * 20_001}, {"top_p": 2}):
            assert writer.ask("/generate", wrong)[0] == 422
        assert writer.ask("/generate", {"prompt": "\ud83d", "length": 1})[0] == 200
    assert "Only a `language` model" in client.ask("/generate", {})[1]["detail"]


def test_options_that_cannot_act(client):
    with pytest.raises(SettingsError, match=r"Cannot listen on 127\.0\.0\.1 .* Change --port"):
        serve(tiny("characters"), port=client.port)
    with pytest.raises(SettingsError, match="--max-rows must be a number above 0"):
        create_app(tiny("characters"), max_rows=0)
    with pytest.raises(SettingsError, match="--port must be"):
        serve(tiny("characters"), port=70_000)


def test_the_command_serves_an_export_without_torch(client, tmp_path, monkeypatch):
    # With pytest's handlers on it, torch would format a record of everything that it traces.
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "handlers", [])
    api.export(tiny("characters"), tmp_path / "shipped")
    code = "import sys; sys.modules.update(torch=None, numba=None); from recurra.cli import main; main()"
    command = [sys.executable, "-c", code, "serve", tmp_path / "shipped", "--port", "0", "--max-rows", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            shipped = Client(int(re.match(r"Serving at http://127\.0\.0\.1:(\d+)", server.stderr.readline())[1]))
            assert shipped.predict(["좋다"]) == [pytest.approx(client.predict(["좋다"])[0], abs=1e-4)]
            assert shipped.ask("/explain", {"inputs": ["좋다"]})[1]["parts"]
            assert shipped.ask("/predict", {"inputs": ["a"] * 3})[0] == 413
            assert shipped.ask("/", Host="other.invalid")[0] == 403
        finally:
            server.send_signal(signal.SIGINT)
        assert (server.stderr.read(), server.wait()) == ("", 130)
