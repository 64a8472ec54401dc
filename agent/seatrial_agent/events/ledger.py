"""The ledger: each fault of this node, from when it is found until some time after it clears.

A fault is *held* until it may be published, then *open*, then *cleared*. It leaves that order only
by being found again. Nothing but evidence clears it, so whatever is absent or unknown (a probe
that cannot read, an aggregator that has forgotten) changes nothing. It does no I/O.

A fault that only load shows is not cleared when it goes. The aggregator turns it into a failed
check, whose fault takes its place here until the node passes that check.
"""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from typing import Any, Literal

from seatrial_agent.events.faults import (
    count_similar_parts,
    faults_in,
    has_passed,
    is_clean,
    is_settling,
    is_turned_off,
    is_xid,
)
from seatrial_agent.probes.source import ProbeOutcome
from seatrial_catalog.results.events import Check, ClearedBy, Event, FaultKey, NodeFault, Verdicts
from seatrial_catalog.results.finding_codes import LINKS, MAY_BE_THE_LEAF, NEEDS_LOAD
from seatrial_catalog.results.health import Device, Inventory
from seatrial_common.model import Model

_PROBES = (Check.GPU, Check.KERNEL_LOG, Check.NETWORK, Check.HOST, Check.SITE)
_CLEARED_KEPT = 64


class LedgerEntry(Event):
    boot_id: str | None = None
    """Of the boot in which it was found."""
    like_parts: int = 0
    """How many parts of its type the node had then."""
    acted_on: bool = False
    """It may have reached NVSentinel as an event to act on, so its clear must be one too."""
    remedy_asked: bool = False
    of_fabric: bool = False
    """The aggregator has found that a switch causes it."""

    def event(self) -> Event:
        return Event.model_validate(self.model_dump())


class StoredLedger(Model):
    """This is a stored format: add to it, and change nothing."""

    schema_version: Literal[1] = 1
    sequence: int = 0
    entries: tuple[LedgerEntry, ...] = ()
    may_publish_alone: bool = False
    """Whether the aggregator last allowed this node to publish while it is disconnected."""
    trouble: str | None = None
    """Why NVSentinel last refused a delivery."""


class Ledger:
    def __init__(
        self, stored: StoredLedger, *, node: str, device: Device, xids: bool = True
    ) -> None:
        self._node, self._device, self._takes_xids = node, device, xids
        self._entries = {entry.key: entry for entry in stored.entries}
        # Release 0.1.0 did not note it.
        self.mark((e for e in stored.entries if e.delivered and e.acted_on), remedy_asked=True)
        self._withheld: Collection[int] = ()
        self._permitted: Collection[int] = ()
        self._unlisted: Collection[FaultKey] = ()
        """The probes' standing faults that their last readings did not show."""
        self._awaiting_load: list[FaultKey] = []
        self._is_settling = False
        self.sequence = stored.sequence
        self.boot_id: str | None = None
        self._clean: set[Check] = set()

    @property
    def entries(self) -> tuple[LedgerEntry, ...]:
        """Oldest change first."""
        return tuple(sorted(self._entries.values(), key=lambda entry: entry.sequence))

    @property
    def standing(self) -> list[LedgerEntry]:
        return [entry for entry in self.entries if entry.state != "cleared"]

    @property
    def clean(self) -> set[Check]:
        """The checks that this process has seen pass outright, and that have nothing standing."""
        return self._clean - {entry.check for entry in self.standing}

    @property
    def is_out(self) -> bool:
        """Whether NVSentinel has, or is about to have, a fault against the node."""
        return any(entry.state == "open" for entry in self._entries.values())

    @property
    def undecided(self) -> list[LedgerEntry]:
        held = (entry for entry in self.standing if entry.state == "held")
        return [entry for entry in held if entry.sequence not in self._withheld]

    @property
    def may_clear(self) -> bool:
        """A clear that would release the node waits while it has, or may have, another fault.

        The hold keeps nodes from being quarantined, and is no reason to release one.
        """
        own = (one for one in self.standing if one.check in _PROBES and not one.of_fabric)
        return self.is_out or not (self._is_settling or self.undecided or any(own))

    def take_probes(
        self,
        outcomes: Mapping[Check, ProbeOutcome],
        inventory: Inventory,
        now: datetime,
        *,
        by_operator: bool = False,
    ) -> None:
        self.boot_id = inventory.boot_id
        found = [fault for pair in outcomes.items() for fault in faults_in(*pair, inventory, now)]
        unlisted = self._note(found, now, outcomes)
        self._unlisted = {entry.key for entry in unlisted if entry.check in _PROBES}
        self._is_settling, self._awaiting_load = any(map(is_settling, outcomes.values())), []
        for check in _PROBES:
            outcome = outcomes.get(check)
            for gone in (entry for entry in unlisted if entry.check is check):
                if by_operator:
                    self._clear(gone, "operator", now)
                elif outcome is None or is_turned_off(gone, outcome):
                    self._clear(gone, "disabled", now)
                elif gone.code in NEEDS_LOAD and not gone.of_fabric:
                    self._awaiting_load.append(gone.key)
                elif has_passed(gone, outcome, among=gone.like_parts):
                    self._clear(gone, "pass", now)
            self._set_clean(check, outcome is not None and is_clean(outcome))
        self.open(self._permitted, now)

    def take_verdicts(self, verdicts: Verdicts, now: datetime) -> None:
        for gone in self._note(verdicts.failed, now):
            if gone.check is Check.CERTIFICATION and (why := verdicts.release_of(gone)):
                self._clear(gone, why, now)
        self._set_clean(Check.CERTIFICATION, bool(verdicts.passed or verdicts.cleared_at))
        self._hand_over(now)

    def take_decisions(self, *, withhold: Collection[int], of_fabric: Collection[int] = ()) -> None:
        """Record the aggregator's decisions on the held faults with these sequence numbers."""
        self._withheld = withhold
        self.mark((one for one in self.standing if one.sequence in of_fabric), of_fabric=True)

    def open(self, sequences: Collection[int], now: datetime) -> None:
        """Open these held faults. A link that may have recovered waits until it is bad again."""
        self._permitted = sequences
        for entry in self.standing:
            is_in_doubt = entry.code in LINKS and entry.key in self._unlisted
            if entry.state == "held" and entry.sequence in sequences and not is_in_doubt:
                self._move(entry, now, state="open", of_fabric=False)
        self._hand_over(now)

    def mark(self, entries: Iterable[LedgerEntry], **marks: bool) -> None:
        """An entry that has changed state since is left as it is."""
        for entry in entries:
            if (now := self._entries.get(entry.key)) and now.sequence == entry.sequence:
                self._entries[entry.key] = now.model_copy(update=marks)

    def _note(
        self, found: Iterable[NodeFault], now: datetime, outcomes: Mapping[Check, ProbeOutcome] = {}
    ) -> list[LedgerEntry]:
        """Record the faults that were found. Returns the other standing ones."""
        faults = {one.key: one for one in found if self._takes_xids or not is_xid(one)}
        for entry in () if self._takes_xids else filter(is_xid, self.standing):
            self._clear(entry, "disabled", now)
        is_out = self.is_out
        for key, fault in faults.items():
            known = self._entries.get(key)
            if known is None or known.state == "cleared":
                self.sequence += 1
                outcome = outcomes.get(fault.check)
                self._entries[key] = LedgerEntry(
                    **dict(fault),
                    node=self._node,
                    device=self._device,
                    sequence=self.sequence,
                    state="open" if is_out and _is_its_own(fault) else "held",
                    changed_at=now,
                    boot_id=self.boot_id,
                    like_parts=count_similar_parts(fault, outcome) if outcome else 0,
                    acted_on=bool(known and known.acted_on),
                )
            elif fault.check is Check.CERTIFICATION and _is_newer(fault, known):
                self._move(known, now, **dict(fault))
        return [one for one in self.standing if one.key not in faults]

    def _hand_over(self, now: datetime) -> None:
        for entry in (one for one in self.standing if one.key in self._awaiting_load):
            successors = (one for one in self.standing if _takes_over(one, entry))
            if entry.of_fabric:
                self._clear(entry, "pass", now)
            elif any(one.state == "open" or entry.state == "held" for one in successors):
                self._clear(entry, "superseded", now)

    def _clear(self, entry: LedgerEntry, why: ClearedBy, now: datetime) -> None:
        self._move(entry, now, state="cleared", cleared_by=why)
        cleared = [one for one in self.entries if one.state == "cleared"]
        for old in cleared[:-_CLEARED_KEPT]:
            if old.delivered or not old.acted_on:
                del self._entries[old.key]

    def _move(self, entry: LedgerEntry, now: datetime, **changes: Any) -> None:
        self.sequence += 1
        changes |= {"sequence": self.sequence, "changed_at": now, "delivered": None}
        self._entries[entry.key] = entry.model_copy(update=changes)

    def _set_clean(self, check: Check, is_clean: bool) -> None:
        self._clean = self._clean | {check} if is_clean else self._clean - {check}


def _is_its_own(fault: NodeFault) -> bool:
    """Certainly this node's, so a node that is already quarantined may publish it at once."""
    return fault.check is not Check.CERTIFICATION and fault.code not in MAY_BE_THE_LEAF


def _is_newer(verdict: NodeFault, known: NodeFault) -> bool:
    return verdict.found_at > known.found_at or (
        verdict.found_at == known.found_at and verdict.codes != known.codes
    )


def _takes_over(verdict: NodeFault, fault: NodeFault) -> bool:
    """Only a verdict on the load test. One on the probes is released by any pass."""
    is_its_check = verdict.code.rpartition("/")[0] == NEEDS_LOAD[fault.code]
    return is_its_check and fault.code in (verdict.codes or ())
