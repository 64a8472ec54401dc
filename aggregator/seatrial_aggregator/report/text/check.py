"""The result of `seatrial check` as text."""

from collections.abc import Iterator, Sequence

from seatrial_aggregator.report.text.verdict import finding_lines
from seatrial_catalog.results.findings import Status
from seatrial_catalog.results.health import NodeHealth
from seatrial_common.layout import paragraph

_HEADLINES = {
    Status.PASS: "PASS: no fault in what was measured",
    Status.WARN: "WARN: no fault in what was measured, with warnings",
    Status.UNKNOWN: "UNKNOWN: not enough could be measured to pass",
    Status.FAIL: "FAIL: not ready",
}
_WORST_FIRST = list(reversed(Status))


def check_lines(health: NodeHealth, status: Status, gaps: Sequence[str]) -> Iterator[str]:
    yield _HEADLINES[status]
    yield from finding_lines(sorted(health.findings, key=lambda f: _WORST_FIRST.index(f.status)))
    if health.inventory.profile:
        yield f"Profile: {health.inventory.profile}"
    if health.inventory.rails:
        rails = (
            f"{rail.gpu_index}={rail.nic}/{rail.port}" if rail.nic else f"{rail.gpu_index}=none"
            for rail in health.inventory.own_rails
        )
        yield from paragraph(f"Nearest port by GPU: {' '.join(rails)}")
    if health.busy:
        yield from paragraph(f"Busy: {health.busy}")
    yield "Not measured"
    for gap in gaps:
        yield from paragraph(gap, indent=2)
