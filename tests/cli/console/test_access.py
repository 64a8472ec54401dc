"""Who may read the console, and how the command refuses to start."""

import os
import socket
import subprocess
from urllib.parse import urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seatrial.console import access
from tests.support.console import fetch
from tests.support.needs import need

NOBODY = 65534
LINK = {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Mode": "navigate"}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:9000"}, 200),
        ({"Host": "[::1]"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example:80"}, 403),
        ({"Host": "0.0.0.0:80"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9001"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec_Fetch_Site": "same-site", "Sec_Fetch_Mode": "no-cors"}, 403),
        (LINK | {"Sec_Fetch_Dest": "iframe"}, 403),
        (LINK | {"Sec_Fetch_Dest": "document"}, 200),
    ],
    ids=str,
)
def test_a_foreign_host_or_page_is_refused_even_with_the_key(site, headers, status):
    for url in (site.url, site.url_with_key):
        answered, sent, text = fetch(url, **headers)
        assert (answered, "Seatrial-Read-At" in sent) == (status, status == 200)
        assert (sent["X-Frame-Options"], sent["Referrer-Policy"]) == ("DENY", "no-referrer")
        assert "Set-Cookie" not in sent
        assert status == 200 or "gpu-" not in text


@settings(derandomize=True, max_examples=100)
@given(st.text(max_size=30), st.sampled_from(["localhost.", "127.0.0.1.", "[::1]", ""]))
def test_no_other_name_passes_for_loopback(rest, start):
    assert not access._is_loopback(f"{start}{rest}.example")


def test_it_takes_no_request_that_could_change_anything(site):
    assert {fetch(site.url, method)[0] for method in ("POST", "PUT", "DELETE", "PATCH")} == {405}


def test_another_account_needs_the_key_and_keeps_it_in_every_link(site):
    need(os.geteuid() == 0, "root")
    where, key_path = urlsplit(site.url), urlsplit(site.url_with_key).path
    nobody = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    relay = f"exec 3<>/dev/tcp/{where.hostname}/{where.port}; cat >&3; cat <&3"

    def as_nobody(path):
        request = f"GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n"
        command = [*nobody, "bash", "-c", relay]
        return subprocess.check_output(command, input=request, text=True, timeout=90)

    for path in ("/", "/runs/x/report", "/key/guess/", "/nowhere"):
        assert as_nobody(path).split()[1] == "403"
    page = as_nobody(key_path)
    assert page.split()[1] == "200"
    assert page.count('href="/') == page.count(f'href="{key_path}') > 0


@pytest.mark.parametrize("dialled", ["127.0.0.1", "::ffff:127.0.0.1"])
def test_a_socket_has_an_owner_only_while_it_is_open(dialled):
    with socket.create_server(("127.0.0.1", 0)) as server:
        try:
            client = socket.create_connection((dialled, server.getsockname()[1]))
        except OSError:
            pytest.skip("this host has no IPv6")
        with client, (accepted := server.accept()[0]):
            ends = accepted.getpeername(), accepted.getsockname()
            assert access.socket_owner(*ends) == os.geteuid()
            client.close()
            assert access.socket_owner(*ends) is None


def test_it_does_not_start_off_loopback_on_a_busy_port_or_with_no_aggregator(site):
    busy = urlsplit(site.url).netloc
    for listen in ("0.0.0.0:0", ":0", "7480", busy):
        done = site.run("console", "--listen", listen)
        assert (done.returncode, done.stderr.split()[:2]) == (2, ["error:", "--listen:"])
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        done = site.run("console", "--listen", "127.0.0.1:0", "--aggregator", address)
    assert (done.returncode, done.stdout) == (2, "")
    assert address in done.stderr
