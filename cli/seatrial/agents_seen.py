"""Asks the aggregator what its agents saw on a job's nodes. That puts no load on them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

from seatrial.client.interface import Client
from seatrial_aggregator.analysis.files import File
from seatrial_aggregator.analysis.report import Analysis
from seatrial_aggregator.history.node_detail import NodeDetail
from seatrial_aggregator.history.period import Period, period_of, seen_on, without_agent
from seatrial_aggregator.model.listings import NodeList
from seatrial_catalog.readers.host_names import short_name
from seatrial_common.errors import InputError, listed, suggest

MOST_NODES = 4096
_AT_ONCE = 8


def agents_files(
    client: Client, names: Sequence[str], logs: Analysis, since: timedelta | None
) -> list[File]:
    if len(names) > MOST_NODES:
        raise InputError(f"--nodes: {len(names):,} nodes are past the limit of {MOST_NODES:,}.")
    fleet = [node.name for node in NodeList.model_validate_json(client.nodes()).nodes]
    # A scheduler's short names stand for Kubernetes' long ones.
    spellings = {short_name(name): name for name in fleet} | {name: name for name in fleet}
    matched = {name: spellings.get(name) or spellings.get(short_name(name)) for name in names}
    if not (known := list(dict.fromkeys(filter(None, matched.values())))):
        hint = suggest(names[0], fleet)
        raise InputError(f"--nodes: the aggregator knows none of {listed(names)}. {hint}")
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        details = list(map(NodeDetail.model_validate_json, threads.map(client.node, known)))
    now = datetime.now(UTC)
    period = Period(now - since, now) if since else period_of(logs.job, _last_step(logs), now)
    strangers = (name for name, node in matched.items() if not node)
    return [*(seen_on(one, period, now) for one in details), *map(without_agent, strangers)]


def _last_step(logs: Analysis) -> int | None:
    summaries = filter(None, (file.reading.training for file in logs.files))
    return max(filter(None, (one.last_step for one in summaries)), default=None)
