"""Chromium for the browser tests. Screenshots go to results/screenshots."""

import os
import shutil
from contextlib import contextmanager

from scripts.notebooks import ROOT

SCREENSHOT_DIRECTORY = ROOT / "results" / "screenshots"
TIMEOUT_SECONDS = 120
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def launch_chromium():
    from playwright.sync_api import expect, sync_playwright

    path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "install Chromium, or set CHROMIUM to a browser of its family"
    expect.set_options(timeout=1000 * TIMEOUT_SECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)
