"""A fabric fault for as long as it is open. A stored format, and public in `seatrial status`."""

import hashlib
import json
from datetime import datetime

from seatrial_aggregator.model.conditions import RetestConditions
from seatrial_aggregator.model.fingerprint import Expiry
from seatrial_catalog.results.faults import IN_A_DOMAIN, FabricFault, Groups
from seatrial_common.model import Model


class FaultSite(Model):
    """Where a fabric fault is, in nodes, and what it took to show it."""

    sides: Groups
    """A side of a boundary or an end of a path each. For the other kinds, one group."""
    load: int = 1
    """How many trials crossed it at once, on one rail."""
    group: int = 1
    """The smallest trial that showed it."""

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(name for side in self.sides for name in side)


class OpenFabricFault(Model):
    """One fault, whichever categories saw it."""

    id: str
    fault: FabricFault
    site: FaultSite
    others: tuple[str, ...] = ()
    """The nodes behind a leaf that no run has tried there."""
    conditions: tuple[RetestConditions, ...]
    """One for each check that saw it, with the first first."""
    device: str
    saturated: bool
    """Whether the run that found it loaded every uplink."""
    certification: str
    at: datetime
    retest: str
    is_down: bool = False
    """Whether its nodes' ports are down. Their probes show that, with no run."""

    @property
    def blocked(self) -> tuple[str, ...]:
        """The nodes that can run well in no group. Other faults lie between sound nodes."""
        is_leaf = self.fault.kind == "rail" or self.is_down
        return (*self.site.nodes, *self.others) if is_leaf else ()

    @property
    def expiry(self) -> Expiry:
        """For the passes of the nodes that it blocks, which say nothing of the repaired fabric."""
        return Expiry(cause="fabric", message=f"it ran behind a fault: {self.fault.title}")

    def seen_again(self, new: "OpenFabricFault") -> "OpenFabricFault":
        """It keeps its name and its retest, and gains the nodes and checks that now show it."""
        site, fault = self.site, self.fault
        if len(site.sides) == len(new.site.sides) == 1:
            nodes = tuple(dict.fromkeys(site.nodes + new.site.nodes))
            load, group = min(site.load, new.site.load), min(site.group, new.site.group)
            site = FaultSite(sides=(nodes,), load=load, group=group)
            fault = fault.model_copy(update={"among": fault.among and nodes})
        is_wider = len(site.nodes) > len(self.site.nodes)
        retested = new if is_wider and site.nodes == new.site.nodes else self
        conditions = {one.check: one for one in self.conditions}
        for one in new.conditions:
            conditions[one.check] = conditions.get(one.check, one).joined(one)
        # The retest's load showed the fault, so no more is needed to show that it is gone.
        for one in retested.conditions:
            as_retested = {"load": one.load, "options": one.options}
            conditions[one.check] = conditions[one.check].model_copy(update=as_retested)
        return self.model_copy(
            update={
                "fault": fault,
                "site": site,
                "others": tuple(sorted({*self.others, *new.others}.difference(site.nodes))),
                "conditions": tuple(conditions.values()),
                "saturated": self.saturated and new.saturated,
                "retest": retested.retest,
            }
        )

    @property
    def place(self) -> str:
        sides = self.site.sides
        ends = ",".join(side[0] for side in sides) if len(sides) > 1 else ""
        return "/".join(self.fault.domains or ()) or ends


def fault_id(fault: FabricFault, site: FaultSite) -> str:
    """Short enough to type, and the same when a fault returns to the same place."""
    nodes = () if fault.kind in IN_A_DOMAIN else sorted(site.nodes)
    digest = hashlib.sha256(json.dumps([fault.domains, fault.rail, nodes]).encode()).hexdigest()
    return f"{fault.kind}-{digest[:6]}"
