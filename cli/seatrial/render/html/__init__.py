"""A report as one page that needs nothing but a browser."""

from seatrial.render.html.page import html_page

__all__ = ["html_page"]
