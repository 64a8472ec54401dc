"""The pip steps of both Dockerfiles. It lies beside pyproject.toml and constraints.txt.

install.py dependencies
install.py torch [INDEX]
install.py seatrial SOURCE MODULE...
"""

import importlib
import os
import pkgutil
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

HERE = Path(__file__).parent
PROJECT = tomllib.loads((HERE / "pyproject.toml").read_text())["project"]
PACKAGES = Path(sysconfig.get_path("purelib"))


def pip(*arguments: str) -> None:
    # As a variable, the constraints also reach the environment that builds Seatrial's wheel.
    constraints = {"PIP_CONSTRAINT": str(HERE / "constraints.txt"), "PIP_NO_CACHE_DIR": "1"}
    command = [sys.executable, "-m", "pip", "--quiet", *arguments]
    subprocess.run(command, env=os.environ | constraints, check=True)


def dependencies() -> None:
    pip("install", "--no-compile", *PROJECT["dependencies"])


def torch(index: str = "") -> None:
    # Its index's builds, such as +cpu, count as later than PyPI's of the same version.
    source = f"--extra-index-url={index}" if index else f"--constraint={HERE / 'cuda-13.txt'}"
    pip("install", "--no-compile", source, *PROJECT["optional-dependencies"]["torch"])
    # What only compiles code: Seatrial uses neither torch.compile nor extensions.
    pip("uninstall", "--yes", "triton")
    for pattern in ("torch/include", "torch/test", "torch/share", "nvidia/cu*/include"):
        for folder in PACKAGES.glob(pattern):
            shutil.rmtree(folder)
    for pattern in ("torch/bin/*[Tt]est*", "torch/lib/*.a", "nvidia/*/lib/*.a"):
        for file in PACKAGES.glob(pattern):
            file.unlink()


def seatrial(source: str, *modules: str) -> None:
    """Importing proves the install, and writes bytecode for only the code that is used."""
    pip("install", "--no-compile", "--no-deps", source)
    importlib.invalidate_caches()
    for name in modules:
        module = importlib.import_module(name)
        if name.startswith("seatrial"):
            for found in pkgutil.walk_packages(module.__path__, f"{name}."):
                # The MCP server needs an extra that no image has.
                if not found.name.endswith("__main__") and ".mcp_server" not in found.name:
                    importlib.import_module(found.name)


if __name__ == "__main__":
    steps = {step.__name__: step for step in (dependencies, torch, seatrial)}
    steps[sys.argv[1]](*sys.argv[2:])
