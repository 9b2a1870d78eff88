import json

import numpy as np
import polars as pl
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

import recurra
from recurra import DataError, SettingsError
from recurra.cli import main
from recurra.data.reading import read_table
from recurra.features.images import ImageInput
from recurra.pipeline.generative.pair_split import split_pairs
from recurra.settings import Settings
from recurra.tasks.generative.pairs import Pairs

SMALL = {"hidden_size": 32, "embedding_size": 32, "threads": 1, "quiet": True, "refit": False, "learning_rate": 0.01}
WORDS = {"하나": "one", "둘": "two", "셋": "three", "넷": "four", "다섯": "five", "여섯": "six", "일곱": "seven"}
COLOURS = ["red", "green", "blue"]


def numbers(rows, seed=0):
    """Translated and reversed."""
    random = np.random.default_rng(seed)
    said = [random.choice(list(WORDS), random.integers(2, 6), replace=False) for _ in range(rows)]
    return pl.DataFrame({"ko": map(" ".join, said), "en": [" ".join(WORDS[w] for w in words[::-1]) for words in said]})


def save(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return str(path)


@pytest.fixture(scope="module")
def translator(tmp_path_factory):
    out = tmp_path_factory.mktemp("translate") / "model"
    recurra.train("translate", numbers(700), target="en", tokens="word", epochs=12, dropout=0, out=out, **SMALL)
    return recurra.load(out)


def test_it_translates_unseen_sentences_better_than_the_nearest_one(translator, tmp_path):
    numbers(700).write_csv(tmp_path / "train.csv")
    report = translator.evaluate(numbers(60, seed=1), training_data=tmp_path / "train.csv")["targets"]["en"]
    assert report["metrics"]["exact"] > 0.9 > report["baselines"]["nearest_sentence"]["exact"]
    assert "nearest_sentence" in translator.validation["targets"]["en"]["baselines"]


def test_an_output_does_not_depend_on_its_batch_mates(translator):
    texts = ["하나", "", "둘 셋 넷 다섯 여섯 일곱 하나 둘", "처음 보는 말 " * 30]
    together = translator.predict(texts)
    alone = pl.concat([translator.predict([text]) for text in texts])
    assert together["en_pred"].to_list() == alone["en_pred"].to_list()
    np.testing.assert_allclose(together["en_score"], alone["en_score"], atol=1e-4)
    assert together["en_pred"][1] == ""
    assert len(together["en_pred"][3].split()) <= 2 * len(texts[3].split())


def test_n_best_lists_are_ranked_and_scored_as_the_network_scores_them(translator):
    row = translator.predict(["하나 둘 셋"], n_best=3, length_penalty=0).row(0, named=True)
    assert row["en_pred"][0] == "three two one"
    assert len(set(row["en_pred"])) == 3
    assert row["en_score"] == sorted(row["en_score"], reverse=True)
    taught = translator.task.sample({"ko": ["하나 둘 셋"] * 3, "en": row["en_pred"]}, Settings(), 3).batch(np.arange(3))
    np.testing.assert_allclose(translator.engine.run(taught)["log_probs"].sum(1), row["en_score"], atol=1e-4)
    np.testing.assert_allclose(np.log(row["en_prob"]), row["en_score"], atol=1e-4)
    with pytest.raises(SettingsError, match="--beam at least as wide"):
        translator.predict(["하나"], n_best=3, beam=2)


def test_an_input_past_the_limit_is_refused(translator):
    with pytest.raises(DataError, match="row 2 has 5,001 tokens"):
        translator.predict(["하나", "둘 " * 5001])


def test_twenty_pairs_are_memorised_and_a_new_name_ends():
    names = [
        "Tom",
        "Mary",
        "Ken",
        "Ann",
        "Bob",
        "Eve",
        "Joe",
        "Sue",
        "Max",
        "Amy",
        "Dan",
        "Kim",
        "Lee",
        "Zoe",
        "Ian",
        "Joy",
        "Ray",
        "Liz",
        "Ted",
        "Meg",
    ]
    korean = [
        "톰",
        "메리",
        "켄",
        "앤",
        "밥",
        "이브",
        "조",
        "수",
        "맥스",
        "에이미",
        "댄",
        "김",
        "리",
        "조이",
        "이언",
        "기쁨",
        "레이",
        "리즈",
        "테드",
        "메그",
    ]
    data = {"en": [f"I saw {name}." for name in names], "ko": [f"나는 {name} 봤다." for name in korean]}
    model = recurra.train("translate", data, target="ko", threads=1, quiet=True)
    assert model.predict(data["en"])["ko_pred"].to_list() == data["ko"]
    assert len(model.predict(["I saw Bartholomew Bartholomew."])["ko_pred"][0]) < 40


def test_parallel_files_on_the_command_line(tmp_path, capsys):
    data, out = numbers(60), str(tmp_path / "model")
    korean, english = save(tmp_path / "a.ko", data["ko"]), save(tmp_path / "a.en", [*data["en"], "", " "])
    old_form = [
        "--no-attention",
        "--cell",
        "gru",
        "--merge",
        "sum",
        "--layers",
        "1",
        "--hidden-size",
        "8",
        "--embedding-size",
        "8",
        "--epochs",
        "1",
    ]
    main(["train", "translate", korean, "--target-file", english, "--out", out, *old_form])
    assert " -> " in capsys.readouterr().err
    main(["evaluate", out, korean, "--target-file", english, "--beam", "1", "--json"])
    assert json.loads(capsys.readouterr().out)["rows"] == 60
    main(["predict", out, korean, "--out", str(tmp_path / "out.csv")])
    assert pl.read_csv(tmp_path / "out.csv")["text"].to_list() == data["ko"].to_list()

    network = recurra.load(out).engine.network
    batch = {"source": torch.ones(1, 3, network.architecture.encoder.slots, dtype=torch.int32)}
    finals = []
    network.encoder.recurrent.register_forward_hook(lambda module, inputs, outputs: finals.append(outputs[1]))
    state = network.start(batch | {"source.lengths": torch.tensor([3])})
    assert list(state) == ["h"]
    torch.testing.assert_close(state["h"].flatten(), finals[0].sum(0).flatten())

    with pytest.raises(DataError, match=r"a.ko has 60 lines and .*short.en has 59"):
        recurra.train("translate", korean, target_file=save(tmp_path / "short.en", [*data["en"][1:], ""]))
    with pytest.raises(DataError, match="--target-file"):
        recurra.train("translate", korean)


def test_pairs_that_share_a_side_stay_together():
    data = {
        "a": [f"s{row // 2}{'.' * (row % 2)}" for row in range(400)],
        "b": [f"t{(row + 1) // 2 + row // 4 * 9}" for row in range(400)],
    }
    train, valid = split_pairs(Pairs.of(read_table(data), "a", "b", images=False), None, np.zeros(400, bool), 0)
    assert len(valid) and not set(train // 4) & set(valid // 4)


def test_a_continued_model_keeps_what_it_knew(translator, tmp_path, capsys):
    translator.save(tmp_path / "m")
    continued = recurra.train("translate", numbers(40, seed=2), init_from=tmp_path / "m", epochs=1, refit=False)
    assert "has seen" in capsys.readouterr().err
    assert " 하나" not in (tmp_path / "m" / "config.json").read_text(encoding="utf-8")
    assert continued.predict(["하나 둘 셋"])["en_pred"][0] == "three two one"


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """Each image has two captions."""
    folder, random, rows = tmp_path_factory.mktemp("그림"), np.random.default_rng(0), []
    for number in range(60):
        pixels = random.integers(0, 90, (24, 32, 3), np.uint8)
        pixels[..., number % 3] += 150
        Image.fromarray(pixels).save(folder / f"{number}.png")
        rows += [{"file": f"{number}.png", "caption": f"{word} {COLOURS[number % 3]} patch"} for word in ("a", "one")]
    pl.DataFrame(rows).write_csv(folder / "captions.csv")
    return folder


def test_captions_describe_the_image(pictures):
    model = recurra.train("caption", pictures / "captions.csv", epochs=8, tokens="word", **SMALL)
    report = model.validation["targets"]["caption"]
    assert report["rows"] + model.record["training"]["rows"] == 60
    assert report["metrics"]["exact"] == 1 > report["baselines"]["blank_image"]["exact"]
    assert "green" in model.predict(["1.png"], media_dir=pictures)["caption_pred"][0]
    with pytest.raises(DataError, match="--media-dir"):
        model.predict(["1.png"])
    with pytest.raises(DataError, match="cannot be read as an image"):
        model.predict(["captions.csv"], media_dir=pictures)


def test_images_as_people_save_them(tmp_path):
    grey = np.tile(np.array([0, 255], np.uint8).repeat(8), (16, 1))
    Image.fromarray(grey).convert("RGB").save(tmp_path / "plain.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.fromarray(np.dstack([grey * 0, 255 - grey])).save(tmp_path / "clear.png")
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(np.rot90(grey)).convert("CMYK").save(tmp_path / "phone.jpg", exif=turned, quality=100)
    table = read_table({"file": [str(tmp_path / name) for name in ("plain.png", "deep.png", "clear.png", "phone.jpg")]})
    images = ImageInput("file", 16).encode(table).astype(int)
    assert np.abs(images - grey[..., None]).max() <= 2


def test_a_frozen_resnet_equals_its_published_form_and_is_stored(pictures, tmp_path, monkeypatch):
    monkeypatch.setattr("recurra.pipeline.generative.pictures._RESNETS", {"tiny": ([1, 1], False)})
    torch.manual_seed(0)
    convolutions = {"conv1": (3, 64, 7, 2), "layer2.0.conv1": (64, 128, 3, 2), "layer2.0.conv2": (128, 128, 3, 1)}
    convolutions |= {
        "layer1.0.conv1": (64, 64, 3, 1),
        "layer1.0.conv2": (64, 64, 3, 1),
        "layer2.0.downsample.0": (64, 128, 1, 2),
    }
    weights, units = {}, {}
    for name, (before, after, size, stride) in convolutions.items():
        convolution, norm = (
            torch.nn.Conv2d(before, after, size, stride, size // 2, bias=False),
            torch.nn.BatchNorm2d(after),
        )
        for values in (norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var):
            values.uniform_(0.5, 1.5)
        units[name] = torch.nn.Sequential(convolution, norm).eval()
        weights |= convolution.state_dict(prefix=f"{name}.")
        weights |= norm.state_dict(prefix=name.replace("conv", "bn").replace("downsample.0", "downsample.1") + ".")
    save_file(weights, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"architecture": "tiny"}')
    data = pl.read_csv(pictures / "captions.csv").head(12)
    recurra.train(
        "caption", data, media_dir=pictures, image_encoder=str(tmp_path), epochs=1, out=tmp_path / "m", **SMALL
    )

    images = torch.rand(1, 3, 32, 32)
    mean, std = (torch.tensor(values)[:, None, None] for values in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    x = torch.max_pool2d(units["conv1"]((images - mean) / std).relu(), 3, 2, 1)
    x = (x + units["layer1.0.conv2"](units["layer1.0.conv1"](x).relu())).relu()
    x = (units["layer2.0.downsample.0"](x) + units["layer2.0.conv2"](units["layer2.0.conv1"](x).relu())).relu()
    torch.testing.assert_close(
        recurra.load(tmp_path / "m").engine.network.encoder.backbone(images - 0.5), x, atol=0.01, rtol=0.01
    )
    (tmp_path / "config.json").write_text('{"architecture": "vit_base"}')
    with pytest.raises(SettingsError, match="not a plain ResNet"):
        recurra.train("caption", data, media_dir=pictures, image_encoder=str(tmp_path))
