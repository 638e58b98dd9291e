"""Holds the commands that list, create and revoke tokens."""

from datetime import datetime
from typing import Annotated

from cyclopts import App, Parameter

from slotwise.cli.options import ConnectionOptions, JsonFlag
from slotwise.cli.output.terminal import print_json, print_line, print_table, warn
from slotwise.model.access import Role

TokenName = Annotated[str, Parameter(help="The token's name, which history shows.")]

app = App(name="tokens", help="List, create and revoke tokens.")


@app.default
@app.command(name="list")
def list_tokens(*, as_json: JsonFlag = False, server: ConnectionOptions = ConnectionOptions()) -> None:
    """List tokens, without their secrets."""
    with server.connect() as client:
        tokens = list(client.tokens())
    if as_json:
        print_json(tokens)
        return
    rows = (
        (
            token.name,
            f"{token.role} (unconfirmed)" if token.unconfirmed else token.role,
            token.project or token.host,
            _format_time(token.created_at),
            "expired" if token.expired else _format_time(token.expires_at),
        )
        for token in tokens
    )
    print_table(
        ("NAME", "ROLE", "FOR", "CREATED", "EXPIRES"),
        rows,
        "No tokens, but for the one that servers start with.",
    )


@app.command
def create(
    name: TokenName,
    /,
    *,
    role: Role,
    project: str | None = None,
    host: str | None = None,
    expires_in: str | None = None,
    server: ConnectionOptions = ConnectionOptions(),
) -> None:
    """Print a new token's secret. It cannot be shown again.

    Args:
        role: A join token is used once, by an agent, to get an agent token.
        project: A member's.
        host: That of an agent or a join token.
        expires_in: Such as 12h or 90d. Default: never, but a day for a join token.
    """
    from slotwise.formats.fields import Field
    from slotwise.formats.times import read_duration

    lifetime_seconds = read_duration(Field(expires_in, "--expires-in")) if expires_in is not None else None
    with server.connect() as client:
        print(client.create_token(name, role, project=project, host=host, expires_in=lifetime_seconds))
    variable = "SLOTWISE_JOIN_TOKEN" if role == "join" else "SLOTWISE_TOKEN"
    warn(f"Give this to its user as ${variable}. It is not stored.")


@app.command
def revoke(name: TokenName, /, *, server: ConnectionOptions = ConnectionOptions()) -> None:
    """Revoke a token. Its claims stay."""
    with server.connect() as client:
        client.revoke_token(name)
    print_line(f"Revoked {name}.")


def _format_time(moment: datetime | None) -> str | None:
    return f"{moment:%Y-%m-%d %H:%M}Z" if moment else None
