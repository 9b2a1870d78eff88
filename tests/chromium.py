"""Headless Chromium, for the tests of pages."""

import os
import shutil

import pytest

_FLAGS = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking", "disable-sync"]


def start():
    """A driver that logs the console's warnings and every request. Skips where there is no Chromium."""
    if not (path := shutil.which("chromedriver")):
        pytest.skip("needs Chromium and chromedriver on PATH")
    webdriver = pytest.importorskip("selenium.webdriver")
    options, as_root = webdriver.ChromeOptions(), hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in [*_FLAGS, "disable-component-update", *["no-sandbox"] * as_root]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "WARNING", "performance": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(path))
