"""A benchmark's runs in the lab, each scored against what was planted."""

from statistics import median

from benchmarks.netlab.faults import Fault, parts_named
from benchmarks.netlab.network import Network
from benchmarks.netlab.scene import Report, certify
from benchmarks.netlab.services import Services


def scored_run(net: Network, services: Services, fault: Fault, *, label: str = "") -> Report:
    report = certify(net, services, fault)
    verdict, named = report["verdict"], parts_named(report["verdict"])
    report |= {
        "right": fault.is_named_by(verdict),
        "healthyFailed": len({node["name"] for node in verdict["failed"]} & fault.healthy_nodes),
        "faultyNamed": len(named & fault.parts),
        "othersNamed": len(named - fault.parts),
        "roundCount": len(report["categories"][0]["rounds"]),
        "host": fault.host.name,
    }
    outcome = "right"
    if not report["right"]:
        names = ", ".join(" ".join(filter(None, part)) for part in sorted(named)) or "nothing"
        outcome = f"WRONG: it named {names}, and passed {len(verdict['passed'])} nodes"
    took = f"{report['roundCount']} rounds, {report['seconds']:.1f} s"
    print(f"{label}{fault}: {took}, {outcome}", flush=True)
    return report


def verdicts(reports: list[Report]) -> Report:
    return {
        "runs": len(reports),
        "right": sum(report["right"] for report in reports),
        "faultyPartsNamed": sum(report["faultyNamed"] for report in reports),
        "otherPartsNamed": sum(report["othersNamed"] for report in reports),
        "healthyNodesFailed": sum(report["healthyFailed"] for report in reports),
        "medianRounds": median(report["roundCount"] for report in reports),
        "medianSeconds": round(median(report["seconds"] for report in reports), 2),
    }
