"""A burn-in's next round, and its verdict."""

from collections.abc import Collection, Iterable, Sequence
from functools import cache
from math import ceil

from seatrial_aggregator.diagnosis.blame import FORGIVEN, JudgedTrial
from seatrial_aggregator.diagnosis.burn_in import pairing
from seatrial_aggregator.diagnosis.burn_in.group_failures import GroupFailures
from seatrial_aggregator.diagnosis.burn_in.intervals import Intervals
from seatrial_aggregator.diagnosis.grouping import Group
from seatrial_aggregator.evidence.references import References
from seatrial_aggregator.model.planning import Node, Options, Outcome, Trial
from seatrial_aggregator.model.progress import RoundProgress
from seatrial_aggregator.model.records import Conclusion, TrialRecord
from seatrial_aggregator.topology.domains import Domain, enclosing
from seatrial_catalog.results.verdict import OpenNode, UnloadedUplinks, Verdict
from seatrial_catalog.spec.burn_in import BurnIn
from seatrial_catalog.spec.certification import Scale
from seatrial_common.errors import counted, listed
from seatrial_common.units import format_duration

_GROUP_SIZE = 64
"""A crash costs its whole group an interval."""
_SPARE_ROUNDS = 12
"""Half of the longest burn-in. The run's default deadline allows for them."""
_INTERVALS_TO_SEARCH = 8
"""Of the spare rounds. The rest make up for bad intervals, and end with the whole group."""
_BAD_TO_GIVE_UP = 6
"""Twice what blames a node that always fails, so more of the same would name nobody."""
_BAD_TO_FAIL_THE_CATEGORY = 3
"""With no node to blame. It is as many as the engine needs to be sure of any fault."""
_ROUNDS_WITH_NOTHING_RUNNING = 3
"""The whole groups, and then pairs with two different partners."""


class BurnInStrategy:
    def __init__(
        self,
        references: References,
        nodes: Sequence[Node],
        rounds: Sequence[Sequence[TrialRecord]],
        *,
        plans: dict[str, BurnIn],
        faulted: Collection[str],
        uplinks: Options,
    ) -> None:
        """`plans` has each node's workload, which depends on its device."""
        category = references.category
        self._category, self._rounds, self._plans = category, rounds, plans
        self._nodes = {node.name: node for node in nodes}
        self._uplinks = uplinks
        self._pools = pairing.pools_of(nodes)
        most = (category.nodes_per_job or _GROUP_SIZE) if category.spans_nodes else 1
        self._homes = [
            home
            for pool in self._pools
            for home in pairing.homes_in(pool, most=most, apart=self._kept_inside)
        ]
        self._waves = ceil(len(self._homes) / (category.max_concurrent or len(self._homes) or 1))
        home_of = {name: home for home in self._homes for name in home}
        self._intervals = Intervals(references, self._nodes, rounds, home_of)
        self.judgements = self._intervals.judgements
        self._failures = GroupFailures(
            self._intervals, self._nodes, homes=self._homes, faulted=faulted
        )
        self._records = self._failures.records
        self._active = {name for name in self._nodes if self._may_go_on(name)}
        self._done = {name for home in self._homes for name in self._done_in(home)}

    def next_round(self) -> list[Trial]:
        limit = self._category.max_concurrent
        intervals = max((plan.stints for plan in self._plans.values()), default=0)
        has_run = self._intervals.anything_ran
        allowed = intervals + _SPARE_ROUNDS if has_run else _ROUNDS_WITH_NOTHING_RUNNING
        # The run sets aside an agent that keeps going away. The rest make up the round.
        spent = sum(not any(record.lost for record in records) for records in self._rounds)
        if spent >= allowed * self._waves:
            return []
        free, groups = set(self._active), []
        homes = [tuple(filter(free.__contains__, home)) for home in self._homes]
        due = [home for home in homes if not self._done.issuperset(home)]
        if self._category.spans_nodes:
            seeking = {name for home in due for name in self._seeking_in(home)}
            for pool in self._pools:
                groups += pairing.pairs_for(seeking, pool, free, self._failures)
            free -= seeking
        fewest = 2 if self._category.spans_nodes else 1
        rest = (tuple(filter(free.__contains__, home)) for home in due)
        groups += sorted((g for g in rest if len(g) >= fewest), key=self._intervals_run)
        return [Trial(group) for group in groups[: limit or None]]

    def timed(self, progress: RoundProgress) -> RoundProgress:
        """A good trial clears no node here, and the time left is known: it is the intervals'."""
        records = self._records
        due = [n for n in self._active - self._done if not self._nodes[n].borrowed]
        seconds = (
            max(self._plans[name].stints - len(records[name].good), 1)
            * self._plans[name].trial_seconds
            for name in due
        )
        return progress.model_copy(
            update={
                "cleared": len(self._done),
                "suspects": sum(map(self._is_suspect, due)),
                "seconds": max(seconds, default=0) * self._waves,
                "is_estimate": True,
            }
        )

    def conclude(self) -> Conclusion:
        intervals, blamed = self._intervals, self._failures.failed
        targets = [name for home in self._homes for name in home]
        bad = [self._records[name].unexplained for name in targets if name not in blamed]
        if not intervals.anything_ran and any(bad):
            return self._setup_error(targets, max(bad, key=len)[-1])
        failed = [blamed[name] for name in self._nodes if name in blamed]
        doubts = {name: self._doubt(name) for name in targets if name not in blamed}
        passed = [name for name, doubt in doubts.items() if not doubt]
        open_ = [OpenNode(name=name, message=doubt) for name, doubt in doubts.items() if doubt]
        ran = {name for name, record in self._records.items() if record.good or record.unexplained}
        verdict = Verdict(
            passed=tuple(passed),
            failed=tuple(failed),
            undecided=tuple(node for node in open_ if node.name in ran),
            untested=tuple(node for node in open_ if node.name not in ran),
            certified_groups=self._certified(set(passed)),
            fabric=tuple(intervals.degradation.fabric()),
            notes=self._notes(passed),
            unloaded_uplinks=self._unloaded_uplinks(),
        )
        unexplained = [each[-1].ref for each in bad if len(each) >= _BAD_TO_FAIL_THE_CATEGORY]
        shown = [node.evidence[-1] for node in failed] + unexplained
        return Conclusion(
            verdict=verdict,
            judgements=self.judgements,
            failed_groups=tuple(
                ref
                for ref in dict.fromkeys(shown)
                if self.judgements[ref.round][ref.trial].good is False
            ),
            failed=bool(unexplained or intervals.degradation.declined_together),
        )

    def _may_go_on(self, name: str) -> bool:
        if self._nodes[name].unavailable or name in self._failures.failed:
            return False
        if name in self._failures.suspects and not self._has_time_to_search(name):
            return False  # It is too seldom bad to fail, and its group is waiting.
        return len(self._records[name].unexplained) < _BAD_TO_GIVE_UP

    def _has_time_to_search(self, name: str) -> bool:
        record = self._records[name]
        return len(record.good) + len(record.bad) < self._plans[name].stints + _INTERVALS_TO_SEARCH

    def _is_suspect(self, name: str) -> bool:
        return name in self._failures.suspects or self._records[name].ended_badly

    def _seeking_in(self, home: Group) -> Iterable[str]:
        """While a home waits for its suspect, pairs also show whether it has a second."""
        if len(home) == 1:
            return home
        is_waiting = not self._failures.suspects.isdisjoint(home)
        return (n for n in home if self._needs_a_pair(n) or (is_waiting and self._records[n].bad))

    def _needs_a_pair(self, name: str) -> bool:
        """A fault that comes and goes slips through one round of pairs, so they go on."""
        if self._is_suspect(name):
            return True
        if not (bad := self._records[name].unexplained):
            return False
        # Where other groups turn out to hold such a fault, even one bad interval is seldom chance.
        is_chance = len(bad) <= FORGIVEN and not self._failures.has_intermittent_nodes
        return (
            (not is_chance or bad[0].has_wrong_data)
            and self._has_time_to_search(name)
            # A group that has never run well may have a fault that no pair can show.
            and self._records[name].has_run_well_in_a_group
        )

    def _intervals_run(self, group: Group) -> int:
        return min(len(self._records[name].good) for name in group)

    def _done_in(self, home: Group) -> list[str]:
        """Those with all their intervals, the last beside all that is left of their home."""
        left = self._active.intersection(home)
        is_whole = cache(lambda trial: left.issubset(trial.record.nodes))
        done = []
        for name in home:
            record = self._records[name]
            since = record.unexplained[-1].round if record.unexplained else -1
            # Any that it has run since, as a partner for another home, undo nothing.
            last = (one for one in record.good[self._plans[name].stints - 1 :] if one.round > since)
            is_doubted = name in self._failures.doubted and self._has_time_to_search(name)
            is_open = is_doubted or self._intervals.degradation.ended_slow(name)
            if not (is_open or self._needs_a_pair(name)) and any(map(is_whole, last)):
                done.append(name)
        return done

    def _doubt(self, name: str) -> str | None:
        """Why a node that has not failed does not pass."""
        record, why_bad = self._records[name], self._intervals.why_bad
        bad = record.unexplained
        if wrong := [trial for trial in bad if trial.has_wrong_data]:
            return f"it was in an interval with wrong data ({why_bad(wrong[-1])}). Run it again."
        if bad and name in self._failures.suspects:
            partners = record.partners_when_bad(name)
            company = f", among them with {listed(partners)}" if partners else ""
            return (
                f"it was in {counted(len(bad), 'bad interval')} ({why_bad(bad[-1])}){company}. "
                "That is too few to fail it. Read its logs, and burn it in again."
            )
        if len(bad) > FORGIVEN:
            return (
                f"it was in {len(bad)} bad intervals that no one node explains "
                f"({why_bad(bad[-1])}). Run communication/nccl-all-reduce to narrow it."
            )
        if why := self._intervals.degradation.declined_together.get(name):
            return why
        if doubted := self._failures.doubted.get(name):
            return f"{doubted.seen} That is too few to fail it. Burn it in again."
        if name in self._done:
            return None
        good, due = len(record.good), self._plans[name].stints
        why = self._nodes[name].unavailable or self._last_words(name)
        return f"it ran {good} of {due} intervals: {why}" if 0 < good <= due else why

    def _last_words(self, name: str) -> str:
        last = self._intervals.last.get(name)
        if last and last.outcome is not Outcome.COMPLETED and last.message:
            return last.message
        return "the burn-in ended before it had run its last interval with its whole group"

    def _certified(self, passed: set[str]) -> tuple[Group, ...]:
        groups = (tuple(filter(passed.__contains__, home)) for home in self._homes)
        return tuple(filter(None, groups)) if self._category.spans_nodes else ()

    def _notes(self, passed: Sequence[str]) -> tuple[str, ...]:
        notes = [
            f"Nodes that passed the burn-in ran {format_duration(plan.duration)} at full load, "
            f"in {plan.stints} intervals."
            for plan in dict.fromkeys(self._plans[name] for name in passed)
        ]
        unloaded = self._unloaded_uplinks()
        return (*notes, unloaded.message) if unloaded else tuple(notes)

    def _kept_inside(self, rack: Domain) -> Domain:
        """The innermost domain around the rack whose uplink its groups may not cross."""
        if self._category.scale is Scale.INTRA_RACK:
            return rack
        return next(filter(self._uplinks.spares, enclosing(rack)), ())

    def _unloaded_uplinks(self) -> UnloadedUplinks | None:
        racks = {node.domains for node in self._nodes.values()}
        if len(racks) < 2 or self._category.scale in (Scale.INTRA_NODE, Scale.INTRA_RACK):
            return None
        if not (spared := tuple(sorted(filter(None, set(map(self._kept_inside, racks)))))):
            return None
        if self._uplinks.saturate_uplinks:
            return UnloadedUplinks(cause="tenants", domains=spared)
        return UnloadedUplinks(cause="saturate-uplinks", domains=spared)

    def _setup_error(self, targets: Sequence[str], example: JudgedTrial) -> Conclusion:
        why = "the workload did not run on any node, so this node is not blamed"
        verdict = Verdict(
            untested=tuple(
                OpenNode(name=name, message=self._nodes[name].unavailable or why)
                for name in targets
            ),
            setup_error=f"No interval completed. One of them: {self._intervals.why_bad(example)}. "
            "Run communication/nccl-all-reduce, which narrows a fault in minutes.",
        )
        return Conclusion(verdict=verdict, judgements=self.judgements, failed_groups=(example.ref,))
