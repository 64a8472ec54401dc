"""Fills a report's templates. It reads and prints with scripts off, which only search needs."""

from functools import cache
from importlib.metadata import version

import jinja2

from seatrial_aggregator.model.report import Report
from seatrial_aggregator.report.faults import what_happened
from seatrial_aggregator.report.html import charts
from seatrial_aggregator.report.html.bad_trials import heading
from seatrial_aggregator.report.html.blamed import blamed_nodes
from seatrial_aggregator.report.html.heatmap import boundary_thumbnail, heatmaps
from seatrial_aggregator.report.html.node_index import evidence, searchables
from seatrial_aggregator.report.html.rail_table import rail_table
from seatrial_aggregator.report.html.rendering import asset, inert_json, new_environment, policy
from seatrial_aggregator.report.html.search_index import search_index
from seatrial_aggregator.report.html.standings import LABELS, open_nodes, report_map, standings
from seatrial_aggregator.report.next_steps import take_out_all
from seatrial_aggregator.report.text import failure_log, headline, measures, trial_details
from seatrial_aggregator.report.text.burn_in import power_sentence
from seatrial_catalog.readers.jobs import words as job_words


def html_page(report: Report, *, console: str | None = None) -> str:
    """In ASCII, so that it survives any locale, mail system or ticket tracker.

    `console` is the address to link back to, where the console serves it.
    """
    style, script = asset("page.css"), asset("page.js", "nodes.js", "report.js")
    states, blamed = standings(report), blamed_nodes(report)
    take_out = take_out_all(report)
    page = (
        _templates()
        .get_template("page.html")
        .render(
            report=report,
            style=style,
            script=script,
            policy=policy(style, script),
            index=inert_json(search_index(searchables(report, states, blamed), LABELS)),
            evidence=inert_json(evidence(report, states, blamed)),
            map=report_map(report, states),
            blamed=blamed,
            take_out=take_out if take_out and take_out.fault_count > 1 else None,
            open_nodes=open_nodes(report),
            console=console,
            version=version("seatrial"),
        )
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()


@cache
def _templates() -> jinja2.Environment:
    environment = new_environment()
    environment.globals.update(
        headline=headline,
        what_happened=what_happened,
        job_words=job_words,
        failure_log=failure_log,
        measures=measures,
        trial_details=trial_details,
        charts=charts,
        heading=heading,
        heatmaps=heatmaps,
        rail_table=rail_table,
        boundary_thumbnail=boundary_thumbnail,
        LABELS=LABELS,
    )
    environment.filters.update(power_sentence=power_sentence)
    return environment
