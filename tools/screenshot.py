"""Retakes the README's picture of the demo's report: `.venv/bin/python -m tools.screenshot`."""

import subprocess
import sys
import tempfile
from pathlib import Path

from tools.browser import browsing

PICTURE = Path(__file__).resolve().parents[1] / "docs" / "images" / "report.png"
WIDTH = 1280


def main() -> None:
    demo = [sys.executable, "-m", "seatrial", "demo", "-o", "html"]
    html = subprocess.run(demo, stdout=subprocess.PIPE, check=True).stdout
    with tempfile.TemporaryDirectory() as folder, browsing(width=WIDTH) as browser:
        file = Path(folder, "report.html")
        file.write_bytes(html)
        page = browser.new_page()
        page.goto(file.as_uri())
        bottom = page.evaluate("document.getElementById('map').getBoundingClientRect().bottom")
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": bottom + 11}
        page.screenshot(path=PICTURE, full_page=True, clip=clip)
    print(PICTURE)


if __name__ == "__main__":
    main()
