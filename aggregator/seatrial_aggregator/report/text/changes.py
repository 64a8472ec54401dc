"""What `seatrial status --since` adds, as text."""

from collections import Counter
from collections.abc import Iterator

from seatrial_aggregator.model.listings import Change, ChangeKind, Changes
from seatrial_aggregator.topology.hostlist import brief_ranges
from seatrial_common.errors import counted
from seatrial_common.layout import Tone, paragraph, shortened, toned

_MOST = 12
_WORDS: dict[ChangeKind, str] = {
    "failed": "failed {}",
    "undecided": "undecided in {}",
    "released": "passed {} after failing it",
    "raised": "fault {}",
    "warned": "warning {}",
    "gone": "fault {} went away",
    "changed": "changed: {}",
    "cleared": "cleared by an operator",
    "fabric-opened": "fabric fault opened: {}",
    "fabric-closed": "fabric fault closed: {}",
    "maintenance-began": "maintenance began: {}",
    "maintenance-ended": "maintenance ended: {}",
    "silence-began": "silenced {}",
    "silence-ended": "the silence of {} ended",
}


def change_lines(changes: Changes) -> Iterator[str]:
    yield toned(f"Since {changes.since:%Y-%m-%d %H:%M} UTC", Tone.STRONG)
    if changes.unavailable:
        yield from paragraph(f"Not known: {changes.unavailable}", indent=2)
        return
    if results := Counter(run.result.lower() for run in changes.runs):
        tally = ", ".join(f"{count:,} {result}" for result, count in results.items())
        yield f"  {counted(len(changes.runs), 'run')} ended: {tally}."
    elif not changes.changes:
        yield "  Nothing has changed."
    if (earlier := len(changes.changes) - _MOST) > 0:
        yield f"  {counted(earlier, 'earlier change')}; -o json has them all."
    for change in changes.changes[-_MOST:]:
        yield from paragraph(f"{change.at:%m-%d %H:%M}  {_what(change)}", indent=2, hang=13)


def _what(change: Change) -> str:
    what = _WORDS[change.kind].format(shortened(change.subject, 120))
    return f"{brief_ranges(change.nodes, width=36)}: {what}" if change.nodes else what
