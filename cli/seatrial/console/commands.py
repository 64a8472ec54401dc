"""The commands that the console offers to copy. It runs none."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from seatrial.client.connection import Connection
from seatrial_aggregator.model.listings import NodeSummary
from seatrial_aggregator.model.report_parts import NextStep
from seatrial_aggregator.report import next_steps


@dataclass(frozen=True)
class Commands:
    """Each carries the flags by which the console itself reaches the fleet."""

    connection: Connection

    def offer(self, *words: str) -> str:
        return self.connection.offer(*words)

    def aimed(self, command: str) -> str:
        """One that the aggregator wrote."""
        return " ".join(filter(None, [command, shlex.join(self.connection.flags)]))

    def after_repair(self, node: NodeSummary) -> list[str]:
        faults = node.faults or ()
        is_latched = any(one.needs_clear for one in faults)
        clear = [self._step(next_steps.clear([node.name]))] if is_latched else []
        return [*clear, *dict.fromkeys(self.aimed(one.retest) for one in faults)]

    def cordon(self, nodes: Sequence[NodeSummary]) -> str | None:
        """Only a kubeconfig shows that the nodes are Kubernetes's."""
        if self.connection.aggregator or not nodes:
            return None
        flags = self.connection.kubectl_flags
        return shlex.join(["kubectl", "cordon", *flags, *(node.name for node in nodes)])

    def for_node(self, node: NodeSummary) -> dict[str, str]:
        """By what each is for."""
        named, flags = ["--nodes", node.name], self.connection.flags
        verb = ["end"] if node.maintenance else ["start", "--for", "4h", "--reason", "repair"]
        # A name must not pass for an option.
        operand = ["--", node.name] if node.name.startswith("-") else [node.name]
        maintenance = shlex.join(["seatrial", "maintenance", *verb, *flags, *operand])
        return {
            "Test it": self.offer("certification", "run", "--suite", "quick", *named),
            "End maintenance" if node.maintenance else "Maintenance": maintenance,
            "Sign it off": self.offer("sign-off", *named),
        }

    def _step(self, step: NextStep) -> str:
        flags = self.connection.flags
        return next_steps.aimed(step, seatrial=flags, kubectl=self.connection.kubectl_flags).command
