"""The simulated cluster: its nodes, the faults that it has now, and the rounds that it has run."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from seatrial_catalog.protocol.trials import NodeResult
from seatrial_common.errors import InputError
from seatrial_simulator.fabric import Fabric, SimulatedTrial
from seatrial_simulator.faults import FaultKind, PlantedFault
from seatrial_simulator.layout import Layout
from seatrial_simulator.node import SimulatedNode
from seatrial_simulator.scenario import Scenario
from seatrial_simulator.storage import Storage
from seatrial_simulator.workloads import TrialModel


class MisplacedFaultError(InputError):
    """A scenario's fault names a place that the scenario does not have."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(f"faults[{index}].{problem}")
        self.problem = problem


@dataclass(frozen=True)
class Round:
    """The trials that ran at one time, whichever runs they came from."""

    groups: tuple[tuple[str, ...], ...]
    most_uplink_flows: float


class Cluster:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.layout = Layout(scenario)
        self.nodes = {name: SimulatedNode(site) for name, site in self.layout.sites.items()}
        self.faults: list[PlantedFault] = []
        """Each has its place filled in. Some may not have appeared yet."""
        self.rounds_run = 0
        self.rounds: list[Round] = []
        self.keeps_rounds = True
        """False for a fleet that stays up, whose list of rounds would grow without end."""
        self.reboots: list[PlantedFault] = []
        """The planted reboots and agent restarts that have happened. Each happens once."""
        self.on_outage: Callable[[PlantedFault], None] = lambda _: None
        """Told when a round brings on a fault that takes a node's agent down."""
        self._times_run: Counter[str] = Counter()
        for index, fault in enumerate(scenario.faults):
            try:
                self.plant(fault, from_the_start=True)
            except InputError as error:
                raise MisplacedFaultError(index, str(error)) from None

    def plant(self, fault: PlantedFault, *, from_the_start: bool = False) -> PlantedFault:
        placed = self.layout.place(fault)
        if fault.after_rounds:
            due = self.rounds_run + fault.after_rounds
            placed = placed.model_copy(update={"after_rounds": due})
        if fault.kind is FaultKind.REBOOT and fault.mid_trial is None:
            # Nobody would see a reboot before the agents have started.
            waits = from_the_start or fault.after_rounds > 0
            placed = placed.model_copy(update={"mid_trial": waits})
        if fault.kind is FaultKind.AGENT_DROPOUT:
            placed = placed.model_copy(update={"mid_trial": True})
        self.faults.append(placed)
        if self.has_appeared(placed):
            self._show(placed)
        return placed

    def repair(self, fault: PlantedFault) -> None:
        self.faults.remove(fault)
        if fault in self.reboots:
            self.reboots.remove(fault)
        elif fault.node and self.has_appeared(fault):
            self.nodes[fault.node].faults.remove(fault)

    def note_reboot(self, fault: PlantedFault) -> None:
        self.nodes[fault.node].faults.remove(fault)
        self.reboots.append(fault)

    def has_appeared(self, fault: PlantedFault) -> bool:
        return fault.after_rounds <= self.rounds_run

    def run(self, trials: Sequence[SimulatedTrial]) -> list[list[NodeResult]]:
        """Run trials side by side."""
        faults = list(filter(self.has_appeared, self.faults))
        fabric = Fabric(self.scenario, faults, trials)
        clients = sum(len(trial.nodes) for trial in trials if trial.assignment.workload.storage)
        storage = Storage(faults, clients=clients)
        results = [
            TrialModel(trial, fabric, storage, self.scenario, self._rng_for(trial)).results()
            for trial in trials
        ]
        self.rounds_run += 1
        if self.keeps_rounds:
            self.rounds.append(Round(tuple(trial.names for trial in trials), fabric.most_flows))
        for node in dict.fromkeys(node for trial in trials for node in trial.nodes):
            if fault := node.reboot_in_trial:
                self.on_outage(fault)
        for fault in self.faults:
            if fault.after_rounds == self.rounds_run:
                self._show(fault)
                if fault.stops_agent_at_once:
                    self.on_outage(fault)
        return results

    def _show(self, fault: PlantedFault) -> None:
        if node := self.nodes.get(fault.node):
            node.faults.append(fault)
            if fault.kind is FaultKind.XID:
                node.kernel_log.write_xid(fault.gpu or 0, fault.xid)

    def _rng_for(self, trial: SimulatedTrial) -> random.Random:
        """Seeded by the first node and its count of trials, not by the order of arrival."""
        first = trial.names[0]
        self._times_run[first] += 1
        return random.Random(f"{self.scenario.seed} {first} {self._times_run[first]}")
