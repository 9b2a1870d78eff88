import logging

import pytest

from recurra.notes import logger


@pytest.fixture
def save(tmp_path, monkeypatch):
    """Writes a file in an empty working folder and returns its name, so that messages are short and exact."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write


@pytest.fixture
def notes(capsys):
    """Returns what has been said on standard error so far."""
    level = logger.level
    logger.setLevel(logging.INFO)
    yield lambda: capsys.readouterr().err
    logger.setLevel(level)
