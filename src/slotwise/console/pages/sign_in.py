"""A user signs in with a token or a one-time link, and signs out."""

from starlette.responses import Response

from slotwise.console.request_context import ConsoleContext
from slotwise.console.route_declaration import ConsoleRoute, PageContent, redirect
from slotwise.console.sessions import SESSION_SECONDS
from slotwise.console.urls import ROOT, url
from slotwise.ledger import tokens
from slotwise.model.access import Token
from slotwise.server.authentication import AWAITS_CONFIRMATION
from slotwise.server.http.roles import PUBLIC, VIEWERS
from slotwise.server.http.tracing import act_for


async def show_sign_in(context: ConsoleContext) -> PageContent | Response:
    """Show the form, or sign in with the code of a link."""
    # A HEAD request, as from a link's preview, must not use the code up.
    if "code" not in context.fields or context.http.method == "HEAD":
        return _sign_in_form(context, None)
    token, session = context.sessions.redeem_link_code(context.fields["code"]), await context.load_session()
    # A session that will do goes on, because the forms of its other tabs are bound to it.
    if session and token in (None, session.caller):
        return redirect(url())
    if token:
        return _start_session(context, token)
    return _sign_in_form(context, "That link has been used, or has expired. Sign in with a token.")


async def sign_in(context: ConsoleContext) -> PageContent | Response:
    context.fields = await context.read_form()
    callers, secret = context.services.callers, context.fields.get("token", "").strip()
    if token := await callers.identify(secret):
        return _start_session(context, token)
    if callers.awaits_confirmation(secret):
        return _sign_in_form(context, AWAITS_CONFIRMATION)
    return _sign_in_form(context, "That token is wrong, expired or revoked.")


async def sign_out(context: ConsoleContext) -> Response:
    """End the browser's session, even from a tab of an earlier one. It must never be left signed in."""
    await context.read_form()
    # The ledger records the sign-out, because deleting the cookie would not end a copy of it.
    if session := await context.load_session():
        act_for(session.caller, None)
        await context.ledger.change(
            lambda fleet: tokens.sign_out(fleet, session.caller.name, session.expiry, session.id)
        )
    response = redirect(url("sign-in"))
    response.delete_cookie(context.cookie_name, path=ROOT)
    return response


def _sign_in_form(context: ConsoleContext, problem: str | None) -> PageContent:
    values = {"problem": problem, "next": context.fields.get("next"), "undone": bool(context["undone"])}
    return PageContent("sign_in", values, 401 if problem else 200)


def _start_session(context: ConsoleContext, token: Token) -> PageContent | Response:
    """Set the cookie, and go on to the page that was asked for, provided that it is the console's."""
    if token.role not in VIEWERS:
        return _sign_in_form(context, "That token is an agent's. Use an admin's, a member's or a reader's.")
    http, next_url = context.http, context.fields.get("next", "")
    schemes = http.url.scheme, http.headers.get("origin", ""), http.headers.get("x-forwarded-proto", "")
    response = redirect(next_url if next_url.startswith(f"{ROOT}/") else url())
    response.set_cookie(
        context.cookie_name,
        context.sessions.cookie_for(token),
        SESSION_SECONDS,
        path=ROOT,
        secure=any(scheme.startswith("https") for scheme in schemes),
        httponly=True,
        samesite="lax",
    )
    return response


ROUTES = (
    ConsoleRoute("GET", url("sign-in"), show_sign_in, PUBLIC, has_metric_label=False),
    ConsoleRoute("POST", url("sign-in"), sign_in, PUBLIC, has_metric_label=False),
    ConsoleRoute("POST", url("sign-out"), sign_out, PUBLIC, has_metric_label=False),
)
