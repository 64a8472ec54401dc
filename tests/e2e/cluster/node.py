"""One node: its files, its namespaces, its link, and its fake hardware."""

import json
import os
import pty
import resource
import shutil
import subprocess
import tty
from pathlib import Path

import psutil
import yaml

from tests.e2e.cluster import cgroups
from tests.e2e.cluster.device_plugin import DevicePlugin
from tests.support.cluster import wait_for
from tests.support.nvml import H100_PCIE, FakeNvml, library_folder
from tests.support.tools import tool

NAMES = [f"gpu-{number}" for number in range(1, 5)]
BRIDGE, GATEWAY = "fabric", "10.77.0.1"
CNI_PLUGINS = Path("/usr/lib/cni")
MBITS = 100
"""Slow enough that the links, and not the two cores, set a collective's speed."""
GPUS = 2
VOLUME = "/var/volume"

_NVML = "/opt/nvml"
_FOLDERS = f"usr opt/tools run dev sys proc mnt tmp var/log var/lib/kubelet .{VOLUME}".split()
_FROM_THE_MACHINE = "passwd group alternatives ld.so.cache protocols nsswitch.conf".split()


def run(command):
    subprocess.run(command.split(), check=True)


class Node:
    def __init__(self, name, folder):
        self.name, self.root = name, folder / name
        self._folder, number = folder, NAMES.index(name) + 1
        self.address, self._pods = f"10.77.0.{10 + number}", f"10.244.{number}.0/24"
        self._kernel_log, self._kernel_log_reader = pty.openpty()
        self.plugin = DevicePlugin(self.root / "var/lib/kubelet/device-plugins", GPUS)

    def start(self, kubeconfig):
        self._write_files(kubeconfig)
        self._write_runtime()
        # A terminal is the character device that the manifest asks for, and a test can write to it.
        tty.setraw(self._kernel_log_reader)
        own = cgroups.hierarchies()
        join = "".join(
            f"echo $$ > {path}/{self._folder.name}/{self.name}/cgroup.procs; "
            for path in own.values()
        )
        unshare = "unshare --net --mount --pid --uts --ipc --cgroup --fork --kill-child"
        boot = [Path(__file__).with_name("boot.sh"), self.root, Path(tool("kubelet")).parent]
        self._process = subprocess.Popen(
            ["sh", "-ec", f'{join}exec {unshare} "$@"', "sh", *boot, self.name, self.address, *own],
            stdin=subprocess.PIPE,
            env={"PATH": os.environ["PATH"], "KERNEL_LOG": os.ttyname(self._kernel_log_reader)},
        )
        (self._init,) = wait_for(psutil.Process(self._process.pid).children, "the node's PID 1")
        self._plug_in()
        self._process.stdin.write(b"\n")
        self._process.stdin.close()

    def attach_hardware(self):
        """Once the kubelet is up."""
        self.inside("mount", "--bind", "/run/kmsg", "/dev/kmsg")
        self.plugin.start()

    def stop(self):
        self.plugin.stop()
        self._process.kill()
        self._process.wait()
        os.close(self._kernel_log)
        os.close(self._kernel_log_reader)

    def inside(self, *command):
        enter = ["nsenter", f"--target={self._init.pid}", "--net", "--mount", "--pid", "--root"]
        return subprocess.check_output([*enter, *command], text=True)

    def files(self):
        """What lies in the folders where a pod's hostPath volume could leave something."""
        folders = ("/", "/dev", "/etc", "/opt", "/run", "/var", "/var/lib")
        return set(self.inside("find", *folders, "-maxdepth", "1").split())

    def last_words(self):
        logs = sorted(self.root.glob("var/log/*.log"))
        return "\n".join(f"{log.name}: {log.read_text()[-800:]}" for log in logs)

    def shape(self, mbits):
        """In both directions."""
        tbf = f"root tbf rate {mbits}mbit burst 64kb latency 50ms"
        run(f"tc qdisc replace dev {self.name} {tbf}")
        run(f"nsenter --target={self._init.pid} --net tc qdisc replace dev eth0 {tbf}")

    def log_in_kernel(self, line):
        os.write(self._kernel_log, f"4,1,1000000,-;{line}\n".encode())

    def service(self, role):
        """The process of the agent or the aggregator, if it runs here."""
        ours = (one for one in self._init.children(recursive=True) if one.name() == "seatrial")
        return next((one for one in ours if role in one.cmdline()), None)

    def _plug_in(self):
        run(f"ip link add {self.name} type veth peer name eth0 netns {self._init.pid}")
        run(f"ip link set {self.name} master {BRIDGE} up")
        run(f"ip route add {self._pods} via {self.address}")
        others = (number for number, name in enumerate(NAMES, 1) if name != self.name)
        for command in (
            "link set lo up",
            "link set eth0 up",
            f"address add {self.address}/24 dev eth0",
            f"route add default via {GATEWAY}",
            *(f"route add 10.244.{number}.0/24 via 10.77.0.{10 + number}" for number in others),
        ):
            run(f"nsenter --target={self._init.pid} --net ip {command}")
        self.shape(MBITS)

    def _write(self, path, text):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def _write_files(self, kubeconfig):
        for folder in _FOLDERS:
            (self.root / folder).mkdir(parents=True)
        for link in ("bin", "sbin", "lib", "lib64"):
            (self.root / link).symlink_to(f"usr/{link}")
        (self.root / "var/run").symlink_to("../run")
        self._write("etc/kubeconfig", kubeconfig)
        self._write("etc/os-release", Path("/etc/os-release").read_text())
        self._write("etc/machine-id", os.urandom(16).hex())
        self._write("etc/hosts", f"127.0.0.1 localhost\n{self.address} {self.name}\n")
        self._write("etc/resolv.conf", f"nameserver {GATEWAY}\n")
        run(f"cp -a {' '.join(f'/etc/{name}' for name in _FROM_THE_MACHINE)} {self.root}/etc")
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            # Nothing outside the cluster's network namespaces can reach it.
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "clusterDNS": [GATEWAY],
            "clusterDomain": "cluster.local",
            "failSwapOn": False,
            "nodeStatusUpdateFrequency": "2s",
            # No more than this process has, which a sandbox may be unable to grant.
            "oomScoreAdj": 0,
            "maxOpenFiles": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
            # However full the machine's disk is: an image that is removed cannot be pulled again.
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "100Mi"},
        }
        self._write("etc/kubelet.yaml", yaml.safe_dump(kubelet))
        addresses = {"type": "host-local", "subnet": self._pods, "routes": [{"dst": "0.0.0.0/0"}]}
        network = {"cniVersion": "0.4.0", "name": "pods", "type": "ptp", "ipam": addresses}
        self._write("etc/cni/net.d/pods.conf", json.dumps(network))

    def _write_runtime(self):
        store = self.root / "var/lib/containerd"
        run(f"cp -al {self._folder / 'store'} {store}")
        for database in store.glob("*/*.db"):
            content = database.read_bytes()
            database.unlink()
            database.write_bytes(content)

        # The runtime `nvidia` gives containers the driver's library, as NVIDIA's does.
        driver = self.root / _NVML.lstrip("/")
        self.nvml = FakeNvml(driver, gpus=GPUS, model=H100_PCIE)
        for index in range(GPUS):
            self.nvml.set(index, uuid=f"GPU-{self.name}-{index}")
        shutil.copy(library_folder() / "libnvidia-ml.so.1", driver)
        spec = json.loads((self._folder / "store" / "spec.json").read_text())
        mount = {"type": "bind", "source": _NVML, "destination": _NVML, "options": ["rbind", "ro"]}
        spec["mounts"].append(mount)
        del spec["process"]["rlimits"]
        spec["process"]["env"] = [
            f"LD_LIBRARY_PATH={_NVML}",
            f"NVML_SHIM_SCENARIO={_NVML}/nvml-scenario",
        ]
        self._write("etc/containerd/nvidia.json", json.dumps(spec))
        self._write(
            "etc/containerd/config.toml",
            f"""
            version = 2
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "localhost/pause:1"
            restrict_oom_score_adj = true
            disable_apparmor = true
            disable_hugetlb_controller = true
            cni.bin_dir = "{CNI_PLUGINS}"
            [plugins."io.containerd.grpc.v1.cri".containerd.runtimes]
            runc.runtime_type = "io.containerd.runc.v2"
            nvidia.runtime_type = "io.containerd.runc.v2"
            nvidia.base_runtime_spec = "/etc/containerd/nvidia.json"
            """,
        )
