from dataclasses import replace
from functools import cache

import polars as pl
import pytest
from every_task import train

from recurra.tasks.whole import LongLayout


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """From a name in `every_task.RUNS` to its model and data."""
    return cache(lambda name: train(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def sessions(trained):
    """A language model of a long table, such a table, and its sequences as lines."""
    model = trained("lines")[0]
    grouped = replace(model, task=replace(model.task, layout=LongLayout("session", "time")))
    words = ["film", "really", "the", "was", "good"]
    data = pl.DataFrame({"session": list("ababa"), "time": [2, 2, 1, 1, 3], "text": words})
    return grouped, data, ["the film good", "was really"]
