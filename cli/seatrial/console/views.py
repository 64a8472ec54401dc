"""The console's pages: what each reads, and the template that shows it."""

import asyncio
import secrets
from dataclasses import dataclass
from functools import cache, partial
from http import HTTPStatus
from importlib.metadata import version

import jinja2
from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from seatrial.client.connection import Connection
from seatrial.console.commands import Commands
from seatrial.console.fleet import LABELS, Snapshot, blamed, state_of
from seatrial.console.history_charts import history_chart
from seatrial.console.source import Reading, in_thread
from seatrial.console.sources import Sources
from seatrial.reporting import with_connection_flags
from seatrial_aggregator.history.text import what_happened
from seatrial_aggregator.report.digest import read_report
from seatrial_aggregator.report.html.page import html_page
from seatrial_aggregator.report.html.rendering import asset, moment, new_environment, policy
from seatrial_aggregator.report.text.headline import DEVICES
from seatrial_common.errors import InputError
from seatrial_common.text import printable

_PACKAGE = "seatrial.console"
_MOST_KEPT = 6


@dataclass(frozen=True)
class _Page:
    made_from: object
    html: str
    etag: str


class Views:
    def __init__(self, sources: Sources, connection: Connection) -> None:
        self._sources, self._connection = sources, connection
        self._kept: dict[str, _Page] = {}
        self._one_report = asyncio.Lock()

    def routes(self, prefix: str) -> list[web.RouteDef]:
        handlers: dict[str, Handler] = {
            "/": partial(self._plain, "fleet"),
            "/faults": partial(self._plain, "faults"),
            "/nodes": partial(self._plain, "nodes"),
            "/nodes/{name:[^/]+}": self._node,
            "/runs": self._runs,
            "/runs/{name:[^/]+}": self._run,
            "/runs/{name:[^/]+}/report": self._report,
            "/{name:.+}": self._nowhere,
        }
        return [web.get(prefix + path, handler) for path, handler in handlers.items()]

    async def _plain(self, view: str, request: web.Request) -> web.Response:
        return await self._show(request, view, await self._sources.fleet.get())

    async def _node(self, request: web.Request) -> web.Response:
        name, fleet = request.match_info["name"], await self._sources.fleet.get()
        if not (node := fleet.value and fleet.value.by_name.get(name)):
            return await self._missing(request, fleet, f"No node is named {name}.")
        record = await self._sources.node(node)
        return await self._show(
            request, "node", fleet, node=node, record=record.value, why_no_record=record.problem
        )

    async def _runs(self, request: web.Request) -> web.Response:
        fleet, runs = await asyncio.gather(self._sources.fleet.get(), self._sources.runs.get())
        return await self._show(request, "runs", fleet, runs=runs.value, why_no_runs=runs.problem)

    async def _run(self, request: web.Request) -> web.Response:
        fleet, runs = await asyncio.gather(self._sources.fleet.get(), self._sources.runs.get())
        name = request.match_info["name"]
        going = fleet.value.status.runs if fleet.value else ()
        listed = runs.value.certifications if runs.value else ()
        run = next((one for one in (*going, *listed) if printable(one.name) == name), None)
        return await self._show(request, "run", fleet, name=name, run=run, is_going=run in going)

    async def _report(self, request: web.Request) -> web.Response:
        def page() -> str:
            report = read_report(self._sources.report(request.match_info["name"]))
            report = with_connection_flags(report, self._connection)
            return html_page(report, console=_root(request))

        try:
            # A large fleet's report takes a gigabyte to draw.
            async with self._one_report:
                return web.Response(text=await in_thread(page), content_type="text/html")
        except (InputError, ValidationError) as error:
            why = f"The report cannot be shown: {error!s:.600}"
            return await self._missing(request, await self._sources.fleet.get(), why, once=True)

    async def _nowhere(self, request: web.Request) -> web.Response:
        fleet = await self._sources.fleet.get()
        return await self._missing(request, fleet, "The console has no such page.")

    async def _missing(
        self, request: web.Request, fleet: Reading[Snapshot], why: str, *, once: bool = False
    ) -> web.Response:
        """With `once`, the page does not ask again, since the answer would be no console page."""
        response = await self._show(request, "missing", fleet, why=why, once=once)
        if response.status == HTTPStatus.OK:
            response.set_status(HTTPStatus.NOT_FOUND)
        return response

    async def _show(
        self, request: web.Request, view: str, fleet: Reading[Snapshot], **facts: object
    ) -> web.Response:
        contact = "lost" if fleet.problem else "old" if fleet.is_old else "live"
        facts |= {
            "view": view if fleet.value else "waiting",
            "fleet": fleet.value,
            "contact": contact,
            "problem": fleet.problem,
            "read_at": moment(fleet.at) if fleet.at and contact != "live" else None,
            "root": _root(request),
        }
        page = self._kept.pop(request.path, None)
        if not page or page.made_from != facts:
            etag = secrets.token_hex(8)
            page = _Page(facts, await asyncio.to_thread(self._render, facts, etag), etag)
        # Few, since each holds on to a whole fleet.
        self._kept = dict([*self._kept.items(), (request.path, page)][-_MOST_KEPT:])
        headers = {
            "Content-Security-Policy": f"{policy(*_assets())}; connect-src 'self'",
            "ETag": f'"{page.etag}"',
            "Seatrial-Read-At": fleet.at.isoformat() if fleet.at else "",
        }
        if request.headers.get("If-None-Match") == headers["ETag"]:
            return web.Response(status=HTTPStatus.NOT_MODIFIED, headers=headers)
        return web.Response(text=page.html, content_type="text/html", headers=headers)

    def _render(self, facts: dict[str, object], etag: str) -> str:
        style, script = _assets()
        connection = self._connection
        return (
            _templates()
            .get_template(f"console/{facts['view']}.html")
            .render(
                facts,
                etag=etag,
                style=style,
                script=script,
                commands=Commands(connection),
                where=connection.aggregator or connection.context or "Kubernetes",
            )
        )


def _root(request: web.Request) -> str:
    key = request.match_info.get("key")
    return f"/key/{key}/" if key else "/"


@cache
def _assets() -> tuple[str, str]:
    own = partial(asset, package=_PACKAGE)
    return asset("page.css") + own("console.css"), asset("page.js", "nodes.js") + own("console.js")


@cache
def _templates() -> jinja2.Environment:
    environment = new_environment(_PACKAGE)
    environment.globals.update(
        DEVICES=DEVICES,
        LABELS=LABELS,
        blamed=blamed,
        state_of=state_of,
        history_chart=history_chart,
        what_happened=what_happened,
        version=version("seatrial"),
    )
    environment.filters.update(most_needed_first=partial(sorted, key=lambda need: -len(need.nodes)))
    return environment
