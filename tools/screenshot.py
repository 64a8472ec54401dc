"""Retakes the pictures in docs/images: `.venv/bin/python -m tools.screenshot`."""

import tempfile
from pathlib import Path

from playwright.sync_api import Page

from benchmarks.netlab.services import Services
from tools.browser import browsing

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"
WIDTH = 1280
FAULTS = ("slow-nic:node=gpu-0007,nic=3", "xid:node=gpu-0021", "slow-leaf:domain=rack-3,rail=5")


def take(page: Page, url: str, *, down_to: str, name: str) -> None:
    page.goto(url, wait_until="networkidle")
    bottom = page.locator(down_to).evaluate("part => part.getBoundingClientRect().bottom")
    clip = {"x": 0, "y": 0, "width": WIDTH, "height": bottom + 11}
    page.screenshot(path=IMAGES / name, full_page=True, clip=clip)
    print(IMAGES / name)


def serve_a_troubled_fleet(services: Services) -> str:
    """The address of its console."""
    planted = [word for fault in FAULTS for word in ("--fault", fault)]
    services.start("demo", services.command("demo", "--serve", "--listen", "127.0.0.1:0", *planted))
    services.environment["SEATRIAL_AGGREGATOR"] = services.await_log("demo", r"up on (\S+)\.")[1]
    services.run("certification", "run", "--suite", "quick", "--name", "delivery", "--wait")
    services.run("maintenance", "start", "gpu-[0061-0064]", "--for", "4h", "--reason", "recabling")
    services.start("console", services.command("console", "--listen", "127.0.0.1:0"))
    return services.await_log("console", r"is at (\S+)")[1]


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        Services(Path(folder)) as services,
        browsing(width=WIDTH, loopback=True) as browser,
    ):
        file, page = Path(folder, "report.html"), browser.new_page()
        file.write_text(services.run("demo", "-o", "html").stdout)
        take(page, file.as_uri(), down_to="#map", name="report.png")
        take(page, serve_a_troubled_fleet(services), down_to="#faults", name="console.png")


if __name__ == "__main__":
    main()
