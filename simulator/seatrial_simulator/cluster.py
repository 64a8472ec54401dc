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
from seatrial_simulator.workloads import Performance


class MisplacedFaultError(InputError):
    """A scenario's fault names a place that the scenario does not have."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(f"faults[{index}].{problem}")
        self.problem = problem


@dataclass(frozen=True)
class Round:
    """The load that the hardware felt at one time, whichever runs it came from."""

    groups: tuple[tuple[str, ...], ...]
    most_uplink_flows: float


class Cluster:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.layout = Layout(scenario)
        self.nodes = {name: SimulatedNode(site) for name, site in self.layout.sites.items()}
        self.faults: list[PlantedFault] = []
        """Each with its place, and with those that are yet to appear."""
        self.rounds: list[Round] = []
        self.reboots: list[PlantedFault] = []
        """The planted ones that have happened, of nodes or of agents alone. Each happens once."""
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
            due = len(self.rounds) + fault.after_rounds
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
        return fault.after_rounds <= len(self.rounds)

    def run(self, trials: Sequence[SimulatedTrial]) -> list[list[NodeResult]]:
        """Run trials side by side."""
        faults = list(filter(self.has_appeared, self.faults))
        fabric = Fabric(self.scenario, faults, trials)
        clients = sum(len(trial.nodes) for trial in trials if trial.assignment.workload.storage)
        storage = Storage(faults, clients=clients)
        results = [
            Performance(trial, fabric, storage, self.scenario, self._luck(trial)).results()
            for trial in trials
        ]
        self.rounds.append(Round(tuple(trial.names for trial in trials), fabric.most_flows))
        for node in dict.fromkeys(node for trial in trials for node in trial.nodes):
            if fault := node.reboot_in_trial:
                self.on_outage(fault)
        for fault in self.faults:
            if fault.after_rounds == len(self.rounds):
                self._show(fault)
                if fault.stops_agent_at_once:
                    self.on_outage(fault)
        return results

    def _show(self, fault: PlantedFault) -> None:
        if node := self.nodes.get(fault.node):
            node.faults.append(fault)
            if fault.kind is FaultKind.XID:
                node.kernel_log.write_xid(fault.gpu or 0, fault.xid)

    def _luck(self, trial: SimulatedTrial) -> random.Random:
        """Of the seed and the first node's past alone, so that no order of arrival changes it."""
        first = trial.names[0]
        self._times_run[first] += 1
        return random.Random(f"{self.scenario.seed} {first} {self._times_run[first]}")
