"""What one host's tools say of its ports: ibstatus, ibv_devinfo, mlxlink, perftest and sysfs."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from seatrial_aggregator.analysis.fabric_joins import join_fabric_files
from seatrial_aggregator.analysis.reading import LogExpectations
from seatrial_aggregator.analysis.report import analyze
from seatrial_catalog.hardware.profiles.model import ExpectedPorts
from tests.support.infiniband import iblinkinfo, ibnetdiscover, ibqueryerrors, rail_optimised
from tests.support.logs import ibstat_adapter, text
from tests.support.needs import samples

KNOWN = LogExpectations()
RULE = "-" * 60
quick = settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def read(tmp_path):
    def read(content, ports=None):
        (tmp_path / "output").write_text(content)
        known = LogExpectations(ports=ExpectedPorts.parse(ports)) if ports else KNOWN
        return analyze([tmp_path / "output"], expectations=known).files[0]

    return read


def troubles(file):
    found = (f for f in file.reading.findings if f.status != "pass")
    return [(f.status, f.code, *([f.entity.value] if f.entity else [])) for f in found]


def ibstatus(name, state=4, link=5, lanes=4, port=1):
    return (
        f"Infiniband device '{name}' port {port} status:\n\tbase lid:\t 0x5\n"
        f"\tstate:\t\t {state}: X\n\tphys state:\t {link}: X\n"
        f"\trate:\t\t {lanes}00 Gb/sec ({lanes}X NDR)\n\tlink_layer:\t InfiniBand\n\n"
    )


def devinfo(name, state=4, link=5, lanes=4, verbose=True):
    more = (
        f"\t\t\tactive_width:\t\t{lanes}X ({2 if lanes == 4 else 1})\n"
        f"\t\t\tactive_speed:\t\tinvalid speed (128)\n\t\t\tphys_state:\t\tX ({link})\n"
    )
    return (
        f"hca_id:\t{name}\n\tvendor_part_id:\t4129\n\tphys_port_cnt:\t1\n"
        + "\tmax_mr_size:\t0xffff\n" * verbose
        + f"\t\tport:\t1\n\t\t\tstate:\t\tPORT_X ({state})\n\t\t\tlink_layer:\tInfiniBand\n"
        + more * verbose
    )


def eight(tool, **last):
    return "".join(tool(f"mlx5_{n}", **(last if n == 7 else {})) for n in range(8))


@pytest.mark.parametrize("tool", [ibstatus, devinfo])
@pytest.mark.parametrize(
    ("last", "code"),
    [
        ({}, None),
        ({"state": 1, "link": 2}, "PortDown"),
        ({"state": 2}, "PortNotActive"),
        ({"lanes": 1}, "PortSlow"),
    ],
)
def test_other_listings_of_ports_are_judged_as_ibstat_is(read, tool, last, code):
    file = read(eight(tool, **last), "8x400")
    assert (file.kind, troubles(file)) == ("ibstat", [("fail", code, "mlx5_7/1")] * bool(code))


def test_ibstatus_names_an_adapter_once_for_each_port(read):
    file = read(ibstatus("mlx4_0") + ibstatus("mlx4_0", 1, 2, port=2))
    assert (file.status, len(file.reading.details["ports"])) == ("pass", 2)


def test_a_listing_without_rates_cannot_meet_an_expected_rate(read):
    brief = eight(lambda name: devinfo(name, verbose=False))
    assert (read(brief).status, read(brief, "8x400").status) == ("pass", "unknown")
    assert read(eight(devinfo).rpartition("\t\t\tactive_speed")[0]).status == "unknown"


@pytest.mark.parametrize("order", ["{panic}{ports}", "{ports}{panic}", "{panic}"])
def test_a_listing_that_aborted_never_passes(read, order):
    panic = "ibpanic: [7] main: stat of IB device 'mlx5_1' failed: Input/output error\n"
    file = read(order.format(panic=panic, ports=text(ibstat_adapter("mlx5_0"))))
    assert troubles(file) == [("unknown", "ListingAborted")]


SOUND = {
    "Operational Info": {
        "State": "Active",
        "Physical state": "LinkUp",
        "Speed": "IB-NDR",
        "Width": "4x",
        "Loopback Mode": "No Loopback",
    },
    "Supported Info": {
        "Enabled Link Speed": "0x000000c1 (NDR,HDR,SDR)",
        "Supported Cable Speed": "0x000000f1 (NDR,HDR,EDR,FDR,SDR)",
    },
    "Troubleshooting Info": {"Status Opcode": "0", "Recommendation": "No issue was observed"},
    "Module Info": {
        "Module State": "Ready state",
        "Temperature [C]": "51 [-10..80]",
        "Rx Power Current [dBm]": "0.9,1.1,-0.4,0.7 [-8.5..6]",
        "Module FW Fault": "0",
    },
    "EYE Opening Info": {"Last FOM": "104, 99, 111, 97"},
    "Physical Counters and BER Info": {
        "Symbol Errors": "0",
        "Symbol BER": "15E-255",
        "Effective Physical Errors": "12",
        "Effective Physical BER": "2E-15",
        "Link Down Counter": "0",
        "Raw Physical BER": "4E-8",
    },
}


def _changed(changes):
    return {
        title: {key: changes.get(key, value) for key, value in fields.items()}
        for title, fields in SOUND.items()
    }


def mlxlink_text(changes):
    return "".join(
        f"\n{title}\n{'-' * len(title)}\n" + text(f"{k:32}: {v}" for k, v in fields.items())
        for title, fields in _changed(changes).items()
    )


def mlxlink_json(changes):
    output = _changed(changes)
    eyes = output["EYE Opening Info"]
    eyes["Last FOM"] = {"values": eyes["Last FOM"].split(", ")}
    return json.dumps({"result": {"output": output}, "status": {"code": 0}}, indent=2) + "\n"


forms = pytest.mark.parametrize("form", [mlxlink_text, mlxlink_json])


@forms
@pytest.mark.parametrize(
    ("changes", "found"),
    [
        ({}, None),
        ({"Speed": "400G", "Physical state": "ETH_AN_FSM_ENABLE"}, None),
        ({"State": "Polling", "Physical state": "Disabled"}, ("fail", "PortDown")),
        ({"State": "ACTIVE", "Symbol BER": "3E-10"}, ("fail", "HighBitErrorRate")),
        ({"Speed": "IB-HDR"}, ("warn", "PortSlow")),
        ({"Width": "1x"}, ("warn", "PortSlow")),
        ({"Status Opcode": "15"}, ("warn", "LinkAdvice")),
        ({"Symbol BER": "3E-10"}, ("fail", "HighBitErrorRate")),
        ({"Raw Physical BER": "2E-4"}, ("warn", "HighBitErrorRate")),
        ({"Link Down Counter": "2"}, ("warn", "PortFlapping")),
        ({"Rx Power Current [dBm]": "0.9,-19,1,1 [-8.5..6]"}, ("warn", "ModuleOutOfRange")),
        ({"Module FW Fault": "1"}, ("warn", "ModuleFault")),
        ({"Last FOM": "104, 11, 111, 97"}, ("warn", "PoorEye")),
    ],
)
def test_mlxlink(read, form, changes, found):
    file = read(form(changes))
    assert (file.kind, troubles(file)) == ("mlxlink", [found] if found else [])


@forms
def test_mlxlink_that_is_cut_off_or_gave_up_never_passes(read, form):
    assert read(form({}).partition("Raw Physical")[0]).status == "unknown"
    assert read(form({}) + "-E- Failed to open device\n").status == "unknown"


@forms
def test_mlxlink_names_the_device_of_a_command_in_the_file(read, form):
    runs = (f"$ mlxlink -d mlx5_{n} -m\n" + form({"Status Opcode": str(n)}) for n in (0, 5))
    assert troubles(read("".join(runs))) == [("warn", "LinkAdvice", "mlx5_5")]


def perftest(gbps=380.0, sizes=(4096, 65536), device="mlx5_2"):
    return text(
        [
            RULE,
            "        RDMA_Read BW Test",
            f" Dual-port       : OFF\t\tDevice         : {device}",
            RULE,
            " #bytes  #iterations  BW peak[MiB/sec]  BW average[MiB/sec]   MsgRate[Mpps]",
            "Conflicting CPU frequency values detected: 800.000000 != 3100.000000",
            *(f" {size}  5000  0.00  {gbps * 1e9 / 8 / 2**20:.2f}  0.7" for size in sizes),
            RULE,
        ]
    )


def perftest_json(average, rate=0.72):
    results = {"MsgSize": 65536, "BW_peak": 0, "BW_average": average, "MsgRate": rate}
    return json.dumps({"test_info": {"test": "Send_BW_Test", "Device": "a"}, "results": results})


@pytest.mark.parametrize("content", [perftest(), perftest_json(380), perftest_json(45300)])
def test_perftest_is_read_in_either_unit(read, content):
    file = read(content, "8x400")
    [test] = file.reading.details["tests"]
    assert (file.status, round(test["bandwidthGbps"]), test["sizeBytes"]) == ("pass", 380, 65536)


@pytest.mark.parametrize(
    ("content", "found"),
    [
        (perftest(90), ("fail", "BelowFloor", "mlx5_2")),
        (perftest(9, sizes=[64]), ("unknown", "SizeTooSmall", "mlx5_2")),
        (perftest(0), ("unknown", "Incomplete", "mlx5_2")),
        (perftest().removesuffix(RULE + "\n"), ("unknown", "Incomplete", "mlx5_2")),
        (perftest_json(380)[:-2], ("unknown", "Incomplete", "a")),
        (
            perftest(sizes=()).removesuffix(RULE + "\n") + " Failed status 12: wr_id 0\n",
            ("fail", "RetriesExceeded", "mlx5_2"),
        ),
        (
            "Couldn't connect to b:18515\n Unable to init the socket connection\n" + perftest(),
            ("unknown", "SetupError"),
        ),
    ],
)
def test_perftest_that_did_not_go_well(read, content, found):
    assert troubles(read(content, "8x400")) == [found]


def test_a_run_slower_than_its_peers_warns(read):
    files = join_fabric_files([read(perftest(gbps)) for gbps in (380, 350, 190)], None)
    assert [file.status for file in files] == ["pass", "pass", "warn"]


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (eight(ibstatus), eight(ibstatus, lanes=1)),
        (eight(devinfo), eight(devinfo, lanes=1)),
        (mlxlink_text({}), mlxlink_text({"Symbol BER": "1E-9"})),
        (mlxlink_json({}), mlxlink_json({"Symbol BER": "1E-9"})),
        (perftest(), perftest(50)),
        ("mlx5_0/ports/1/counters/symbol_error:0\n", "mlx5_0/ports/1/counters/symbol_error:8\n"),
    ],
)
def test_the_lines_of_two_hosts_may_be_mixed(read, good, bad):
    pairs = zip(good.splitlines(), bad.splitlines(), strict=True)
    file = read("".join(f"a: {one}\nb: {other}\n" for one, other in pairs), "8x400")
    assert {f.message[:2] for f in file.reading.findings if f.status != "pass"} == {"b:"}


@pytest.mark.parametrize(
    "prefix", ["gpu-1: ", " 3: ", "[1,0]<stdout>:", "2026-01-02T03:04:05.6Z stdout F "]
)
def test_a_prefix_on_every_line_changes_nothing(read, prefix):
    for content in (
        eight(ibstatus, lanes=1),
        eight(devinfo, lanes=1),
        mlxlink_text({"Symbol BER": "1E-9"}),
        mlxlink_json({"Symbol BER": "1E-9"}),
        perftest(50),
        perftest_json(50, 0.095).replace('"', "").replace(", ", ",\n"),
        iblinkinfo(rail_optimised(hosts=1, rails=2)),
        ibnetdiscover(rail_optimised(hosts=1, rails=2)),
        ibqueryerrors("leaf", 2, SymbolErrors=4),
    ):
        tagged = text(prefix + line for line in content.splitlines())
        assert troubles(read(tagged, "8x400")) == troubles(read(content, "8x400")) != []


LINES = (ibstatus("a") + devinfo("b") + mlxlink_text({}) + perftest()).split("\n")
LINES += [*mlxlink_json({}).split("\n"), *perftest_json(1).split(",")]


@quick
@given(st.lists(st.sampled_from(LINES) | st.text('{}:" 019.E-'), max_size=60))
def test_any_lines_read_without_error(read, lines):
    assert read("\n".join(lines)).reading.findings


def test_the_real_tools_over_soft_roce():
    paths = sorted(
        path for path in samples("soft-roce").iterdir() if path.suffix in (".txt", ".json")
    )
    files = join_fabric_files(analyze(paths).files, None)
    assert {file.path.rpartition("/")[2]: file.status for file in files} == {
        "counters-loss.txt": "warn",
        "ib_write_bw-healthy.txt": "pass",
        "ib_write_bw-link-down.txt": "fail",
        "ib_write_bw-loss-2pc.txt": "warn",
        "ib_write_bw-no-gid.txt": "fail",
        "ib_write_bw-tbf-20mbit.txt": "warn",
        "ib_write_bw.json": "pass",
        "ib_write_lat.txt": "pass",
        "ibstatus.txt": "pass",
        "ibv_devinfo-link-down.txt": "fail",
        "ibv_devinfo.txt": "pass",
    }
