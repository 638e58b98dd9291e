"""Assembles the `slotwise` command from its subcommands, runs it, and turns errors into exit codes."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal

from cyclopts import App, CycloptsError, Group, Parameter

from slotwise.cli.commands import (
    backups,
    claim_changes,
    claim_ends,
    claims,
    cordons,
    daemons,
    device_maintenance,
    events,
    exec,
    fabric_domains,
    fabrics,
    hosts,
    import_export,
    kubernetes,
    libvirt_hook,
    machine,
    planning,
    quotas_and_profiles,
    reservations,
    simulate,
    tokens,
    usage,
    windows,
)
from slotwise.cli.output.terminal import print_error
from slotwise.model.errors import (
    BadInput,
    Forbidden,
    HistoryGone,
    NotFound,
    Refused,
    SlotwiseError,
    Unauthorized,
)

# The first class that matches an error decides.
_EXIT_CODE_BY_ERROR = {
    Refused: 1,
    BadInput: 2,
    NotFound: 3,
    Unauthorized: 4,
    Forbidden: 4,
    HistoryGone: 3,
    SlotwiseError: 5,
}
# A shell reports 128 plus the number of the signal that ended a program.
_EXIT_CODE_OF_SIGINT = 130
_EXIT_CODE_OF_SIGPIPE = 141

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


def _register_group(title: str, *commands: Callable[..., Any] | App) -> None:
    """Add commands to the app. The help lists them in this order, under `title`."""
    group = Group.create_ordered(title)
    for position, command in enumerate(commands):
        if isinstance(command, App):
            command.group, command.sort_key = (group,), position
            app.command(command)
        else:
            name = "exec" if command is exec.execute else None
            app.command(command, name=name, group=group, sort_key=position)


fabrics.app.default(fabrics.app.command(fabric_domains.list_domains, name="domains"))
app["--help"].group = app["--version"].group = (Group("Options"),)
_register_group("Run", daemons.up, daemons.serve, daemons.agent, kubernetes.app, libvirt_hook.libvirt_hook)
_register_group("This machine", machine.discover, machine.init, machine.doctor, completion)
_register_group(
    "The fleet",
    hosts.app,
    hosts.devices,
    device_maintenance.app,
    fabrics.app,
    cordons.drain,
    windows.app,
    events.events,
    hosts.load,
    import_export.import_app,
    import_export.export_app,
)
_register_group(
    "Claims",
    claims.claim,
    claims.claims,
    claims.show,
    claims.attach,
    claims.release,
    exec.execute,
    device_maintenance.adopt,
    claim_changes.resize,
    claim_changes.move,
    claim_changes.replace,
    claim_changes.renew,
    claim_ends.extend,
    claim_ends.shorten,
    usage.relabel,
    claim_changes.commit,
)
_register_group("Reservations", reservations.reserve, reservations.reservations, reservations.cancel)
_register_group("Planning", planning.capacity, planning.plan, planning.fix, simulate.simulate)
_register_group(
    "Sharing", claims.queue, quotas_and_profiles.quotas_app, quotas_and_profiles.profiles_app, usage.usage
)
_register_group(
    "Upkeep",
    tokens.app,
    backups.backup,
    backups.restore,
    backups.confirm_restore,
    backups.verify,
)


def run(arguments: Sequence[str]) -> int:
    """Run a command line, print any error of Slotwise's, and return the exit code."""
    words = list(arguments)
    child_command: tuple[str, ...] = ()
    if words[:1] == ["exec"] and "--" in words:  # The flags after -- are the child's, and are not parsed.
        separator = words.index("--")
        words, child_command = words[:separator], tuple(words[separator + 1 :])
    if words[:2] == ["kubernetes", "topology"]:
        words = kubernetes.translate_go_flags(words)
    if "--version" in words:  # After a command, Cyclopts would print its own version.
        words = ["--version"]
    try:
        return _parse_and_run(words, child_command)
    except SlotwiseError as error:
        print_error(error, as_json="--json" in words)
        return next(
            code for error_class, code in _EXIT_CODE_BY_ERROR.items() if isinstance(error, error_class)
        )


def _parse_and_run(words: list[str], child_command: tuple[str, ...]) -> int:
    try:
        command, bound, _ = app.parse_args(words, print_error=False, exit_on_error=False)
        unparsed = {"command": child_command} if command is exec.execute else {}
        return int(command(*bound.args, **bound.kwargs, **unparsed) or 0)
    except CycloptsError as error:
        from slotwise.cli.parse_errors import explain_parse_error

        raise explain_parse_error(error, app) from None


def main() -> None:
    try:
        code = run(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has gone, as `head` does. Python must not flush to it at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = _EXIT_CODE_OF_SIGPIPE
    except KeyboardInterrupt:
        code = _EXIT_CODE_OF_SIGINT
    sys.exit(code)
