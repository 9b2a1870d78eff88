from functools import cache

import pytest
from every_task import train


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """From a name in `every_task.RUNS` to its model and data."""
    return cache(lambda name: train(name, tmp_path_factory.mktemp(name)))
