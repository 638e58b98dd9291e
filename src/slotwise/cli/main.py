"""The `slotwise` command."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal

from cyclopts import App, CycloptsError, Group, Parameter

from slotwise.cli import claims, hosts, machine, migration, processes, upkeep
from slotwise.cli.output import print_error
from slotwise.model.errors import BadInput, NotFound, Refused, SlotwiseError, Unauthorized

_EXIT_CODES = {Refused: 1, BadInput: 2, NotFound: 3, Unauthorized: 4, SlotwiseError: 5}

app = App(
    name="slotwise",
    help="Find a fleet's GPUs and other devices, and hand them out exactly.",
    help_epilogue="Exit codes: 0 done, 1 refused, 2 bad input, 3 not found, 4 bad token, 5 no server.",
    help_format="plaintext",
    default_parameter=Parameter(negative=(), show_default=False),
    result_action="return_value",
)


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a completion script, as in: source <(slotwise completion bash)"""
    print(app.generate_completion(shell=shell))


def _register(title: str, *commands: Callable[..., Any] | App) -> None:
    group = Group.create_ordered(title)
    for position, command in enumerate(commands):
        if isinstance(command, App):
            command.group, command.sort_key = (group,), position
            app.command(command)
        else:
            app.command(command, group=group, sort_key=position)


app["--help"].group = app["--version"].group = (Group("Options"),)
_register("Run", processes.up, processes.serve, processes.agent)
_register("This machine", machine.discover, machine.init, completion)
_register("The fleet", hosts.app, hosts.devices, hosts.load, migration.import_app, migration.export_app)
_register(
    "Claims",
    claims.claim,
    claims.claims,
    claims.show,
    claims.attach,
    claims.release,
    claims.capacity,
    claims.plan,
)
_register("The database", upkeep.backup, upkeep.restore)


def run(arguments: Sequence[str]) -> int:
    try:
        try:
            return int(app(list(arguments), print_error=False, exit_on_error=False) or 0)
        except CycloptsError as error:
            error.verbose = False
            raise BadInput(f"{error} See --help.") from None
    except SlotwiseError as error:
        print_error(error, as_json="--json" in arguments)
        return next(code for kind, code in _EXIT_CODES.items() if isinstance(error, kind))


def main() -> None:
    try:
        code = run(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:  # as when piped into `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 141
    sys.exit(code)
