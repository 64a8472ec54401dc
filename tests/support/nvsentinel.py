"""A stand-in for NVSentinel: a real gRPC server that models its conditions and its quarantine.

It reads the wire format itself, by NVSentinel's field numbers, and uses none of our proto.

with Receiver(path) as receiver:
    ...
    await receiver.until(lambda: receiver.quarantined() == {"n0"})    # or receiver.wait(...)
    receiver.faults("n0")       # {("SeatrialKernelLog", "Xid79", "PCI:0000:5d:00.0")}
"""

import asyncio
import re
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import grpc

ACTIONS = {
    0: "NONE",
    2: "COMPONENT_RESET",
    5: "CONTACT_SUPPORT",
    15: "RESTART_VM",
    24: "RESTART_BM",
    25: "REPLACE_VM",
}
EXECUTE, STORE_ONLY = 1, 2
_CONDITION_LENGTH = 1024
_KEY = re.compile(r"[A-Za-z0-9._:-]{1,128}")
_VARINT, _BYTES = 0, 2


def fields(data):
    """Each field's values by number: an int for a varint, bytes for the length-delimited."""
    found, at = defaultdict(list), 0

    def varint():
        nonlocal at
        value = shift = 0
        while True:
            byte, at = data[at], at + 1
            value, shift = value | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                return value

    while at < len(data):
        number, kind = divmod(varint(), 8)
        assert kind in (_VARINT, _BYTES), f"field {number} has wire type {kind}"
        value = varint()
        if kind == _BYTES:
            value, at = data[at : at + value], at + value
        found[number].append(value)
    return found


def _text(found, number):
    return (found[number] or [b""])[-1].decode()


def _number(found, number):
    return (found[number] or [0])[-1]


def _pair(data):
    return _text(fields(data), 1), _text(fields(data), 2)


def read_event(data):
    found = fields(data)
    numbers, moment = set(found), fields((found[12] or [b""])[-1])
    return SimpleNamespace(
        numbers=numbers,
        version=_number(found, 1),
        agent=_text(found, 2),
        component_class=_text(found, 3),
        check=_text(found, 4),
        fatal=bool(_number(found, 5)),
        healthy=bool(_number(found, 6)),
        message=_text(found, 7),
        action=ACTIONS[_number(found, 8)],
        codes=[code.decode() for code in found[9]],
        entities=list(map(_pair, found[10])),
        metadata=dict(map(_pair, found[11])),
        nanoseconds=_number(moment, 1) * 10**9 + _number(moment, 2),
        node=_text(found, 13),
        strategy=_number(found, 16) or EXECUTE,
    )


class Receiver:
    """Give a socket's path, or `tls=(key, certificate)` and a `token` for the central connector.

    `on_quarantine(node, cordoned)` is called from the server's thread. With `own_node`, events
    about any other are refused.
    """

    def __init__(self, path=None, *, tls=None, token=None, own_node=None, on_quarantine=None):
        self.path, self.port = path and Path(path), 0
        self.token, self.own_node = token, own_node
        self.on_quarantine = on_quarantine or (lambda node, cordoned: None)
        self.events, self.calls = [], []
        self.refusals = []
        """Status codes for the next calls."""
        self.lost_answers = 0
        """How many calls to apply, and then fail."""
        self.stalled = False
        """Accept events, but keep them queued: a restart loses them."""
        self.drops = 0
        """How many calls to accept and then lose, as when the datastore is down."""
        self.has_rule = True
        """Without it, a fault sets its condition and quarantines nothing."""
        self._tls, self._server = tls, None
        self._keys_seen, self._queue = set(), []
        self._conditions, self._quarantine = defaultdict(dict), defaultdict(set)
        self._changed = threading.Condition()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._queue, self.stalled = [], False
        handler = grpc.unary_unary_rpc_method_handler(self._handle)
        service = grpc.method_handlers_generic_handler(
            "datamodels.PlatformConnector", {"HealthEventOccurredV1": handler}
        )
        self._threads = ThreadPoolExecutor(1)
        self._server = grpc.server(self._threads, [service])
        if self._tls:
            credentials = grpc.ssl_server_credentials([self._tls])
            self.port = self._server.add_secure_port(f"127.0.0.1:{self.port}", credentials)
        elif not self.path:
            self.port = self._server.add_insecure_port("127.0.0.1:0")
        else:
            self._server.add_insecure_port(f"unix:{self.path}")
        self._server.start()

    def stop(self):
        """What was queued is lost. What was applied is in Kubernetes, and stays."""
        if server := self._server:
            self._server = None
            server.stop(None).wait()
            self._threads.shutdown()
            if self.path:
                self.path.unlink(missing_ok=True)

    def restart(self):
        self.stop()
        self.start()

    def resume(self):
        with self._changed:
            self.stalled = False
            self._drain()

    def quarantined(self):
        with self._changed:
            return {node for node, keys in self._quarantine.items() if keys}

    def faults(self, node):
        """What fault-quarantine holds against a node."""
        with self._changed:
            return {(owner[-1], code, part) for owner, code, part in self._quarantine[node]}

    def conditions(self, node):
        """The entries of each node condition. One with none is False."""
        with self._changed:
            return {check: list(entries) for check, entries in self._conditions[node].items()}

    def wait(self, holds, seconds=60):
        with self._changed:
            assert self._changed.wait_for(holds, seconds), dict(self._quarantine)

    async def until(self, holds, seconds=60):
        deadline = time.monotonic() + seconds
        while not holds():
            assert time.monotonic() < deadline, dict(self._quarantine)
            await asyncio.sleep(0.005)

    def _handle(self, data, context):
        headers, batch = context.invocation_metadata(), fields(data)
        keys = [value for name, value in headers if name == "idempotency-key"]
        events = list(map(read_event, batch[2]))
        call = SimpleNamespace(data=data, keys=keys, events=events, at=time.monotonic())
        call.version, call.authorization = _number(batch, 1), dict(headers).get("authorization")
        with self._changed:
            self.calls.append(call)
            self._changed.notify_all()
            if code := self._refusal(call):
                context.abort(code, "refused")
            if self.drops:
                self.drops -= 1
            elif not (self._tls and keys[0] in self._keys_seen):
                self._keys_seen.update(keys)
                self._queue += sorted(events, key=lambda event: event.nanoseconds)
            self._drain()
            if self.lost_answers:
                self.lost_answers -= 1
                context.abort(grpc.StatusCode.UNAVAILABLE, "the answer was lost")
        return b""

    def _refusal(self, call):
        if self.refusals:
            return self.refusals.pop(0)
        if (self._tls or call.authorization) and call.authorization != f"Bearer {self.token}":
            return grpc.StatusCode.UNAUTHENTICATED
        if self._tls and (len(call.keys) != 1 or not _KEY.fullmatch(call.keys[0])):
            return grpc.StatusCode.INVALID_ARGUMENT
        if self.own_node and any(event.node not in ("", self.own_node) for event in call.events):
            return grpc.StatusCode.PERMISSION_DENIED
        return None

    def _drain(self):
        while self._queue and not self.stalled:
            event = self._queue.pop(0)
            self.events.append(event)
            if event.strategy == EXECUTE and (event.healthy or event.fatal):
                self._apply_to_condition(event)
                self._apply_to_quarantine(event)
        self._changed.notify_all()

    def _apply_to_condition(self, event):
        entries = self._conditions[event.node].setdefault(event.check, [])
        codes = [f"ErrorCode:{code} " for code in event.codes]
        parts = [f"{kind}:{value} " for kind, value in event.entities]
        if not event.healthy:
            text = f"{event.message.replace(';', '.')} Recommended Action={event.action};"
            if (entry := "".join([*codes, *parts, text])) not in entries:
                entries.append(entry)
            while len("".join(entries)) > _CONDITION_LENGTH:
                entries.pop()
            return
        if event.component_class == "GPU" and any(p.startswith(("GPU:", "PCI:")) for p in parts):
            parts = [part for part in parts if not part.startswith("GPU_UUID:")]

        def is_cleared(entry):
            has_code = not codes or any(code in entry for code in codes)
            return not parts or (has_code and all(part in entry for part in parts))

        entries[:] = [entry for entry in entries if not is_cleared(entry)]

    def _apply_to_quarantine(self, event):
        keys = self._quarantine[event.node]
        was, owner = bool(keys), (event.agent, event.component_class, event.version, event.check)
        parts = [f"{kind}:{value}" for kind, value in event.entities]
        if event.healthy:
            keys -= {
                (whose, code, part)
                for whose, code, part in keys
                if whose == owner
                and (not parts or part in parts)
                and (not event.codes or code in event.codes)
            }
        elif self.has_rule:
            keys |= {(owner, code, part) for code in event.codes or [""] for part in parts or [""]}
        if bool(keys) != was:
            self.on_quarantine(event.node, bool(keys))
