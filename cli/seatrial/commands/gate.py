"""`seatrial gate` and `seatrial sign-off`: whether chosen nodes meet what is required."""

import json
from enum import StrEnum
from typing import Annotated

import typer

from seatrial.client.connection import Connection, connected
from seatrial.options.groups import with_options
from seatrial.options.nodes import Chosen, Required, request_of
from seatrial.output import EXIT_FOR_RESULT, Format, FormatOption, show_file
from seatrial_common.errors import InputError


class SignOffFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    HTML = "html"


@connected
@with_options(chosen=Chosen, required=Required)
def gate(
    connection: Connection, chosen: Chosen, required: Required, output: FormatOption = Format.TEXT
) -> None:
    """Say whether a job may start on these nodes.

    It exits 0 if all are ready and no fabric fault is open between them. It exits 1 if there is a
    fault, and 3 if a node only lacks a required pass. It says which nodes, and why.

    \b
    Examples:
      seatrial gate --nodes 'gpu-[0001-0064]'
      seatrial gate --nodes "$SLURM_JOB_NODELIST" --require quick --max-age 7d
    """
    from seatrial_aggregator.model.requests import GateRequest
    from seatrial_aggregator.report.text.gate import gate_lines

    if not chosen.nodes and not chosen.selector:
        raise InputError("say which nodes the job is to run on, with --nodes or --selector.")
    request = request_of(GateRequest, **chosen.fields(), **required.fields())
    answer = connection.client().ask(request)
    output.print(answer, gate_lines)
    raise typer.Exit(EXIT_FOR_RESULT[json.loads(answer)["result"]])


@connected
@with_options(chosen=Chosen, required=Required)
def sign_off(
    connection: Connection,
    chosen: Chosen,
    required: Required,
    output: Annotated[
        SignOffFormat, typer.Option("--output", "-o", help="How to print the result.")
    ] = SignOffFormat.TEXT,
) -> None:
    """Print an acceptance record of nodes, for a vendor or a customer.

    It lists each node's parts and checks, and what was not tested. It names only the nodes that
    you chose. Its exit status is that of `seatrial gate`.

    \b
    Examples:
      seatrial sign-off --require acceptance -o html > sign-off.html
      seatrial sign-off --nodes gpu-0413
    """
    from seatrial_aggregator.model.requests import SignOffRequest
    from seatrial_aggregator.model.sign_off import SignOff
    from seatrial_aggregator.report.sign_off.page import sign_off_page
    from seatrial_aggregator.report.sign_off.text import sign_off_lines

    request = request_of(SignOffRequest, **chosen.fields(), **required.fields())
    answer = connection.client().ask(request)
    if output is SignOffFormat.HTML:
        show_file(sign_off_page(SignOff.model_validate_json(answer)))
    else:
        Format(output).print(answer, sign_off_lines)
    raise typer.Exit(EXIT_FOR_RESULT[json.loads(answer)["result"]])
