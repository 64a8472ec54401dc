"""Fills the templates. The page reads and prints with scripts off, which only search needs."""

import base64
import hashlib
import json
from functools import cache
from importlib.metadata import version
from importlib.resources import files

import jinja2
from markupsafe import Markup

from seatrial_aggregator.model.report import Report
from seatrial_aggregator.report.html import charts
from seatrial_aggregator.report.html.heatmap import boundary_thumbnail, heatmaps
from seatrial_aggregator.report.html.node_index import node_index
from seatrial_aggregator.report.html.rack_map import rack_map
from seatrial_aggregator.report.html.rail_table import rail_table
from seatrial_aggregator.report.html.standings import LABELS, open_nodes, standings
from seatrial_aggregator.report.text import failure_log, headline, measures, trial_details
from seatrial_aggregator.report.text.burn_in import power_sentence
from seatrial_aggregator.topology.hostlist import brief_ranges, host_ranges
from seatrial_catalog.readers.jobs import words as job_words
from seatrial_common.errors import counted
from seatrial_common.layout import shell_words
from seatrial_common.text import printable
from seatrial_common.units import format_duration, format_number, format_size


def html_page(report: Report) -> str:
    """In ASCII, so that it survives any locale, mail system or ticket tracker."""
    style, script = _asset("page.css"), _asset("page.js")
    states = standings(report)
    index, trials = node_index(report, states)
    page = (
        _templates()
        .get_template("page.html")
        .render(
            report=report,
            style=Markup(style),
            script=Markup(script),
            policy=_policy(style, script),
            index=_inert_json(index),
            trials=_inert_json(trials),
            map=rack_map(report, states),
            numbers={name: number for number, name in enumerate(states)},
            open_nodes=open_nodes(report),
            version=version("seatrial"),
        )
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        headline=headline,
        job_words=job_words,
        failure_log=failure_log,
        measures=measures,
        trial_details=trial_details,
        charts=charts,
        heatmaps=heatmaps,
        rail_table=rail_table,
        boundary_thumbnail=boundary_thumbnail,
        LABELS=LABELS,
    )
    environment.filters.update(
        counted=counted,
        duration=format_duration,
        number=format_number,
        power_sentence=power_sentence,
        size=format_size,
        ranges=host_ranges,
        brief=brief_ranges,
        shell_words=shell_words,
        thousands="{:,}".format,
        percent="{:.1%}".format,
    )
    return environment


def _shown(value: object) -> object:
    """Escaping stops markup. This stops the controls that reorder or hide the text around them."""
    if isinstance(value, float):
        return round(value, 2)
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _asset(name: str) -> str:
    return (files(__package__) / "static" / name).read_text(encoding="ascii")


def _policy(style: str, script: str) -> str:
    return (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _inert_json(value: object) -> Markup:
    """With no `<`, no text can end its script element."""
    return Markup(json.dumps(value, separators=(",", ":")).replace("<", "\\u003c"))
