"""Maintenance windows and silences, from their JSON to text."""

from collections.abc import Iterator

from seatrial_aggregator.model.listings import NoticeList
from seatrial_aggregator.model.notices import MaintenanceWindow, Silence
from seatrial_aggregator.topology.hostlist import brief_ranges
from seatrial_common.layout import paragraph


def notice_lines(document: str) -> Iterator[str]:
    notices = NoticeList.model_validate_json(document)
    for window in notices.maintenance:
        yield from paragraph(of_window(window))
    for silence in notices.silences:
        yield from paragraph(of_silence(silence))


def of_window(window: MaintenanceWindow) -> str:
    return f"{brief_ranges(window.nodes, width=40)}: {window}"


def of_silence(silence: Silence) -> str:
    what = f"{silence.code} of {silence.part}" if silence.part else silence.code
    where = f" on {brief_ranges(silence.nodes, width=40)}" if silence.nodes else ", everywhere"
    return f"{silence.id}: {what}{where}: {silence}"
