"""Imports stand inside the fixtures, so that the tests of the layers run without Polars."""

import pytest


@pytest.fixture(scope="session")
def reviews_file(tmp_path_factory):
    from toy import reviews

    path = tmp_path_factory.mktemp("data") / "reviews.csv"
    reviews().write_csv(path)
    return path


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory, reviews_file):
    """Shared: copy it before changing it."""
    from toy import TINY

    import recurra

    folder = tmp_path_factory.mktemp("models") / "reviews"
    recurra.train("classify", reviews_file, out=folder, epochs=8, **TINY)
    return folder


@pytest.fixture(scope="session")
def model(model_folder):
    import recurra

    return recurra.load(model_folder)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """The command line, in a scratch folder. Gives the status, the output and the notes."""
    from recurra.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = 0
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def pytest_make_parametrize_id(val, argname):
    """Packed bytes hold the time, and parallel workers must agree on every test's name."""
    return argname if isinstance(val, bytes) else None
