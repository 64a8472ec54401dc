"""Which nodes take part in a category, and why the others do not.

None of this changes from round to round, so a run works it out once for each category.
"""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from seatrial_aggregator.diagnosis.diagnose import rail_names
from seatrial_aggregator.evidence.storage import why_untestable
from seatrial_aggregator.model.model_size import why_model_cannot_train
from seatrial_aggregator.model.nvlink import why_without_imex, without_nvlink_partner
from seatrial_aggregator.model.planning import Node, Outcome
from seatrial_aggregator.model.records import FindingsByNode, Member
from seatrial_aggregator.model.state import RunState
from seatrial_catalog.entries.category import Category
from seatrial_catalog.entries.library import Recipe
from seatrial_catalog.results.faults import Symptom
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.spec.workloads import Workload
from seatrial_common.names import natural_key

FAILED_PROBES = "it failed its probes"
_NO_GPU = (
    "its agent found no GPU, and never falls back to the CPU. See `seatrial check` on the node, "
    "or start the agent with --device cpu."
)
_NO_PARTNER = (
    "it needs a partner of the same hardware and zone, and none that has passed could be "
    "borrowed. Add a second node to the run, or test it alone with --test-scale intra-node."
)


class Roster:
    def __init__(self, run: RunState) -> None:
        assert run.admitted
        assert run.current
        self._run, self._category, self._members = run, run.current.category, run.members
        self.exempt = self._built_without_it()
        """The nodes whose hardware lacks what the category tests."""
        self.barred = dict.fromkeys(run.submitted.beyond_cap, "it is beyond the limit of maxNodes")
        """Why, for each node that takes no part."""
        self.barred |= run.admitted.excluded
        self.barred |= dict.fromkeys(self.exempt, "it does not apply")
        self.setup_errors: dict[str, str] = {}
        """Those of the reasons that an operator must correct."""
        self._bar_unfit(run.admitted.findings)
        self._bar_too_few()
        self._bar_lone()
        self.ranks = {
            name: ranks_per_node(self._category, member) for name, member in self._members.items()
        }
        self.nodes = self._planner_nodes()

    @cached_property
    def unswept(self) -> set[str]:
        """The nodes with a NIC that no earlier category of the run has loaded on its own."""
        earlier = (
            one
            for one in self._run.categories
            if one.conclusion and one.category.spans_nodes and not one.category.rdma
        )
        records = (record for state in earlier for each in state.rounds for record in each)
        ran = {
            (name, record.rail)
            for record in records
            if record.rail is not None and record.outcome is not Outcome.NOT_RUN
            for name in record.nodes
        }
        return {
            node.name
            for node in self.nodes
            if any((node.name, rail) not in ran for rail in node.usable_rails)
        }

    def _built_without_it(self) -> set[str]:
        """By their hardware, since a fault may hide from one node what its peers show."""
        if not (needs := self._category.needs):
            return set()
        members = self._members.values()
        has_it = {m.inventory.hardware for m in members if needs in m.inventory.features}
        return {member.name for member in members if member.inventory.hardware not in has_it}

    def _bar_unfit(self, probed: FindingsByNode) -> None:
        earlier = {
            node.name: f"it already failed {state.category.name}"
            for state in self._run.categories
            for node in (state.conclusion.verdict.failed if state.conclusion else ())
            # A slow node can still be measured alone, but it would spoil a group.
            if self._category.spans_nodes or node.symptom is Symptom.FINDING
        }
        for name, member in self._members.items():
            if name in self.exempt:
                continue
            if faults_in(probed.get(name, ())):
                self.barred[name] = FAILED_PROBES
            elif name in earlier:
                self.barred[name] = earlier[name]
            elif self._category.runs_trials and (why := _cannot_run(self._category, member)):
                self.barred[name] = self.setup_errors[name] = why

    def _bar_too_few(self) -> None:
        fit = [member for member in self._members.values() if member.name not in self.barred]
        alike = Counter(member.kind for member in fit)
        for member in fit if self._category.job else ():
            if why := why_model_cannot_train(self._category, member, alike[member.kind]):
                self.barred[member.name] = self.setup_errors[member.name] = why

    def _bar_lone(self) -> None:
        if self._category.runs_trials and self._category.spans_nodes:
            fit = [member for member in self._members.values() if member.name not in self.barred]
            self.barred |= without_nvlink_partner(self._category, fit)
            fit = [member for member in fit if member.name not in self.barred]
            alike = Counter(member.kind for member in fit)
            self.barred |= {member.name: _NO_PARTNER for member in fit if alike[member.kind] == 1}

    def _planner_nodes(self) -> list[Node]:
        members = [member for member in self._members.values() if member.name not in self.barred]
        mixed = len({member.device for member in members}) > 1
        nodes = []
        for member in sorted(members, key=lambda member: natural_key(member.name)):
            inventory = member.inventory
            ranks = self.ranks[member.name]
            uses_all_gpus = member.device == "cpu" or ranks == len(inventory.gpus)
            # Only an agent can confine a trial to one rail.
            by_rail = uses_all_gpus and len(inventory.rails) > 1 and not self._category.job
            nics = rail_names(member) if by_rail else ()
            nics = inventory.with_rdma_rails().rail_nics if self._category.rdma else nics
            uses_nvlink = self._category.enable_mnnvl is not False and not self._category.rdma
            node = Node(
                member.name,
                domains=member.domains,
                hardware=inventory.hardware,
                zone=f"{member.zone} {member.device}".strip() if mixed else member.zone,
                rails=len(nics),
                nics=nics,
                mnnvl=(uses_nvlink and inventory.nvlink_domain) or "",
                borrowed=member.borrowed,
            )
            nodes.append(node)
        return nodes


def recipe_for(category: Category, member: Member) -> Recipe:
    recipe = category.recipe(member.device)
    assert recipe is not None
    return recipe


def ranks_per_node(category: Category, member: Member) -> int:
    if category.rdma or category.storage or category.site:
        return 1
    if member.device != "cpu":
        return min(len(member.inventory.gpus), category.gpus_per_node or len(member.inventory.gpus))
    reduces = category.cpu and _is_between_gpus(category.cpu.workload)
    needs_a_partner = reduces and not category.spans_nodes
    return max(category.gpus_per_node or 1, 2 if needs_a_partner else 1)


def faults_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.status is Status.FAIL]


def _cannot_run(category: Category, member: Member) -> str | None:
    if not (recipe := category.recipe(member.device)):
        return f"the category does not run on --device {member.device}."
    if category.storage:
        return why_untestable(category, member)
    ranks = ranks_per_node(category, member)
    if ranks == 0:
        return _NO_GPU
    if ranks < (category.gpus_per_node or 0):
        return f"gpusPerNode asks for {category.gpus_per_node} GPUs, and such nodes have {ranks}."
    if ranks == 1 and _is_between_gpus(recipe.workload) and not category.spans_nodes:
        return "a collective inside one node needs two GPUs."
    if category.rdma and not member.inventory.fabric_ports:
        return "it has no RDMA port. For a software device, start its agent with --soft-roce."
    if recipe.workload.nvlink_pairs and member.device != "cpu" and not member.inventory.has_nvlink:
        return "NVLink does not join each of its GPUs to every other."
    return why_without_imex(category, member)


def _is_between_gpus(workload: Workload) -> bool:
    return bool(workload.collective or workload.burn_in or workload.nvlink_pairs)
