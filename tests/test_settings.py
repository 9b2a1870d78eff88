from pathlib import Path

import pytest

from recurra.errors import SettingsError
from recurra.settings import Settings


def test_given_options_win_over_the_config_file(tmp_path):
    config = tmp_path / "run.toml"
    config.write_text('hidden-size = 8\nepochs = 2\nout = "m"\nno-blend = true\ntarget = "y"\n[kind]\nzip = "label"\n')
    assert Settings.parse({"epochs": 5, "cell": None}, config) == Settings(
        hidden_size=8, epochs=5, out=Path("m"), blend=False, target=["y"], kind=["zip=label"]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hiden_size": 8}, "Did you mean --hidden-size"),
        ({"cell": "transformer"}, "rnn, lstm, gru"),
        ({"epochs": 0}, "at least 1"),
        ({"epochs": 1.5}, "whole number"),
        ({"epochs": True}, "whole number"),
        ({"dropout": 1}, "from 0 to 0.99"),
        ({"time_limit": float("nan")}, "from 0.1 to"),
        ({"hidden_size": 10**7}, "from 1 to 8,192"),
        ({"learning_rate": 10**400}, "from 1e-12 to"),
        ({"overwrite": "no"}, "true or false"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(SettingsError, match=message):
        Settings.parse(options)
