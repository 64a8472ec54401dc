"""With a listing of links as its topology, the aggregator names switch ports."""

import pytest

from seatrial_aggregator.model.report import Report
from seatrial_aggregator.report.html.page import html_page
from seatrial_aggregator.report.text.faults import fault_lines
from seatrial_aggregator.topology.files import read_topology
from seatrial_aggregator.topology.labels import Topology
from seatrial_aggregator.topology.wiring import Wiring
from seatrial_catalog.results.faults import FabricFault
from seatrial_catalog.results.verdict import Verdict
from tests.support.infiniband import ibnetdiscover, rail_optimised
from tests.support.simulated import certify, fleet

UPLINKS = [(f"u2-rail{rail}", port) for rail in range(8) for port in (17, 18)]


@pytest.mark.parametrize(
    ("fault", "ports"),
    [
        ("slow-nic:node=gpu-0007,nic=2", [("u2-rail2", 3)]),
        ("port-down:node=gpu-0007,nic=2", [("u2-rail2", 3)]),
        ("thin-uplink:domain=rack-2,rail=5", [("u2-rail5", 17), ("u2-rail5", 18)]),
        ("slow-uplink:domain=rack-2", UPLINKS),
    ],
)
async def test_a_fault_has_its_switch_ports_in_every_format(tmp_path, fault, ports):
    (path := tmp_path / "fabric").write_text(ibnetdiscover(rail_optimised(units=3, rails=8)))
    report, _ = await certify(fleet(12, fault), topology=Topology(on_file=read_topology(path)))
    [found] = Report.model_validate_json(report.json_text()).faults
    assert [(at.switch, at.port) for at in found.switch_ports] == ports
    for shown in (html_page(report), " ".join(fault_lines(report))):
        assert found.switch_ports[0].label in shown


def test_the_uplink_of_a_block_is_above_its_spines():
    above = {"l0": "s0", "l1": "s0", "l2": "s1", "s0": "core", "s1": "core"}
    wiring = Wiring(
        nics={f"n{n}": (("mlx5_0", 1, f"l{n}", 1),) for n in range(3)},
        uplinks={switch: ((9, parent, 1),) for switch, parent in above.items()},
    )
    domains = {"n0": ("a", "r0"), "n1": ("a", "r1"), "n2": ("b", "r2")}
    verdict = Verdict(fabric=(FabricFault(kind="uplink", domains=("a",)),))
    [fault] = wiring.named_in(verdict, domains, {}).fabric
    assert [(at.switch, at.peer) for at in fault.switch_ports] == [("s0", "core")]
