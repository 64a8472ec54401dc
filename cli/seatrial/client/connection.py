"""How a client command reaches the aggregator: directly, or else through the kubeconfig."""

import inspect
import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from seatrial.client.interface import Client
from seatrial.options import connection as options
from seatrial.options.groups import Command, with_options
from seatrial_common.errors import InputError


@dataclass(frozen=True)
class Connection:
    aggregator: options.Aggregator = None
    ca_file: options.CaFile = None
    token_file: options.TokenFile = None
    insecure: options.Insecure = False
    kubeconfig: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The kubeconfig to use without --aggregator. Default: kubectl's."
        ),
    ] = None
    context: Annotated[
        str | None, typer.Option(metavar="NAME", help="The context in the kubeconfig.")
    ] = None
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", metavar="NAME", help="The namespace of the runs."),
    ] = None

    @property
    def names_a_cluster(self) -> bool:
        return bool(self.kubeconfig or self.context or self.namespace)

    @property
    def flags(self) -> list[str]:
        """The flags that a suggested command needs, in this shell, to reach the same aggregator."""
        direct = {
            "--aggregator": _unless_set("SEATRIAL_AGGREGATOR", self.aggregator),
            "--ca-file": _unless_set("SEATRIAL_CA_FILE", self.ca_file),
            "--token-file": _unless_set("SEATRIAL_TOKEN_FILE", self.token_file),
        }
        insecure = ["--insecure"] * self.insecure
        return [*_words(direct), *insecure, *self.kubectl_flags, *_words({"-n": self.namespace})]

    @property
    def kubectl_flags(self) -> list[str]:
        return _words({"--kubeconfig": self.kubeconfig, "--context": self.context})

    def offer(self, *words: str) -> str:
        return shlex.join(["seatrial", *words, *self.flags])

    def client(self) -> Client:
        if self.aggregator and self.names_a_cluster:
            raise InputError(
                "--kubeconfig, --context and -n connect through Kubernetes, and --aggregator (or "
                "SEATRIAL_AGGREGATOR) connects directly. Give one or the other."
            )
        if self.aggregator:
            from seatrial.client.direct import DirectClient

            return DirectClient(
                options.config_from(self.aggregator, self.ca_file, self.token_file, self.insecure)
            )
        from seatrial.client.kubernetes import KubeClient

        return KubeClient(self.kubeconfig, self.context, self.namespace)


def _unless_set(variable: str, value: str | Path | None) -> str | Path | None:
    return None if str(value) == os.environ.get(variable) else value


def _words(flags: dict[str, str | Path | None]) -> list[str]:
    return [word for flag, value in flags.items() if value for word in (flag, str(value))]


def hand_down_options(invocation: typer.Context) -> None:
    """So that a command's options work on either side of its subcommand."""
    given = {name: value for name, value in invocation.params.items() if value}
    invocation.default_map = {invocation.invoked_subcommand or "": given}


def connected(command: Command) -> Command:
    """Gives a command Connection's fields as options, after its own."""
    signature = inspect.signature(command)
    last = signature.parameters["connection"].replace(kind=inspect.Parameter.KEYWORD_ONLY)
    others = [one for one in signature.parameters.values() if one.name != last.name]
    vars(command)["__signature__"] = signature.replace(parameters=[*others, last])
    return with_options(connection=Connection)(command)
