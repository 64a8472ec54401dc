import shlex

import pytest

from seatrial_aggregator.report.exports.hostfile import hosts_to_avoid
from seatrial_aggregator.report.text.report import report_lines
from seatrial_aggregator.slurm.choice import best_nodes
from seatrial_catalog.results.scheduling import KUBERNETES, SLURM, Scheduling, SlurmJob
from tests.aggregator.report.scenes import WARM, XID, report_of
from tests.support.played import members, name, play

JOB = SlurmJob(
    id="7", node_list="gpu-[00001-00012]", node_count=12, certify_options=("--soft-roce",)
)


def names(*numbers):
    return [name(number) for number in numbers]


def test_a_job_gets_the_fewest_racks_and_never_a_failed_node():
    """Racks are of four, and each has lost one node."""
    report = report_of("node-faults")
    good = names(1, 2, 4, 5, 7, 8, 9, 11, 12)
    assert best_nodes(report, 9) == good
    assert best_nodes(report, 3) in (good[:3], good[3:6], good[6:])
    assert best_nodes(report, 10) == []
    assert hosts_to_avoid(report) == names(3, 6, 10)


def test_the_spare_is_the_node_with_a_warning_or_else_the_slowest():
    def ailing(trial):
        return 0.96 if name(2) in trial.nodes else 1

    assert best_nodes(play(members(8), ailing=ailing).report(), 7) == names(1, *range(3, 9))
    warned = play(members(8), ailing=ailing, findings={name(5): (WARM,)}).report()
    assert best_nodes(warned, 7) == names(1, 2, 3, 4, 6, 7, 8)


def test_nodes_on_both_sides_of_a_bad_uplink_are_not_joined():
    report = report_of("fabric-faults")
    assert len(report.verdict.passed) == 16
    assert best_nodes(report, 16) == []
    assert best_nodes(report, 12) == names(1, 2, 3, 4, *range(9, 17))


def test_a_run_that_was_cut_short_gives_no_nodes():
    report = report_of("incomplete")
    assert (best_nodes(report, 1), len(hosts_to_avoid(report))) == ([], 8)


@pytest.mark.parametrize(
    ("scheduling", "programs"),
    [
        (None, ["seatrial", "seatrial"]),
        (KUBERNETES, ["kubectl", "kubectl", "seatrial", "seatrial"]),
        (SLURM, ["scontrol", "seatrial", "seatrial", "scontrol"]),
        (Scheduling(scheduler="slurm", job=JOB), ["scontrol", "scontrol", "salloc"]),
    ],
)
def test_advice_fits_the_scheduler(scheduling, programs):
    report = play(members(12), findings={name(6): (XID,)}, scheduling=scheduling).report()
    assert [shlex.split(step.command)[0] for step in report.faults[0].next_steps] == programs
    text = "\n".join(report_lines(report)) + report.json_text()
    for program in ("kubectl", "scontrol", "salloc"):
        assert (program in text) == (program in programs)
    assert ("certification run" in text) == ("salloc" not in programs)
