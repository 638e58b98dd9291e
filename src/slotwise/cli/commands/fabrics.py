"""Holds the commands about the network between hosts."""

from typing import Annotated

from cyclopts import App, Parameter

from slotwise.cli.options import ConnectionOptions, JsonFlag
from slotwise.cli.output.terminal import print_json, print_line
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
    if as_json:
        print_json(fabric)
    elif fabric.levels:
        print_line(f"The fleet's levels are: {', '.join(fabric.levels)}.")
    else:
        print_line("The fleet has no levels. Set them, as in: slotwise fabric levels spine leaf")
