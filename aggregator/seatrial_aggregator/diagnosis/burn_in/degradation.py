"""What interval after interval shows about one node's own ports and GPUs, as first-hand clues."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import median_high
from typing import NamedTuple

from seatrial_aggregator.diagnosis.blame import JudgedTrial, in_order
from seatrial_aggregator.diagnosis.explain import compared_with
from seatrial_aggregator.evidence.references import References
from seatrial_aggregator.evidence.speed import healthy_rate, is_left_to_thresholds, unit_of
from seatrial_aggregator.model.planning import Clue, ClueSource, Node
from seatrial_aggregator.model.records import Expectation, TrialRecord
from seatrial_aggregator.topology.domains import Domain
from seatrial_catalog.results.faults import (
    FabricFault,
    FailedNode,
    Judge,
    Shortfall,
    Symptom,
    TrialRef,
)
from seatrial_catalog.results.parts import Part
from seatrial_catalog.results.remedies import Remedy
from seatrial_catalog.spec.training import TFLOPS
from seatrial_common.errors import counted
from seatrial_common.units import format_number

FLAPPING = "PortFlapping"
RUNNING_HOT = "GpuRunningHot"
_WARNINGS = {
    FLAPPING: ("its link went down", Remedy.CHECK_CABLE),
    RUNNING_HOT: ("its clocks were cut for heat", Remedy.CHECK_COOLING),
}
"""Of the probes. Their faults, such as an Xid, fail a node the first time."""
_SLOWEST_GPU = "its slowest GPU"
"""One part to the engine, since in a node that slows as a whole it is another GPU each time."""
_FEWEST_FOR_A_SWITCH = 3
"""Nodes of one rack whose links go down in one interval. Two may be two bad cables."""
_INTERVALS_FOR_A_SWITCH = 2
"""Once may be someone at work on it."""
_DECLINE = 0.1
"""A node is steadier against its own start than against its peers, so it is allowed less."""
_FLEET_DECLINE = _DECLINE / 2
"""When the whole room warms, some nodes cross the line an interval or two before the rest."""
_EARLY_INTERVALS = 2
"""The better of them is a node's start, since the first may be spent warming up."""
_INTERVALS_FOR_A_FLEET = 3
"""On end. A shorter dip of the whole fleet is forgiven if it recovers."""

_Place = tuple[int, int]
"""A round, and a trial in it."""


class _Sample(NamedTuple):
    node: str
    tflops: float
    gpu: str
    trial: int


class Degradation:
    def __init__(self, nodes: Mapping[str, Node], references: References) -> None:
        self.clues: dict[_Place, list[Clue]] = defaultdict(list)
        self.expected: dict[_Place, Expectation] = {}
        """For each trial with a slow node, the TFLOP/s that it should have reached."""
        self.declined_together: dict[str, str] = {}
        self._nodes, self._references = nodes, references
        self._rack_sizes = Counter(node.domains for node in nodes.values())
        self._early: dict[str, list[float]] = defaultdict(list)
        self._slow_on_end: Counter[str] = Counter()
        self._last_slow: dict[str, tuple[_Sample, Expectation]] = {}
        self._warned: dict[tuple[str, str], tuple[Part, str]] = {}
        """By node and part's name: the part, and the code of its warning."""
        self._rack_flaps: dict[Domain, list[TrialRef]] = defaultdict(list)

    def add(self, number: int, records: Sequence[TrialRecord]) -> None:
        self._add_warnings(number, records)
        if is_left_to_thresholds(TFLOPS, self._references.category):
            return
        alike: dict[str, list[_Sample]] = defaultdict(list)
        for place, record in enumerate(records):
            if record.stint and not record.shared_cores:
                each = zip(record.nodes, record.stint.tflops, record.stint.gpus, strict=True)
                samples = alike[self._nodes[record.nodes[0]].hardware]
                samples += [_Sample(name, tflops, gpu, place) for name, tflops, gpu in each]
        for samples in alike.values():
            self._add_speeds(number, records, samples)

    def ended_slow(self, name: str) -> bool:
        """Its last interval was slow, and more will show whether that lasts."""
        return name in self._slow_on_end and name not in self.declined_together

    def fabric(self) -> list[FabricFault]:
        return [
            FabricFault(
                kind="unlocated",
                domains=rack or None,
                symptom=Symptom.FINDING,
                seen=f"Links of most nodes{f' in {rack[-1]}' if rack else ''} went down "
                f"together in {len(refs)} intervals.",
                remedy=Remedy.CHECK_RACK_SWITCHES,
                evidence=tuple(refs),
            )
            for rack, refs in self._rack_flaps.items()
            if len(refs) >= _INTERVALS_FOR_A_SWITCH
        ]

    def described(self, name: str, parts: dict[str, list[JudgedTrial]]) -> FailedNode:
        """What these clues say. A probe's warning comes first, since it explains a low speed."""
        if warned := {part: parts[part] for part in sorted(parts) if (name, part) in self._warned}:
            found, codes = zip(*(self._warned[name, part] for part in warned), strict=True)
            return FailedNode(
                name=name,
                parts=found,
                symptom=Symptom.FINDING,
                seen=" ".join(
                    f"{part}: {_WARNINGS[code][0]} in {counted(len(trials), 'interval')}."
                    for (part, trials), code in zip(warned.items(), codes, strict=True)
                ),
                remedy=_WARNINGS[codes[0]][1],
                evidence=tuple(trial.ref for trial in in_order(warned)),
            )
        (sample, expected), slow = self._last_slow[name], parts[_SLOWEST_GPU]
        return FailedNode(
            name=name,
            parts=(Part.named(sample.gpu),) if sample.gpu else (),
            symptom=Symptom.SLOW,
            shortfall=Shortfall(
                measured=sample.tflops,
                expected=expected.value,
                unit=unit_of(TFLOPS),
                judge=expected.judge,
            ),
            seen=_slowness(sample, expected, len(slow)),
            remedy=Remedy.CHECK_COOLING,
            evidence=tuple(trial.ref for trial in slow),
        )

    def _add_warnings(self, number: int, records: Sequence[TrialRecord]) -> None:
        seen = [
            (name, finding, place)
            for place, record in enumerate(records)
            for name, findings in record.findings.items()
            for finding in findings
            if finding.code in _WARNINGS
        ]
        flapped: dict[Domain, dict[str, int]] = defaultdict(dict)
        for name, finding, place in seen:
            if finding.code == FLAPPING:
                flapped[self._nodes[name].domains][name] = place
        switches = {
            rack
            for rack, names in flapped.items()
            if len(names) >= max(_FEWEST_FOR_A_SWITCH, self._rack_sizes[rack] / 2)
        }
        for rack in sorted(switches):
            first = next(iter(flapped[rack].values()))
            self._rack_flaps[rack].append(TrialRef(round=number, trial=first))
        for name, finding, place in seen:
            is_own = finding.code != FLAPPING or self._nodes[name].domains not in switches
            if is_own and (part := finding.entity):
                self._warned[name, part.name] = part, finding.code
                clues = self.clues[number, place]
                if (clue := Clue(name, ClueSource.OWN_CHECK, part.name)) not in clues:
                    clues.append(clue)

    def _add_speeds(
        self, number: int, records: Sequence[TrialRecord], samples: Sequence[_Sample]
    ) -> None:
        tolerance = self._references.category.peer_tolerance
        peers = healthy_rate([one.tflops for one in samples], tolerance=tolerance)
        least = peers * (1 - tolerance)
        by_peers = Expectation(metric=TFLOPS, judge=Judge.PEERS, value=peers, least=least)
        strictest = {}
        for place in {one.trial for one in samples}:
            bound = self._references.bound(records[place], TFLOPS)
            strictest[place] = bound if bound and (bound.least or 0) > least else by_peers
        starts = list(map(self._start, samples))
        kept = [one.tflops / (start or 1) for one, start in zip(samples, starts, strict=True)]
        is_shared = len(samples) > 1 and median_high(kept) < 1 - _FLEET_DECLINE
        for sample, start in zip(samples, starts, strict=True):
            name, expected = sample.node, strictest[sample.trial]
            if has_fallen := sample.tflops < start * (1 - _DECLINE):
                expected = Expectation(
                    metric=TFLOPS, judge=Judge.START, value=start, least=start * (1 - _DECLINE)
                )
            elif sample.tflops >= (expected.least or 0):
                self._slow_on_end.pop(name, None)
                self.declined_together.pop(name, None)
                continue
            self._slow_on_end[name] += 1
            self.expected[number, sample.trial] = expected
            # A fleet that sinks below the floor together has a hot room, and no bad node.
            if sample.tflops < least or not (is_shared and has_fallen):
                self._last_slow[name] = sample, expected
                clue = Clue(name, ClueSource.OWN_CHECK, _SLOWEST_GPU)
                self.clues[number, sample.trial].append(clue)
            elif (times := self._slow_on_end[name]) >= _INTERVALS_FOR_A_FLEET:
                self.declined_together[name] = (
                    f"{_slowness(sample, expected, times)} Most of the fleet slowed too: check the "
                    "room's cooling and power."
                )

    def _start(self, sample: _Sample) -> float:
        early = self._early[sample.node]
        if len(early) < _EARLY_INTERVALS:
            early.append(sample.tflops)
        return max(early)


def _slowness(sample: _Sample, expected: Expectation, times: int) -> str:
    return (
        f"{sample.gpu} ran {counted(times, 'interval')} slowly: {format_number(sample.tflops)} "
        f"TFLOP/s, and {compared_with(expected)}."
    )
