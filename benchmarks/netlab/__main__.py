"""`make lab`: plant one fault, certify the lab, and check that the verdict names it."""

import argparse
import subprocess
import sys

from benchmarks.netlab.faults import LAYOUTS, place
from benchmarks.netlab.layout import ONE_RAIL
from benchmarks.netlab.scene import CERTIFY, lab, ready_to_run
from seatrial_common.errors import counted


def main() -> int:
    parser = argparse.ArgumentParser(prog="make lab", description=__doc__)
    parser.add_argument("--fault", choices=LAYOUTS, default="slow-link")
    parser.add_argument("--host", type=int, choices=range(len(ONE_RAIL.hosts)), default=5)
    arguments = parser.parse_args()
    fault = place(arguments.fault, arguments.host)
    layout = fault.layout
    ready_to_run()
    links = f"{counted(layout.rails, 'link')} of {layout.mbits} Mbit/s"
    print(f"Starting {len(layout.hosts)} agents in network namespaces, each with {links}.")
    with lab(layout) as (net, services), net.fault(fault):
        print(f"Planted: {fault}.\n\n$ seatrial {' '.join(CERTIFY)}", flush=True)
        subprocess.run(services.command(*CERTIFY), env=services.environment, timeout=900)
        (run,) = services.json("certification", "list")["certifications"]
        verdict = services.json("certification", "report", run["name"])["verdict"]
    if fault.is_named_by(verdict):
        print(f"\nThe verdict is right: {fault}.")
        return 0
    print(f"\nThe verdict is NOT what was planted: {fault}. Were the cores idle?")
    return 1


if __name__ == "__main__":
    sys.exit(main())
