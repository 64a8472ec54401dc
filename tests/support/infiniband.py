"""A fabric's cables, and what the InfiniBand tools would print for them."""

from collections import defaultdict

_LANE = {"SDR": "2.5", "EDR": "25.78125", "HDR": "53.125", "NDR": "106.25"}
PORTS = 24


def rail_optimised(units=2, hosts=4, rails=4, spines=2):
    """From (device, port) to (device, port, rate). An adapter's name has a space."""
    cables = {}
    for unit in range(units):
        for rail in range(rails):
            leaf = f"u{unit + 1}-rail{rail}"
            for host in range(1, hosts + 1):
                cables[leaf, host] = f"gpu-{unit * hosts + host:04} mlx5_{rail}", 1, "4xNDR"
            for spine in range(spines):
                cables[leaf, 17 + spine] = f"spine{spine}", unit * rails + rail + 1, "4xNDR"
    return cables


def _devices(cables):
    ports = defaultdict(dict)
    for (near, port), (far, far_port, rate) in cables.items():
        ports[near][port], ports[far][far_port] = (far, far_port, rate), (near, port, rate)
    return ports, {name: lid for lid, name in enumerate(sorted(ports), 1)}


def _said(name):
    return name if " " in name else f"MF0;{name}:MQM9700/U1"


def ibnetdiscover(cables):
    ports, lids = _devices(cables)
    ids = {name: f'"{"H" if " " in name else "S"}-{lid:016x}"' for name, lid in lids.items()}
    lines = []
    for name, own in ports.items():
        kind = "Ca\t1" if " " in name else f"Switch\t{PORTS}"
        lines += ["", f'{kind} {ids[name]}\t\t# "{_said(name)}" base port 0 lid {lids[name]}']
        for port, (far, at, rate) in sorted(own.items()):
            lines.append(f'[{port}]\t{ids[far]}[{at}]\t\t# "{_said(far)}" lid {lids[far]} {rate}')
    return "\n".join(lines) + "\n"


def iblinkinfo(cables):
    ports, lids = _devices(cables)
    lines = []
    for name, own in ports.items():
        is_adapter = " " in name
        lines.append(
            f"CA: {name}:" if is_adapter else f"Switch: 0x{lids[name]:016x} {_said(name)}:"
        )
        for port in own if is_adapter else range(1, PORTS + 1):
            link = '(    Down/ Polling)==>      [  ] "" ( )'
            if port in own:
                far, at, rate = own[port]
                link = f"( {rate[0]}X  {_LANE[rate[2:]]} Gbps Active/  LinkUp)==>  {lids[far]}"
                link += f' {at:4}[  ] "{_said(far)}" ( )'
            lines.append(f"  {lids[name]:6} {port:4}[  ] =={link}")
    return "\n".join(lines) + "\n"


def ibqueryerrors(switch, port, **counters):
    counts = "".join(f" [{name} == {n} ({n}.000)]" for name, n in counters.items())
    return (
        f'Errors for 0xabc "{_said(switch)}"\n   GUID 0xabc port ALL:{counts}\n'
        f"   GUID 0xabc port {port}:{counts}\n\n## Summary: 9 nodes checked, 1 bad nodes found\n"
        "##          70 ports checked, 1 ports have errors beyond threshold\n## Suppressed:\n"
    )
