import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_catalog.hardware.profiles.floors import Floor
from seatrial_catalog.hardware.profiles.library import load_profiles
from seatrial_catalog.hardware.profiles.model import ExpectedPorts
from seatrial_catalog.results.health import Gpu, Inventory
from seatrial_catalog.spec.collectives import Collective
from seatrial_catalog.spec.training import TFLOPS
from seatrial_catalog.spec.workloads import DEVICE_COPY, Workload
from seatrial_common.errors import InputError
from tests.catalog.hardware.inventories import H100, node
from tests.support.needs import ROOT

HEADER = "apiVersion: seatrial.dev/v1alpha1\nkind: HardwareProfiles\n"


def own(folder, body):
    (folder / "profiles").mkdir(exist_ok=True)
    (folder / "profiles/site.yaml").write_text(HEADER + body)
    return load_profiles([folder])


@pytest.mark.parametrize(
    ("product", "machine", "gpu", "system"),
    [
        ("NVIDIA A100-SXM4-40GB", "Amazon EC2 p4d.24xlarge", "a100-sxm-40gb", "aws-p4d"),
        ("NVIDIA A100-SXM4-80GB", "NVIDIA DGXA100 920-23687", "a100-sxm-80gb", "dgx-a100"),
        ("NVIDIA A100 80GB PCIe", "Microsoft Corporation Virtual Machine", "a100-pcie", None),
        ("NVIDIA H100 80GB HBM3", "Microsoft Corporation", "h100-sxm", "azure-nd96isr-h100-v5"),
        ("NVIDIA H100 80GB HBM3", "Amazon EC2 p5.4xlarge", "h100-sxm", None),
        ("NVIDIA H100 NVL", None, "h100-nvl", None),
        ("NVIDIA H200", "Google Google Compute Engine", "h200-sxm", "google-a3-ultragpu"),
        ("NVIDIA H200 NVL", None, "h200-nvl", None),
        ("NVIDIA B200", "NVIDIA DGXB200", "b200", "dgx-b200"),
        ("NVIDIA B300 SXM6 AC", None, "b300", None),
        ("NVIDIA GB200", None, "gb200", None),
        ("NVIDIA GB300", None, "gb300", None),
        ("NVIDIA L40", None, "l40", None),
        ("NVIDIA L40S", None, "l40s", None),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", None, "rtx-pro-6000", None),
    ],
)
def test_hardware_finds_its_profile(product, machine, gpu, system):
    profiles = load_profiles()
    found = profiles.gpu_for(product)
    assert found.name == gpu
    assert profiles.system_for(machine, found) == (system and profiles.systems[system])


def test_a_look_alike_takes_no_profile():
    assert load_profiles().gpu_for("NVIDIA GH200 480GB", "2342") is None


def test_every_built_in_system_has_its_gpu():
    profiles = load_profiles()
    assert {system.gpu for system in profiles.systems.values()} <= profiles.gpus.keys()


def test_an_operators_system_comes_first_and_sets_its_own_floor(tmp_path):
    profiles = own(
        tmp_path,
        """systems:
  - name: hall-b
    machines: ["NVIDIA DGX*"]
    gpu: h100-sxm
    gpus: 1
    floors:
      - {collective: sendrecv, minSizeBytes: 1024, busBandwidthGBps: 9, source: acceptance run}
""",
    )
    assert profiles.system_for("NVIDIA DGXH100", profiles.gpus["h100-sxm"]).name == "hall-b"
    gpu = Gpu(index=0, uuid="", pci_address="", product="")
    inventory = Inventory(hardware="hall-b-ib", profile="hall-b", gpus=[gpu])
    shape = {"nodes": 2, "size_bytes": 4096, "ranks_per_node": 1}
    found = profiles.floor(inventory, collective=Collective.SENDRECV, **shape)
    assert found == Floor(9, "acceptance run")


def gemm(dtype):
    return Workload(gemm={"size": 8192, "dtype": dtype, "duration": "1m"})


def test_an_operator_states_one_gpus_floors_and_keeps_the_rest(tmp_path):
    profiles = own(
        tmp_path,
        """systems:
  - name: hall-b
    gpu: h100-sxm
    gpus: 8
    gpuFloors:
      - {metric: avgTFLOPsPerGPU, dtypes: [float32], value: 45, source: ours}
      - {metric: memoryBandwidthGBps, value: 2500, source: ours}
""",
    )
    hall, copy = node("any", profile="hall-b"), Workload(memory_copy={"sizeBytes": "1G"})
    assert profiles.gpu_floor(hall, gemm("float32"), TFLOPS) == Floor(45, "ours")
    assert profiles.gpu_floor(hall, copy, DEVICE_COPY) == Floor(2500, "ours")
    built_in = profiles.gpu_floor(H100, gemm("bfloat16"), TFLOPS)
    assert profiles.gpu_floor(hall, gemm("bfloat16"), TFLOPS) == built_in


@pytest.mark.parametrize(("watts", "share"), [(350, 0.5), (700, 1), (900, 1)])
def test_a_stated_power_cap_lowers_the_floor_for_products(tmp_path, watts, share):
    profiles = own(
        tmp_path, f"systems: [{{name: a, gpu: h100-sxm, gpus: 8, powerLimitWatts: {watts}}}]"
    )
    capped, full = (
        profiles.gpu_floor(inventory, gemm("bfloat16"), TFLOPS).value
        for inventory in (node("any", profile="a"), H100)
    )
    assert capped == pytest.approx(share * full)


@pytest.mark.parametrize(
    ("racks", "source"), [("a" * 18, "one"), ("ab" * 18, "two"), ("ab" * 9, "derived")]
)
def test_a_floor_stated_for_one_rack_does_not_hold_between_racks(tmp_path, racks, source):
    floor = "collective: all_reduce, mnnvl: true, busBandwidthGBps: 700"
    floors = f"[{{{floor}, minNodes: 2, source: one}}, {{{floor}, minNodes: 36, source: two}}]"
    profiles = own(tmp_path, f"systems: [{{name: a, gpu: gb200, gpus: 4, floors: {floors}}}]")
    found = profiles.floor(
        node("any", gpus=4, ports=4, profile="a"),
        collective=Collective.ALL_REDUCE,
        nodes=len(racks),
        size_bytes=8 << 30,
        ranks_per_node=4,
        nvlink_domains=list(racks),
    )
    assert found.source.startswith(source)


def test_an_operators_profile_replaces_its_namesake_for_that_catalog_alone(tmp_path):
    assert (
        own(tmp_path, "gpus: [{name: l40s, products: [X], nvlinks: 2}]").gpus["l40s"].nvlinks == 2
    )
    assert load_profiles().gpus["l40s"].nvlinks == 0


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("systems: [{name: a, gpu: h100-sx, gpus: 8}]", r"systems\[0\].gpu: .*'h100-sxm'"),
        ("systems: [{name: a, gpu: b200, gpus: 8, ports: 8}]", r"\[0\].ports: .*such as 8x400"),
        ("systems: [{name: a, gpu: b200, gpus: 8, port: 8x400}]", "Did you mean 'ports'"),
        ("gpus: [{name: A B, products: [X]}]", r"gpus\[0\].name: .*not a name"),
        ("gpus: [{name: a, products: [X], pciIds: [23]}]", "four hex digits"),
        ("gpus: [{name: a, products: [X]}, {name: a, products: [Y]}]", "already defined"),
        (
            "gpus: [{name: a, products: [X], floors: [{collective: alltoall, "
            "busBandwidthGBps: 9}]}]",
            "source: this field is required",
        ),
        (
            "gpus: [{name: a, products: [X], gpuFloors: [{metric: avgTFLOPs, value: 9, "
            "source: s}]}]",
            r"gpuFloors\[0\].metric: .*'avgTFLOPsPerGPU'",
        ),
        (
            "gpus: [{name: a, products: [X], gpuFloors: [{metric: hostToDeviceGBps, value: 9, "
            "dtypes: [float16], source: s}]}]",
            "dtypes is only for avgTFLOPsPerGPU",
        ),
    ],
)
def test_a_mistake_names_the_file_the_field_and_the_fix(tmp_path, body, advice):
    with pytest.raises(InputError, match=f"site.yaml: .*{advice}"):
        own(tmp_path, body)


@pytest.mark.parametrize("text", ["8x400", "8 X 400", "8\u00d7400 Gb/s", " 8x400G"])
def test_ports_may_be_written_as_people_write_them(text):
    assert ExpectedPorts.parse(text) == ExpectedPorts(8, 400)


@given(st.text("0123456789x. -eG", max_size=10))
def test_ports_are_refused_or_read_back_the_same(text):
    try:
        ports = ExpectedPorts.parse(text)
    except ValueError:
        return
    assert ports.count > 0 < ports.gbps
    assert ExpectedPorts.parse(str(ports)) == ports


def test_built_in_profiles_read_the_same_as_an_operators_copy_of_them(tmp_path):
    shutil.copytree(ROOT / "catalog/seatrial_catalog/hardware/profiles/data", tmp_path / "profiles")
    assert load_profiles([tmp_path]) == load_profiles()
