import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_agent.events.ledger import Ledger, StoredLedger
from seatrial_agent.events.mapping import Mapper
from seatrial_agent.events.store import LedgerFile, ledger_path, read_ledger
from seatrial_agent.probes.source import ProbeOutcome
from seatrial_aggregator.diagnosis.category import probe_verdict
from seatrial_aggregator.events.verdicts import forgotten, verdicts_of
from seatrial_aggregator.model.check_results import CheckResult
from seatrial_catalog.results.events import Check
from seatrial_catalog.results.findings import Finding
from seatrial_catalog.results.health import Inventory
from seatrial_catalog.results.parts import Part
from seatrial_common.errors import InputError

NOW = datetime(2026, 1, 1, tzinfo=UTC)
FIRST_FORMAT = """{"schemaVersion":1,"sequence":2,"entries":[{"check":"kernel-log","code":"Xid79",
"entity":{"type":"GPU","value":"0000:18:00.0"},"message":"Lost.","metadata":{},"remedy":"reboot",
"foundAt":"2026-01-01T00:00:00Z","node":"n0","device":"gpu","sequence":2,"state":"open",
"changedAt":"2026-01-01T00:00:00Z","delivered":true,"bootId":"a","actedOn":true}],
"fleetIsFull":false}"""


def finding(text):
    status, code, *part = text.split()
    entity = Part(type="GPU", value=part[0]) if part else None
    return Finding(status=status, code=code, entity=entity, message="Words.")


def probe(ledger, *findings, could_read=True, **options):
    outcome = ProbeOutcome(tuple(map(finding, findings)), could_read)
    ledger.take_probes({Check.GPU: outcome}, Inventory(hardware="h"), NOW, **options)
    return {entry.summary for entry in ledger.standing}


def standing(status, minute, *components, **fields):
    at = NOW + timedelta(minutes=minute)
    common = {"category": "a/b", "scale": "diagnose", "certification": "c", "at": at}
    parts = {"components": components, "parts": tuple(map(Part.named, components))}
    return CheckResult(**common | {"status": status} | parts | fields)


@pytest.fixture
def ledger():
    return Ledger(StoredLedger(), node="n0", device="gpu")


@pytest.mark.parametrize(
    ("then", "released"),
    [
        ("pass GpusHealthy", True),
        ("unknown GpuHung 0000:28:00.0", True),
        ("unknown GpuHung 0000:18:00.0", False),
        ("unknown GpuHung 0", False),
        ("unknown NvmlMissing", False),
        ("fail GpuLost 0000:18:00.0", False),
        ("fail DriverNotLoaded", False),
        ("warn PortInDoubt 0000:18:00.0", False),
    ],
)
def test_a_fault_is_released_only_by_a_look_at_its_part(ledger, then, released):
    (fault,) = probe(ledger, "fail EccUncorrected 0000:18:00.0")
    assert (fault not in probe(ledger, then)) == released
    assert (Check.GPU in ledger.clean) == then.startswith("pass")


def test_a_probe_that_could_not_read_releases_nothing_until_an_operator_does(ledger):
    faults = probe(ledger, "fail TooFewGpus")
    assert probe(ledger, could_read=False) == faults
    assert not probe(ledger, could_read=False, by_operator=True)


def test_a_renamed_device_leaves_no_fault_under_its_old_name(ledger):
    probe(ledger, "fail NvlinkDown 0000:18:00.0")
    assert probe(ledger, "fail NvlinkDown 0000:19:00.0") == {"NvlinkDown on GPU 0000:19:00.0"}


@pytest.mark.parametrize("trouble", ["fail DriverNotLoaded", "fail PortNotActive mlx5_0/1"])
def test_warnings_unknowns_and_set_up_errors_are_no_faults(ledger, trouble):
    assert not probe(ledger, "warn PowerCapped 0", "unknown GpuHung 1", trouble)
    verdict = probe_verdict({"n0": [finding(trouble)]}, otherwise_passed=())
    held = [standing("failed", 0, codes=verdict.failed[0].codes), standing("undecided", 0)]
    assert not verdicts_of(held, None, NOW).failed


def told(ledger, *held, cleared=None, now=60):
    cleared_at, at = cleared and NOW + timedelta(minutes=cleared), NOW + timedelta(minutes=now)
    ledger.take_verdicts(verdicts_of(held, cleared_at, at), NOW)
    return [entry.entity.value for entry in ledger.standing]


def test_a_verdict_yields_only_to_what_came_after_it(ledger):
    assert told(ledger, standing("failed", 5, "mlx5_1")) == ["mlx5_1"]
    assert told(ledger, standing("passed", 4), cleared=4) == ["mlx5_1"]
    assert told(ledger, standing("passed", 6, scale="intra-rack")) == ["mlx5_1"]
    assert told(ledger, standing("undecided", 6)) == ["mlx5_1"]
    assert told(ledger, standing("failed", 7, "mlx5_2")) == ["mlx5_2"]
    assert told(ledger, cleared=8) == []


def test_a_clock_that_was_once_ahead_neither_strands_a_fault_nor_hides_one(ledger):
    assert told(ledger, standing("failed", 999, "mlx5_1"), now=999) == ["mlx5_1"]
    assert told(ledger, now=5) == ["mlx5_1"]
    assert told(ledger, standing("passed", 6), now=6) == []
    assert told(ledger, standing("failed", 7, "mlx5_2"), cleared=999, now=7) == ["mlx5_2"]


@pytest.mark.parametrize("parts", [(), ("GPU 3", "mlx5_1", "mlx5_2/1", "NVSwitch 0", "fan")])
def test_a_ledger_gives_back_the_failure_that_it_came_from(ledger, parts):
    failure = standing("failed", 5, *parts, reason="ThresholdViolation", message="Slow.")
    later = NOW + timedelta(hours=1)
    ledger.take_verdicts(verdicts_of([failure], None, later), NOW)
    for held in ([], [standing("passed", 4)], [standing("undecided", 6)]):
        assert forgotten(ledger.standing, held, None, later) == [failure]
    for held in ([failure], [standing("passed", 6)]):
        assert not forgotten(ledger.standing, held, None, later)
    assert not forgotten(ledger.standing, [], later, later)
    assert not forgotten([ledger.standing[0].model_copy(update={"code": "?"})], [], None, later)


def test_cleared_faults_are_bounded_but_an_unsent_clear_is_kept(ledger):
    probe(ledger, "fail Sent")
    ledger.mark(ledger.standing, acted_on=True)
    for number in range(200):
        probe(ledger, f"fail Code{number}")
    assert len(ledger.entries) == 66
    assert ledger.entries[0].code == "Sent"


@given(st.text(), st.text())
def test_no_name_can_break_a_node_conditions_entry(code, value):
    ledger = Ledger(StoredLedger(), node="n0", device="gpu")
    one = Finding(status="fail", code=code, entity=Part(type="NIC", value=value), message=value)
    ledger.take_probes({Check.NETWORK: ProbeOutcome((one,))}, Inventory(hardware="h"), NOW)
    mapper, (entry,) = Mapper(node="n0", device="gpu"), ledger.entries
    fault, clear = mapper.fault(entry, boot_id=None), mapper.clear(entry)
    assert (fault.errorCode, fault.entitiesImpacted) == (clear.errorCode, clear.entitiesImpacted)
    assert not set(" ;\n") & set(fault.errorCode[0] + fault.entitiesImpacted[0].entityValue)


def test_the_first_format_opens_and_a_later_one_is_refused_untouched(tmp_path):
    path = ledger_path(tmp_path)
    path.write_text(FIRST_FORMAT)
    (entry,) = LedgerFile(tmp_path).load().entries
    assert (entry.summary, entry.acted_on) == ("Xid79 on GPU 0000:18:00.0", True)
    path.write_text('{"schemaVersion": 2}')
    with pytest.raises(InputError, match="newer Seatrial"):
        LedgerFile(tmp_path).load()
    assert json.loads(path.read_text()) == {"schemaVersion": 2}


@given(st.integers(0, len(FIRST_FORMAT) - 1), st.binary(max_size=4))
def test_a_mangled_ledger_opens_or_is_set_aside(tmp_path_factory, at, junk):
    folder = tmp_path_factory.mktemp("ledger")
    content = FIRST_FORMAT.encode()[:at] + junk
    ledger_path(folder).write_bytes(content)
    if not LedgerFile(folder).load().entries:
        assert (folder / "events.damaged").read_bytes() == content


def test_a_ledger_that_cannot_be_written_is_written_later(tmp_path):
    file, stored = LedgerFile(tmp_path), StoredLedger(sequence=3)
    (tmp_path / "events.tmp").mkdir()
    assert not asyncio.run(file.save(stored))
    (tmp_path / "events.tmp").rmdir()
    assert asyncio.run(file.save(stored))
    assert read_ledger(ledger_path(tmp_path)) == stored
