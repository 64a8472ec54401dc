"""Makes what the guest boots: Debian's kernel, and a RAM disk of this host's RDMA programs."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

PERFTEST = ("ib_write_bw", "ib_write_lat")
_IN_GUEST = ("busybox", "ip", "tc", "rdma", *PERFTEST)
_ON_HOST = ("qemu-system-x86_64", "apt-get", "depmod", "modprobe", "unshare", "setpriv")
_PROVIDER = "usr/lib/x86_64-linux-gnu/libibverbs/librxe-*.so"
# rxe asks for crc32 by name when it starts, and the guest has no modprobe to answer.
_MODULES = "virtio_pci 9pnet_virtio 9p crc32_generic rdma_rxe veth bridge sch_tbf".split()


def lacking():
    if os.geteuid() != 0:
        yield "root"
    if platform.machine() != "x86_64":
        yield "an x86-64 machine"
    yield from (program for program in (*_ON_HOST, *_IN_GUEST) if not shutil.which(program))
    if not list(Path("/").glob(_PROVIDER)):
        yield "ibverbs-providers"
    if shutil.which("apt-get") and not _kernel_package():
        yield "Debian's linux-image-amd64 in apt's lists"


def build(folder):
    """The kernel is unpacked and never installed."""
    unpacked, root = folder / "kernel", folder / "root"
    download = ["apt-get", "download", "-qq", "-oAPT::Sandbox::User=root", _kernel_package()]
    subprocess.run(download, cwd=folder, check=True)
    [package] = folder.glob("*.deb")
    subprocess.run(["dpkg-deb", "--extract", package, unpacked], check=True)
    [kernel] = unpacked.glob("boot/vmlinuz-*")
    _add_modules(root, unpacked, kernel.name.removeprefix("vmlinuz-"))
    _add_programs(root)
    shutil.copy(Path(__file__).with_name("init.sh"), root / "init")
    (root / "init").chmod(0o755)
    kernel.rename(folder / "vmlinuz")
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    with (folder / "initrd").open("wb") as disk:
        pack = ["busybox", "cpio", "-o", "-H", "newc"]
        subprocess.run(pack, input=names.encode(), stdout=disk, cwd=root, check=True)
    shutil.rmtree(unpacked)


def _kernel_package():
    found = re.search(
        r"Depends: (linux-image-\S+)", _output("apt-cache", "depends", "linux-image-amd64")
    )
    return found and found[1]


def _add_modules(root, unpacked, version):
    """Numbered, so that each is loaded after those that it needs."""
    base = unpacked if (unpacked / "lib/modules").is_dir() else unpacked / "usr"
    subprocess.run(["depmod", "--basedir", base, version], check=True)
    needed = _output("modprobe", "-d", base, "-S", version, "--show-depends", "--all", *_MODULES)
    (root / "modules").mkdir(parents=True)
    for place, module in enumerate(dict.fromkeys(re.findall(r"^insmod (\S+)", needed, re.M))):
        shutil.copy(module, root / f"modules/{place:02}-{Path(module).name}")


def _add_programs(root):
    programs, [provider] = [*map(shutil.which, _IN_GUEST)], Path("/").glob(_PROVIDER)
    (root / "bin").mkdir()
    for program in programs:
        shutil.copy(program, root / "bin")
    libraries = re.findall(r"(/\S+) \(0x", _output("ldd", *programs, provider))
    for path in {*libraries, str(provider), "/etc/libibverbs.d/rxe.driver"}:
        copy = root / path.lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)


def _output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout
