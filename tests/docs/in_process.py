"""The real command line, without the second that each new interpreter would take."""

import sys
from unittest.mock import patch

import pytest
from typer.main import get_command

from seatrial.main import app, main

ROOT_COMMAND = get_command(app)


def exit_status(*arguments):
    argv = ["seatrial", *map(str, arguments)]
    with patch.object(sys, "argv", argv), pytest.raises(SystemExit) as exited:
        main()
    return exited.value.code or 0


def subcommands(command):
    return getattr(command, "commands", {})


def every_command(command=ROOT_COMMAND):
    yield command
    for child in subcommands(command).values():
        yield from every_command(child)


def flags_of(command):
    context = command.context_class(command)
    names = ((*one.opts, *one.secondary_opts) for one in command.get_params(context))
    return {flag for each in names for flag in each if flag[0] == "-"}


def find(words):
    """The command that the first of the words name, and the rest of them."""
    command, rest = ROOT_COMMAND, list(words)
    while rest and rest[0] in subcommands(command):
        command = subcommands(command)[rest.pop(0)]
    return command, rest
