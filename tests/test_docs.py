import re
from pathlib import Path

import pytest

from recurra.settings import Settings, flag

DOCS = Path(__file__).parents[1] / "docs"
EXAMPLES = re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(encoding="utf-8"), re.DOTALL)


def run_example(marker):
    names = {}
    [code] = [code for code in EXAMPLES if marker in code]
    exec(code, names)
    return names


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_first_example_learns_both_languages():
    model = run_example("recurra.load")["model"]
    texts = [
        "생각보다 나쁘지 않았다",
        "음식이 맛없고 불친절했어요",
        "A wonderful film, I loved it.",
        "Not good at all.",
    ]
    assert model.predict(texts)["label_pred"].to_list() == ["positive", "negative"] * 2


def test_the_ticket_network_learns():
    names = run_example("class Ticket")
    batch = names["encode"](names["valid"])
    assert (names["module"](batch)[1].argmax(dim=1) == batch["department"]).float().mean() > 0.6


def test_the_estimator_example(capsys):
    run_example("cross_val_score")
    assert min(map(float, re.findall(r"\d\.\d*", capsys.readouterr().out))) > 0.75


def test_every_option_is_documented():
    manual = "".join(page.read_text(encoding="utf-8") for page in DOCS.glob("*.md")).replace("--no-", "--")
    assert [flag(name) for name in vars(Settings()) if flag(name) not in manual] == []
