"""The one owner of what runs have shown: each node's passes and failures, the open fabric faults,
and how fast the fleet has been. Readiness, labels, metrics, events and the policy all read it.

A failure is released only by a pass that meets its conditions, or by an operator. A fabric fault
closes when a run loads it and passes. Every change is written to the journal.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from seatrial_aggregator.agents.registry import UnknownNameError
from seatrial_aggregator.fleet.notices import Notices
from seatrial_aggregator.fleet.outcomes import CategoryOutcome
from seatrial_aggregator.journal import Journal, JournalError
from seatrial_aggregator.model import check_results
from seatrial_aggregator.model.check_results import PASS_LIFETIME, PROBES, CheckResult
from seatrial_aggregator.model.conditions import FleetReference, OpenCheck, RetestConditions
from seatrial_aggregator.model.fabric_faults import OpenFabricFault
from seatrial_aggregator.model.fingerprint import Expiry
from seatrial_aggregator.model.notices import MaintenanceWindow, Silence
from seatrial_aggregator.model.state import RunState
from seatrial_catalog.spec.baseline import Level
from seatrial_common.errors import suggest
from seatrial_common.model import Model

MOST_FABRIC_FAULTS = 1000
MOST_REFERENCES = 2000
"""A search runs groups of many sizes, and each size has its own. The least measured go first."""

_PROBES = RetestConditions(category=PROBES[0], scale=PROBES[1])


class NodeResults(Model):
    results: tuple[CheckResult, ...] = ()
    conditions: tuple[RetestConditions, ...] = ()
    """For each check that it failed or left undecided, where that is known."""


class SharedState(Model):
    fabric_faults: tuple[OpenFabricFault, ...] = ()
    references: tuple[FleetReference, ...] = ()
    maintenance: tuple[MaintenanceWindow, ...] = ()
    silences: tuple[Silence, ...] = ()


_NOTHING = NodeResults()


class FleetState:
    def __init__(
        self,
        journal: Journal,
        nodes: Mapping[str, NodeResults],
        shared: SharedState,
        *,
        pass_lifetime: timedelta = PASS_LIFETIME,
    ) -> None:
        self.on_change: list[Callable[[str], None]] = []
        """Told the name of each node whose results have changed. They must not block."""
        self.revision = 0
        self._journal, self._pass_lifetime = journal, pass_lifetime
        self._nodes, self._shared = dict(nodes), shared
        self._unsaved: set[str] = set()
        self._saved_shared = shared
        self.notices = Notices(shared.maintenance, shared.silences)
        self._oldest_pass = datetime.min.replace(tzinfo=UTC)

    @property
    def fabric_faults(self) -> tuple[OpenFabricFault, ...]:
        """Oldest first."""
        return self._shared.fabric_faults

    @property
    def references(self) -> tuple[FleetReference, ...]:
        return self._shared.references

    def results_of(self, name: str) -> tuple[CheckResult, ...]:
        return self._nodes.get(name, _NOTHING).results

    def results(self) -> dict[str, tuple[CheckResult, ...]]:
        return {name: node.results for name, node in self._nodes.items()}

    def conditions_of(self, name: str) -> tuple[RetestConditions, ...]:
        return self._nodes.get(name, _NOTHING).conditions

    def blocked(self) -> dict[str, OpenFabricFault]:
        """The nodes behind a fabric fault that keeps them from running well in any group."""
        return {name: fault for fault in reversed(self.fabric_faults) for name in fault.blocked}

    def open_checks(self, names: Collection[str]) -> tuple[OpenCheck, ...]:
        """All that is open against these nodes, with those that owe the same together."""
        alike: dict[OpenCheck, list[str]] = defaultdict(list)
        for name in names:
            for owed in self._open_checks_of(name):
                alike[owed].append(name)
        checks = [owed.model_copy(update={"nodes": tuple(own)}) for owed, own in alike.items()]
        for fault in self.fabric_faults:
            if nodes := tuple(filter(set(names).__contains__, fault.blocked)):
                checks += [
                    OpenCheck(status="fabric", nodes=nodes, conditions=one)
                    for one in fault.conditions
                ]
        return tuple(checks)

    def record(
        self,
        run: RunState,
        outcomes: Sequence[CategoryOutcome],
        changes: Mapping[str, Expiry | None],
    ) -> None:
        """`changes` has each node that is still known, with how it has changed since it ran."""
        for outcome in outcomes:
            for name, (result, conditions) in outcome.nodes.items():
                if name not in changes:
                    continue
                if name in run.unfit:
                    probes = {"category": PROBES[0], "scale": PROBES[1]}
                    self._record_bad(name, result.model_copy(update=probes), _PROBES)
                elif conditions:
                    self._record_bad(name, result, conditions)
                else:
                    change = changes[name]
                    passed = result.model_copy(update={"lapsed": change}) if change else result
                    self._record_pass(name, passed, outcome)
                self._oldest_pass = min(self._oldest_pass, result.at)
        self._record_fabric(outcomes)
        self._record_references(one for outcome in outcomes for one in outcome.references)

    def recall(self, name: str, failure: CheckResult) -> None:
        """One that the journal has lost, and the node's agent has kept."""
        self._set(name, check_results.updated(self.results_of(name), failure))

    def require_pass(self, name: str, failure: CheckResult, conditions: RetestConditions) -> None:
        """For a probe's fault that only load shows. A failure of that check gains its codes."""
        old = next((one for one in self.results_of(name) if one.check == failure.check), None)
        if not old or old.status != "failed":
            self._record_bad(name, failure, conditions)
        elif new := [code for code in failure.codes or () if code not in (old.codes or ())]:
            both = old.model_copy(update={"codes": (*(old.codes or ()), *new)})
            self._set(name, check_results.updated(self.results_of(name), both))

    def note_dead_leaves(self, dead: Sequence[OpenFabricFault]) -> None:
        """All that there are now. One that a run has also found stays open until a run passes."""
        if not dead and not any(one.is_down for one in self.fabric_faults):
            return
        new, faults = {_place_of(one): one for one in dead}, []
        for old in self.fabric_faults:
            is_down = new.pop(_place_of(old), None) is not None
            if is_down or old.conditions or not old.is_down:
                faults.append(old.model_copy(update={"is_down": is_down}))
        for fault in new.values():
            self._expire_behind(fault)
        self._share(fabric_faults=(*faults, *new.values())[-MOST_FABRIC_FAULTS:])

    def note_change(self, name: str, change: Expiry) -> None:
        self._set(name, check_results.after_change(self.results_of(name), change))

    def expire_passes(self, now: datetime) -> None:
        if now - self._oldest_pass < self._pass_lifetime:
            return
        for name, node in list(self._nodes.items()):
            self._set(name, check_results.aged(node.results, now, self._pass_lifetime))
        passes = (r for node in self._nodes.values() for r in node.results if r.is_current_pass)
        self._oldest_pass = min(((one.harder or one).at for one in passes), default=now)

    def set_notices(self, notices: Notices) -> None:
        if notices is not self.notices:
            self.notices = notices
            self._share(maintenance=notices.maintenance, silences=notices.silences)

    def clear(self, name: str) -> None:
        """The node must earn its pass again."""
        self._set(name, ())

    def forget(self, name: str) -> None:
        self._nodes.pop(name, None)
        self._unsaved.add(name)
        self.set_notices(self.notices.without_node(name))
        self.revision += 1

    def keep_faults_among(self, known: Container[str]) -> None:
        """A fabric fault goes with the last node of a side, since no run could then close it."""
        self._share(
            fabric_faults=tuple(
                fault
                for fault in self.fabric_faults
                if all(any(node in known for node in side) for side in fault.site.sides)
            )
        )

    def clear_fabric_fault(self, id_: str) -> None:
        by_id = {fault.id: fault for fault in self.fabric_faults}
        if not by_id.pop(id_, None):
            hint = suggest(id_, by_id) if by_id else "None is open."
            raise UnknownNameError(f"no open fabric fault is named {id_!r:.80}. {hint}")
        self._share(fabric_faults=tuple(by_id.values()))

    def reset_references(self, category: str | None) -> tuple[FleetReference, ...]:
        """For a deliberate change of speed. A failed node keeps what was expected of it."""

        def is_reset(name: str) -> bool:
            return category in (None, name)

        def eased(conditions: RetestConditions) -> RetestConditions:
            nothing = {"limits": (), "baseline": None}
            return (
                conditions.model_copy(update=nothing)
                if is_reset(conditions.category)
                else conditions
            )

        for name, node in list(self._nodes.items()):
            failed = {one.check for one in node.results if one.status == "failed"}
            self._set(
                name, node.results, [c if c.check in failed else eased(c) for c in node.conditions]
            )
        dropped = tuple(one for one in self.references if is_reset(one.level.of.category))
        self._share(
            references=tuple(one for one in self.references if not is_reset(one.level.of.category)),
            fabric_faults=tuple(
                fault.model_copy(update={"conditions": tuple(map(eased, fault.conditions))})
                for fault in self.fabric_faults
            ),
        )
        return dropped

    async def save(self) -> None:
        names, shared = self._unsaved, self._shared
        if not names and shared is self._saved_shared:
            return
        self._unsaved = set()
        nodes = {name: self._nodes.get(name) for name in names}
        try:
            await self._journal.save_results(
                {name: stored(node) if node else None for name, node in nodes.items()},
                shared=None if shared is self._saved_shared else stored(shared),
            )
        except JournalError:
            self._unsaved |= names
            raise
        self._saved_shared = shared

    def _open_checks_of(self, name: str) -> Iterator[OpenCheck]:
        known = {one.check: one for one in self.conditions_of(name)}
        for result in self.results_of(name):
            if result.status != "passed":
                unknown = RetestConditions(category=result.category, scale=result.scale)
                yield OpenCheck(
                    status=result.status, nodes=(), conditions=known.get(result.check, unknown)
                )

    def _record_pass(self, name: str, new: CheckResult, outcome: CategoryOutcome) -> None:
        # To pass anything is to pass its probes.
        released = {
            owed.conditions.check
            for owed in self._open_checks_of(name)
            if owed.conditions.check == PROBES
            or (owed.is_retested_by(outcome.category) and not outcome.proof.gap_to(owed, name))
        }
        held = self.results_of(name)
        # A probe may have failed it after this category, in the rest of the run.
        released -= {one.check for one in held if new.at < one.at < outcome.run_ended_at}
        if PROBES in released:
            probes = dict.fromkeys(["proves", "load", "thresholds"])
            probes |= {"category": PROBES[0], "scale": PROBES[1]}
            held = check_results.updated(held, new.model_copy(update=probes))
        held = tuple(one for one in held if one.status == "passed" or one.check not in released)
        old = next((one for one in held if one.check == new.check), None)
        # An easy pass neither releases a failure nor takes the place of a full one.
        is_easier = old and old.is_current_pass and not old.gap and new.gap
        if not old or (old.status == "passed" and not is_easier):
            held = check_results.updated(held, new.following(old) if old else new)
        self._set(name, held)

    def _record_bad(self, name: str, new: CheckResult, conditions: RetestConditions) -> None:
        held, known = self.results_of(name), {one.check: one for one in self.conditions_of(name)}
        old = next((one for one in held if one.check == new.check and one.status != "passed"), None)
        if old and old.status == "failed" and new.status == "undecided":
            return
        if old and (earlier := known.get(new.check)):
            is_new_failure = old.status != new.status
            earlier = earlier.model_copy(update={"load": None}) if is_new_failure else earlier
            joined = earlier.joined(conditions)
            if joined.load != conditions.load and old.retest:
                new = new.model_copy(update={"retest": old.retest})
            conditions = joined
        self._set(
            name, check_results.updated(held, new), (known | {new.check: conditions}).values()
        )

    def _record_fabric(self, outcomes: Sequence[CategoryOutcome]) -> None:
        found = [fault for outcome in outcomes for fault in outcome.found]
        closed = {id_ for outcome in outcomes for id_ in outcome.closes}
        if not found and not closed:
            return
        faults = [
            old
            for old in self.fabric_faults
            if old.id not in closed
            or old.is_down
            or any(old.fault.is_same_as(new.fault) for new in found)
        ]
        for new in found:
            same = next(
                (n for n, old in enumerate(faults) if old.fault.is_same_as(new.fault)), None
            )
            if same is None:
                faults.append(new)
            else:
                faults[same] = faults[same].seen_again(new)
            self._expire_behind(new)
        self._share(fabric_faults=tuple(faults[-MOST_FABRIC_FAULTS:]))

    def _expire_behind(self, fault: OpenFabricFault) -> None:
        for name in fault.site.nodes if fault.blocked else ():
            held = self.results_of(name)
            self._set(name, check_results.after_change(held, fault.expiry, only_across_nodes=True))

    def _record_references(self, measured: Iterable[FleetReference]) -> None:
        """A slower pass seldom replaces one, so a fleet cannot slide down by small steps."""
        known = {one.key: one for one in self.references}
        for new in measured:
            old = known.get(new.key)
            if not old or _is_better(new.level, old.level):
                known[new.key] = new
        best_known = sorted(known.values(), key=lambda one: -one.level.samples)[:MOST_REFERENCES]
        self._share(references=tuple(best_known))

    def _set(
        self,
        name: str,
        results: tuple[CheckResult, ...],
        conditions: Iterable[RetestConditions] | None = None,
    ) -> None:
        old = self._nodes.get(name, _NOTHING)
        open_ = {one.check for one in results if one.status != "passed"}
        kept = tuple(
            c for c in (old.conditions if conditions is None else conditions) if c.check in open_
        )
        if (results, kept) != (old.results, old.conditions):
            self._nodes[name] = NodeResults.model_construct(results=results, conditions=kept)
            self._unsaved.add(name)
            self.revision += 1
            for listener in self.on_change:
                listener(name)

    def _share(self, **parts: object) -> None:
        if (shared := self._shared.model_copy(update=parts)) != self._shared:
            self._shared = shared
            self.revision += 1


def stored(part: Model) -> str:
    return part.model_dump_json(exclude_none=True)


def _place_of(open_: OpenFabricFault) -> object:
    return open_.fault.kind, open_.fault.domains or (), open_.fault.rail


def _is_better(new: Level, old: Level) -> bool:
    """Clearly faster, or as fast and measured twice as often."""
    is_faster = new.median > old.median * (1 + old.margin(new))
    return is_faster or (new.samples >= 2 * old.samples and new.median >= old.least(new))
