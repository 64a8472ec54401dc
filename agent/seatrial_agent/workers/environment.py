"""The environment that steers a trial's traffic onto the path that it is meant to test."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from seatrial_agent.addresses import interface_addresses, interface_with, source_address
from seatrial_agent.executor import SetupError
from seatrial_catalog.protocol.trials import Assignment
from seatrial_catalog.results.health import Gpu, Inventory, Rail
from seatrial_catalog.spec.environment import ALLOWED, only_allowed
from seatrial_common.retrying import LastProblem

log = logging.getLogger(__name__)

_conf_problem = LastProblem()
_ONE_NIC = {
    # Each of these would let NCCL reach the partner by another NIC, or by none.
    "NCCL_PXN_DISABLE": "1",
    "NCCL_CROSS_NIC": "0",
    "NCCL_IB_MERGE_NICS": "0",
    "NCCL_MNNVL_ENABLE": "0",
    "NCCL_NVLS_ENABLE": "0",
}


def rail_of(assignment: Assignment, inventory: Inventory) -> Rail | None:
    if (number := assignment.rail) is None:
        return None
    if number >= len(inventory.rails):
        raise SetupError(f"it has no rail {number}.")
    if not inventory.rails[number].nic:
        raise SetupError(f"it has no NIC on rail {number}.")
    return inventory.rails[number]


def choose_gpus(assignment: Assignment, inventory: Inventory) -> tuple[Gpu, ...]:
    gpus = inventory.gpus
    if rail := rail_of(assignment, inventory):
        gpus = tuple(gpu for gpu in gpus if gpu.index == rail.gpu_index)
    if len(gpus) < assignment.local_ranks:
        raise SetupError(f"it has {len(gpus)} GPUs and the trial needs {assignment.local_ranks}.")
    return gpus[: assignment.local_ranks]


def rank_environment(
    assignment: Assignment,
    inventory: Inventory,
    gpus: Sequence[Gpu],
    *,
    interface: str | None,
    nccl_conf: Path | None = None,
) -> dict[str, str]:
    """Weakest first: our defaults, the site's settings, and what confines the trial."""
    # By UUID, because CUDA and NVML need not number the GPUs alike.
    visible = {"CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in gpus)} if gpus else {}
    sweep = assignment.workload.collective
    if not (sweep or assignment.workload.training or assignment.workload.burn_in):
        return visible
    reaching = interface or _interface_towards(assignment.rendezvous.address)
    defaults = {"GLOO_SOCKET_IFNAME": reaching, "NCCL_SOCKET_IFNAME": f"={reaching}"}
    is_ring = not sweep or (sweep.collective == "all_reduce" and sweep.path != "nvlink")
    if assignment.spans_nodes and is_ring:
        # Trees reduce inside each node first, which hides a weak NIC.
        defaults["NCCL_ALGO"] = "Ring"
    rail = rail_of(assignment, inventory)
    if rail and gpus and inventory.fabric == "roce":
        # One queue pair takes one path through the switches, and would time only that path.
        defaults["NCCL_IB_QPS_PER_CONNECTION"] = "4"
    if gpus and inventory.fabric in ("ib", "roce") and (ports := _fabric_ports(inventory)):
        # Left alone, NCCL takes any active port that is near a GPU, such as the storage network's.
        defaults["NCCL_IB_HCA"] = f"={','.join(ports)}"
    env = {name: os.environ.get(name, value) for name, value in defaults.items()}
    env |= site_settings(assignment, nccl_conf) | visible | _log_settings(assignment.workload.env)
    if sweep and sweep.path == "nic-loopback":
        env |= {"NCCL_P2P_DISABLE": "1", "NCCL_SHM_DISABLE": "1", "NCCL_NVLS_ENABLE": "0"}
    if assignment.mnnvl is not None:
        env["NCCL_MNNVL_ENABLE"] = str(int(assignment.mnnvl))
    if rail and gpus:
        env |= _ONE_NIC
        # EFA has no such selector. There the GPU picks its nearest devices.
        if inventory.fabric != "efa":
            env["NCCL_IB_HCA"] = f"={rail.nic}:{rail.port}"
    elif not gpus and inventory.rails and assignment.spans_nodes:
        # Given several interfaces, gloo takes them in turn.
        env["GLOO_SOCKET_IFNAME"] = ",".join(map(_interface, [rail] if rail else inventory.rails))
    return env


def site_settings(assignment: Assignment, nccl_conf: Path | None) -> dict[str, str]:
    """Weakest first: the platform's, the host's nccl.conf, the agent's own, and the spec's."""
    own = {name: value for name, value in os.environ.items() if name in ALLOWED}
    return assignment.platform_env | _host_tuning(nccl_conf) | own | assignment.workload.env


def chosen_path(assignment: Assignment, nccl_conf: Path | None) -> dict[str, str]:
    """The settings that may choose a path. Only a spec can ask for TCP, as reports show specs."""
    site = site_settings(assignment, nccl_conf)
    kept = {name: site[name] for name in site.keys() - {"NCCL_NET", "NCCL_IB_DISABLE"}}
    return kept | assignment.workload.env


def _host_tuning(path: Path | None) -> dict[str, str]:
    """A container has its own /etc, so NCCL would not find the host's file by itself."""
    try:
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines() if path else []
    except FileNotFoundError:
        return {}
    except OSError as error:
        if _conf_problem.is_new(error):
            log.warning("Trials run without the host's NCCL tuning: %s: %s", path, error.strerror)
        return {}
    settings = {name.strip(): value.strip() for name, _, value in (x.partition("=") for x in lines)}
    settings.pop("NCCL_ALGO", None)  # It suits the host's jobs, and could hide a weak NIC.
    return only_allowed({name: value for name, value in settings.items() if value})


def _fabric_ports(inventory: Inventory) -> list[str]:
    """Where every GPU has its own, any other port of the same kind is for something else."""
    own = [(rail.nic, rail.port) for rail in inventory.own_rails]
    ports = own if inventory.has_port_per_gpu else inventory.fabric_ports
    return [f"{device}:{number}" for device, number in ports]


def _log_settings(asked: dict[str, str]) -> dict[str, str]:
    """The transport is read from NCCL's log, so a spec can add to the log but not silence it."""
    subsystems = asked.get("NCCL_DEBUG_SUBSYS", "")
    extra = f",{subsystems}" if subsystems and not subsystems.startswith("^") else ""
    return {
        "NCCL_DEBUG": "TRACE" if asked.get("NCCL_DEBUG", "").upper() == "TRACE" else "INFO",
        "NCCL_DEBUG_SUBSYS": f"INIT,NET{extra}",
        "NCCL_DEBUG_FILE": "/dev/stderr",
    }


def _interface(rail: Rail) -> str:
    if not interface_addresses().get(rail.nic):
        raise SetupError(f"its rail {rail.nic} has no IP address. Check --rail-interface.")
    return rail.nic


def _interface_towards(peer: str) -> str:
    try:
        interface = interface_with(source_address(peer))
    except OSError:
        interface = None
    if not interface:
        raise SetupError(f"it has no route to its peer at {peer}. Check --address or --interface.")
    return interface
