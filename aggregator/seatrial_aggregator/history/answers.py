"""Answers clients' requests about the fleet, however they arrive."""

import asyncio
from collections.abc import Iterable, Mapping
from datetime import timedelta
from functools import cached_property

from pydantic import ValidationError

from seatrial_aggregator.fleet.failing_so_far import failing_so_far
from seatrial_aggregator.fleet.fleet import Fleet
from seatrial_aggregator.fleet.questions import gate
from seatrial_aggregator.fleet.questions.view import (
    FleetView,
    choose,
    choose_every,
    choose_some,
    in_states,
)
from seatrial_aggregator.fleet.questions.work import worklist_of
from seatrial_aggregator.fleet.requirement import KnownChecks, known_checks
from seatrial_aggregator.fleet.summaries import status_of_fleet, summarise_fabric, summarise_nodes
from seatrial_aggregator.history.recorder import HistoryRecorder
from seatrial_aggregator.history.sign_off import sign_off, standing_results
from seatrial_aggregator.model import requests
from seatrial_aggregator.model.gate import Remaining
from seatrial_aggregator.model.listings import (
    Changes,
    FleetStatus,
    NodeList,
    NoticeList,
    RunUnderWay,
)
from seatrial_aggregator.model.sign_off import SignOff
from seatrial_aggregator.report.other_nodes import OtherNodes
from seatrial_aggregator.runs.manager import Manager
from seatrial_aggregator.runs.under_way import runs_under_way
from seatrial_common.errors import InputError
from seatrial_common.model import Document


class Answers:
    def __init__(self, fleet: Fleet, manager: Manager, history: HistoryRecorder) -> None:
        self._fleet, self._manager, self._history = fleet, manager, history
        self._failing: Mapping[str, tuple[object, tuple[str, ...]]] = {}
        """By run under way, with how far that had come."""

    @cached_property
    def known(self) -> KnownChecks:
        return known_checks(self._manager.catalog)

    async def answer(self, document: str) -> str:
        try:
            request = requests.REQUESTS.validate_json(document)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"][1:]))
            raise InputError(f"the request: {where:.80} {first['msg']:.300}") from None
        answer = await self._answer(request)
        return await asyncio.to_thread(answer.json_text)

    async def status(self, asked: requests.StatusRequest | None = None) -> FleetStatus:
        asked = asked or requests.StatusRequest()
        status = status_of_fleet(self._fleet, await self.view(self._fleet.labels()), asked.suite)
        if not asked.since_seconds:
            return status
        since = self._fleet.clock.now() - timedelta(seconds=asked.since_seconds)
        runs = (
            run.model_copy(update={"resource": None})
            for run in self._manager.summaries()
            if run.ended_at and run.ended_at >= since
        )
        changes = Changes(since=since, runs=tuple(runs), changes=await self._history.changes(since))
        return status.model_copy(update={"changes": changes})

    async def view(self, names: Iterable[str]) -> FleetView:
        # The runs first, so that one which ends meanwhile shows in one place or the other.
        fleet, runs = self._fleet, await self._runs_under_way()
        return FleetView(
            nodes=await summarise_nodes(fleet, names),
            at=fleet.clock.now(),
            fabric_faults=summarise_fabric(fleet),
            runs=runs,
            required=fleet.requirement.names,
            known=self.known,
            place_of=lambda name: fleet.topology.domains(name, fleet.labels_of(name)),
        )

    async def _runs_under_way(self) -> list[RunUnderWay]:
        runs, known = [], {}
        going = [(one, self._manager.progress(one.name)) for one in runs_under_way(self._manager)]
        for run, state in ((run, found[0]) for run, found in going if found):
            rounds = sum(len(one.rounds) for one in state.categories)
            stage = run.started_at, run.categories_done, rounds
            judged_at, failing = self._failing.get(run.name, (None, ()))
            if judged_at != stage:
                failing = await asyncio.to_thread(failing_so_far, state)
            known[run.name] = stage, failing
            names = tuple(dict.fromkeys([*run.failing_nodes, *failing]))
            runs.append(run.model_copy(update={"failing_nodes": names}))
        self._failing = known
        return runs

    async def _answer(self, asked: requests.Request) -> Document:
        match asked:
            case requests.StatusRequest():
                return await self.status(asked)
            case requests.NodesRequest():
                return NodeList(nodes=tuple((await self._filtered(asked)).nodes))
            case requests.WorklistRequest():
                return worklist_of(await self._filtered(asked))
            case requests.GateRequest():
                view = await self.view(choose_every(asked, self._fleet.labels()))
                return gate.judge(view, asked.require, asked.max_age_seconds)
            case requests.SignOffRequest():
                return await self._sign_off(asked)
            case requests.RemainingRequest():
                targets, needs = await self._manager.remaining(asked.certification)
                return Remaining(needs=needs, gate=gate.judge(await self.view(targets)))
            case requests.ClearRequest():
                return await self._clear(self._named(asked))
        return await self._change_notices(asked)

    def _chosen(self, selection: requests.Selection) -> list[str]:
        return choose_some(selection, self._fleet.labels())

    def _named(self, selection: requests.Selection) -> list[str]:
        """For a change, which must never fall on the whole fleet by default."""
        if not selection.nodes and not selection.labels:
            raise InputError("name the nodes, or give --selector.")
        return self._chosen(selection)

    async def _filtered(self, wanted: requests.NodeFilter) -> FleetView:
        names = choose(wanted, self._fleet.labels())
        if wanted.repeat_offenders:
            names = list((await self._history.repeat_offenders()).intersection(names))
        view = await self.view(names)
        return view.with_nodes(in_states(view.nodes, wanted))

    async def _sign_off(self, asked: requests.SignOffRequest) -> SignOff:
        fleet, agents = self._fleet, self._fleet.registry.agents
        view = await self.view(names := choose_every(asked, fleet.labels()))
        own = {name: agents[name] for name in names if name in agents}
        others = OtherNodes(
            [
                *fleet.labels(),
                *(word for one in agents.values() for word in (one.name, one.about.address)),
                *(name for fault in view.fabric_faults for name in fault.nodes),
            ],
            kept=[*names, *(one.about.address for one in own.values())],
        )
        inventories = {name: one.health.inventory for name, one in own.items() if one.health}
        verdicts = await self._history.verdicts_at(
            {node.name: {one.at for one in standing_results(node)} for node in view.nodes}
        )
        return await asyncio.to_thread(sign_off, view, asked, inventories, verdicts, others)

    async def _clear(self, names: list[str]) -> NodeList:
        await self._fleet.clear_all(names)
        return NodeList(nodes=tuple(await summarise_nodes(self._fleet, names)))

    async def _change_notices(self, asked: requests.NoticeRequest) -> NoticeList:
        """Returns what it added, or what it ended."""
        old, now = self._fleet.state.notices, self._fleet.clock.now()
        match asked:
            case requests.StartMaintenance():
                new = old.with_maintenance(self._named(asked), asked, now)
                answer = NoticeList(maintenance=new.maintenance[-1:])
            case requests.EndMaintenance():
                names = set(self._named(asked))
                new = old.without_maintenance(names)
                ended = old.without_maintenance(old.in_maintenance.keys() - names)
                answer = NoticeList(maintenance=ended.maintenance)
            case requests.AddSilence():
                is_for_all = not asked.nodes and not asked.labels
                if not is_for_all and any(
                    asked.code == f.id for f in self._fleet.state.fabric_faults
                ):
                    raise InputError(f"{asked.code} is a fabric fault. Name no nodes for it.")
                new = old.with_silence(() if is_for_all else self._chosen(asked), asked, now)
                answer = NoticeList(silences=new.silences[-1:])
            case requests.RemoveSilence():
                new = old.without_silence(asked.id)
                answer = NoticeList(silences=tuple(s for s in old.silences if s.id == asked.id))
        await self._fleet.set_notices(new)
        await self._history.flush()
        return answer
