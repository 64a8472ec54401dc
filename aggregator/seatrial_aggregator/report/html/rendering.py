"""What every page is made with: the templates, the assets, and a policy that allows only those."""

import base64
import hashlib
import json
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from seatrial_aggregator.topology.hostlist import brief_ranges, host_ranges
from seatrial_common.errors import counted
from seatrial_common.layout import shell_words
from seatrial_common.text import printable
from seatrial_common.units import format_duration, format_number, format_size

_SHARED = "seatrial_aggregator.report.html"


def new_environment(*packages: str) -> jinja2.Environment:
    """It looks in the `templates` folder of each package, and then among the shared ones."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(list(map(jinja2.PackageLoader, (*packages, _SHARED)))),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        counted=counted,
        duration=format_duration,
        number=format_number,
        size=format_size,
        ranges=host_ranges,
        brief=brief_ranges,
        shell_words=shell_words,
        thousands="{:,}".format,
        percent="{:.1%}".format,
        moment=moment,
        segment=lambda name: quote(printable(name), safe=""),
    )
    return environment


@cache
def asset(*names: str, package: str = _SHARED) -> Markup:
    """Stylesheets or scripts from a package's `static` folder, joined."""
    folder = files(package) / "static"
    return Markup("\n".join((folder / name).read_text(encoding="ascii") for name in names))


def policy(style: str, script: str) -> str:
    """The page may load nothing, and run only this."""
    return (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )


def inert_json(value: object) -> Markup:
    """With no `<`, no text can end its script element."""
    return Markup(json.dumps(value, separators=(",", ":")).replace("<", "\\u003c"))


def moment(at: datetime) -> str:
    return f"{at.astimezone(UTC) if at.tzinfo else at:%Y-%m-%d %H:%M} UTC"


def _shown(value: object) -> object:
    """Escaping stops markup. This stops the controls that reorder or hide the text around them."""
    if isinstance(value, float):
        return round(value, 2)
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
