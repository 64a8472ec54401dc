"""The options that say what a certification runs, wherever it is started."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seatrial.options import flags
from seatrial.options import run as run_options
from seatrial_common.errors import InputError

if TYPE_CHECKING:
    from seatrial.submission import Submission


def _category_names() -> list[str]:
    from seatrial_catalog.entries.library import load_entries

    return list(load_entries())


def _suite_names() -> list[str]:
    from seatrial_catalog.entries.library import load_entries, suites_in

    return list(suites_in(load_entries()))


File = Annotated[
    Path | None, typer.Argument(metavar="[FILE]", help="A Certification file, in YAML or JSON.")
]
Categories = Annotated[
    list[str] | None,
    typer.Option(
        "--category",
        metavar="DOMAIN/VARIANT",
        help="A category to run, such as compute/gemm. Repeatable.",
        autocompletion=_category_names,
    ),
]
Suite = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="A suite to run: quick, return-to-service, acceptance, or one of your own.",
        autocompletion=_suite_names,
    ),
]
Duration = Annotated[
    str | None,
    typer.Option(
        "--duration",
        metavar="DURATION",
        help="How long the burn-in runs. With no burn-in, how long compute/gemm runs.",
    ),
]


@dataclass(frozen=True)
class WhatToRun:
    category: Categories = None
    suite: Suite = None
    duration: Duration = None
    threshold: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CEL",
            help="A condition to meet, such as 'busBandwidthGBps >= 350'. Repeatable.",
        ),
    ] = None
    baseline: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="A saved report. Nodes must be as fast as they were in it."
        ),
    ] = None
    test_scale: Annotated[
        str | None,
        typer.Option(
            metavar="SCALE",
            help="How to group nodes: diagnose, intra-node, intra-rack or full-scale.",
        ),
    ] = None
    nodes_per_job: Annotated[
        int | None, typer.Option(metavar="N", help="The most nodes in one trial.")
    ] = None
    gpus_per_node: Annotated[
        int | None, typer.Option(metavar="N", help="How many GPUs to use on each node.")
    ] = None
    saturate_uplinks: Annotated[
        bool, typer.Option("--saturate-uplinks", help="Also load the uplinks that tenants share.")
    ] = False
    thresholds_only: Annotated[
        bool,
        typer.Option(
            "--thresholds-only",
            help="Judge a metric by its threshold alone. Ignore the floor, peers and earlier runs.",
        ),
    ] = False
    repeat_count: run_options.RepeatCount = None
    max_concurrent: Annotated[
        int | None, typer.Option(metavar="N", help="The most trials to run at the same time.")
    ] = None
    timeout_per_job: Annotated[
        str | None, typer.Option(metavar="DURATION", help="The time limit of one trial.")
    ] = None
    wait_for_agents: run_options.WaitForAgents = None
    deadline: run_options.Deadline = None
    option: Annotated[
        list[str] | None,
        typer.Option(
            metavar="K=V", help="Any other option of a spec, such as maxBytes=16G. Repeatable."
        ),
    ] = None

    def submission(self, file: Path | None, **more_options: object) -> "Submission":
        from seatrial.submission import Submission

        # An unset shell variable must not stand for the default category.
        if not all(flags.items([one]) for one in self.category or ()):
            raise InputError("--category: it is empty. Give a name such as compute/gemm.")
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
