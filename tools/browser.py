"""Headless Chromium, offline, for the tests, benchmarks and screenshots of the pages."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import BrowserContext, sync_playwright

_FLAGS = [
    "--disable-gpu",
    "--disable-lcd-text",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
]


def find_chromium() -> str | None:
    names = [os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome"]
    return next(filter(None, map(shutil.which, filter(None, names))), None)


@contextmanager
def browsing(
    *, width: int = 1280, height: int = 800, loopback: bool = False
) -> Iterator[BrowserContext]:
    """With `loopback` it reaches 127.0.0.1, and still no other host."""
    if not (program := find_chromium()):
        raise SystemExit("Put chromium on PATH, or its path in CHROMIUM.")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=_FLAGS) as browser,
    ):
        yield browser.new_context(viewport={"width": width, "height": height}, offline=not loopback)
