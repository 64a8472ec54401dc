"""Scrapes a URL once, as Prometheus would, and prints the seconds that it took."""

import sys
import time
from urllib.request import ProxyHandler, Request, build_opener

if __name__ == "__main__":
    opener, began = build_opener(ProxyHandler({})), time.monotonic()
    opener.open(Request(sys.argv[1], headers={"Accept-Encoding": "gzip"})).read()
    print(time.monotonic() - began)
