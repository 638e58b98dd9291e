"""Reads a file of variables, such as systemd's `EnvironmentFile=` names."""

import re
import shlex

from slotwise.model.errors import BadInput

_ASSIGNMENT = re.compile(r"\s*([A-Za-z_]\w*)\s*=\s*(.*?)\s*", re.ASCII)


def read_environment_file(data: bytes, source: str) -> dict[str, str]:
    """Return the variables of the lines NAME=VALUE. As in systemd, other lines are left out.

    Nothing is expanded, and a value that does not open with a quote is the rest of its line.
    """
    variables = {}
    for number, line in enumerate(data.decode("utf-8-sig", "replace").splitlines(), 1):
        if assignment := _ASSIGNMENT.fullmatch(line):
            name, value = assignment.groups()
            try:
                variables[name] = "".join(shlex.split(value)) if value.startswith(("'", '"')) else value
            except ValueError:  # The value may be a secret, so the message leaves it out.
                raise BadInput(
                    f"{source}:{number}: {name} has an open quote. Close it on that line."
                ) from None
    return variables
