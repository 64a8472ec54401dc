"""Reads RDMA ports from a sysfs tree, live or captured, and link state from netlink."""

import errno
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from ipaddress import IPv6Address
from pathlib import Path

import psutil

from seatrial_agent.probes import sysfs
from seatrial_agent.probes.host import EFA_DEVICES
from seatrial_agent.probes.network import counters
from seatrial_agent.probes.network.facts import Gid, Netdev, NetworkFacts, PcieLink, Port
from seatrial_catalog.results.health import SOFT_ROCE, Fabric

# iWARP, software RDMA and Azure's front end, for trees that lack the files that would say so.
_OUTSIDE_ANY_FABRIC = re.compile(r"i40iw|cxgb|iwp|siw|rxe|scif|usnic|mlx5_an\d")
_EFA_NAME = re.compile(r"efa_?\d|rdmap\d")
_KINDS: dict[str | None, Fabric] = {"InfiniBand": "ib", "IB": "ib", "Ethernet": "roce"}
_GID_SLOTS, _EMPTY_SLOTS_TO_STOP = 256, 16
_RECOUNT_SECONDS = 2.0

_IFF_UP, _IFF_LOWER_UP = 0x1, 0x10000


class SysfsNetwork:
    def __init__(
        self,
        root: Path,
        *,
        live: bool,
        interface: str | None,
        rails: Sequence[str] = (),
        soft_roce: bool = False,
    ) -> None:
        self._root, self._live, self._rails = root, live, rails
        self._soft_roce = soft_roce
        # `eth0:1` labels an address of eth0.
        self._interface = interface.partition(":")[0] if interface else None
        self._scans = sysfs.OffLoop[list[Port]]()
        self._recounts = sysfs.OffLoop[list[Port]]()
        self._looks = sysfs.OffLoop[bool]()
        self._were_in_use: dict[str, bool] = {}

    async def read(self) -> NetworkFacts:
        ports = await self._scans.run(lambda: list(self._scan()))
        # A captured tree's interfaces are not this host's, whatever their names.
        names = {port.netdev.name for port in ports if port.netdev and self._live}
        names |= {self._interface} if self._interface else set()
        names.update(self._rails)
        try:
            links = await read_links(names) if names else {}
        except OSError as error:
            return NetworkFacts(ports=tuple(ports), netlink_error=str(error))
        if self._live:
            ports = [
                port.model_copy(update={"netdev": links[port.netdev.name]})
                if port.netdev and port.netdev.name in links
                else port
                for port in ports
            ]
        return NetworkFacts(
            ports=tuple(ports),
            is_copy=not self._live,
            interface=links.get(self._interface or ""),
            rail_interfaces=tuple(links[name] for name in self._rails if name in links) or None,
        )

    async def recount(self, ports: Sequence[Port]) -> Sequence[Port]:
        try:
            return await self._recounts.run(
                lambda: list(map(self._counted, ports)), seconds=_RECOUNT_SECONDS
            )
        except TimeoutError:
            return []

    async def links_have_changed(self, ports: Sequence[Port]) -> bool:
        def look() -> bool:
            return any(_state(self._folder_of(port) / "state") != port.state for port in ports)

        try:
            return await self._looks.run(look, seconds=_RECOUNT_SECONDS)
        except TimeoutError:
            return False

    def _folder_of(self, port: Port) -> Path:
        return self._root / f"class/infiniband/{port.device}/ports/{port.number}"

    def _scan(self) -> Iterator[Port]:
        for device in sysfs.children(self._root / "class/infiniband"):
            for folder in sysfs.children(device / "ports"):
                if re.fullmatch(r"[0-9]{1,4}", folder.name):
                    yield self._with_history(self._read_port(device, folder))

    def _with_history(self, port: Port) -> Port:
        if port.kind and port.cabled:
            return self._counted(port)
        if port.kind != "ib":
            return port
        # Only once, since each read of a restricted function's counters is logged by the kernel.
        if port.name not in self._were_in_use:
            folder = self._folder_of(port) / "counters"
            names = counters.FLAPS, counters.RECEIVED_WORDS
            self._were_in_use[port.name] = all(sysfs.integer(folder / name) for name in names)
        return port.model_copy(update={"was_in_use": self._were_in_use[port.name] or None})

    def _read_port(self, device: Path, folder: Path) -> Port:
        is_soft = is_soft_roce(device)
        kind = "roce" if is_soft and self._soft_roce else _kind(device, folder)
        card = _card(device)
        table = read_gids(folder) if kind == "roce" else None
        gids = None if table is None else tuple(table.values())
        model = sysfs.text(device / "hca_type") or sysfs.text(card / "device")
        return Port(
            device=device.name,
            number=int(folder.name),
            kind=kind,
            state=_state(folder / "state"),
            physical_state=_state(folder / "phys_state"),
            rate_gbps=sysfs.number(folder / "rate"),
            model=SOFT_ROCE if is_soft else model,
            board=sysfs.text(device / "board_id"),
            firmware=sysfs.text(device / "fw_ver"),
            guid=sysfs.text(device / "node_guid"),
            pci_path=sysfs.pci_path(card),
            numa_node=sysfs.integer(card / "numa_node"),
            pcie=_pcie(card, "current"),
            card_pcie=_pcie(card, "max"),
            slot_pcie=_pcie(card.parent, "max"),
            netdev=self._netdev(card, folder, gids or ()) if kind == "roce" else None,
            gids=gids,
        )

    def _netdev(self, card: Path, folder: Path, gids: Sequence[Gid]) -> Netdev | None:
        own = [
            path
            for path in sysfs.children(card / "net")
            if (sysfs.integer(path / "dev_port") or 0) == int(folder.name) - 1
        ]
        # The first GID is of the port's own interface, or of the bond that it stands for.
        first = sysfs.text(folder / "gid_attrs/ndevs/0") or (own[0].name if own else None)
        name = next((gid.netdev for gid in gids if gid.is_assigned and gid.netdev), first)
        if not name or not is_interface_name(name):
            return None
        for path in (self._root / "class/net" / name, card / "net" / name):
            if state := sysfs.text(path / "operstate"):
                flags = re.fullmatch(r"0x[0-9a-f]{1,8}", sysfs.text(path / "flags") or "")
                return Netdev(
                    name=name,
                    state=state.upper(),
                    enabled=bool(int(flags[0], 16) & _IFF_UP) if flags else None,
                    mtu=sysfs.integer(path / "mtu"),
                    carrier_changes=sysfs.integer(path / "carrier_changes"),
                )
        return Netdev(name=name, state="UNKNOWN")

    def _counted(self, port: Port) -> Port:
        folder = self._folder_of(port)
        if port.kind == "efa":
            values = _numbers(folder / "hw_counters", [*counters.EFA_LOSS, *counters.DATA_BYTES])
            names = [*counters.EFA_COMMAND_ERRORS, counters.KEEP_ALIVES]
            values |= _numbers(folder.parents[1] / "hw_counters", names)
        else:
            names = [*counters.LINK_ERRORS, counters.FLAPS, *counters.DATA_WORDS]
            values = _numbers(folder / "counters", names)
            if port.kind == "roce":
                names = [*counters.ROCE_LOSS, counters.FLAPS]
                # A driver that lists flaps in both places may count them in only one.
                for name, value in _numbers(folder / "hw_counters", names).items():
                    values[name] = max(value, values.get(name, 0))
                if counters.FLAPS not in values and port.netdev and port.netdev.carrier_changes:
                    values[counters.FLAPS] = port.netdev.carrier_changes // 2
        return port.model_copy(update={"counters": values})


def count_interfaces(names: Sequence[str]) -> list[Port]:
    """From /proc, which unlike sysfs always shows this process's own network namespace."""
    counted = psutil.net_io_counters(pernic=True, nowrap=False)
    return [
        Port(
            device=name,
            kind=None,
            counters={
                "rx_errors": one.errin,
                "tx_errors": one.errout,
                "rx_dropped": one.dropin,
                "tx_dropped": one.dropout,
            },
        )
        for name in names
        if (one := counted.get(name))
    ]


def is_interface_name(name: str) -> bool:
    return re.fullmatch(r"(?!:)[!-~]{1,15}", name) is not None and "/" not in name


def is_soft_roce(device: Path) -> bool:
    # Whoever adds such a device may give it any name.
    return device.name.startswith("rxe") or sysfs.text(device / "node_desc") == "rxe"


def _card(device: Path) -> Path:
    """The PCI function. A capture may lack the `device` link and still lie beneath it."""
    place = sysfs.real(device)
    if not sysfs.children(device / "device") and sysfs.pci_path(place):
        return place.parent.parent
    return sysfs.real(device / "device")


def _kind(device: Path, folder: Path) -> Fabric | None:
    card, layer = device / "device", sysfs.text(folder / "link_layer")
    if sysfs.text(card / "device") in EFA_DEVICES:
        return "efa"
    if (
        _OUTSIDE_ANY_FABRIC.match(device.name)
        or "RNIC" in (sysfs.text(device / "node_type") or "")
        # In a VM the fabric's ports are virtual functions too, but have no parent in sight.
        or sysfs.children(card / "physfn/infiniband")
        or (layer == "InfiniBand" and _manages_nvswitches(sysfs.real(card)))
    ):
        return None
    if layer not in _KINDS and _EFA_NAME.match(device.name):
        return "efa"
    return _KINDS.get(layer) if layer else "ib"


@lru_cache(maxsize=256)  # The firmware takes many milliseconds to give its product data.
def _manages_nvswitches(card: Path) -> bool:
    return b"SW_MNG" in sysfs.raw(card / "vpd")


def _state(path: Path) -> str | None:
    """`4: ACTIVE` without its number."""
    return (sysfs.text(path) or "").rpartition(":")[2].strip() or None


def _pcie(device: Path, which: str) -> PcieLink | None:
    speed = sysfs.number(device / f"{which}_link_speed")
    width = sysfs.integer(device / f"{which}_link_width")
    # A virtual function has no link of its own, and reports a width of 0, 63 or 255.
    return PcieLink(gigatransfers=speed, width=width) if speed and width and width <= 32 else None


def _numbers(folder: Path, names: Iterable[str]) -> dict[str, int]:
    return {name: n for name in names if (n := sysfs.integer(folder / name)) is not None}


def read_gids(folder: Path) -> dict[int, Gid] | None:
    """A port's GIDs that are in use, by index. None where the kernel does not give their types."""
    if not sysfs.children(folder / "gid_attrs"):
        return None
    gids, last_used = {}, 0
    for slot in range(_GID_SLOTS):
        if slot > last_used + _EMPTY_SLOTS_TO_STOP:
            break
        try:
            address = IPv6Address(sysfs.text(folder / f"gids/{slot}"))
        except ValueError:
            continue
        if str(address) not in ("::", "fe80::"):
            version = sysfs.text(folder / f"gid_attrs/types/{slot}") or ""
            netdev = sysfs.text(folder / f"gid_attrs/ndevs/{slot}")
            text = str(address.ipv4_mapped or address)
            gids[slot] = Gid(address=text, roce_v2="v2" in version, netdev=netdev)
            last_used = slot
    return gids


async def read_links(names: Iterable[str]) -> dict[str, Netdev]:
    """Those of the named interfaces that exist. Raises OSError if netlink cannot be used."""
    try:
        from pyroute2 import AsyncIPRoute, NetlinkError
    except ImportError:
        raise OSError("netlink needs Linux and pyroute2") from None

    links = {}
    async with AsyncIPRoute(groups=0) as netlink:
        # One by one: a Kubernetes node has an interface for every pod.
        for name in names:
            try:
                [link] = await netlink.link("get", ifname=name)
            except NetlinkError as error:
                if error.code == errno.ENODEV:
                    continue
                raise OSError(error.code, str(error)) from None
            state = str(link.get("IFLA_OPERSTATE"))
            # Loopback and tunnels keep no operational state.
            if state == "UNKNOWN" and link["flags"] & _IFF_UP and link["flags"] & _IFF_LOWER_UP:
                state = "UP"
            links[name] = Netdev(
                name=name,
                state=state,
                enabled=bool(link["flags"] & _IFF_UP),
                mtu=link.get("IFLA_MTU"),
                carrier_changes=link.get("IFLA_CARRIER_CHANGES"),
            )
    return links
