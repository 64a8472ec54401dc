"""The limits that the manual states are those in the code, whose own tests go past them."""

import socket

import pytest

from seatrial import saved_reports
from seatrial_aggregator.agents import rate_limiter
from seatrial_aggregator.analysis import sources
from seatrial_aggregator.diagnosis import plan_protocol
from seatrial_aggregator.kube.jobs import logs
from seatrial_aggregator.runs import manager
from seatrial_aggregator.topology import cabling as topology
from seatrial_aggregator.topology import files as topology_files
from seatrial_aggregator.topology import hostlist
from seatrial_catalog.protocol import trials
from seatrial_catalog.readers import json_text, nccl_tests
from seatrial_catalog.readers.goodput import lines, patterns, profiles
from seatrial_catalog.spec import cel, cel_cost, thresholds
from seatrial_common import monitoring, yaml_text
from seatrial_common.units import format_size as size
from tests.docs.in_process import exit_status
from tests.docs.pages import PAGES

STATED = {
    "A YAML or JSON file": size(yaml_text.MAX_BYTES),
    "Its values": f"{yaml_text.MAX_VALUES:,}",
    "Its nesting": f"{yaml_text.MAX_DEPTH} levels",
    "A CEL expression": f"{cel.MAX_LENGTH:,} characters",
    "A threshold's cost": f"{thresholds.MAX_STEPS:,} steps",
    "A health rule's cost": f"{cel.MAX_STEPS:,} steps",
    "A pattern in CEL's": size(cel_cost.MAX_PATTERN_BYTES),
    "A log profile's regular": f"{patterns.MAX_LENGTH:,} characters",
    "Your log profiles": (
        f"{profiles.MAX_PROFILES} profiles, and {patterns.MAX_INSTRUCTIONS_IN_ALL:,} RE2"
    ),
    "A line that they search": f"{lines.MAX_LINE:,} characters",
    "Runs that wait": f"{manager.MAX_QUEUED} ",
    "A message to the aggregator": size(rate_limiter.MAX_MESSAGE_BYTES),
    "An agent's rate": (
        f"{rate_limiter.MESSAGES_PER_SECOND} messages or {size(rate_limiter.BYTES_PER_SECOND)}"
    ),
    "A line of a pod's log": size(logs.MAX_LINE_BYTES),
    "A pod's log": f"[{size(logs.BURST_BYTES)} at once, then {size(logs.BYTES_PER_SECOND)} ",
    "A log in a report": f"The last {size(trials.LOG_TAIL_BYTES)}",
    "Files and archive members": f"{sources.MAX_FILES:,}",
    "Nesting of archives": f"{sources.MAX_LAYERS // 2} compressed",
    "Expansion of one file": f"{size(sources.EXPANSION_BYTES)} plus {sources.EXPANSION_RATIO} ",
    "A JSON document in a log": size(json_text.MAX_CHARACTERS),
    "nccl-tests runs": f"{nccl_tests.MAX_RUNS:,}",
    "A topology file": (
        f"{size(topology_files.MAX_BYTES)}, {topology.MAX_LEVELS} levels, {topology.MAX_NODES:,} "
    ),
    "The host lists of one file": f"{hostlist.MAX_MENTIONS:,} names",
    "A saved report": size(saved_reports.MAX_BYTES),
    "The values in a saved report": (
        f"{saved_reports.FREE_VALUES:,}, and one more for every "
        f"{saved_reports.CHARACTERS_PER_VALUE} "
    ),
    "A request to `seatrial plan`": size(plan_protocol.MAX_LINE_BYTES),
    "A request to the metrics port": size(monitoring.LONGEST_REQUEST),
    "Connections to that port": f"{monitoring.MOST_CLIENTS} ",
}


@pytest.mark.parametrize("what", STATED)
def test_the_table_gives_the_codes_figure(what):
    rows = PAGES["reference/limits"].text.splitlines()
    [row] = [row for row in rows if row.startswith(f"| {what}")]
    assert row.split("|")[2].startswith(f" {STATED[what]}")


def test_flags_that_make_too_large_a_spec_are_refused_before_it_is_sent(capsys):
    nodes = ("--nodes", f"{'n' * 200}[1-30000]")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*deaf.getsockname())
        assert exit_status("certification", "run", *nodes, "--aggregator", address) == 2
    assert "larger than the limit of 1,048,576 bytes. Choose" in capsys.readouterr().err
