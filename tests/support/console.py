"""Starts `seatrial console`, and reads its pages."""

from http.client import HTTPConnection
from urllib.parse import urlsplit


def start_console(services, *flags, name="console"):
    """Its address, and the one with a key."""
    services.start(name, services.command("console", "--listen", "127.0.0.1:0", *map(str, flags)))
    return services.await_log(name, r"is at (\S+)\n.* use (\S+)\n").groups()


def fetch(url, method="GET", **headers):
    """The status, the headers and the text."""
    where = urlsplit(url)
    connection = HTTPConnection(where.netloc, timeout=90)
    try:
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, where.path, headers=named)
        with connection.getresponse() as response:
            return response.status, response.headers, response.read().decode()
    finally:
        connection.close()
