"""A report as one page that needs nothing but a browser, and what Seatrial's other pages share.

`rendering` has the Jinja environment, the assets and the content security policy. Every page takes
its look from `static/page.css`, and its pieces from `templates/components.html`.
"""

from seatrial_aggregator.report.html.page import html_page

__all__ = ["html_page"]
