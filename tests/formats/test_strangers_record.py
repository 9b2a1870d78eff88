"""The report shows what a stranger's folder says of its training, and names its classes and columns."""

import json
import random
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from forging import FOLDERS, changed, load, places, stand_ins

from recurra import ModelError, folder
from recurra.reporting import blocks

MARKUP = "--></svg></title><script>alert(1)</script><img src=x onerror=alert(1)>$\\frac$"


@pytest.mark.parametrize("name", ["characters", "tagged_words", "forecast"])
def test_a_forged_record_is_reported_or_refused(name, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "inline_svg", lambda draw: '<svg width="1pt"></svg>')
    contents, reported = folder.read(FOLDERS[name]), 0
    parts = [found for key in ("validation", "training") for found in places(contents.config[key], (key,))]
    forgeries = [(path, other) for path, value in parts for other in stand_ins(value)]
    for path, other in random.Random(0).sample(forgeries, 80):
        try:
            model = load(changed(contents, path, other))
        except ModelError:
            continue
        reported += model.report(out=tmp_path / "report.html").exists()
    assert 0 < reported < 80


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("validation", "targets", "\x1b[2J"), 7, r"targets\.\[2J is 7"),
        (("training", "seconds"), "long", "config.training.seconds is 'long'"),
        (("validation", "targets", "label", "metrics", "accuracy"), [], "accuracy is .., not a number or null"),
        (("validation", "targets", "label", "confusion", "matrix"), [[1, 2]], "do not fit together"),
        (("validation", "targets", "label", "tables"), {"a": [{"b": 1}, {}]}, "do not fit together"),
        (("validation", "targets", "label", "samples"), 7, "do not fit together"),
    ],
)
def test_the_field_is_named(path, value, message):
    with pytest.raises(ModelError, match=message):
        load(changed(folder.read(FOLDERS["characters"]), path, value))


@pytest.mark.parametrize("epoch", [{}, {"loss": None}, {"loss": 10**400}])
def test_an_epoch_needs_its_figures(epoch):
    contents = folder.read(FOLDERS["characters"])
    with pytest.raises(ModelError, match=r"history\.jsonl is damaged"):
        load(replace(contents, history=[contents.history[0] | epoch if epoch else {}]))


def test_a_folders_text_stays_text_and_wild_figures_are_drawn(tmp_path):
    contents = folder.read(FOLDERS["characters"])
    text = json.dumps(contents.config)
    for own in ("label", "text", *contents.config["model"]["targets"][0]["field"]["classes"]):
        for form in ('"column": "{}"', '"columns": ["{}"', '"classes": ["{}"', '"labels": ["{}"', '"{}": {{"kind"'):
            text = text.replace(form.format(own), form.format(own + json.dumps(MARKUP)[1:-1]))
    wild = [float("nan"), float("inf"), 1e308, -1e308]
    history = [contents.history[0] | {"loss": loss, f"valid_{MARKUP}": loss} for loss in wild]
    model = load(replace(contents, config=json.loads(text) | {"recurra": f'">{MARKUP}'}, history=history))
    page, tags = model.report(out=tmp_path / "report.html", texts="good").read_text(encoding="utf-8"), set()
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.feed(page)
    assert "&lt;script&gt;" in page
    assert "svg" in tags
    assert not tags & {"script", "img"}
