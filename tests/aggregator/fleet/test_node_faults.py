"""Where an open fault says that its part is."""

import csv
import io

import pytest

from seatrial.console.rails import rack_rails
from tests.aggregator.fleet.questions.support import run
from tests.aggregator.fleet.steps import NODE, plant
from tests.support.simulated import fleet, spec


async def rows(yard, command="status"):
    return list(csv.DictReader(io.StringIO((await run(yard, f"{command} -o worklist-csv")).out)))


async def test_a_nic_has_its_own_pci_address(yard):
    await yard.start(fleet(4, f"slow-nic:node={NODE},nic=3"))
    await yard.operator.certify(spec(), name="first")
    [fault] = (await yard.node(NODE)).faults
    assert (fault.pci_address, fault.rail, fault.beside) == ("0000:49:00.0", 3, "0000:48:00.0")
    for command in ("status", "certification report first"):
        [row] = await rows(yard, command)
        assert row["slot"].startswith(fault.pci_address)


@pytest.mark.parametrize(("nics", "was_seen"), [([4], False), ([4], True), ([1, 6], False)])
async def test_a_port_that_is_gone_is_placed_on_the_rail_that_it_left_empty(yard, nics, was_seen):
    faults = [f"port-missing:node={NODE},nic={nic}" for nic in nics]
    await yard.start(fleet(4, *([] if was_seen else faults)))
    await plant(yard, *(faults if was_seen else []))
    await yard.until(NODE, lambda one: "TooFewPorts" in {f.code for f in one.node.faults or ()})
    node = await yard.node(NODE)
    assert {one.rail for one in node.faults} - {None} == set(nics)
    [(_, cells)] = rack_rails([node], []).rows
    assert [rail for rail, cell in enumerate(cells) if cell.is_faulty] == nics
    slots = [row["slot"].partition(",")[0] for row in await rows(yard)]
    assert sorted(slots) == [f"rail {nic}" for nic in nics]
