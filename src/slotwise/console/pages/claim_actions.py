"""The forms of a claim's page resize, repair, relabel or release it, or set its end."""

from collections.abc import Callable

from msgspec.structs import replace
from starlette.responses import Response

from slotwise.console.actions import Question, done, require_confirmation
from slotwise.console.losses import ERASURE_WARNING, describe_replicas
from slotwise.console.pages.claims import digest_of_claim, show_claim
from slotwise.console.rendering import format_time
from slotwise.console.request_context import ConsoleContext
from slotwise.console.route_declaration import ConsoleRoute
from slotwise.console.urls import url
from slotwise.formats.claim_labels import labels_document, read_label_change
from slotwise.formats.ends import read_end
from slotwise.formats.form_values import read_form_value
from slotwise.formats.names import read_name
from slotwise.ledger import claims
from slotwise.ledger.claim_labels import relabel
from slotwise.ledger.extensions import set_end
from slotwise.ledger.replacements import replace_replicas
from slotwise.ledger.scheduling import Solve
from slotwise.model import limits
from slotwise.model.claim_changes import Replacement, Resize
from slotwise.model.claims import Claim
from slotwise.model.errors import Refused
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.registry import Change
from slotwise.model.segments import why_size_is_wrong
from slotwise.model.summaries import describe_replacements
from slotwise.scheduler.refusals.phrases import count_with_noun
from slotwise.server import operations
from slotwise.server.http.roles import CLAIMANTS
from slotwise.state.fleet import Fleet
from slotwise.views.documents import claim_view

_REPLACEMENTS_NAMED = 10


async def act_on_claim(context: ConsoleContext) -> Response:
    """Do what the pressed button asks, unless the claim has changed since its page showed it."""
    project, name = context.project, read_name(context["name"])
    actions = {
        "resize": _resize,
        "release": _release,
        "replace": _replace,
        "end": _set_end,
        "relabel": _relabel,
    }
    action = context["do"].choice(tuple(actions))
    outcome = await actions[action](context, name)
    if action == "release":
        return done(context, outcome, "claims")
    return done(context, outcome, "claim", project=project, name=name)


async def _resize(context: ConsoleContext, name: str) -> str:
    size, now = context["replicas"].integer(1, limits.REPLICAS), operations.now()
    replicas = count_with_noun(size, "replica")

    def resize(fleet: Fleet, claim: Consumer, solve: Solve) -> Change:
        if claim.request and (problem := why_size_is_wrong(replace(claim.request, replicas=size))):
            raise context["replicas"].error(problem)
        change = claims.resize(fleet, claim, Resize(size), now, solve)
        if (lost := len(claim.shares) - size) > 0:
            loss = f"{name} gives up {count_with_noun(lost, 'replica')}."
            title, losses = f"Shrink {name} to {replicas}?", {loss: describe_replicas(fleet, claim, size)}
            require_confirmation(context, Question(title, losses, "Shrink", _url_of(claim), ERASURE_WARNING))
        return change

    await _alter(context, name, resize)
    return f"Resized {name} to {replicas}."


async def _release(context: ConsoleContext, name: str) -> str:
    def release(fleet: Fleet) -> Change:
        claim = claims.find_claim(fleet, context.project, name)
        _require_as_seen(context, claim)
        loss = f"{name} gives up all that it holds." if claim.shares else f"{name} holds nothing."
        losses, warning = {loss: describe_replicas(fleet, claim)}, ERASURE_WARNING if claim.shares else ""
        question = Question(f"Release {name}?", losses, f"Release {name}", _url_of(claim), warning)
        require_confirmation(context, question)
        return claims.release(fleet, context.project, name)

    await context.ledger.change(release)
    return f"Released {name}."


async def _set_end(context: ConsoleContext, name: str) -> str:
    until, now = read_end(context["until"]), operations.now()
    changed = await _alter(context, name, lambda fleet, claim, _: set_end(fleet, claim, until, now))
    return f"{name} now ends at {format_time(changed.until)}." if changed.until else f"{name} now has no end."


async def _relabel(context: ConsoleContext, name: str) -> str:
    labels = labels_document((context["label"].text(),), may_remove=True)
    change = read_form_value(read_label_change, {"labels": labels}, "Label")
    ((key, value),) = change.labels.items()
    await _alter(context, name, lambda _, claim, __: relabel(claim, change))
    return f"Labelled {name} with {key}={value}." if value else f"{name} now has no label {key}."


async def _replace(context: ConsoleContext, name: str) -> str:
    """Replace a claim's replicas on sick devices, and say where each went."""
    before = claim_view(context.fleet, claims.find_claim(context.fleet, context.project, name))
    by_admin = context.caller.role == "admin"

    def replace_sick(fleet: Fleet, claim: Consumer, solve: Solve) -> Change:
        return replace_replicas(fleet, claim, Replacement(), solve, by_admin=by_admin)

    lines = describe_replacements(before, await _alter(context, name, replace_sick))
    more = len(lines) - _REPLACEMENTS_NAMED
    return " ".join(lines[:_REPLACEMENTS_NAMED]) + (f" And {more:,} more." if more > 0 else "")


async def _alter(
    context: ConsoleContext, name: str, command: Callable[[Fleet, Consumer, Solve], Change]
) -> Claim:
    def checked_command(fleet: Fleet, claim: Consumer, solve: Solve) -> Change:
        _require_as_seen(context, claim)
        return command(fleet, claim, solve)

    return await operations.alter_claim(context.ledger, context.project, name, None, checked_command)


def _require_as_seen(context: ConsoleContext, claim: Consumer) -> None:
    if context.fields.get("seen") != digest_of_claim(claim):
        raise Refused(f"{claim.name} has changed since you saw it. This is how it is now.")


def _url_of(claim: Consumer) -> str:
    return url("claim", project=claim.project, name=claim.name)


ROUTES = (ConsoleRoute("POST", url("claim"), act_on_claim, CLAIMANTS, form_page=show_claim),)
