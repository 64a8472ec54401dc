"""A real HTTP receiver on loopback, which checks signatures as the convention describes."""

import asyncio
import base64
import hashlib
import hmac
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

KEY = b"a key for these tests and no other use"
SECRET = f"whsec_{base64.b64encode(KEY).decode()}"
PRIVATE_PATH = "T0AB1/B0CD2/x9PrivatePart7"


class Post(NamedTuple):
    path: str
    headers: dict
    body: bytes
    status: int | None

    @property
    def json(self):
        return json.loads(self.body)

    def is_signed_with(self, key):
        signed = "{webhook-id}.{webhook-timestamp}.".format_map(self.headers).encode() + self.body
        digest = base64.b64encode(hmac.new(key, signed, hashlib.sha256).digest()).decode()
        return f"v1,{digest}" in self.headers["webhook-signature"].split(" ")


class Listener:
    """`answer` gives the status for a body, and None for no answer at all."""

    def __init__(self, tls=None):
        self.posts, self.answer, self.headers = [], lambda body: 204, {}
        self._closing = threading.Event()
        listener = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                status = listener.answer(body)
                headers = {name.lower(): value for name, value in self.headers.items()}
                listener.posts.append(Post(self.path, headers, body, status))
                if status is None:
                    listener._closing.wait(60)
                    return
                self.send_response(status)
                for name, value in listener.headers.items():
                    self.send_header(name, value)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.daemon_threads, self._server.handle_error = False, lambda *_: None
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.origin}/{PRIVATE_PATH}"

    def __enter__(self):
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.02])
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._thread.join()
        self._server.server_close()

    def settings(self, name="tickets", **fields):
        return {"name": name, "url": self.url, "secret": SECRET, "groupWait": 0} | fields

    @property
    def accepted(self):
        return [post for post in self.posts if post.status == 204]

    def events(self, type_=None):
        """With repeats dropped, as a receiver should."""
        assert all(post.is_signed_with(KEY) for post in self.posts)
        by_id = {one["id"]: one for post in self.accepted for one in post.json["data"]["events"]}
        return [one for one in by_id.values() if type_ in (None, one["type"])]

    def titles(self, type_):
        return [one["fault"]["title"] for one in self.events(type_)]


def write_settings(path, *receivers, **fields):
    draft = path.with_suffix(".new")
    draft.write_text(json.dumps({"receivers": receivers} | fields))
    draft.replace(path)
    return path


async def until(condition):
    async with asyncio.timeout(60):
        while not (found := condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    return found
