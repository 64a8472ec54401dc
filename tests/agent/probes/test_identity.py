"""What names a node and its parts, and whether it can use multi-node NVLink."""

from pathlib import Path

import pytest

from seatrial_agent.probes.host import SysfsHost
from tests.support.sysfs import Sysfs, write


async def test_the_inventory_has_the_serial_numbers_the_guids_and_the_boot(make_node):
    node = make_node(gpus=1, ports=1)
    node.nvml.set(0, serial="1652222014738")
    write(node.tree.root / "class/dmi/id", {"product_serial": "S4X91207"})
    write(node.tree.device("mlx5_0"), {"node_guid": "a088:c203:0012:34ab"})
    found = (await node.monitor().sweep()).inventory
    assert (found.serial, found.gpus[0].serial) == ("S4X91207", "1652222014738")
    assert found.ports[0].guid == "a088:c203:0012:34ab"
    assert found.ports[0].pci_address == (node.tree.device("mlx5_0") / "device").resolve().name
    assert f"{found.boot_id}\n" == Path("/proc/sys/kernel/random/boot_id").read_text()  # noqa: ASYNC240


@pytest.mark.parametrize("text", ["", "To Be Filled By O.E.M.", "Default string", "00000000"])
async def test_a_placeholder_is_no_serial_number(tmp_path, text):
    write(tmp_path / "class/dmi/id", {"product_serial": text})
    assert (await SysfsHost(tmp_path, proc=None).read()).serial is None


@pytest.mark.parametrize(
    ("channel", "cgroup", "usable"),
    [
        (True, "0::/system.slice/nvidia-imex.service", True),
        (True, "0::/kubepods.slice/pod1", False),
        (False, "0::/system.slice/nvidia-imex.service", False),
    ],
)
async def test_imex_takes_a_channel_and_the_hosts_own_daemon(tmp_path, channel, cgroup, usable):
    proc = tmp_path / "proc"
    write(proc, {"1/comm": "systemd", "7/comm": "nvidia-imex-ctl", "7/cgroup": "0::/user.slice"})
    write(proc, {"9/comm": "nvidia-imex", "9/cgroup": cgroup})
    (proc / "self/ns").mkdir(parents=True)
    (proc / "self/ns/pid").symlink_to("pid:[4026531836]")
    if channel:
        write(tmp_path / "dev/nvidia-caps-imex-channels", {"channel0": ""})
    host = SysfsHost(Sysfs(tmp_path / "sys").root, proc=proc)
    assert (await host.read()).imex is usable
    write(proc, {"9/comm": "bash"})
    assert (await host.read()).imex is False
