"""How a category's trials reach multi-node NVLink, which works only through IMEX. Pure.

The host's IMEX serves agents and pods alike. Without it, a ComputeDomain serves only pods that
claim it, so a collective becomes a Job. With neither, the trials go over the NICs and the report
says that NVLink is untested. A missing IMEX is a matter of set-up, and never blames a node.
"""

from collections import Counter
from collections.abc import Collection, Iterator

from seatrial_aggregator.model.records import Member
from seatrial_catalog.entries.category import Category
from seatrial_common.errors import counted

_REMEDY = (
    "Start nvidia-imex on the hosts, or install NVIDIA's DRA driver and run it from a namespace "
    "where Seatrial may start Jobs"
)
_ALONE = (
    "no other node of its NVLink domain is available to run with. If it should have one, compare "
    "its cluster UUID and clique with its rack's: nvidia-smi -q"
)
_IN_NO_DOMAIN = "its GPUs are in no multi-node NVLink domain"


def lacks_imex(category: Category, members: Collection[Member]) -> bool:
    """Whether the category would use multi-node NVLink, and no host's IMEX is there for it."""
    return {member.inventory.imex for member in _on_nvlink(category, members)} == {False}


def with_imex(
    category: Category, members: Collection[Member], *, compute_domains: bool
) -> Category:
    """The category as it can run on these nodes."""
    if not category.spans_nodes and any(member.inventory.imex is False for member in members):
        # One node needs no IMEX, but NCCL would look for it if told to.
        return category.model_copy(update={"enable_mnnvl": category.enable_mnnvl and False})
    if not lacks_imex(category, members):
        hosted = any(member.inventory.imex for member in _on_nvlink(category, members))
        return category.model_copy(update={"imex": "host"}) if hosted else category
    workload = category.gpu and category.gpu.workload
    if compute_domains and workload and (workload.job or workload.collective):
        return category.model_copy(update={"imex": "compute-domain"})
    # What was asked of NVLink must not be held against the NICs.
    insists = category.enable_mnnvl or category.thresholds
    return category.model_copy(update={"imex": "none", "enable_mnnvl": bool(insists)})


def why_without_imex(category: Category, member: Member) -> str | None:
    """Why the node cannot take part, if that is for want of IMEX."""
    if member.inventory.imex is not False:
        return None
    if category.imex == "host":
        return (
            "IMEX does not run on it as on its peers, so its multi-node NVLink cannot be tested. "
            "Start nvidia-imex there."
        )
    if category.imex == "none" and category.enable_mnnvl:
        return (
            f"multi-node NVLink needs IMEX, which is not running. {_REMEDY}. To test the NICs "
            "alone, set enableMNNVL: false."
        )
    return None


def without_nvlink_partner(category: Category, members: Collection[Member]) -> dict[str, str]:
    """For a category that is there to test multi-node NVLink: who would use only its NICs."""
    sweep = category.gpu and category.gpu.workload.collective
    is_for_it = sweep and sweep.path == "nvlink" and category.spans_nodes
    if not is_for_it or category.enable_mnnvl is False:
        return {}
    sizes = Counter(member.inventory.nvlink_domain for member in members)
    return {
        member.name: _ALONE if domain else _IN_NO_DOMAIN
        for member in members
        if not (domain := member.inventory.nvlink_domain) or sizes[domain] == 1
    }


def imex_notes(category: Category, members: Collection[Member]) -> Iterator[str]:
    if category.imex == "none" and not category.enable_mnnvl:
        count = sum(member.inventory.imex is False and not member.borrowed for member in members)
        repair = "Start nvidia-imex on the hosts" if _only_agents_run(category) else _REMEDY
        yield (
            f"Multi-node NVLink is untested on {counted(count, 'node')}: it needs IMEX, so the "
            f"trials ran over the NICs. {repair}."
        )
    if category.imex == "compute-domain" and category.gpu and category.gpu.workload.collective:
        yield (
            "The trials ran nccl-tests in Jobs that claim a ComputeDomain, and so tried no single "
            "rail. To name a weak NIC, run it again with enableMNNVL: false."
        )


def _only_agents_run(category: Category) -> bool:
    return not (category.job or (category.gpu and category.gpu.workload.collective))


def _on_nvlink(category: Category, members: Collection[Member]) -> list[Member]:
    if not category.spans_nodes or category.enable_mnnvl is False or category.rdma:
        return []
    return [member for member in members if member.inventory.nvlink_domain]
