"""Every route that needs a token passes this one check of the token's role, host and project."""

from slotwise.api.request_context import NativeContext
from slotwise.api.route_declaration import NativeRoute
from slotwise.model.access import Token
from slotwise.model.errors import Forbidden, Unauthorized
from slotwise.server.authentication import AWAITS_CONFIRMATION


async def authorize(context: NativeContext, route: NativeRoute) -> Token:
    """Return the caller's token, or raise `Unauthorized` or `Forbidden`."""
    callers = context.services.callers
    scheme, _, secret = (context.header("authorization") or "").partition(" ")
    secret = secret.strip() if scheme.lower() == "bearer" else ""
    if (token := await callers.identify(secret, from_memory=route.answers_from_memory)) is None:
        if callers.awaits_confirmation(secret):
            raise Unauthorized(AWAITS_CONFIRMATION)
        raise Unauthorized(
            "The token is missing, wrong, expired or revoked. Send `Authorization: Bearer TOKEN`; "
            "commands and the Python client read it from SLOTWISE_TOKEN."
        )
    if token.role not in route.roles:
        raise Forbidden(
            f"Token {token.name!r} has the role {token.role}. This needs {' or '.join(route.roles)}."
        )
    if token.host and context.path_params.get("name") != token.host:
        raise Forbidden(f"Token {token.name!r} is for host {token.host!r} alone. Use this host's own.")
    if token.project and set(context.query_params.getlist("project")) - {token.project}:
        raise Forbidden(
            f"Token {token.name!r} is for project {token.project!r} alone. Leave the project out."
        )
    return token
