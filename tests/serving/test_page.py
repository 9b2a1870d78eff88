"""The page and the OpenAPI page, in Chromium."""

import json

import chromium
import polars as pl
import pytest
from selenium.webdriver import Keys
from selenium.webdriver.support.wait import WebDriverWait
from served import inputs_of, running, tiny

from recurra.model import Model


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def open(self, client, path=""):
        self.home = client.url
        self.driver.get_log("browser"), self.driver.get_log("performance")
        self.driver.get(f"{client.url}/{path}")

    def until(self, condition):
        return WebDriverWait(self.driver, 60, 0.2).until(lambda _: condition())

    def all(self, selector):
        """Waits for the first."""
        return self.until(lambda: self.driver.find_elements("css selector", selector))

    def texts(self, selector):
        self.all(selector)
        return self.driver.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
        )

    def paste(self, text):
        """Keys cannot carry an emoji."""
        self.driver.execute_script("arguments[0].value = arguments[1]", self.all("textarea")[0], text)
        self.all("#predict")[0].click()

    def assert_clean(self):
        assert self.driver.get_log("browser") == []
        events = [json.loads(entry["message"])["message"] for entry in self.driver.get_log("performance")]
        urls = [event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"]
        assert urls and [url for url in urls if not url.startswith((self.home, "data:"))] == []


@pytest.fixture(scope="module")
def browser():
    with chromium.start() as driver:
        yield Browser(driver)


def test_a_typed_sentence_gets_its_answer_and_explanation(browser):
    model = tiny("characters")
    with running(model, max_length=100) as client:
        browser.open(client)
        browser.all("textarea")[0].send_keys("정말 boring film", Keys.ENTER)
        assert browser.texts(".marked > mark:nth-of-type(3)") == ["film"]
        assert browser.texts(".verdict") == model.predict(["정말 boring film"])["label_pred"].to_list()

        markup = '😀 <img src="x"> <b>bold</b> &amp; 끝'
        browser.paste(markup)
        browser.all(".marked > mark:nth-of-type(4)")
        assert browser.texts(".marked") == [markup] and not browser.driver.find_elements("css selector", "img, b")
        assert browser.texts("mark") == [part.text for part in model.explain(markup).parts]
        browser.assert_clean()

        browser.paste("a" * 101)
        assert "has 101 characters" in browser.texts("#problem:not(:empty)")[0]


def test_the_api_page_needs_no_other_host(browser):
    with running(tiny("characters")) as client:
        browser.open(client, "docs")
        assert browser.texts(".opblock-summary-path") == ["/predict", "/explain", "/health", "/model"]
        browser.assert_clean()


def test_a_tagger_explains_the_token_that_is_clicked(browser):
    with running(tiny("tagged_words")) as client:
        browser.open(client)
        browser.paste("the good film")
        assert browser.texts(".tagged small") == client.predict(["the good film"])[0]["label_pred"]
        for token, button in zip(["the", "good"], browser.all(".tagged button"), strict=False):
            button.click()
            browser.until(lambda token=token: f"that '{token}' is" in browser.texts("#explanation h2")[0])
        browser.assert_clean()


def test_a_language_model_writes_on(browser, monkeypatch):
    monkeypatch.setattr(Model, "generate_pieces", lambda self, prompt: iter([" <i>", prompt, " 끝"]))
    with running(tiny("language")) as client:
        browser.open(client)
        browser.paste("the")
        browser.all("#explanation mark")
        browser.all("#generate")[0].click()
        browser.until(lambda: browser.texts("#written") == ["the <i>the 끝"])


def test_an_image_is_chosen_from_a_file(browser):
    files, [target] = inputs_of("captions")[:1], tiny("captions").targets
    with running(tiny("captions")) as client:
        browser.open(client)
        browser.all("input")[0].send_keys(files[0])
        assert "row 4, column 4" in browser.texts("#explanation td")
        assert browser.texts(".verdict") == [tiny("captions").predict(files)[f"{target}_pred"][0]]
        browser.assert_clean()


def test_a_series_is_pasted_as_a_table(browser):
    with running(tiny("forecast")) as client:
        browser.open(client)
        browser.paste(pl.DataFrame(inputs_of("forecast")).write_csv(quote_style="always"))
        name = f"{next(iter(tiny('forecast').targets))}_pred"
        shown = browser.texts(f"#answer td:nth-child({browser.texts('#answer th').index(name) + 1})")
        expected = [row[name] for row in client.predict(inputs_of("forecast"))]
        assert list(map(float, shown)) == pytest.approx(expected, rel=1e-4)
        browser.assert_clean()
