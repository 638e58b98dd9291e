"""Holds the commands about the network between hosts."""

from typing import Annotated

from cyclopts import App, Parameter

from slotwise.assembly.option_files import display_name, read_bytes
from slotwise.cli.options import ConnectionOptions, FileOrStdin, JsonFlag
from slotwise.cli.output.fabric_diffs import print_diff, print_levels
from slotwise.cli.output.terminal import print_json, print_line, warn
from slotwise.model import limits
from slotwise.model.errors import BadInput

app = App(name="fabric", help="Show, set and import the levels of the network between hosts.")


@app.command
def levels(
    *names: Annotated[str, Parameter(help="Attributes of hosts, the widest first, such as: spine leaf")],
    clear: Annotated[bool, Parameter(help="Remove the levels.")] = False,
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
) -> None:
    """Show or set the fleet's levels. Gangs then use the fewest domains at each, unless they spread."""
    if names and clear:
        raise BadInput("--clear removes the levels. Give it, or levels, but not both.")
    with server.connect() as client:
        fabric = client.set_levels(names) if names or clear else client.fabric()
        known = {domain.level for domain in client.fabric_domains() if domain.path and domain.path[-1]}
    # Only the widest is certain, since no domain is listed below a level that hosts lack.
    if unknown := next((level for level in fabric.levels if level not in known), None):
        warn(f"warning: No host has the attribute {unknown!r}. `slotwise hosts` lists theirs.")
    if as_json:
        print_json(fabric)
    else:
        print_levels(fabric)


@app.command(name="import")
def import_fabric(
    file: FileOrStdin,
    /,
    *,
    apply: bool = False,
    level: tuple[str, ...] = (),
    full: bool = False,
    as_json: JsonFlag = False,
    server: ConnectionOptions = ConnectionOptions(),
) -> None:
    """Show the labels and levels that a file would give the fleet. With --apply, set them all at once.

    Args:
        file: Slurm's topology.conf, what ibnetdiscover printed, or CSV. Use - for standard input.
        apply: Make the changes.
        level: Your own name for a level. Repeat it for each, the widest first.
        full: List every host, however many there are.
    """
    from slotwise.formats.syntax import decode_text

    source = display_name(file)
    text = decode_text(read_bytes(file, limits.FABRIC_FILE_BYTES), source)
    with server.connect() as client:
        diff = client.diff_fabric(text, levels=level, source=source)
        if not as_json:
            print_diff(diff, full=full)
        if apply:
            client.import_fabric(text, levels=level, source=source, digest=diff.digest)
    if as_json:
        print_json(diff)
    elif not diff.has_changes:
        print_line("There is nothing to change.")
    else:
        print_line("Applied. No claim has moved." if apply else "Nothing has changed yet. Add --apply.")
