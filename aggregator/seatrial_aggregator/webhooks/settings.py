"""The file that lists the receivers. No error quotes a value from it that may be a secret."""

import base64
import re
import ssl
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator
from yarl import URL

from seatrial_catalog.results.health import Device
from seatrial_common import documents
from seatrial_common.endpoint import Endpoint
from seatrial_common.errors import InputError
from seatrial_common.model import UserModel
from seatrial_common.units import parse_duration

MOST_RECEIVERS = 16
EventType = Literal["fault.opened", "fault.updated", "fault.closed", "run.ended"]

_MOST_BYTES = 1 << 16
_KEY_PREFIX = "whsec_"
_KEY_BYTES = range(24, 65)
"""As Standard Webhooks asks."""
_MAKE_A_KEY = f'Make one with: echo "{_KEY_PREFIX}$(openssl rand -base64 32)"'
_HIDDEN = "[hidden]"
_PLAIN_WORD = re.compile(r"[A-Za-z._-]{0,20}|[-0-9.a-z]{0,8}")
_QUOTED = re.compile(r"""(['"])\S{4}.*""")


def signing_key(secret: SecretStr) -> bytes:
    encoded = secret.get_secret_value().strip().removeprefix(_KEY_PREFIX).rstrip("=")
    return base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)


def _valid_key(secret: SecretStr) -> SecretStr:
    try:
        is_valid = len(signing_key(secret)) in _KEY_BYTES
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ValueError(f"it is not 24 to 64 bytes in base64. {_MAKE_A_KEY}")
    return secret


def _valid_url(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().strip()
    try:
        url = URL(text)
        is_valid = url.scheme in ("http", "https") and url.host and url.port
    except ValueError:
        is_valid = False
    if not is_valid or not text.isprintable() or " " in text:
        raise ValueError("it is not a whole URL. It must start with https:// and hold no space.")
    return SecretStr(text)


def _valid_header(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().strip()
    if not (text and text.isascii() and text.isprintable()):
        raise ValueError("it must be one line of ASCII, such as `Bearer TOKEN`.")
    return SecretStr(text)


def _valid_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,31}", name, re.ASCII):
        raise ValueError("use at most 32 letters, digits, dots and dashes. Logs show it.")
    return name


def _seconds(given: object) -> float:
    try:
        return parse_duration(given if isinstance(given, str) else str(given))
    except ValueError:
        raise ValueError("it is not a duration. Write it like 10s or 5m.") from None


def _holds_certificates(path: Path) -> Path:
    try:
        ssl.create_default_context(cafile=path)
    except (OSError, ValueError):
        raise ValueError("that file cannot be read, or holds no PEM certificate.") from None
    return path


_Key = Annotated[SecretStr, AfterValidator(_valid_key)]
_Url = Annotated[SecretStr, AfterValidator(_valid_url)]


class Receiver(UserModel):
    name: Annotated[str, AfterValidator(_valid_name)]
    url: _Url
    format: Literal["json", "slack"] = "json"
    secret: _Key | None = None
    previous_secret: _Key | None = None
    """Signs too, while the receiver changes over."""
    authorization: Annotated[SecretStr, AfterValidator(_valid_header)] | None = None
    events: Annotated[tuple[EventType, ...], Field(min_length=1)] = get_args(EventType)
    devices: Annotated[tuple[Device, ...], Field(min_length=1)] = get_args(Device)
    group_wait: Annotated[float, BeforeValidator(_seconds), Field(le=3600)] = 10
    ca_file: Annotated[Path, AfterValidator(_holds_certificates)] | None = None
    proxy: _Url | None = None
    allow_http: bool = False

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        url = URL(self.url.get_secret_value())
        is_local = Endpoint(url.host or "", 0).is_loopback and not self.proxy
        if url.scheme == "http" and not (is_local or self.allow_http):
            raise ValueError("url: it is not encrypted. Use https, or set allowHttp: true.")
        if self.format == "json" and not self.secret:
            raise ValueError(f"secret: JSON is signed, so it needs one. {_MAKE_A_KEY}")
        if self.authorization and (url.user or url.password):
            raise ValueError("give a password in the url or an authorization, and not both.")
        return self

    @property
    def keys(self) -> list[bytes]:
        return [signing_key(one) for one in (self.secret, self.previous_secret) if one]


class WebhookSettings(UserModel):
    schema_version: Annotated[int, Field(ge=1, le=1)] = 1
    cluster: Annotated[str, Field(max_length=100)] | None = None
    """For a receiver that hears from several."""
    receivers: Annotated[tuple[Receiver, ...], Field(max_length=MOST_RECEIVERS)]

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        names = [one.name for one in self.receivers]
        for name in (name for name in names if names.count(name) > 1):
            raise ValueError(f"receivers: two are named {name}. Give each its own name.")
        return self


class SettingsFile:
    """Compared by its text, since a mounted Secret changes by a swap of links."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._last: tuple[str, WebhookSettings] | None = None

    def read(self) -> WebhookSettings:
        text = documents.read_text(self._path, max_bytes=_MOST_BYTES)
        if not self._last or self._last[0] != text:
            self._last = text, read_settings(text, source=str(self._path))
        return self._last[1]


def read_settings(text: str, *, source: str) -> WebhookSettings:
    try:
        document = documents.parse_one(text, source="")
    except InputError as error:
        raise InputError(source + _QUOTED.sub(f"{_HIDDEN}.", str(error))) from None
    return documents.validate(_unquotable(document), WebhookSettings, source=source)


class _Unquotable(str):
    """A secret may be typed in any field, and an error quotes what it found there."""

    def __repr__(self) -> str:
        return _HIDDEN

    __str__ = __repr__


def _unquotable(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key if _PLAIN_WORD.fullmatch(str(key)) else _HIDDEN: _unquotable(inner)
            for key, inner in value.items()
        }
    if isinstance(value, list):
        return list(map(_unquotable, value))
    is_plain = not isinstance(value, str) or _PLAIN_WORD.fullmatch(value)
    return value if is_plain else _Unquotable(value)
