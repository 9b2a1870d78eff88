import json
import re
from html import escape

import chromium
import polars as pl
import pytest
from toy import reviews

import recurra
from recurra.reporting.mistakes import find_mistakes
from recurra.settings import Settings

pytest.importorskip("matplotlib")

HOSTILE = "</td><script>alert(1)</script><img src=x> $x^2$ {{ 7 * 7 }} --> 최악"
EXPECTED = {
    "fields": ["The worst errors", "<mark"],
    "words": ["Confusion matrix", "<mark", "Nearest tokens"],
    "steps": ["The worst errors", "The worst error: input 1"],
    "forecast": ["The backtest&#39;s last forecast", "seasonal naive"],
    "lines": ["What it writes", "The least likely", "comes next"],
    "translate": ["Samples", "The worst outputs", "<mark"],
    "caption": ["Some captions", "The worst outputs"],
}


@pytest.fixture(scope="module")
def pages(trained, model, tmp_path_factory):
    folder, written = tmp_path_factory.mktemp("reports"), {}
    for name in EXPECTED:
        own, data = trained(name)
        written[name] = own.report(data, folder / f"{name}.html")
    data = pl.concat([reviews(30, seed=1), pl.DataFrame({"text": [HOSTILE], "label": ["<b>pos</b>"]})])
    return written | {"classify": model.report(data, folder / "classify.html", texts=[HOSTILE], title=HOSTILE)}


@pytest.fixture
def browser():
    with chromium.start() as driver:
        yield driver


@pytest.mark.parametrize("name", EXPECTED)
def test_each_task_has_its_own_parts_and_the_common_views(pages, name):
    page = pages[name].read_text(encoding="utf-8")
    assert [part for part in EXPECTED[name] if part not in page] == []
    assert {"scores", "learning", "memory", "states", "network"} <= set(re.findall(r'<section id="(\w+)', page))
    assert "tone hint" not in page  # which a view that failed would leave


def test_users_text_stays_text(pages):
    page = pages["classify"].read_text(encoding="utf-8")
    assert escape(HOSTILE) in page
    assert not re.search(r"<script|<img|<b>pos", page)


def test_scores_on_training_rows_come_with_a_warning(pages):
    assert "About 100% of these rows were in the training data" in pages["fields"].read_text(encoding="utf-8")
    assert "the scores flatter it" in pages["forecast"].read_text(encoding="utf-8")
    assert "were in the training data" not in pages["classify"].read_text(encoding="utf-8")


def test_every_page_opens_offline_and_fits_a_phone(pages, browser):
    browser.execute_cdp_cmd(
        "Emulation.setDeviceMetricsOverride", {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": True}
    )
    for path in pages.values():
        browser.get_log("performance")
        browser.get(path.as_uri())
        events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
        asked = {
            event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"
        }
        assert {url for url in asked if not url.startswith("data:")} == {path.as_uri()}
        assert browser.get_log("browser") == []
        assert browser.execute_script("return document.documentElement.scrollWidth") == 390


def test_a_file_of_the_default_name_is_replaced_only_if_it_is_a_report(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, mine = trained("forecast")[0], tmp_path / "report.html"
    mine.write_text("my own page")
    with pytest.raises(recurra.DataError, match="left alone"):
        model.report()
    assert mine.read_text() == "my own page"
    mine.write_text('<meta name="generator" content="Recurra 0.1.0">')
    assert "give labelled data" in model.report().read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "a.pdf"}, r"\.html"),
        ({"out": "none/a.html"}, "no folder"),
        ({"sheet": "1"}, "--sheet"),
        ({"data": "-"}, "standard input"),
    ],
)
def test_refusals(model, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(recurra.RecurraError, match=message):
        model.report(**options)


def test_the_least_likely_lines_of_a_long_table_are_its_sequences(sessions):
    model, data, lines = sessions
    [listing] = find_mistakes(model.task, model.engine, data, Settings()).blocks
    expected = zip([1, 2], lines, model.predict(data)["mean_log_prob"], strict=True)
    assert sorted(tuple(row[:3]) for row in listing.grid.rows) == list(expected)
