"""The archive for a hardware return. The same report always gives the same bytes."""

import csv
import gzip
import hashlib
import io
import json
import re
import tarfile
from collections.abc import Iterator, Mapping

from seatrial_aggregator.model.report import Report
from seatrial_aggregator.report.bundle.secrets import REDACTED, redact_document
from seatrial_aggregator.report.exports.spreadsheet import safe_cell
from seatrial_aggregator.report.html.page import html_page
from seatrial_aggregator.report.text import failure_log, headline
from seatrial_catalog.results.health import Inventory
from seatrial_common.layout import paragraph, table
from seatrial_common.text import printable

_PARTS_HEADING = "node,part,blamed,model,serial,id,pciAddress,firmware\n"
_CONTENTS = [
    ("report.html", "The report, for a browser."),
    ("report.json", "Every trial and finding. `seatrial report report.json` prints it."),
    ("parts.csv", "Serial numbers and firmware, with the blamed parts marked."),
    ("logs/", "The end of each failed trial's log, if any had one."),
    ("SHA256SUMS", "Check it with: sha256sum -c SHA256SUMS"),
]


def bundle_files(report: Report) -> dict[str, bytes]:
    """Every file is made from the one cleaned report, so none can show what it lacks."""
    clean = Report.model_validate(redact_document(json.loads(report.json_text())))
    texts = {
        "README.txt": "".join(f"{printable(line)}\n" for line in _readme(clean)),
        "report.html": html_page(clean),
        "report.json": json.dumps(json.loads(clean.json_text()), indent=2) + "\n",
        "parts.csv": _parts_csv(clean),
        **dict(_logs(clean)),
    }
    files = {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    sums = "".join(f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in files.items())
    return files | {"SHA256SUMS": sums.encode()}


def archive(report: Report, files: Mapping[str, bytes]) -> bytes:
    when = max(0, int((report.ended_at or report.started_at).timestamp()))
    packed = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=packed, mode="wb", mtime=0, compresslevel=6) as zipped,
        tarfile.open(fileobj=zipped, mode="w") as tar,
    ):
        for name, data in files.items():
            entry = tarfile.TarInfo(f"{folder_name(report)}/{name}")
            entry.size, entry.mtime, entry.mode = len(data), when, 0o644
            tar.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


def folder_name(report: Report) -> str:
    return f"{_file_name(report.name)}-evidence"


def _parts_csv(report: Report) -> str:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerows(map(safe_cell, row) for row in _part_rows(report))
    return _PARTS_HEADING + text.getvalue()


def _part_rows(report: Report) -> Iterator[tuple[str, ...]]:
    failed = {node.name: node.components for node in report.verdict.failed}
    for name, inventory in (report.inventory or {}).items():
        blamed = {part.lower() for part in failed.get(name, ())}
        for part, aliases, *facts in _parts(inventory):
            named = not blamed.isdisjoint(aliases.lower().split(","))
            whole = part == "server" and name in failed and not blamed
            yield (name, part, "yes" if named or whole else "no", *facts)
    for group in report.topology:
        for name in (name for name in group.nodes if name not in (report.inventory or {})):
            yield name, "server", "yes" if name in failed else "no", group.hardware, "", "", "", ""


def _parts(inventory: Inventory) -> Iterator[tuple[str, ...]]:
    """With each part, the names that a verdict may know it by."""
    driver = f"driver {inventory.driver}" if inventory.driver else ""
    yield "server", "", inventory.machine or "", inventory.serial or "", "", "", driver
    for gpu in inventory.gpus:
        names = (gpu.index, gpu.pci_address, gpu.pci_address.partition(".")[0], gpu.uuid)
        aliases = ",".join(f"GPU {name}" for name in names)
        facts = gpu.product, gpu.serial or "", gpu.uuid, gpu.pci_address, gpu.vbios or ""
        yield (f"GPU {gpu.index}", aliases, *facts)
    for port in inventory.ports or ():
        aliases = f"{port.name},{port.name.partition('/')[0]}"
        yield port.name, aliases, port.card or "", "", port.guid or "", "", port.firmware or ""


def _readme(report: Report) -> Iterator[str]:
    yield "Seatrial evidence bundle, format 1"
    yield ""
    yield from paragraph(
        f"{headline.title(report)}: {report.result}. {headline.tally(report)}; "
        f"{headline.measured_on(report)}; started {report.started_at:%Y-%m-%d %H:%M %Z}.",
        hang=0,
    )
    rows = list(_part_rows(report))
    for node in report.verdict.failed:
        yield ""
        yield from paragraph(f"{node.name} {', '.join(node.components)}".rstrip())
        yield from paragraph(node.seen, indent=2, hang=0)
        own = [
            row for row in rows if row[0] == node.name and (row[2] == "yes" or row[1] == "server")
        ]
        for _, part, _, model, serial, identifier, *_ in own:
            ids = [serial and f"serial {serial}", identifier and f"id {identifier}"]
            told = ", ".join(filter(None, ids)) or "its serial number could not be read"
            yield from paragraph(f"{part} ({model or 'unknown model'}): {told}", indent=2)
    for fault in report.faults:
        if fault.kind != "node":
            yield ""
            yield from paragraph(fault.title)
            yield from paragraph(fault.evidence, indent=2, hang=0)
    for note in report.verdict.remarks:
        yield from ["", *paragraph(note, hang=0)]
    yield ""
    yield from table(_CONTENTS)
    yield ""
    yield f"Environment values, URLs and credentials are replaced by {REDACTED}."


def _logs(report: Report) -> Iterator[tuple[str, str]]:
    for number, category in enumerate(report.categories):
        for place, group in enumerate(category.failed_groups):
            if log := group.failure_log:
                tail = (log.tail or "").replace("\r\n", "\n").replace("\r", "\n").split("\n")
                lines = [
                    f"# {category.name}: {group.reason}",
                    f"# {failure_log.ending(log)}",
                    *tail,
                ]
                name = f"logs/{number}-{place}-{_file_name(log.node_name)}.log"
                yield name, "\n".join(map(printable, lines)) + "\n"


def _file_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+", "_", text).strip("._-")[:80] or "unnamed"
