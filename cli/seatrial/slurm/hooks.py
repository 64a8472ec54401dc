"""The exit status of a prolog or an epilog, for which Slurm drains the node unless it is 0."""

import os
import traceback
from typing import Any

import typer
from typer.core import TyperCommand

from seatrial.output import PASSED, tell
from seatrial_common.errors import InputError

PROLOG, EPILOG = "prolog_slurmd", "epilog_slurmd"
JOB_REFUSED = 4
"""Not 1, which is also the status of a Python that cannot start."""


def hook() -> str | None:
    context = os.environ.get("SLURM_SCRIPT_CONTEXT")
    return context if context in (PROLOG, EPILOG) else None


class HookCommand(TyperCommand):
    """A mistake in a prolog's flags, or a bug in Seatrial, must not drain the whole cluster."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except typer.TyperException as error:
            if not hook():
                raise
            tell(f"error: {error.format_message()}")
            raise typer.Exit(PASSED) from None

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            if not hook() or isinstance(error, typer.Exit):
                raise
            if not isinstance(error, InputError):
                traceback.print_exc()
            tell(f"error: {error}")
            raise typer.Exit(PASSED) from None
