"""What is open against a node, as one fault for each part that a probe or a run blames."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.model.check_results import PROBES, CheckResult
from seatrial_aggregator.model.notices import SilenceNotice
from seatrial_aggregator.model.open_faults import OpenNodeFault
from seatrial_aggregator.model.part_places import TOO_FEW_PORTS, PartPlace, empty_rails, place_of
from seatrial_aggregator.model.retest_command import Retest
from seatrial_catalog.results.faults import SwitchPort, Symptom
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.parts import Part
from seatrial_catalog.results.remedies import Remedy

PORT_MISSING = "PortMissing"


def open_faults(fleet: Fleet, name: str, findings: Sequence[Finding]) -> list[OpenNodeFault]:
    """A finding that has also failed a run is one fault."""
    probed = [one for one in findings if one.status is Status.FAIL]
    failures = [one for one in fleet.state.results_of(name) if one.status == "failed"]
    if not probed and not failures:
        return []
    node = _Node(fleet, name, failures)
    faults = {(one.part, one.code): one for one in map(node.of_finding, probed)}
    for failure in failures:
        for fault in node.of_failure(failure):
            same = [key for code in failure.codes or () if (key := (fault.part, code)) in faults]
            for key in same:
                run = {"certification", "found_at", "retest"}
                faults[key] = faults[key].model_copy(update={f: getattr(fault, f) for f in run})
            if not same:
                faults.setdefault((fault.part, fault.code), fault)
    return list(node.on_empty_rails(list(faults.values())))


def is_port_count(fault: OpenNodeFault) -> bool:
    """It says that a port is lacking, and cannot name it."""
    return not fault.part and fault.code in (TOO_FEW_PORTS, "FewerPortsThanPeers")


class _Node:
    def __init__(self, fleet: Fleet, name: str, failures: Sequence[CheckResult]) -> None:
        agent = fleet.registry.agents.get(name)
        self._fleet, self._name, self._notices = fleet, name, fleet.state.notices
        self._inventory = agent.health.inventory if agent and agent.health else None
        details = [(one.parts or (), one.detail) for one in failures if one.detail]
        self._as_it_failed = {
            part: place
            for parts, detail in details
            for part, place in zip(parts, detail.places, strict=False)
        }
        serials = [detail.node_serial for _, detail in details]
        serials += [self._inventory.serial] if self._inventory else []
        self._shared: dict[str, Any] = {
            "node": name,
            "domains": fleet.topology.domains(name, fleet.labels_of(name)),
            "node_serial": next(filter(None, serials), None),
            "maintenance": self._notices.maintenance_of(name),
        }

    def of_finding(self, finding: Finding) -> OpenNodeFault:
        place = self._place(finding.entity)
        return OpenNodeFault(
            **self._shared,
            **dict(place),
            code=finding.code,
            symptom=Symptom.FINDING,
            evidence=finding.message,
            remedy=Remedy.FOLLOW_FINDING,
            needs_clear=True,
            retest=Retest().command([self._name]),
            silence=self._silence(finding.code, finding.entity, place.part),
        )

    def of_failure(self, failure: CheckResult) -> Iterator[OpenNodeFault]:
        detail, codes = failure.detail, failure.codes or ()
        code = codes[0] if len(codes) == 1 else failure.category
        retest = failure.retest or Retest(failure.category).command([self._name])
        if failure.check == PROBES:
            # It ran nothing, so any pass releases it.
            retest = Retest().command([self._name])
        for part in failure.parts or [None]:
            place = self._place(part)
            silence = self._silence(code, part, place.part)
            if detail and detail.symptom is Symptom.WRONG_DATA:
                silence = _if_it_was_known(silence, failure.at)
            yield OpenNodeFault(
                **self._shared,
                **dict(place),
                code=code,
                symptom=detail and detail.symptom,
                shortfall=detail and detail.shortfall,
                evidence=detail.seen if detail else failure.message,
                remedy=detail and detail.remedy,
                needs_clear=failure.check == PROBES
                or bool(detail and detail.symptom is Symptom.FINDING),
                retest=retest,
                certification=failure.certification or None,
                found_at=failure.at,
                silence=silence,
            )

    def on_empty_rails(self, faults: Sequence[OpenNodeFault]) -> Iterator[OpenNodeFault]:
        """A port that is gone is in no inventory, but has left its rail empty."""
        lacks_port = any(one.code == TOO_FEW_PORTS for one in faults)
        empty = empty_rails(self._inventory) if lacks_port else []
        named = {one.part for one in faults if one.code == PORT_MISSING and one.rail is None}
        is_the_one = len(empty) == len(named) == 1
        for fault in faults:
            if empty and (fault.part in named if is_the_one else is_port_count(fault)):
                for at in empty:
                    yield fault.model_copy(update={"rail": at.rail, "beside": at.beside})
            else:
                yield fault

    def _silence(self, code: str, *names: Part | None) -> SilenceNotice | None:
        """A GPU goes by its index and by its address."""
        found = (self._notices.silence_of(self._name, code, part) for part in names)
        return next(filter(None, found), None)

    def _place(self, part: Part | None) -> PartPlace:
        """What a run read as it failed the part comes first: it may be gone, or switched off."""
        cabled = self._switch_ports() if part and part.is_nic else ()
        place = place_of(part, self._inventory, cabled)
        if not part or not (then := self._as_it_failed.get(part)):
            return place
        return place.model_copy(update={key: value for key, value in then if value is not None})

    def _switch_ports(self) -> Sequence[SwitchPort]:
        cabling = self._fleet.topology.on_file
        wiring = cabling and cabling.wiring_of([self._name])
        return [
            SwitchPort(switch=switch, port=port, node=self._name, nic=nic, peer_port=number)
            for nic, number, switch, port in (wiring.nics.get(self._name, ()) if wiring else ())
        ]


def _if_it_was_known(silence: SilenceNotice | None, found_at: datetime) -> SilenceNotice | None:
    """A silence for a slow GPU must not hide that another has since given wrong data."""
    return silence if silence and (silence.part or found_at <= silence.since) else None
