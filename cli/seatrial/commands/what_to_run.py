"""The options that say what a certification runs, wherever it is started."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seatrial.options import flags
from seatrial.options import run as run_options

if TYPE_CHECKING:
    from seatrial.submission import Submission


def _category_names() -> list[str]:
    from seatrial_catalog.entries.library import load_entries

    return list(load_entries())


def _suite_names() -> list[str]:
    from seatrial_catalog.entries.library import load_entries, suites_in

    return list(suites_in(load_entries()))


File = Annotated[
    Path | None, typer.Argument(metavar="[FILE]", help="A Certification, YAML or JSON.")
]
Categories = Annotated[
    list[str] | None,
    typer.Option(
        "--category",
        metavar="DOMAIN/VARIANT",
        help="In place of a file. Repeatable.",
        autocompletion=_category_names,
    ),
]
Suite = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="quick, return-to-service, acceptance, or one of your own.",
        autocompletion=_suite_names,
    ),
]
Duration = Annotated[
    str | None,
    typer.Option("--duration", metavar="DURATION", help="Of the burn-in, or else of compute/gemm."),
]


@dataclass(frozen=True)
class WhatToRun:
    category: Categories = None
    suite: Suite = None
    duration: Duration = None
    threshold: Annotated[
        list[str] | None,
        typer.Option(metavar="CEL", help="Such as 'busBandwidthGBps >= 350'. Repeatable."),
    ] = None
    baseline: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A saved report, whose speeds the fleet must keep."),
    ] = None
    test_scale: Annotated[
        str | None,
        typer.Option(metavar="SCALE", help="diagnose, intra-node, intra-rack or full-scale."),
    ] = None
    nodes_per_job: Annotated[int | None, typer.Option(metavar="N", help="The largest group.")] = (
        None
    )
    gpus_per_node: Annotated[int | None, typer.Option(metavar="N", help="Ranks on a node.")] = None
    saturate_uplinks: Annotated[
        bool, typer.Option("--saturate-uplinks", help="Also load the uplinks that tenants share.")
    ] = False
    thresholds_only: Annotated[
        bool, typer.Option("--thresholds-only", help="Not also the floor, peers and earlier runs.")
    ] = False
    repeat_count: run_options.RepeatCount = None
    max_concurrent: Annotated[int | None, typer.Option(metavar="N", help="Trials at once.")] = None
    timeout_per_job: Annotated[
        str | None, typer.Option(metavar="DURATION", help="For a trial.")
    ] = None
    wait_for_agents: run_options.WaitForAgents = None
    deadline: run_options.Deadline = None
    option: Annotated[
        list[str] | None,
        typer.Option(metavar="K=V", help="Any other option, such as maxBytes=16G. Repeatable."),
    ] = None

    def submission(self, file: Path | None, **more_options: object) -> "Submission":
        from seatrial.submission import Submission

        return Submission(
            file=file,
            categories=flags.items(self.category),
            suite=self.suite,
            thresholds=self.threshold,
            baseline=self.baseline,
            more_options=self.option,
            options={
                "testScale": self.test_scale,
                "nodesPerJob": self.nodes_per_job,
                "gpusPerNode": self.gpus_per_node,
                "repeatCount": self.repeat_count,
                "saturateUplinks": self.saturate_uplinks or None,
                "thresholdsOnly": self.thresholds_only or None,
                "maxConcurrent": self.max_concurrent,
                "timeoutPerJob": self.timeout_per_job,
                "waitForAgents": self.wait_for_agents,
                "deadline": self.deadline,
                "duration": self.duration,
                **more_options,
            },
        )
