"""Runs of single-rail sweeps, with the verdict written out and no planner."""

from seatrial_aggregator.evidence.readings import Launched, TrialReader
from seatrial_aggregator.model import records
from seatrial_aggregator.model.planning import Trial
from seatrial_aggregator.model.state import RunState
from seatrial_catalog.entries.library import load_entries
from seatrial_catalog.entries.resolve import resolve
from seatrial_catalog.hardware.profiles.library import load_profiles
from seatrial_catalog.protocol.trials import Ending, NodeResult, SizeTiming
from seatrial_catalog.results.faults import FabricFault, FailedNode, Judge, Symptom
from seatrial_catalog.results.parts import Part
from seatrial_catalog.results.verdict import Verdict
from seatrial_catalog.spec.certification import CertificationSpec
from seatrial_catalog.spec.workloads import BUS_BANDWIDTH
from tests.support.played import BEGAN, Played
from tests.support.simulated import spec

RAIL_GBPS = 50
_SIZE = 1 << 30
_EXPECTED = (records.Expectation(metric=BUS_BANDWIDTH, judge=Judge.PEERS, value=RAIL_GBPS),)


def failed(node, *rails):
    parts = [Part(type="NIC", value=f"mlx5_{rail}") for rail in rails]
    return FailedNode(name=node, symptom=Symptom.SLOW, parts=parts, seen="It was slow.")


def swept(fleet, share=lambda trial: 1, *, strides=(1, 2, 4), **found):
    """A round for each stride between partners. `share` is of full speed: 0 crashes, None skips."""
    [category] = resolve(CertificationSpec.model_validate(spec()), load_entries())
    names = [member.name for member in fleet]
    submitted = records.Submitted(
        name="nightly", at=BEGAN, deadline=BEGAN, categories=(category,), targets=names
    )
    state = RunState(submitted, records.Admitted(members=fleet))
    state = state.after(records.CategoryBegan(at=BEGAN))
    reader, judgements = TrialReader(category, state.members, load_profiles()), []
    for stride in strides:
        pairs = [(names[n], names[n ^ stride]) for n in range(len(names)) if not n & stride]
        rails = range(len(fleet[0].inventory.rails))
        trials = [Trial(pair, rail) for pair in pairs for rail in rails]
        shares = {trial: speed for trial in trials if (speed := share(trial)) is not None}
        ran = [reader.read(trial, 1, _launched(trial, speed)) for trial, speed in shares.items()]
        state = state.after(records.RoundEnded(records=ran))
        judgements.append(
            [records.Judgement(good=one > 0.9, expectations=_EXPECTED) for one in shares.values()]
        )
    blamed = {node.name for node in found.get("failed", ())}
    verdict = Verdict(passed=[name for name in names if name not in blamed], **found)
    conclusion = records.Conclusion(verdict=verdict, judgements=judgements)
    return Played(state.after(records.CategoryEnded(at=BEGAN, conclusion=conclusion)), [])


def _launched(trial, share):
    result = NodeResult(ending=Ending.FAILED, message="rank 0 died")
    if share:
        timing = SizeTiming(size_bytes=_SIZE, seconds=_SIZE / (share * RAIL_GBPS * 1e9))
        result = NodeResult(ending=Ending.COMPLETED, timings=(timing,), planned_sizes=1)
    return Launched(dict.fromkeys(trial.nodes, result))


def troubled(fleet):
    """Node 2 has a slow NIC and a dead one, rack 2 a slow leaf, and rack 3 a thin leaf uplink.

    Rail 3 of node 13 is never tried.
    """
    rack = {member.name: member.domains for member in fleet}
    node, untried = fleet[1].name, fleet[12].name
    _, second, third, *_ = dict.fromkeys(rack.values())

    def share(trial):
        racks = [rack[name] for name in trial.nodes]
        if untried in trial.nodes and trial.rail == 3:
            return None
        if node in trial.nodes and trial.rail in (0, 2):
            return 0.5 if trial.rail else 0
        if second in racks and trial.rail == 1:
            return 0.4
        return 0.7 if racks.count(third) == 1 and trial.rail == 2 else 1

    fabric = [
        FabricFault(kind="rail", domains=second, rail=1, seen="It was slow."),
        FabricFault(kind="uplink", domains=third, rail=2, seen="It was slow."),
    ]
    return swept(fleet, share, failed=[failed(node, 0, 2)], fabric=fabric)
